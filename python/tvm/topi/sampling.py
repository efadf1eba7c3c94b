"""Reading an image at coordinates that another tensor gives. No tap depends on the channel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tvm.ir.arith import product, ravel, unravel
from tvm.ir.guards import require
from tvm.ir.intrinsics import function
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    as_expr,
    cast,
    if_then_else,
    maximum,
    minimum,
)
from tvm.te.tensor import Tensor, compute
from tvm.topi import elementwise
from tvm.topi.checks import (
    accumulator,
    checked_sizes,
    require_choice,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
)
from tvm.topi.convolution import convolve
from tvm.topi.image import cubic_weights
from tvm.topi.shape import to_layout, view
from tvm.topi.window import (
    Sizes,
    WindowAxis,
    channels_last,
    make_window,
    output_sizes,
    spatial_letters,
    within,
)

Taps = Sequence[tuple[PrimExpr, Operand]]  # Along one axis: positions, with their weights.
FAR = 2.0**30  # Outside any image, and still an integer in 32 bits.


def _taps(x: PrimExpr, method: str) -> Taps:
    x = minimum(maximum(x, -FAR), FAR)
    whole = function("nearbyint" if method == "nearest" else "floor", x)
    position, t = whole.astype("int32").astype(INDEX), x - whole
    if method == "nearest":
        return [(position, 1 + t * 0)]  # A coordinate of NaN gives NaN.
    if method == "bilinear":
        return [(position, 1 - t), (position + 1, t)]
    return [(position + n, weight) for n, weight in enumerate(cubic_weights(t, -0.75), -1)]


def _interpolate(data: Tensor, n: Size, taps: Sequence[Taps], c: Size, pads: bool) -> PrimExpr:
    """From data[N, ..., C]. With `pads`, taps may lie outside, where the image is 0."""
    terms = []
    for corner in itertools.product(*taps):
        point, weights = zip(*corner, strict=True)
        pixel = data[n, *point, c].astype(weights[0].dtype)
        value = if_then_else(not pads or within(point, data.shape[1:-1]), pixel, 0)
        terms.append(value * math.prod(weights))
    return as_expr(sum(terms[1:], terms[0]))


def _inside(position: PrimExpr, size: Size, padding_mode: str, align_corners: bool) -> PrimExpr:
    """A reflection is about the outer pixels' centres if corners align, or else their edges."""
    if padding_mode == "reflection":
        period = maximum(2 * size - 2, 1) if align_corners else 2 * size
        position = minimum(position % period, period - position % period - int(not align_corners))
    return position if padding_mode == "zeros" else maximum(minimum(position, size - 1), 0)


def grid_sample(
    data: Tensor, grid: Tensor, method: str, layout: str, padding_mode: str, align_corners: bool
) -> Tensor:
    require_choice("method", method, "nearest", "bilinear", "bicubic")
    require_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    require_float(grid)
    rank = len(layout) - 2
    data = to_layout(data, layout, channels_last(rank))
    require_rank(grid, rank + 2)
    require_shape(grid, [data.shape[0], rank, *grid.shape[2:]])
    require(product(data.shape[1:-1]) > 0, "pixels to sample", got=data)
    dtype = "float64" if "float64" in (data.dtype, grid.dtype) else "float32"

    def element(n: Size, *i: Size) -> PrimExpr:
        taps = []
        for axis, size in enumerate(data.shape[1:-1]):
            x = grid[n, rank - 1 - axis, *i[:-1]].astype(dtype) + 1
            x = x / 2 * cast(size - 1, dtype) if align_corners else (x * cast(size, dtype) - 1) / 2
            taps.append(
                [(_inside(p, size, padding_mode, align_corners), w) for p, w in _taps(x, method)]
            )
        return _interpolate(data, n, taps, i[-1], padding_mode == "zeros").astype(data.dtype)

    result = compute([data.shape[0], *grid.shape[2:], data.shape[-1]], element, "grid_sample")
    return to_layout(result, channels_last(rank), layout)


def affine_grid(data: Tensor, target_shape: Sequence[Size], align_corners: bool) -> Tensor:
    require_float(data)
    require_rank(data, 3)
    sizes, dtype = checked_sizes(target_shape), "float64"
    require_shape(data, [data.shape[0], len(sizes), len(sizes) + 1])

    def coordinate(index: Size, size: Size) -> PrimExpr:
        if align_corners:
            return cast(2 * index, dtype) / cast(maximum(size - 1, 1), dtype) - 1
        return cast(2 * index + 1, dtype) / cast(size, dtype) - 1

    def element(n: Size, axis: Size, *pixel: Size) -> PrimExpr:
        point: list[Operand] = [*reversed(list(map(coordinate, pixel, sizes))), 1]
        terms = (data[n, axis, j].astype(dtype) * x for j, x in enumerate(point))
        return as_expr(sum(terms)).astype(data.dtype)

    return compute([data.shape[0], len(sizes), *sizes], element, "affine_grid")


def deformable_conv(
    data: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    deformable_groups: int,
    groups: int,
    data_layout: str,
) -> Tensor:
    """Sample each window into a row of taps, and then convolve the rows."""
    rank = len(data_layout) - 2
    require_float(data)
    require_same_dtype(data, offset, mask, weight)
    data = to_layout(data, data_layout, channels_last(rank))
    weight = to_layout(weight, f"OI{spatial_letters(rank)}", f"{spatial_letters(rank)}IO")
    (batch, *_, channels), (*kernel, depth, outputs) = data.shape, weight.shape
    window = make_window(kernel, strides, dilation, padding)
    sizes, count = output_sizes(data, window), product(kernel)
    for each in (groups, deformable_groups):
        require(each > 0 and channels % each == 0, "channels in {} groups", each, got=channels)
    require_shape(offset, [batch, deformable_groups * count * rank, *sizes])
    require_shape(mask, [batch, deformable_groups * count, *sizes])
    dtype, members = accumulator(data.dtype), channels // deformable_groups

    def sample(n: Size, row: Size, tap: Size, group: Size, c: Size) -> PrimExpr:
        pixel, which = unravel(row, sizes), ravel([group, tap], [deformable_groups, count])
        usual = map(WindowAxis.source, window, pixel, unravel(tap, kernel))
        taps = [
            _taps(cast(x, dtype) + offset[n, which * rank + axis, *pixel], "bilinear")
            for axis, x in enumerate(usual)
        ]
        return _interpolate(data, n, taps, group * members + c, True) * mask[n, which, *pixel]

    rows = [batch, product(sizes), count]
    samples = view(
        compute([*rows, deformable_groups, members], sample, "samples"), [*rows, channels]
    )
    filters = view(elementwise.cast(weight, dtype), [1, count, depth, outputs])
    result = convolve(samples, filters, [WindowAxis(1), WindowAxis(count)], groups, data.dtype)
    return to_layout(view(result, [batch, *sizes, outputs]), channels_last(rank), data_layout)
