"""The geometry of a window that slides over the spatial axes of a channels-last tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import attrs

from tvm.ir.arith import proves, simplify
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, all_of
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import as_list, checked_sizes, normalize_axis

Sizes = int | Sequence[int]
T = TypeVar("T")


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def channels_last(rank: int) -> str:
    return f"N{spatial_letters(rank)}C"


def per_axis(values: int | Sequence[T], rank: int, name: str) -> tuple[T | int, ...]:
    given = tuple(as_list(values))
    require(len(given) in (1, rank), "1 or {} values for {}", rank, name, got=given)
    return given * (rank // len(given))


def both_sides(padding: Sizes, rank: int) -> tuple[int, ...]:
    """Padding as all the befores and then all the afters."""
    given = tuple(as_list(padding))
    return given if len(given) == 2 * rank else per_axis(given, rank, "padding") * 2


@attrs.frozen
class WindowAxis:
    size: Size
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> Size:
        return (self.size - 1) * self.dilation + 1

    def source(self, output: Size, tap: Size) -> Size:
        """The input position under a tap. It may lie in the padding."""
        return output * self.stride + tap * self.dilation - self.before

    def covered(self, windows: Size, extra: int = 0) -> Size:
        """The size of the image that holds so many windows, and `extra` pixels after them."""
        return simplify((windows - 1) * self.stride + self.span + extra - self.before - self.after)


def within(point: Sequence[Size], sizes: Sequence[Size]) -> PrimExpr:
    """Whether a point lies in a box."""
    tests = (test for x, size in zip(point, sizes, strict=True) for test in (x >= 0, x < size))
    return all_of(*(test for test in tests if not proves(test)))


def window_over(
    window: Sequence[WindowAxis],
    pixel: Sequence[Size],
    taps: Sequence[Size],
    counts: Sequence[Size],
) -> tuple[list[Size], PrimExpr]:
    """Which of `counts` windows has its `taps` on `pixel`, and whether there is one."""
    starts = [x - axis.source(0, tap) for axis, x, tap in zip(window, pixel, taps, strict=True)]
    pairs = list(zip(starts, window, strict=True))
    point = [start // axis.stride for start, axis in pairs]
    return point, all_of(within(point, counts), *(start % a.stride == 0 for start, a in pairs))


def make_window(
    sizes: Sequence[Size], strides: Sizes, dilation: Sizes, padding: Sizes
) -> list[WindowAxis]:
    rank = len(sizes)
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilation, rank, "dilation")
    for value in (*sizes, *steps, *gaps):
        require(
            value > 0, "a window size, strides and dilation above zero", got=[sizes, steps, gaps]
        )
    pads = both_sides(padding, rank)
    return list(map(WindowAxis, sizes, steps, gaps, pads[:rank], pads[rank:]))


def output_sizes(data: Tensor, window: Sequence[WindowAxis], ceil_mode: bool = False) -> list[Size]:
    sizes = []
    for size, axis in zip(data.shape[1:-1], window, strict=True):
        room = size + axis.before + axis.after - axis.span + (axis.stride - 1) * bool(ceil_mode)
        spans = [each.span for each in window]
        require(
            room >= 0,
            "an image that holds a window of {}, with its padding",
            spans,
            got=data.shape[1:-1],
        )
        sizes.append(simplify(room // axis.stride + 1))
    return sizes


def sliding_window(
    data: Tensor, axis: int, window_shape: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    rank = data.ndim - axis
    require(
        len(window_shape) == len(strides) == rank, "{} sizes and strides", rank, got=window_shape
    )
    sizes, counts = checked_sizes(window_shape), []
    for whole, size, stride in zip(data.shape[axis:], sizes, strides, strict=True):
        require(stride > 0, "strides above zero", got=strides)
        require(size <= whole, "room for a window of {}", window_shape, got=data)
        counts.append(simplify((whole - size) // stride + 1))

    def element(*i: Size) -> PrimExpr:
        steps = zip(i[axis:-rank], strides, i[-rank:], strict=True)
        return data[[*i[:axis], *(n * stride + offset for n, stride, offset in steps)]]

    return compute([*data.shape[:axis], *checked_sizes(counts), *sizes], element, "windows")
