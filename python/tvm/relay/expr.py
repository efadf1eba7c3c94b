"""The graph IR. Nodes are immutable, and a node that is used twice is computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tvm._lazy import lazy_names
from tvm.error import DTypeError
from tvm.ir.base import Attrs, Binder, Node, Span
from tvm.ir.module import GlobalName
from tvm.ir.type import TensorType, Type
from tvm.runtime.dtype import convert, dtype_name
from tvm.runtime.ndarray import NDArray, as_numpy

if TYPE_CHECKING:
    from tvm.relay.op.registry import Op

__getattr__ = lazy_names(
    __name__, {"bind": "tvm.relay.analysis:bind_closed", "RelayExpr": "tvm.relay.expr:Expr"}
)
_current_span: ContextVar[Span | None] = ContextVar("span", default=None)


@contextmanager
def spanning(span: Span | None) -> Iterator[None]:
    """Give `span` to the nodes made inside, so that they remember where they came from."""
    token = _current_span.set(span)
    try:
        yield
    finally:
        _current_span.reset(token)


def _operator(name: str) -> Callable[..., Expr]:
    def method(*operands: Expr) -> Expr:
        from tvm.relay.op.registry import get

        return Call(get(name), operands)

    return method


class Expr(Node):
    __slots__ = ("__weakref__", "known_type", "span")
    shared_by_identity = True
    __array_ufunc__ = None

    def __init__(self, span: Span | None) -> None:
        self.span = span or _current_span.get()
        self.known_type: Type | None = None

    @property
    def children(self) -> tuple[Expr, ...]:
        """The expressions directly inside this one, in the order of their evaluation."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return self

    def with_binders(self, new: Mapping[Var, Var]) -> Expr:
        """This node binding other variables. Its children stay as they are."""
        return self

    @property
    def checked_type(self) -> Any:
        """Inferred on first use."""
        if self.known_type is None:
            from tvm.relay.type_inference import infer

            infer(self)
        return self.known_type

    def _tensor_type(self) -> TensorType:
        if not isinstance(kind := self.checked_type, TensorType):
            raise DTypeError("a tensor", str(kind), str(self.span or "an expression"))
        return kind

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._tensor_type().shape

    @property
    def dtype(self) -> str:
        return self._tensor_type().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __add__, __sub__, __neg__ = _operator("add"), _operator("subtract"), _operator("negative")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)

    def astype(self, dtype: str) -> Expr:
        from tvm.relay.op.registry import get

        return Call(get("cast"), [self], {"dtype": dtype})

    def as_function(self) -> Function:
        from tvm.relay.analysis import free_vars

        return Function(free_vars(self), self)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        from tvm.relay.printer import expression_text

        return expression_text(self, True, show_meta_data, annotate)

    def __repr__(self) -> str:
        return self.astext(show_meta_data=False).partition("\n")[2]

    def __reduce__(self) -> tuple[Any, ...]:
        from tvm.relay.formats.nodes import load_json, save_json

        return load_json, (save_json(self),)


class Var(Expr, Binder):
    __slots__ = __match_args__ = ("name_hint", "type_annotation")

    def __init__(
        self, name_hint: str, type_annotation: Type | None = None, span: Span | None = None
    ) -> None:
        super().__init__(span)
        if not isinstance(type_annotation, Type | None):
            raise TypeError(
                f"expected a type, not {type(type_annotation).__name__}: see relay.var's shape"
            )
        self.name_hint, self.type_annotation = name_hint, type_annotation
        self.known_type = type_annotation

    def structure(self) -> Sequence[Any]:
        return [self.type_annotation]


class GlobalVar(GlobalName, Expr):
    """It has a type only inside a module that `InferType` has been through."""

    __slots__ = __match_args__ = ("name_hint",)
    shared_by_identity = False

    def __init__(self, name_hint: str, type_annot: Type | None = None) -> None:
        Expr.__init__(self, None)
        self.name_hint, self.known_type = name_hint, type_annot

    def structure(self) -> Sequence[Any]:
        return [self.name_hint]


