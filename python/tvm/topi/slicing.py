"""Operators that cut a box out of a tensor, or put a border around it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tvm.ir.arith import ceil_div, proves, same, simplify
from tvm.ir.guards import require
from tvm.ir.scalar import (
    Operand,
    PrimExpr,
    Size,
    all_of,
    cast,
    if_then_else,
    maximum,
    minimum,
    select,
)
from tvm.ir.type import MAX_PARTS
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    MAX_ELEMENTS,
    as_list,
    checked_sizes,
    is_from_data,
    normalize_axes,
    normalize_axis,
    replaced,
    require_choice,
    require_rank,
    whole_numbers,
)

BEYOND_ANY_SIZE = 1 << 62


def _bound(position: Size, size: Size, lowest: Size, highest: Size) -> Size:
    """Count a negative position from the end, then clamp it."""
    position = simplify(position)
    if isinstance(position, int) and abs(position) >= BEYOND_ANY_SIZE:
        return highest if position > 0 else lowest
    position = select(position < 0, position + size, position)
    return simplify(minimum(maximum(position, lowest), highest))


def sliced_axes(
    rank: int, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size] | None
) -> range:
    """The axes that a slice works on if it names none: as many as its longest list covers."""
    return range(max(len(begin), len(end), min(len(strides or ()), rank)))


def slice_box(
    data: Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> tuple[list[Size], list[Size], list[Size]]:
    """The shape of a slice, and its start and its step on each axis."""
    begin, end, strides = map(whole_numbers, (begin, end, () if strides is None else strides))
    require_choice("slice_mode", slice_mode, "end", "size")
    rank = data.ndim
    sliced = normalize_axes(sliced_axes(rank, begin, end, strides) if axes is None else axes, rank)
    require(max(len(begin), len(end)) <= len(sliced), "an axis for each bound", got=sliced)
    shape, starts, steps = list(data.shape), list[Size]([0] * rank), list[Size]([1] * rank)
    for n, axis in enumerate(sliced):
        size = data.shape[axis]
        step = strides[n] if n < len(strides) and slice_mode == "end" else 1
        require(step != 0, "strides other than 0", got=strides)
        step, rises = simplify(maximum(minimum(step, MAX_ELEMENTS), -MAX_ELEMENTS)), step > 0
        far = select(rises, BEYOND_ANY_SIZE, -BEYOND_ANY_SIZE)
        limits = select(rises, 0, -1), select(rises, size, size - 1)
        first = _bound(begin[n] if n < len(begin) else -far, size, *limits)
        last = end[n] if n < len(end) else far
        if slice_mode == "size":
            last = select(last < 0, size, first + minimum(last, size))
        span = _bound(last, size, *limits) - first
        count = ceil_div(select(rises, span, -span), maximum(select(rises, step, -step), 1))
        shape[axis], starts[axis], steps[axis] = simplify(maximum(count, 0)), first, step
    return shape, starts, steps


def strided_slice(
    data: Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Tensor:
    shape, starts, steps = slice_box(data, begin, end, strides, axes, slice_mode)

    def element(*i: Size) -> PrimExpr:
        source = [start + index * step for start, index, step in zip(starts, i, steps, strict=True)]
        if not steps or isinstance(steps[-1], int):
            return data[source]
        # A stride that turns out to be 1 can load whole vectors.
        return if_then_else(steps[-1] == 1, data[[*source[:-1], starts[-1] + i[-1]]], data[source])

    return compute(shape, element, "slice")


def slice_like(data: Tensor, shape_like: Tensor, axes: Sequence[int] | None) -> Tensor:
    shape, shared = list(data.shape), range(min(data.ndim, shape_like.ndim))
    for axis in normalize_axes(axes or shared, data.ndim):
        require(axis in shared, "an axis that {} has too", shape_like, got=axis)
        require(shape_like.shape[axis] <= shape[axis], "room for {}", shape_like, got=data)
        shape[axis] = shape_like.shape[axis]
    return compute(shape, data, "slice")


def split(data: Tensor, indices_or_sections: int | Sequence[int], axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, data.ndim)
    size = data.shape[axis]
    if not isinstance(parts := indices_or_sections, Iterable):
        (parts,) = whole_numbers(parts)
        require(parts > 0 and size % parts == 0, "axis {} to divide by {}", axis, parts, got=data)
        require(parts < MAX_PARTS, "fewer than {} parts", MAX_PARTS, got=parts)
        cuts = [size // parts * n for n in range(parts + 1)]
    else:
        cuts = [0, *parts, size]

    for start, stop in itertools.pairwise(cuts):
        require(start <= stop, "rising cuts {} within axis {}", parts, axis, got=data)
    return [_piece(data, axis, start, stop - start) for start, stop in itertools.pairwise(cuts)]


def _piece(data: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    shape = replaced(data.shape, axis, length)
    return compute(shape, lambda *i: data[replaced(i, axis, i[axis] + start)], "split")


def split_part(data: Tensor, sizes: Sequence[Size], axis: int, index: int) -> Tensor:
    axis, sizes = normalize_axis(axis, data.ndim), checked_sizes(sizes)
    require(0 <= index < len(sizes), "a size for part {}", index, got=sizes)
    require(sum(sizes) == data.shape[axis], "parts that add up to {}", data.shape[axis], got=sizes)
    return _piece(data, axis, sum(sizes[:index]), sizes[index])


def pad_constant(data: Tensor, widths: Sequence[Sequence[Size]], value: Operand = 0) -> Tensor:
    """Add (before, after) elements on each axis. Negative widths crop."""
    if all(same(width, 0) for pair in widths for width in pair):
        return data

    def element(*i: Size) -> PrimExpr:
        source = [index - before for index, (before, _) in zip(i, widths, strict=True)]
        tests = [t for x, size in zip(source, data.shape, strict=True) for t in (x >= 0, x < size)]
        inside = all_of(*(test for test in tests if not proves(test)))
        return if_then_else(inside, data[source], cast(value, data.dtype))

    return compute(_padded_shape(data, widths), element, "pad")


def _padded_shape(data: Tensor, widths: Sequence[Sequence[Size]]) -> list[Size]:
    require_rank(data, len(widths))
    for width in filter(is_from_data, itertools.chain(*widths)):
        fits = (width > -MAX_ELEMENTS) & (width < MAX_ELEMENTS)
        require(fits, "padding that fits in memory", got=widths)
    shape = [
        size + before + after for size, (before, after) in zip(data.shape, widths, strict=True)
    ]
    for size in shape:
        require(size >= 0, "padding {} to crop no more than there is", widths, got=data)
    return checked_sizes(shape) if is_from_data(*shape) else shape


def pad(
    data: Tensor, pad_value: Tensor, pad_width: Sequence[Sequence[Size]], pad_mode: str
) -> Tensor:
    require_choice("pad_mode", pad_mode, "constant", "edge", "reflect", "wrap")
    require_rank(pad_value, 0)
    are_pairs = all(len(as_list(pair)) == 2 for pair in as_list(pad_width))
    require(are_pairs, "a (before, after) pair for each axis", got=pad_width)
    pad_width = list(map(whole_numbers, pad_width))
    shape = _padded_shape(data, pad_width)
    if pad_mode == "constant":
        return pad_constant(data, pad_width, pad_value[()])

    def source(index: Size, whole: Size, widths: Sequence[Size]) -> Size:
        if proves(widths[0] <= 0, widths[1] <= 0):
            return index - widths[0]
        # Cropping comes first, so the border repeats only what is kept.
        start = maximum(0 - widths[0], 0)
        size, x = simplify(whole - start + minimum(widths[1], 0)), index - widths[0] - start
        is_cropped = (widths[0] <= 0) & (widths[1] <= 0)
        require((size > 0) | is_cropped, "elements for {} padding to repeat", pad_mode, got=data)
        period = maximum(2 * size - 2 if pad_mode == "reflect" else size, 1)
        border = {
            "edge": select(x < 0, 0, period - 1),
            "wrap": x % period,
            "reflect": minimum(x % period, period - x % period),
        }
        return start + select((x >= 0) & (x < size), x, border[pad_mode])

    return compute(shape, lambda *i: data[list(map(source, i, data.shape, pad_width))], "pad")
