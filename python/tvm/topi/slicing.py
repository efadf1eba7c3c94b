"""Operators that cut a box out of a tensor, or put a border around it."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.error import UnsupportedError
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
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import normalize_axes, normalize_axis, replaced, require_choice, require_rank

BEYOND_ANY_SIZE = 1 << 62


def _bound(position: Size, size: Size, lowest: Size, highest: Size) -> Size:
    """Count a negative position from the end, then clamp it."""
    position = simplify(position)
    if isinstance(position, int) and abs(position) >= BEYOND_ANY_SIZE:
        return highest if position > 0 else lowest
    position = select(position < 0, position + size, position)
    return simplify(minimum(maximum(position, lowest), highest))


def strided_slice(
    data: Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Tensor:
    require_choice("slice_mode", slice_mode, "end", "size")
    sliced = normalize_axes(range(max(len(begin), len(end))) if axes is None else axes, data.ndim)
    shape, starts, steps = list(data.shape), list[Size]([0] * data.ndim), [1] * data.ndim
    for n, axis in enumerate(sliced):
        size = data.shape[axis]
        step = simplify(strides[n]) if strides and n < len(strides) and slice_mode == "end" else 1
        if not isinstance(step, int):
            raise UnsupportedError("a slice's strides must be known at compile time")
        require(step != 0, "strides other than 0", got=strides)
        far = BEYOND_ANY_SIZE if step > 0 else -BEYOND_ANY_SIZE
        limits = (0, size) if step > 0 else (-1, size - 1)
        first = _bound(begin[n] if n < len(begin) else -far, size, *limits)
        last = end[n] if n < len(end) else far
        if slice_mode == "size":
            last = select(last < 0, size, first + minimum(last, size))
        span = (_bound(last, size, *limits) - first) * (1 if step > 0 else -1)
        steps[axis] = max(min(step, 1 << 40), -(1 << 40))
        shape[axis], starts[axis] = simplify(maximum(ceil_div(span, abs(steps[axis])), 0)), first
    return compute(
        shape,
        lambda *i: data[
            [start + index * step for start, index, step in zip(starts, i, steps, strict=True)]
        ],
        "slice",
    )


def split(data: Tensor, indices_or_sections: int | Sequence[int], axis: int) -> list[Tensor]:
    axis = normalize_axis(axis, data.ndim)
    size = data.shape[axis]
    if isinstance(parts := indices_or_sections, int):
        require(parts > 0 and size % parts == 0, "axis {} to divide by {}", axis, parts, got=data)
        cuts = [size // parts * n for n in range(parts + 1)]
    else:
        cuts = [0, *parts, size]

    def piece(start: Size, stop: Size) -> Tensor:
        require(start <= stop, "rising cuts {} within axis {}", parts, axis, got=data)
        shape = replaced(data.shape, axis, stop - start)
        return compute(shape, lambda *i: data[replaced(i, axis, i[axis] + start)], "split")

    return list(map(piece, cuts, cuts[1:]))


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
    require(
        all(len(pair) == 2 for pair in widths), "a (before, after) pair for each axis", got=widths
    )
    require_rank(data, len(widths))
    shape = [
        size + before + after for size, (before, after) in zip(data.shape, widths, strict=True)
    ]
    for size in shape:
        require(size >= 0, "padding {} to crop no more than there is", widths, got=data)
    return shape


def pad(
    data: Tensor, pad_value: Tensor, pad_width: Sequence[Sequence[Size]], pad_mode: str
) -> Tensor:
    require_choice("pad_mode", pad_mode, "constant", "edge", "reflect", "wrap")
    require_rank(pad_value, 0)
    shape = _padded_shape(data, pad_width)
    if pad_mode == "constant":
        return pad_constant(data, pad_width, pad_value[()])

    def source(index: Size, whole: Size, widths: Sequence[Size]) -> Size:
        if proves(widths[0] <= 0, widths[1] <= 0):
            return index - widths[0]
        # Cropping comes first, so the border repeats only what is kept.
        start = maximum(0 - widths[0], 0)
        size, x = simplify(whole - start + minimum(widths[1], 0)), index - widths[0] - start
        require(size > 0, "elements for {} padding to repeat", pad_mode, got=data)
        if pad_mode == "edge":
            return start + minimum(maximum(x, 0), size - 1)
        if pad_mode == "wrap":
            return start + x % size
        period = maximum(2 * size - 2, 1)
        return start + minimum(x % period, period - x % period)

    return compute(shape, lambda *i: data[list(map(source, i, data.shape, pad_width))], "pad")
