"""The gradients that Relay has as operators of their own."""

from __future__ import annotations

from tvm.ir.arith import ravel
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, cast, if_then_else
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi import elementwise, pooling
from tvm.topi.checks import accumulator, require_float, require_same_dtype, require_shape
from tvm.topi.shape import to_layout
from tvm.topi.window import (
    Sizes,
    WindowAxis,
    make_window,
    output_sizes,
    per_axis,
    window_over,
    within,
)


def pool_grad(
    kind: str,
    out_grad: Tensor,
    data: Tensor,
    pool_size: Sizes,
    strides: Sizes,
    padding: Sizes,
    layout: str,
    out_layout: str,
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> Tensor:
    """A window's gradient goes to its first maximum, or in equal shares to all that it averages."""
    require_float(out_grad)
    grad, data = (to_layout(x, layout, "NCHW") for x in (out_grad, data))
    pooled = pooling.pool(2, "max", data, pool_size, strides, 1, padding, "NCHW", "", ceil_mode)
    require_shape(grad, pooled.shape)
    winners = pooling.max_pool_indices(data, pooled, pool_size, strides, 1, padding)
    window = make_window(per_axis(pool_size, 2, "pool_size"), strides, 1, padding)
    taps = [te.reduce_axis((0, axis.size), "tap") for axis in window]
    dtype = accumulator(grad.dtype)

    def element(n: Size, c: Size, *pixel: Size) -> PrimExpr:
        point, exists = window_over(window, pixel, taps, grad.shape[2:])
        share = grad[n, c, *point].astype(dtype)
        if kind == "max":
            has_won = winners[n, c, *point] == ravel([n, c, *pixel], data.shape)
            share = if_then_else(has_won, share, 0)
        else:
            share /= cast(
                pooling.averaged_count(window, point, data.shape[2:], count_include_pad), dtype
            )
        return te.reduce("add", share, taps, exists)

    result = elementwise.cast(compute(data.shape, element, "pool_grad"), grad.dtype)
    return to_layout(result, "NCHW", out_layout or layout)


def conv2d_backward_weight(
    grad: Tensor,
    data: Tensor,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels: int | None,
    kernel_size: Sizes | None,
    grad_layout: str,
    data_layout: str,
    kernel_layout: str,
    out_dtype: str,
) -> Tensor:
    require(kernel_size is not None, "a kernel_size", got=None)
    require_same_dtype(grad, data)
    grad, data = to_layout(grad, grad_layout, "NHWC"), to_layout(data, data_layout, "NHWC")
    window = make_window(per_axis(kernel_size or 1, 2, "kernel_size"), strides, dilation, padding)
    inputs, outputs = data.shape[-1], grad.shape[-1]
    require_shape(grad, [data.shape[0], *output_sizes(data, window), channels or outputs])
    divides = groups > 0 and (inputs % groups == 0) & (outputs % groups == 0)
    require(divides, "channels that divide into {} groups", groups, got=[inputs, outputs])
    n, *pixel = (te.reduce_axis((0, size)) for size in grad.shape[:-1])
    depth, dtype = inputs // groups, accumulator(out_dtype or grad.dtype)

    def element(y: Size, x: Size, c: Size, o: Size) -> PrimExpr:
        point = list(map(WindowAxis.source, window, pixel, (y, x)))
        source = data[n, *point, o // (outputs // groups) * depth + c]
        term = source.astype(dtype) * grad[n, *pixel, o].astype(dtype)
        return te.reduce("add", term, [n, *pixel], within(point, data.shape[1:-1]))

    totals = compute([*(axis.size for axis in window), depth, outputs], element, "weight_grad")
    return to_layout(elementwise.cast(totals, out_dtype or grad.dtype), "HWIO", kernel_layout)
