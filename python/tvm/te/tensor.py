"""Tensor expressions: what each element is, with no word on the order of computing them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import attrs

import tvm
from tvm.error import DTypeError, ShapeError
from tvm.ir.arith import canonical, proves, simplify
from tvm.ir.base import Integer, dependency_order
from tvm.ir.guards import Guard
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import (
    INDEX,
    Apply,
    Operand,
    PrimExpr,
    Size,
    Var,
    applications,
    apply,
    as_expr,
    cast,
    if_then_else,
    rewrite,
    substitute,
)
from tvm.runtime.dtype import dtype_name
from tvm.runtime.locks import cached_property

Shape = tuple[Size, ...]


class Range(NamedTuple):
    min: Size
    extent: Size


class Axis(Var):
    """An index that takes `length` values from `start` on."""

    __slots__ = ("is_reduction", "length", "start")

    def __init__(
        self, name: str, length: Size, start: Size = 0, is_reduction: bool = False
    ) -> None:
        self.start, self.length, self.is_reduction = simplify(start), simplify(length), is_reduction
        super().__init__(name, extent=simplify(start + length) if proves(start >= 0) else None)

    @property
    def var(self) -> Axis:
        return self

    @property
    def dom(self) -> Range:
        return Range(*_canonical_shape([self.start, self.length]))


def _canonical_shape(shape: Iterable[Size]) -> Shape:
    return tuple(Integer(n) if isinstance(n, int) else n for n in map(simplify, shape))


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    """Broadcasting is defined in TOPI, a layer above, which loads when it is first needed."""

    def method(self: Tensor, other: Any) -> Any:
        mine = self[()] if self.ndim == 0 and isinstance(other, PrimExpr) else self
        return getattr(tvm.topi, name)(*((other, mine) if reflected else (mine, other)))

    return method


@attrs.frozen(eq=False, slots=False, repr=False)
class Tensor:
    """A placeholder, or the base of the computed tensors below.

    A tensor is its own `op`, unless it is one `Part` of an operation with several `outputs`.
    """

    shape: Shape = attrs.field(converter=_canonical_shape)
    dtype: str
    name: str
    __array_ufunc__ = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> Tensor:
        return self

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._parts or (self,)

    @cached_property
    def _parts(self) -> tuple[Tensor, ...]:
        kinds = self._result_types()
        return tuple(
            Part(shape, dtype, f"{self.name}.v{index}", self, index)
            for index, (shape, dtype) in enumerate(kinds if len(kinds) > 1 else ())
        )

    def _result_types(self) -> Sequence[tuple[Shape, str]]:
        return ()

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    @property
    def value_index(self) -> int:
        return self.op.outputs.index(self)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other

    @cached_property
    def guards(self) -> list[Guard]:
        """What has to hold of its sizes, for a function built from it to check."""
        return []

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    def __getitem__(self, indices: Operand | Sequence[Operand]) -> PrimExpr:
        indices = indices if isinstance(indices, Sequence) else [indices]
        if len(indices) != self.ndim:
            if len(indices) < self.ndim:
                return Slice(self, tuple(indices))  # type: ignore[return-value]
            raise ShapeError(f"{self.ndim} indices", str(len(indices)), f"tensor {self.name}")
        return apply("read", tuple(cast(i, INDEX) for i in indices), self.dtype, detail=self)

    def __iter__(self) -> NoReturn:
        """Otherwise Python would iterate by indexing, without end."""
        raise DTypeError("a tuple of tensors", f"one tensor, {self.dtype}{list(self.shape)}")

    def __call__(self, *indices: Operand) -> PrimExpr:
        return self[indices]

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    astype = _operator("cast")

    def __neg__(self) -> Any:
        return tvm.topi.negative(self)

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {self.dtype}{list(self.shape)})"


@attrs.frozen
class Slice:
    """`x[i]`, on the way to `x[i][j]`."""

    tensor: Tensor
    indices: tuple[Operand, ...]

    def __getitem__(self, more: Operand | Sequence[Operand]) -> PrimExpr:
        return self.tensor[[*self.indices, *(more if isinstance(more, Sequence) else [more])]]

    @property
    def dtype(self) -> NoReturn:
        """Whatever takes a value asks for this first."""
        tensor = self.tensor
        raise ShapeError(f"{tensor.ndim} indices", str(len(self.indices)), f"tensor {tensor.name}")


@attrs.frozen(eq=False, slots=False, repr=False)
class Part(Tensor):
    """One of the results of `whole`."""

    whole: Tensor
    position: int

    @property
    def op(self) -> Tensor:
        return self.whole

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return (self.whole,)


@attrs.frozen(eq=False)
class Reducer:
    """Totals `lhs` and terms `rhs` give the totals `result`.

    With `has_start`, a reduction's body has first its terms, and then the totals to start from.
    """

    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[PrimExpr, ...]
    identity: tuple[PrimExpr, ...]
    has_start: bool = False

    def combine(self, totals: Sequence[PrimExpr], terms: Sequence[PrimExpr]) -> list[PrimExpr]:
        values = dict(zip((*self.lhs, *self.rhs), (*totals, *terms), strict=True))
        return [substitute(each, values) for each in self.result]


def bundle(values: Sequence[PrimExpr]) -> PrimExpr:
    """Several values as one expression, which has the type of the first."""
    return values[0] if len(values) == 1 else apply("tuple", tuple(values), values[0].dtype)


def fields(expr: PrimExpr) -> tuple[PrimExpr, ...]:
    return expr.args if isinstance(expr, Apply) and expr.op == "tuple" else (expr,)


@attrs.frozen(eq=False, slots=False, repr=False)
class Computed(Tensor):
    """Element `axis` is `body`, or with a `combiner`, `body` combined over `reduce_axis`.

    A `body` that is a `bundle` gives several outputs.
    `structure` may describe the computation as a whole, for a kernel template to recognise.
    """

    axis: tuple[Axis, ...]
    body: PrimExpr
    reduce_axis: tuple[Axis, ...] = ()
    combiner: str | Reducer | None = None
    structure: Any = None
    tag: str = ""
    attrs: Mapping[str, Any] = {}

    def _result_types(self) -> Sequence[tuple[Shape, str]]:
        values = self.combiner.lhs if isinstance(self.combiner, Reducer) else fields(self.body)
        return [(self.shape, value.dtype) for value in values]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(read.detail for read in (*reads(self.body), *self.range_reads)))

    @property
    def range_reads(self) -> list[Apply]:
        """A reduction may read its range from a tensor, as over a row of a sparse matrix."""
        bounds = (bound for axis in self.reduce_axis for bound in (axis.start, axis.length))
        return [read for bound in bounds if isinstance(bound, PrimExpr) for read in reads(bound)]

    @cached_property
    def is_static(self) -> bool:
        """Whether it mentions no size that is known only at run time."""
        axes = (*self.axis, *self.reduce_axis)
        bounds = (bound for axis in axes for bound in (axis.start, axis.length))
        return all(isinstance(bound, int) for bound in bounds) and self.body.variables <= set(axes)

    def at(self, indices: Sequence[Operand]) -> PrimExpr:
        return substitute(self.body, dict(zip(self.axis, indices, strict=True)))


@attrs.frozen(eq=False, slots=False, repr=False)
class Extern(Tensor):
    """Filled by code in the kernel language: `write(builder, input_buffers, output_buffer)`.

    With the shapes and types of several `results`, `write` takes a buffer for each.
    """

    inputs: tuple[Tensor, ...]
    write: Any
    results: Sequence[tuple[Shape, str]] = ()
    tag: str = ""
    structure: Any = None  # As in `Computed`.

    def _result_types(self) -> Sequence[tuple[Shape, str]]:
        return self.results

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.inputs


@attrs.frozen(eq=False, slots=False, repr=False, kw_only=True)
class Scan(Extern):
    """A recurrence. Each output is also the memory of one `init`, `update` and state."""

    scan_axis: Axis
    init: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    state_placeholder: tuple[Tensor, ...]


def _as_shape(shape: Sequence[Size] | Size) -> Sequence[Size]:
    return list(shape) if isinstance(shape, Iterable) else [shape]


def placeholder(
    shape: Sequence[Size] | Size, dtype: Any = None, name: str = "placeholder"
) -> Tensor:
    return Tensor(_as_shape(shape), dtype_name(dtype or "float32"), name)


def compute(
    shape: Sequence[Size] | Size,
    fcompute: Callable[..., Operand],
    name: str = "compute",
    tag: str = "",
    *,
    structure: Any = None,
) -> Computed:
    """The tensor whose element at `indices` is `fcompute(*indices)`."""
    shape = _as_shape(shape)
    code = getattr(fcompute, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code and not inspect.ismethod(fcompute) else ()
    axes = tuple(
        Axis(names[i] if i < len(names) else f"i{i}", size) for i, size in enumerate(shape)
    )
    body, reduce_axes, combiner = as_expr(fcompute(*axes)), [], None
    if isinstance(body, Apply) and body.op == "reduce":
        reduce_axes = [axis for axis in body.args[1:] if isinstance(axis, Axis)]
        combiner, body = body.detail, body.args[0]
    if any(node.op == "reduce" for node in applications(body)):
        raise ValueError(f"in {name}, a reduction must be the whole body: use a second compute")
    return Computed(
        shape, body.dtype, name, axes, body, tuple(reduce_axes), combiner, structure, tag
    )


def var(name: str = "tindex") -> Var:
    """A size that is known only at run time. Every use of one variable has the same value."""
    return Var(name, is_size=True)


def reduce_axis(dom: Sequence[Size], name: str = "rv") -> Axis:
    start, stop = dom
    return Axis(name, stop - start, start, is_reduction=True)


def reduce(
    combiner: str, value: Operand, axis: Axis | Sequence[Axis], where: Operand = True
) -> PrimExpr:
    """Combine `value` over axes made by `reduce_axis`, with add, mul, min, max, and or or."""
    value = as_expr(value)
    value = if_then_else(where, value, identity(combiner, value.dtype))
    axes = (axis,) if isinstance(axis, Axis) else tuple(axis)
    return apply("reduce", (value, *axes), value.dtype, detail=combiner) if axes else value


def reads(expr: PrimExpr) -> list[Apply]:
    return [node for node in applications(expr) if node.op == "read"]


def replace_reads(expr: PrimExpr, replacement: Callable[[Apply], PrimExpr]) -> PrimExpr:
    def rule(node: PrimExpr) -> PrimExpr:
        return replacement(node) if isinstance(node, Apply) and node.op == "read" else node

    return rewrite(expr, rule, lambda node: not node.pure)


def inline(
    expr: PrimExpr, stored: Container[Tensor], redefined: Mapping[Tensor, Computed] = {}
) -> PrimExpr:
    """`expr` with each computed tensor that is not among `stored` replaced by its definition."""
    done: dict[Apply, PrimExpr] = {}

    def expand(read: Apply) -> PrimExpr:
        if read.detail in stored:
            return read
        if read not in done:
            op = redefined.get(read.detail.op, read.detail.op)
            assert isinstance(op, Computed)
            assert not op.combiner
            values = fields(op.at(list(map(canonical, read.args))))
            done[read] = replace_reads(values[read.detail.value_index], expand)
        return done[read]

    return canonical(replace_reads(expr, expand))


def dependencies(outputs: Iterable[Tensor], known: Container[Tensor] = ()) -> list[Tensor]:
    """`outputs` and all that they read, producers first, not looking behind `known` ones."""
    return list(dependency_order(list(outputs), lambda t: () if t in known else t.input_tensors))
