"""Pooling in one, two and three dimensions, in any layout, and the folding of windows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm.ir.arith import ceil_div, product, proves, ravel, same, simplify
from tvm.ir.guards import require
from tvm.ir.scalar import (
    INDEX,
    PrimExpr,
    Size,
    all_of,
    cast,
    if_then_else,
    is_float,
    maximum,
    minimum,
)
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi import elementwise
from tvm.topi.checks import accumulator, checked_sizes, require_rank, require_shape
from tvm.topi.reduction import average, combine
from tvm.topi.shape import to_layout
from tvm.topi.window import (
    Sizes,
    WindowAxis,
    channels_last,
    make_window,
    output_sizes,
    per_axis,
    spatial_letters,
    window_over,
    within,
)


def _taps_within(axis: WindowAxis, output: Size, low: Size, high: Size) -> Size:
    """How many taps of one window fall in [low, high)."""
    start = axis.source(output, 0)
    first = maximum(ceil_div(low - start, axis.dilation), 0)
    return minimum(ceil_div(high - start, axis.dilation), axis.size) - first


def averaged_count(
    window: Sequence[WindowAxis], point: Sequence[Size], sizes: Sequence[Size], with_padding: bool
) -> Size:
    """What the sum of the window at `point` is divided by."""
    count: Size = 1
    for axis, x, size in zip(window, point, sizes, strict=True):
        counted = (-axis.before, size + axis.after) if with_padding else (0, size)
        count *= _taps_within(axis, x, *counted)
    return maximum(count, 1)


def _running_type(kind: str, dtype: str) -> str:
    if kind == "max":
        return dtype
    return accumulator(dtype) if is_float(dtype) else "int64"


def pool(
    rank: int,
    kind: str,
    data: Tensor,
    pool_size: Sizes,
    strides: Sizes,
    dilation: Sizes,
    padding: Sizes,
    layout: str,
    out_layout: str,
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> Tensor:
    window = make_window(per_axis(pool_size, rank, "pool_size"), strides, dilation, padding)
    sizes = output_sizes(to_layout(data, layout, channels_last(rank)), window, ceil_mode)
    places, dtype = list(map(layout.index, spatial_letters(rank))), _running_type(kind, data.dtype)

    def along(source: Tensor, axes: Sequence[int]) -> Tensor:
        taps = {places[n]: (window[n], te.reduce_axis((0, window[n].size), "tap")) for n in axes}

        def combined(*i: Size) -> PrimExpr:
            point = {place: axis.source(i[place], tap) for place, (axis, tap) in taps.items()}
            x = source[[point.get(place, index) for place, index in enumerate(i)]].astype(dtype)
            edges = [p for p, (axis, _) in taps.items() if ceil_mode or axis.before or axis.after]
            inside = within([point[p] for p in edges], [source.shape[p] for p in edges])
            loops = [tap for _, tap in taps.values()]
            return te.reduce("max" if kind == "max" else "add", x, loops, inside)

        shape = dict(enumerate(source.shape)) | {places[n]: sizes[n] for n in axes}
        return compute(list(shape.values()), combined, f"{kind}_pool")

    def averaged(*i: Size) -> PrimExpr:
        point, image = ([whole[place] for place in places] for whole in (i, data.shape))
        count = averaged_count(window, point, image, count_include_pad)
        return (totals[i] / cast(count, dtype)).astype(data.dtype)

    # Where windows overlap much, each column is combined once, for all the windows over it.
    *outer, last = window
    height = product(axis.size for axis in outer)
    is_separate = proves(height * last.stride + last.size < height * last.size) or (
        bool(outer) and places[-1] == data.ndim - 1 and proves(last.size > last.stride)
    )
    steps = [range(rank - 1), [rank - 1]] if is_separate else [range(rank)]
    totals = functools.reduce(along, steps, data)
    result = compute(totals.shape, averaged) if kind == "avg" else totals
    return to_layout(elementwise.cast(result, data.dtype), layout, out_layout or layout)


def sum_pool(data: Tensor, layout: str, **window: Any) -> Tensor:
    require(3 <= data.ndim <= 5, "3 to 5 axes", got=data)
    return pool(data.ndim - 2, "sum", data, layout=layout, **window)


def max_pool_indices(
    data: Tensor, pooled: Tensor, pool_size: Sizes, strides: Sizes, dilation: Sizes, padding: Sizes
) -> Tensor:
    require(data.ndim > 2, "an image", got=data)
    require_rank(pooled, data.ndim)
    require_shape(pooled, [*data.shape[:2], *pooled.shape[2:]])
    window = make_window(
        per_axis(pool_size, data.ndim - 2, "pool_size"), strides, dilation, padding
    )
    taps = [te.reduce_axis((0, axis.size), "tap") for axis in window]

    def element(*i: Size) -> PrimExpr:
        point = [*i[:2], *map(WindowAxis.source, window, i[2:], taps)]
        x = data[point]
        is_best = if_then_else(within(point, data.shape), (x == pooled[i]) | (x != x), False)  # noqa: PLR0124
        return te.reduce("min", cast(ravel(point, data.shape), INDEX), taps, is_best)

    return compute(pooled.shape, element, "max_pool_indices")


def fold(
    data: Tensor,
    output_size: Sequence[Size],
    kernel_size: Sequence[Size],
    strides: Sizes,
    dilation: Sizes,
    padding: Sizes,
) -> Tensor:
    require_rank(data, 3)
    require(
        len(output_size) == len(kernel_size) > 0, "a window size for each axis", got=kernel_size
    )
    sizes, block = checked_sizes(output_size), checked_sizes(kernel_size)
    window = make_window(block, strides, dilation, padding)
    counts = output_sizes(te.placeholder([1, *sizes, 1]), window)
    channels = simplify(data.shape[1] // product(block))
    require_shape(data, [data.shape[0], channels * product(block), product(counts)])
    taps, dtype = [te.reduce_axis((0, size), "tap") for size in block], accumulator(data.dtype)

    def element(n: Size, c: Size, *pixel: Size) -> PrimExpr:
        point, exists = window_over(window, pixel, taps, counts)
        x = data[n, ravel([c, *taps], [channels, *block]), ravel(point, counts)]
        return te.reduce("add", x.astype(dtype), taps, exists)

    return elementwise.cast(compute([data.shape[0], channels, *sizes], element, "fold"), data.dtype)


def global_pool(rank: int, kind: str, data: Tensor, layout: str, out_layout: str) -> Tensor:
    to_layout(data, layout, channels_last(rank))  # Only to check the layout.
    axes = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    result = combine("max", data, axes) if kind == "max" else average(data, axes)
    return to_layout(elementwise.cast(result, data.dtype), layout, out_layout or layout)


def adaptive_pool(
    rank: int, kind: str, data: Tensor, output_size: Sizes | None, layout: str, out_layout: str
) -> Tensor:
    """Output `i` of `n` covers from floor(i * size / n) up to ceil((i + 1) * size / n)."""
    data = to_layout(data, layout, channels_last(rank))
    old = data.shape[1:-1]
    new = old if output_size is None else checked_sizes(per_axis(output_size, rank, "output_size"))
    for size in (*old, *new):
        require(size > 0, "sizes above zero", got=[old, new])
    longest = [
        simplify(size // n) if same(size % n, 0) else minimum(size // n + 2, size)
        for size, n in zip(old, new, strict=True)
    ]
    taps = [te.reduce_axis((0, length), "tap") for length in longest]
    dtype = _running_type(kind, data.dtype)

    def bins(i: Sequence[Size]) -> list[tuple[Size, Size]]:
        """The start and the length on each axis."""
        starts = [x * size // n for x, size, n in zip(i[1:-1], old, new, strict=True)]
        stops = [ceil_div((x + 1) * size, n) for x, size, n in zip(i[1:-1], old, new, strict=True)]
        return [(a, simplify(b - a)) for a, b in zip(starts, stops, strict=True)]

    def combined(*i: Size) -> PrimExpr:
        pairs = list(zip(bins(i), taps, strict=True))
        x = data[i[0], *(start + tap for (start, _), tap in pairs), i[-1]].astype(dtype)
        inside = all_of(*(tap < length for (_, length), tap in pairs if not proves(tap < length)))
        return te.reduce("max" if kind == "max" else "add", x, taps, inside)

    def averaged(*i: Size) -> PrimExpr:
        count = product(length for _, length in bins(i))
        return (totals[i] / cast(count, dtype)).astype(data.dtype)

    totals = compute([data.shape[0], *new, data.shape[-1]], combined, f"adaptive_{kind}_pool")
    result = totals if kind == "max" else compute(totals.shape, averaged)
    return to_layout(result, channels_last(rank), out_layout or layout)
