"""The graph IR. Nodes are immutable, and a node that is used twice is computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from tvm.error import DTypeError
from tvm.ir.base import Attrs, Binder, Node, Span
from tvm.ir.type import TensorType, Type
from tvm.runtime.dtype import convert, dtype_name
from tvm.runtime.ndarray import NDArray

if TYPE_CHECKING:
    from tvm.relay.op.registry import Op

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
        """The expressions whose values this one needs."""
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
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

    def astype(self, dtype: str) -> Expr:
        from tvm.relay.op.registry import get

        return Call(get("cast"), [self], {"dtype": dtype})

    def as_function(self) -> Function:
        from tvm.relay.analysis import free_vars

        return Function(free_vars(self), self)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        from tvm.relay.printer import expression_text

        return f'#[version = "0.0.5"]\n{expression_text(self, annotate)}'

    def __repr__(self) -> str:
        return self.astext().partition("\n")[2]


class Var(Expr, Binder):
    __slots__ = __match_args__ = ("name_hint", "type_annotation")

    def __init__(
        self, name_hint: str, type_annotation: Type | None = None, span: Span | None = None
    ) -> None:
        super().__init__(span)
        self.name_hint, self.type_annotation = name_hint, type_annotation
        self.known_type = type_annotation

    def structure(self) -> Sequence[Any]:
        return [self.type_annotation]


class Constant(Expr):
    """Holds its data by reference."""

    __slots__ = __match_args__ = ("array",)
    shared_by_identity = False

    def __init__(self, data: NDArray | np.ndarray, span: Span | None = None) -> None:
        super().__init__(span)
        self.array = data.view if isinstance(data, NDArray) else np.asarray(data)
        self.known_type = TensorType(self.array.shape, self.array.dtype)

    @property
    def data(self) -> NDArray:
        return NDArray(np.asarray(self.array, order="C"))

    def structure(self) -> Sequence[Any]:
        return [self.array]


def _expressions(values: Iterable[Expr]) -> tuple[Expr, ...]:
    values = tuple(values)
    for value in values:
        if not isinstance(value, Expr):
            raise TypeError(
                f"expected a Relay expression, not {type(value).__name__}: see relay.const"
            )
    return values


class Call(Expr):
    """Matches as `Call("add", (x, y))`. A call of a function has no `name`."""

    __slots__ = ("args", "attrs", "name", "op")
    __match_args__ = ("name", "args", "attrs")

    def __init__(
        self,
        op: Op | Function,
        args: Iterable[Expr],
        attrs: Mapping[str, Any] | None = None,
        type_args: None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(span)
        self.op: Any = op
        self.name = None if isinstance(op, Function) else op.name
        self.args = _expressions(args)
        self.attrs = attrs if isinstance(attrs, Attrs) else Attrs(attrs)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Call(self.op, children, self.attrs, span=self.span)

    def with_attrs(self, args: Sequence[Expr], **changes: Any) -> Call:
        return Call(self.op, args, {**self.attrs, **changes}, span=self.span)

    def structure(self) -> Sequence[Any]:
        return [self.name or self.op, self.args, self.attrs]


class Tuple(Expr):
    __slots__ = __match_args__ = ("fields",)

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        super().__init__(span)
        self.fields = _expressions(fields)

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
        (self.tuple_value,), self.index = _expressions([tuple_value]), index

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.tuple_value,)

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return TupleGetItem(children[0], self.index, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.index, self.tuple_value]


class Function(Expr):
    """Its body is a graph of its own, which a walk over the enclosing graph does not enter."""

    __slots__ = __match_args__ = ("params", "body", "ret_type", "attrs")

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr | TupleWrapper,
        ret_type: Type | None = None,
        type_params: None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(span)
        self.params, self.ret_type, self.attrs = tuple(params), ret_type, Attrs(attrs)
        (self.body,) = _expressions([body.astuple() if isinstance(body, TupleWrapper) else body])

    def with_body(self, body: Expr) -> Function:
        return Function(self.params, body, self.ret_type, None, self.attrs, self.span)

    def with_attr(self, key: str, value: Any) -> Function:
        return Function(
            self.params, self.body, self.ret_type, None, {**self.attrs, key: value}, self.span
        )

    def as_function(self) -> Function:
        return self

    def structure(self) -> Sequence[Any]:
        return [self.params, self.body, self.attrs]

    def definition(self, name: str, annotate: Any = None) -> str:
        from tvm.relay.printer import function_text

        return function_text(self, name, annotate)

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args)


class TupleWrapper(Sequence[Expr]):
    """What an operator with several results returns. Index it, or use `astuple()`."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Expr:
        return self.tuple_value

    def as_function(self) -> Function:
        return self.tuple_value.as_function()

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
        return Constant(value if dtype in (None, value.dtype) else value.view.astype(dtype), span)
    if dtype is not None:
        return Constant(np.array(value).astype(dtype_name(dtype), copy=False), span)
    array = np.array(value)
    narrow = {"int64": "int32", "float64": "float32"}.get(array.dtype.name, array.dtype.name)
    return Constant(convert(array, narrow, "relay.const"), span)