class Constant(Expr):
    """Holds its data by reference."""

    __slots__ = __match_args__ = ("array",)
    shared_by_identity = False

    def __init__(self, data: NDArray | np.ndarray, span: Span | None = None) -> None:
        super().__init__(span)
        self.array = as_numpy(data)
        self.known_type = TensorType(self.array.shape, self.array.dtype)

    @property
    def data(self) -> NDArray:
        return NDArray(np.asarray(self.array, order="C"))

    def structure(self) -> Sequence[Any]:
        return [self.array]


def expressions(given: Iterable[Expr | TupleWrapper]) -> tuple[Expr, ...]:
    values = tuple(each.astuple() if type(each) is TupleWrapper else each for each in given)
    for value in values:
        if not isinstance(value, Expr):
            raise TypeError(
                f"expected a Relay expression, not {type(value).__name__}: see relay.const"
            )
    return values  # type: ignore[return-value]


def _variables(given: Iterable[Var]) -> tuple[Var, ...]:
    for value in (values := tuple(given)):
        if not isinstance(value, Var):
            raise TypeError(f"only a variable can be bound, not {type(value).__name__}")
    return values


class Call(Expr):
    """Matches as `Call("add", (x, y))`. A call of a function has no `name`."""

    __slots__ = ("args", "attrs", "name", "op", "type_args")
    __match_args__ = ("name", "args", "attrs")

    def __init__(
        self,
        op: Op | Expr,
        args: Iterable[Expr],
        attrs: Mapping[str, Any] | None = None,
        type_args: Sequence[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(span)
        if isinstance(op, str):
            raise TypeError("expected an operator or a function, not str: see relay.op.get")
        self.op: Any = op
        self.name = None if isinstance(op, Expr) else op.name
        self.args, self.type_args = expressions(args), tuple(type_args or ())
        self.attrs = attrs if isinstance(attrs, Attrs) else Attrs(attrs)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args if self.name or is_primitive(self.op) else (self.op, *self.args)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        op, *args = children if len(children) > len(self.args) else (self.op, *children)
        return Call(op, args, self.attrs, self.type_args, self.span)

    def with_attrs(self, args: Sequence[Expr], **changes: Any) -> Call:
        return Call(self.op, args, {**self.attrs, **changes}, span=self.span)

    def structure(self) -> Sequence[Any]:
        return [self.name or self.op, self.args, self.attrs]


class Tuple(Expr):
    __slots__ = __match_args__ = ("fields",)

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        super().__init__(span)
        self.fields = expressions(fields)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.fields

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Tuple(children, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.fields]

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


class TupleGetItem(Expr):
    __slots__ = __match_args__ = ("tuple_value", "index")

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        super().__init__(span)
        (self.tuple_value,), self.index = expressions([tuple_value]), index

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return TupleGetItem(children[0], self.index, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.index, self.tuple_value]


class Function(Expr):
    """A primitive function is one kernel: a walk over the enclosing graph does not enter it."""

    __slots__ = __match_args__ = ("params", "body", "ret_type", "type_params", "attrs")

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr | TupleWrapper,
        ret_type: Type | None = None,
        type_params: Iterable[Type] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(span)
        self.params, self.ret_type, self.attrs = _variables(params), ret_type, Attrs(attrs)
        (self.body,), self.type_params = expressions([body]), tuple(type_params or ())

    @property
    def children(self) -> tuple[Expr, ...]:
        return () if is_primitive(self) else (self.body,)

    @property
    def binders(self) -> Sequence[Any]:
        return (*self.params, *self.type_params)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return self.with_body(children[0])

    def with_binders(self, new: Mapping[Var, Var]) -> Expr:
        return self.with_body(self.body, [new.get(param, param) for param in self.params])

    def with_body(self, body: Expr, params: Iterable[Var] | None = None) -> Function:
        params = self.params if params is None else params
        return Function(params, body, self.ret_type, self.type_params, self.attrs, self.span)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        return self._with_attrs({**self.attrs, **({key: value} if isinstance(key, str) else key)})

    with_attrs = with_attr

    def without_attr(self, key: str) -> Function:
        return self._with_attrs({name: value for name, value in self.attrs.items() if name != key})

    def _with_attrs(self, changed: Mapping[str, Any]) -> Function:
        return Function(self.params, self.body, self.ret_type, self.type_params, changed, self.span)

    def reference(self, name: str) -> GlobalVar:
        return GlobalVar(name, self.known_type)

    def as_function(self) -> Function:
        return self

    def structure(self) -> Sequence[Any]:
        return [self.params, self.body, self.attrs]


def is_primitive(expr: Expr) -> bool:
    return isinstance(expr, Function) and bool(expr.attrs.get("Primitive"))


class _Form(Expr):
    """A node that has nothing but its children, which `__match_args__` names."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def __init__(self, span: Span | None, *children: Expr) -> None:
        super().__init__(span)
        for name, child in zip(self.__match_args__, expressions(children), strict=True):
            setattr(self, name, child)

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(getattr(self, name) for name in self.__match_args__)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return type(self)(*children, span=self.span)  # type: ignore[arg-type, misc]

    def structure(self) -> Sequence[Any]:
        return self.children


class If(_Form):
    """Only the chosen branch is computed. `cond` is a boolean scalar."""

    __slots__ = __match_args__ = ("cond", "true_branch", "false_branch")
    cond: Expr
    true_branch: Expr
    false_branch: Expr

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        super().__init__(span, cond, true_branch, false_branch)


class RefCreate(_Form):
    __slots__ = __match_args__ = ("value",)
    value: Expr

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        super().__init__(span, value)


class RefRead(_Form):
    __slots__ = __match_args__ = ("ref",)
    ref: Expr

    def __init__(self, ref: Expr, span: Span | None = None) -> None:
        super().__init__(span, ref)


class RefWrite(_Form):
    """Its own value is the empty tuple."""

    __slots__ = __match_args__ = ("ref", "value")
    ref: Expr
    value: Expr

    def __init__(self, ref: Expr, value: Expr, span: Span | None = None) -> None:
        super().__init__(span, ref, value)


class Let(Expr):
    """Computes `value` before `body`. A function in `value` may call itself through `var`."""

    __slots__ = __match_args__ = ("var", "value", "body")

    def __init__(self, variable: Var, value: Expr, body: Expr, span: Span | None = None) -> None:
        super().__init__(span)
        (self.var,), (self.value, self.body) = _variables([variable]), expressions([value, body])

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value, self.body)

    @property
    def binders(self) -> Sequence[Any]:
        return (self.var,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Let(self.var, children[0], children[1], self.span)

    def with_binders(self, new: Mapping[Var, Var]) -> Expr:
        return Let(new.get(self.var, self.var), self.value, self.body, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.var, self.value, self.body]


class TupleWrapper(Sequence[Expr]):
    """What an operator with several results returns. Index it, or use `astuple()`."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def as_function(self) -> Function:
        return self.tuple_value.as_function()

    def astext(self) -> str:
        return self.tuple_value.astext()

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"

    def __getitem__(self, index: Any) -> Any:
        return TupleGetItem(self.tuple_value, range(self.size)[index])

    def __len__(self) -> int:
        return self.size


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Iterable[Any] | None = None,
    dtype: str = "float32",
    span: Span | None = None,
) -> Var:
    if shape is not None and type_annotation is not None:
        raise ValueError("give either a type annotation or a shape, not both")
    if isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    return Var(name_hint, type_annotation if shape is None else TensorType(shape, dtype), span)


def const(value: Any, dtype: str | None = None, span: Span | None = None) -> Constant:
    """Without `dtype`, 64-bit numbers and NumPy arrays become 32-bit; an NDArray stays as it is."""
    if isinstance(value, NDArray):
        return Constant(
            value if dtype in (None, value.dtype) else as_numpy(value).astype(dtype), span
        )
    if dtype is not None:
        return Constant(np.array(value).astype(dtype_name(dtype), copy=False), span)
    array = np.array(value)
    narrow = {"int64": "int32", "float64": "float32"}.get(array.dtype.name, array.dtype.name)
    return Constant(convert(array, narrow, "relay.const"), span)
