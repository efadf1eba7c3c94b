"""Tensor expressions: what each element is, with no word on the order of computing them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import attrs

from tvm.error import DTypeError, ShapeError
from tvm.ir.arith import canonical, proves, simplify
from tvm.ir.base import dependency_order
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
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer

Shape = tuple[Size, ...]


class Axis(Var):
    """An index that takes `length` values from `start` on."""

    __slots__ = ("is_reduction", "length", "start")

    def __init__(
        self, name: str, length: Size, start: Size = 0, is_reduction: bool = False
    ) -> None:
        self.start, self.length, self.is_reduction = simplify(start), simplify(length), is_reduction
        super().__init__(name, extent=simplify(start + length) if proves(start >= 0) else None)


def _canonical_shape(shape: Iterable[Size]) -> Shape:
    return tuple(map(simplify, shape))


@attrs.frozen(eq=False, slots=False, repr=False)
class Tensor:
    """A placeholder, or the base of the computed tensors below. A tensor is its own `op`."""

    shape: Shape = attrs.field(converter=_canonical_shape)
    dtype: str
    name: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def op(self) -> Tensor:
        return self

    def output(self, index: int) -> Tensor:
        return [self][index]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    def __getitem__(self, indices: Operand | Sequence[Operand]) -> PrimExpr:
        indices = indices if isinstance(indices, Sequence) else [indices]
        if len(indices) != self.ndim:
            raise ShapeError(f"{self.ndim} indices", str(len(indices)), f"tensor {self.name}")
        return apply("read", tuple(cast(i, INDEX) for i in indices), self.dtype, detail=self)

    def __iter__(self) -> NoReturn:
        """Otherwise Python would iterate by indexing, without end."""
        raise DTypeError("a tuple of tensors", f"one tensor, {self.dtype}{list(self.shape)}")

    def __call__(self, *indices: Operand) -> PrimExpr:
        return self[indices]

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {self.dtype}{list(self.shape)})"


@attrs.frozen(eq=False, slots=False, repr=False)
class Computed(Tensor):
    """Element `axis` is `body`, or with a `combiner`, `body` combined over `reduce_axis`.

    `structure` may describe the computation as a whole, for a kernel template to recognise.
    """

    axis: tuple[Axis, ...]
    body: PrimExpr
    reduce_axis: tuple[Axis, ...] = ()
    combiner: str | None = None
    structure: Any = None
    tag: str = ""

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(read.detail for read in reads(self.body)))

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
    """Filled by code in the kernel language: `write(builder, input_buffers, output_buffer)`."""

    inputs: tuple[Tensor, ...]
    write: Callable[[Builder, Sequence[Buffer], Buffer], None]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.inputs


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


def inline(expr: PrimExpr, stored: Container[Tensor]) -> PrimExpr:
    """`expr` with each computed tensor that is not among `stored` replaced by its definition."""
    done: dict[Apply, PrimExpr] = {}

    def expand(read: Apply) -> PrimExpr:
        if read.detail in stored:
            return read
        if read not in done:
            assert isinstance(read.detail, Computed)
            assert not read.detail.combiner
            done[read] = replace_reads(read.detail.at(list(map(canonical, read.args))), expand)
        return done[read]

    return canonical(replace_reads(expr, expand))


def dependencies(outputs: Iterable[Tensor], known: Container[Tensor] = ()) -> list[Tensor]:
    """`outputs` and all that they read, producers first, not looking behind `known` ones."""
    return list(dependency_order(list(outputs), lambda t: () if t in known else t.input_tensors))
