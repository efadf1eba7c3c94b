"""Operators that combine elements along axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from tvm.error import DTypeError
from tvm.ir.arith import ceil_div, product, proves, same
from tvm.ir.guards import require
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import INDEX, PrimExpr, Size, binary, cast, is_float, minimum, select, splat
from tvm.runtime.dtype import dtype_name
from tvm.te import tensor as te
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi import elementwise
from tvm.topi.checks import (
    Axes,
    accumulator,
    as_list,
    checked_sizes,
    normalize_axes,
    normalize_axis,
)
from tvm.topi.loops import each_row
from tvm.topi.shape import squeeze, view

SCAN_LANES = (64, 16, 1)
FEW_RESULTS, MANY_TERMS = 16, 256


def reduced_axes(rank: int, axis: Axes | None, exclude: bool = False) -> list[int]:
    """No axes means all of them."""
    if axis is None or not as_list(axis):
        return list(range(rank))
    chosen = normalize_axes(axis, rank)
    return [i for i in range(rank) if (i in chosen) != exclude]


def combine(combiner: str, data: Tensor, axes: Sequence[int]) -> Tensor:
    """Reduce `axes` to size 1. Sums of float16 come back as float32."""
    loops = {axis: te.reduce_axis((0, data.shape[axis]), f"r{axis}") for axis in axes}
    dtype = accumulator(data.dtype) if combiner in ("add", "mul") else data.dtype

    def element(*i: Size) -> PrimExpr:
        value = data[[loops.get(axis, index) for axis, index in enumerate(i)]].astype(dtype)
        return te.reduce(combiner, value, list(loops.values()))

    return compute(
        [1 if axis in loops else size for axis, size in enumerate(data.shape)], element, combiner
    )


def _combine_in_steps(combiner: str, data: Tensor, axes: Sequence[int]) -> Tensor:
    """Threads cannot share a few results, so the outer axes wait for a second step."""
    results = product(size for axis, size in enumerate(data.shape) if axis not in axes)
    for cut in reversed(range(1, len(axes))) if proves(results < FEW_RESULTS) else ():
        if not proves(product(data.shape[axis] for axis in axes[cut:]) < MANY_TERMS):
            return combine(combiner, combine(combiner, data, axes[cut:]), axes[:cut])
    return combine(combiner, data, axes)


def average(data: Tensor, axes: Sequence[int], lost_degrees: int = 0) -> Tensor:
    count = product(data.shape[axis] for axis in axes) - lost_degrees
    terms = data if is_float(data.dtype) else elementwise.cast(data, INDEX)
    return elementwise.apply(
        lambda total: total / cast(count, total.dtype), combine("add", terms, axes)
    )


def _finish(result: Tensor, dtype: str, axes: Sequence[int], keepdims: bool) -> Tensor:
    result = elementwise.cast(result, dtype)
    return result if keepdims else squeeze(result, axes)


def reduce(combiner: str, data: Tensor, axis: Axes | None, keepdims: bool, exclude: bool) -> Tensor:
    if combiner in ("and", "or") and data.dtype != "bool":
        raise DTypeError("bool", data.dtype)
    axes = reduced_axes(data.ndim, axis, exclude)
    return _finish(_combine_in_steps(combiner, data, axes), data.dtype, axes, keepdims)


def collapse_sum(data: Tensor, target_shape: Sequence[Size]) -> Tensor:
    """Undo a broadcast from `target_shape`. A size that may turn out to be 1 sums all or one."""
    shape = checked_sizes(target_shape)
    require(len(shape) <= data.ndim, "a shape that {} broadcasts to", shape, got=data)
    skipped = data.ndim - len(shape)
    pairs = list(zip([*[1] * skipped, *shape], data.shape, strict=True))
    for size, full in pairs:
        require((size == full) | (size == 1), "a shape that {} broadcasts to", shape, got=data)
    loops = [
        te.reduce_axis((0, 1 if same(n, full) else select(n == 1, full, 1))) for n, full in pairs
    ]

    def element(*i: Size) -> PrimExpr:
        point = [index + loop for index, loop in zip([*[0] * skipped, *i], loops, strict=True)]
        return te.reduce("add", data[point].astype(accumulator(data.dtype)), loops)

    return elementwise.cast(compute(shape, element, "collapse_sum"), data.dtype)


def mean(data: Tensor, axis: Axes | None, keepdims: bool, exclude: bool) -> Tensor:
    axes = reduced_axes(data.ndim, axis, exclude)
    return _finish(average(data, axes), data.dtype, axes, keepdims)


def squared_deviations(data: Tensor, center: Tensor) -> Tensor:
    return elementwise.apply(lambda x, m: (x - m) * (x - m), data, center)


def variance(
    data: Tensor, axis: Axes | None, keepdims: bool, exclude: bool, unbiased: bool
) -> Tensor:
    axes = reduced_axes(data.ndim, axis, exclude)
    spread = average(squared_deviations(data, average(data, axes)), axes, int(unbiased))
    return _finish(spread, data.dtype, axes, keepdims)


def arg_extreme(
    combiner: str,
    data: Tensor,
    axis: Axes | None,
    keepdims: bool,
    exclude: bool,
    select_last_index: bool,
) -> Tensor:
    """The position of the minimum or maximum. NaN counts as the extreme, as in NumPy."""
    axes = reduced_axes(data.ndim, axis, exclude)
    require(product(data.shape[axis] for axis in axes) > 0, "elements to choose from", got=data)
    best = combine(combiner, data, axes)
    tie = "max" if select_last_index else "min"

    def candidate(*i: Size) -> PrimExpr:
        position: Size = 0
        for axis in axes:
            position = position * data.shape[axis] + i[axis]
        x, goal = data[i], best[[0 if axis in axes else index for axis, index in enumerate(i)]]
        return te.reduce(tie, cast(position, "int32"), [], where=(x == goal) | (x != x))  # noqa: PLR0124

    return _finish(combine(tie, compute(data.shape, candidate), axes), "int32", axes, keepdims)


@attrs.frozen
class Accumulation:
    """Running totals along an axis. If `exclusive`, each leaves out its own element."""

    combiner: str
    axis: int
    exclusive: bool


def _widest(k: Builder, length: Size, widths: Sequence[int]) -> Iterator[int]:
    """Write code for each of `widths`, of which the first that fits in `length` runs."""
    for fits in k.cases(len(widths) == 1 or length >= widths[0]):
        yield from widths[:1] if fits else _widest(k, length, widths[1:])


def scan(
    combiner: str, data: Tensor, axis: int | None, dtype: str | None, exclusive: bool | None
) -> Tensor:
    """Running sums or products."""
    if axis is None:
        data, axis = view(data, [product(data.shape)]), 0
    axis, dtype = normalize_axis(axis, data.ndim), dtype_name(dtype or data.dtype)
    length, inner = data.shape[axis], product(data.shape[axis + 1 :])

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        for lanes in _widest(k, inner, SCAN_LANES):
            strips = ceil_div(inner, lanes)
            with each_row(k, product(data.shape[:axis]) * strips, length) as task:
                # The last strip overlaps the one before it, and writes the same values there.
                column = minimum(task % strips * lanes, inner - lanes)
                first = k.let(task // strips * length * inner + column)
                total = k.local(splat(identity(combiner, accumulator(out.dtype)), lanes))
                with k.range(length) as step:
                    place, previous = first + step * inner, k.let(total.value)
                    term = inputs[0].vector(place, lanes).astype(previous.dtype)
                    total.set(binary(combiner, previous, term))
                    k.store(out, place, previous if exclusive else total.value)

    structure = Accumulation(combiner, axis, bool(exclusive))
    return Extern(data.shape, dtype, "scan", (data,), write, structure=structure)
