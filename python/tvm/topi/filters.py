"""Image operators beside convolution and resizing: correlation, morphology and crops."""

from __future__ import annotations

import itertools
import math

from tvm.ir.arith import ceil_div
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute, function
from tvm.ir.scalar import INDEX, PrimExpr, Size, all_of, cast, const, if_then_else
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi import elementwise
from tvm.topi.checks import (
    accumulator,
    checked_sizes,
    require_choice,
    require_float,
    require_integer,
    require_rank,
    require_same_dtype,
    require_shape,
)
from tvm.topi.indexing import safe_position
from tvm.topi.shape import to_layout
from tvm.topi.slicing import pad_constant
from tvm.topi.window import Sizes, both_sides, make_window, output_sizes, per_axis


def correlation(
    data1: Tensor,
    data2: Tensor,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Sizes,
    is_multiply: bool,
    layout: str,
) -> Tensor:
    require_float(data1)
    require_same_dtype(data1, data2)
    require_shape(data2, data1.shape)
    require(kernel_size > 0 and kernel_size % 2 == 1, "an odd kernel_size", got=kernel_size)
    is_valid = min(stride1, stride2) > 0 <= max_displacement
    require(is_valid, "strides above zero, and no negative displacement", got=[stride1, stride2])
    top, left, bottom, right = both_sides(padding, 2)
    widths = [(0, 0), (0, 0), (top, bottom), (left, right)]
    a, b = (pad_constant(to_layout(x, layout, "NCHW"), widths) for x in (data1, data2))
    border, radius = 2 * max_displacement + kernel_size - 1, max_displacement // stride2
    for size in a.shape[2:]:
        require(size >= border, "room for displacements of {}", max_displacement, got=a)
    loops = [te.reduce_axis((0, size)) for size in (a.shape[1], kernel_size, kernel_size)]
    side, dtype = 2 * radius + 1, accumulator(a.dtype)

    def element(n: Size, move: Size, *pixel: Size) -> PrimExpr:
        y, x = (
            i * stride1 + max_displacement + tap for i, tap in zip(pixel, loops[1:], strict=True)
        )
        down, across = ((step - radius) * stride2 for step in (move // side, move % side))
        p, q = a[n, loops[0], y, x].astype(dtype), b[n, loops[0], y + down, x + across]
        return te.reduce("add", p * q if is_multiply else absolute(p - q), loops)

    sizes = [ceil_div(size - border, stride1) for size in a.shape[2:]]
    totals = compute([a.shape[0], side * side, *sizes], element, "correlation")
    count = cast(a.shape[1] * kernel_size**2, dtype)
    result = elementwise.apply(lambda total: (total / count).astype(a.dtype), totals)
    return to_layout(result, "NCHW", layout)


def dilation2d(
    data: Tensor,
    weight: Tensor,
    strides: Sizes,
    padding: Sizes,
    dilations: Sizes,
    data_layout: str,
    kernel_layout: str,
    out_dtype: str,
) -> Tensor:
    data, weight = to_layout(data, data_layout, "NHWC"), to_layout(weight, kernel_layout, "HWI")
    require(weight.shape[-1] == data.shape[-1], "{} channels", data.shape[-1], got=weight.shape[-1])
    window = make_window(weight.shape[:2], strides, dilations, padding)
    dtype = out_dtype or data.dtype
    padded = pad_constant(data, [(0, 0), *((axis.before, axis.after) for axis in window), (0, 0)])
    taps = [te.reduce_axis((0, axis.size), "tap") for axis in window]

    def element(n: Size, *i: Size) -> PrimExpr:
        point = [a.source(x, tap) + a.before for a, x, tap in zip(window, i, taps, strict=False)]
        term = padded[n, *point, i[-1]].astype(dtype) + weight[*taps, i[-1]].astype(dtype)
        return te.reduce("max", term, taps)

    shape = [data.shape[0], *output_sizes(data, window), data.shape[-1]]
    return to_layout(compute(shape, element, "dilation2d"), "NHWC", data_layout)


def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sizes,
    layout: str,
    method: str,
    extrapolation_value: float,
    out_dtype: str | None,
) -> Tensor:
    require_choice("method", method, "bilinear", "nearest_neighbor")
    require_rank(box_indices, 1)
    require_integer(box_indices)
    require_shape(boxes, [box_indices.shape[0], 4])
    image, dtype = to_layout(data, layout, "NHWC"), out_dtype or data.dtype
    sizes = checked_sizes(per_axis(crop_size, 2, "crop_size"))
    working = "float64" if data.dtype == "float64" else "float32"
    require(math.prod(image.shape[:3]) > 0, "pixels to crop", got=data)

    def coordinate(box: Size, axis: int, index: Size) -> PrimExpr:
        """A crop of one pixel takes the middle of its box."""
        first, last = (boxes[box, axis + n].astype("float32") for n in (0, 2))
        span, steps = cast(image.shape[1 + axis] - 1, "float32"), sizes[axis] - 1
        if steps == 0:
            return (first + last) * 0.5 * span
        along = cast(index, "float32") / cast(steps, "float32")  # Exact at both ends.
        return (first * (1 - along) + last * along) * span

    def element(box: Size, y: Size, x: Size, c: Size) -> PrimExpr:
        point, n = [coordinate(box, 0, y), coordinate(box, 1, x)], box_indices[box]

        def pixel(*at: PrimExpr) -> PrimExpr:
            place = map(safe_position, at, image.shape[1:3], ["clip"] * 2)
            return image[safe_position(n, image.shape[0]), *place, c]

        if method == "nearest_neighbor":
            value = pixel(*(function("round", p).astype(INDEX) for p in point))
        else:
            ends = [
                [(f, 1 - (p - f)), (f + 1, p - f)] for p in point for f in [function("floor", p)]
            ]
            corners = itertools.product(*ends)
            terms = [pixel(v, u).astype(working) * (a * b) for (v, a), (u, b) in corners]
            value = sum(terms[1:], terms[0])
        pairs = zip(point, image.shape[1:3], strict=True)
        inside = all_of(*((p >= 0) & (p <= size - 1) for p, size in pairs))
        outside = const(extrapolation_value, working).astype(dtype)
        return if_then_else(inside, value.astype(dtype), outside)

    result = compute([boxes.shape[0], *sizes, image.shape[-1]], element, "crop_and_resize")
    return to_layout(result, "NHWC", layout)
