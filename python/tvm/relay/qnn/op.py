"""Relay's quantised operators. Scales are float32 and zero points int32.

A scale or a zero point is a scalar, or has a value for each position on an axis. Products return
int32 totals, whose scale is the product of their operands' scales.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.error import ShapeError
from tvm.ir.guards import require
from tvm.ir.intrinsics import max_value, min_value
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.op.registry import fields_of, operator
from tvm.relay.qnn import products
from tvm.relay.qnn.linear import per_axis, quantize_linear, real_values
from tvm.relay.qnn.products import BYTES, centered
from tvm.relay.qnn.rescaling import apply_config, rescaled, saturated
from tvm.relay.qnn.rescaling import current_requantize_config as current_requantize_config
from tvm.relay.qnn.rescaling import requantize_config as requantize_config
from tvm.topi.checks import require_choice, require_float, require_integer, require_rank
from tvm.topi.window import Sizes

__all__ = [
    *("quantize", "dequantize", "requantize", "simulated_quantize", "simulated_dequantize"),
    *("requantize_config", "current_requantize_config"),
    *("conv2d", "conv2d_transpose", "dense", "batch_matmul"),
    *("add", "subtract", "mul", "concatenate", "leaky_relu", "softmax", "avg_pool2d"),
    *("abs", "erf", "exp", "hardswish", "log", "rsqrt", "sigmoid", "sqrt", "tanh"),
]


def _along(data: Expr, axis: int, scale: Expr, zero: Expr) -> list[Expr]:
    """A scale and a zero point, shaped to broadcast along an axis of `data`."""
    require_float(scale)
    require_integer(zero)
    parameters = [per_axis(each, axis, data.ndim) for each in (scale, zero)]
    for each in parameters:
        if each.ndim and data.shape[axis] == 1:  # It would be the data that broadcasts.
            require(not isinstance(each.shape[0], int), "one value for axis {}", axis, got=each)
    return parameters


def _zero_points(data_zero: Expr, weight_zero: Expr, axis: int, rank: int) -> tuple[Expr, Expr]:
    """One for the data, and those along an axis of the weights. Scales are easily put here."""
    require_integer(data_zero)
    require_integer(weight_zero)
    return op.reshape(data_zero, []), per_axis(weight_zero, axis, rank)


def _require_layout(weight: Expr, layout: str) -> None:
    require_rank(weight, 4)
    require(sorted(layout) == sorted("OIHW"), "a layout with the axes OIHW", got=layout)


@operator(prefix="qnn.")
def quantize(
    data: Expr, output_scale: Expr, output_zero_point: Expr, axis: int = -1, out_dtype: str = "int8"
) -> Expr:
    """round(data / scale) + zero, saturated. Ties go away from zero."""
    scale, zero = _along(data, axis, output_scale, output_zero_point)
    return quantize_linear(data, scale, zero, out_dtype, "round")


@operator(prefix="qnn.")
def dequantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    axis: int = -1,
    out_dtype: str = "float32",
) -> Expr:
    """(data - zero) * scale."""
    real = real_values(data, *_along(data, axis, input_scale, input_zero_point))
    return real if real.dtype == out_dtype else real.astype(out_dtype)


@operator(prefix="qnn.", normalize=apply_config)
def requantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: str = "int8",
) -> Expr:
    """The same real values at another scale. Ties go "UPWARD", or outwards with "TONEAREST"."""
    scale, zero = _along(data, axis, input_scale, input_zero_point)
    new_scale, new_zero = _along(data, axis, output_scale, output_zero_point)
    values = rescaled(data, scale, zero, new_scale, rounding, compute_dtype)
    return saturated(values, new_zero, out_dtype)


@operator(prefix="qnn.")
def simulated_quantize(
    data: Expr, output_scale: Expr, output_zero_point: Expr, axis: int = -1, out_dtype: str = "int8"
) -> Expr:
    """What `quantize` gives, but still as floats. The type "disable" passes `data` through."""
    require_choice("out_dtype", out_dtype, *BYTES, "int32", "disable")
    if out_dtype == "disable":
        return data
    scale, zero = _along(data, axis, output_scale, output_zero_point)
    steps = op.round(data / scale) + zero.astype(data.dtype)
    return op.clip(steps, min_value(out_dtype).value, max_value(out_dtype).value)


@operator(prefix="qnn.")
def simulated_dequantize(
    data: Expr, input_scale: Expr, input_zero_point: Expr, axis: int = -1, in_dtype: str = "int8"
) -> Expr:
    """The inverse of `simulated_quantize`."""
    require_choice("in_dtype", in_dtype, *BYTES, "int32", "disable")
    if in_dtype == "disable":
        return data
    scale, zero = _along(data, axis, input_scale, input_zero_point)
    return (data - zero.astype(data.dtype)) * scale


@operator(prefix="qnn.")
def conv2d(
    data: Expr,
    kernel: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    kernel_size: Sizes | None,
    channels: int | None,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Expr:
    """`nn.conv2d` of the operands less their zero points. The padding stands for real zeros."""
    require_choice("out_dtype", out_dtype, "int16", "int32")
    _require_layout(kernel, kernel_layout)
    kernel = op.transpose(kernel, [kernel_layout.index(letter) for letter in "OIHW"])
    if groups == kernel.shape[0] != channels == groups * kernel.shape[1]:
        # The other spelling of depthwise weights: one row of multipliers for each channel.
        kernel = op.reshape(kernel, [channels, 1, *kernel.shape[2:]])
    attrs = {
        **{"strides": strides, "padding": padding, "dilation": dilation, "groups": groups},
        **{"channels": channels, "kernel_size": kernel_size, "kernel_layout": "OIHW"},
        **{"data_layout": data_layout, "out_layout": out_layout},
    }
    zeros = _zero_points(input_zero_point, kernel_zero_point, 0, 4)
    return products.convolution(data, kernel, *zeros, attrs).astype(out_dtype)


@operator(prefix="qnn.")
def conv2d_transpose(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Sizes = (0, 0),
    out_dtype: str = "int32",
) -> Expr:
    """`nn.conv2d_transpose` of the operands less their zero points."""
    _require_layout(weight, kernel_layout)
    dtype = "int16" if data.dtype in BYTES and weight.dtype in BYTES else "int32"
    zeros = _zero_points(input_zero_point, kernel_zero_point, kernel_layout.index("O"), 4)
    return op.nn.conv2d_transpose(
        centered(data, zeros[0], dtype),
        centered(weight, zeros[1], dtype),
        *(strides, padding, dilation, groups, channels, kernel_size),
        *(data_layout, kernel_layout, out_layout, output_padding, out_dtype),
    )


@operator(prefix="qnn.")
def dense(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    units: int | None,
    out_dtype: str = "int32",
) -> Expr:
    """data[..., K] times weight[units, K], less their zero points."""
    require_choice("out_dtype", out_dtype, "int32")
    require_rank(weight, 2)
    if isinstance(weight.shape[0], int) and units not in (None, weight.shape[0]):
        raise ShapeError(f"weights for {units} units", str(weight.checked_type))
    zeros = _zero_points(input_zero_point, kernel_zero_point, -1, 2)
    return products.matrix_product(data, op.transpose(weight, [1, 0]), *zeros)


@operator(prefix="qnn.")
def batch_matmul(
    x: Expr,
    y: Expr,
    x_zero_point: Expr,
    y_zero_point: Expr,
    x_scale: Expr,
    y_scale: Expr,
    out_dtype: str = "int32",
) -> Expr:
    """x[..., M, K] times y[..., N, K], less their zero points."""
    require_choice("out_dtype", out_dtype, "int32")
    zeros = _zero_points(x_zero_point, op.reshape(y_zero_point, []), -1, y.ndim)
    return products.matrix_product(x, op.transpose(y, [*range(y.ndim - 2), -1, -2]), *zeros)


def _arithmetic(name: str, combine: Callable[..., Expr]) -> Callable[..., Expr]:
    """`combine` gets (data, scale, zero) for each operand, and the scale of the result."""

    def definition(
        lhs: Expr,
        rhs: Expr,
        lhs_scale: Expr,
        lhs_zero_point: Expr,
        rhs_scale: Expr,
        rhs_zero_point: Expr,
        output_scale: Expr,
        output_zero_point: Expr,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Expr:
        left = lhs, *_along(lhs, lhs_axis, lhs_scale, lhs_zero_point)
        right = rhs, *_along(rhs, rhs_axis, rhs_scale, rhs_zero_point)
        return saturated(combine(left, right, output_scale), output_zero_point, lhs.dtype)

    definition.__name__ = name
    return operator(prefix="qnn.")(definition)


def _product(left: Sequence[Expr], right: Sequence[Expr], scale: Expr) -> Expr:
    dtype = "int32" if left[0].dtype in BYTES and right[0].dtype in BYTES else "int64"
    total = centered(left[0], left[2], dtype) * centered(right[0], right[2], dtype)
    return rescaled(total, left[1] * right[1], const(0), scale)


def _term(operand: Sequence[Expr], new_scale: Expr) -> Expr:
    """Each term of a sum is rounded to the scale of the result by itself."""
    data, scale, zero = operand
    return rescaled(data, scale, zero, new_scale)


add = _arithmetic("add", lambda a, b, scale: _term(a, scale) + _term(b, scale))
subtract = _arithmetic("subtract", lambda a, b, scale: _term(a, scale) - _term(b, scale))
mul = _arithmetic("mul", _product)


@operator(prefix="qnn.")
def concatenate(
    data: Sequence[Expr],
    input_scales: Sequence[Expr],
    input_zero_points: Sequence[Expr],
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int,
) -> Expr:
    """Join tensors, each brought to the scale and zero point of the result."""
    columns = list(map(fields_of, (data, input_scales, input_zero_points)))
    if len(set(map(len, columns))) > 1:
        raise ShapeError("a scale and a zero point for each tensor", str(list(map(len, columns))))
    parts = [
        saturated(rescaled(x, scale, zero, output_scale), output_zero_point, x.dtype)
        for x, scale, zero in zip(*columns, strict=True)
    ]
    return op.concatenate(parts, axis)


def _through_floats(function: Callable[[Expr], Expr], x: Expr, *parameters: Expr) -> Expr:
    """`parameters` are the scale and zero point of `x`, and then those of the result."""
    scale, zero, new_scale, new_zero = parameters
    return quantize(function(dequantize(x, scale, zero)), new_scale, new_zero, out_dtype=x.dtype)


def _unary(name: str, function: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    def definition(
        x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr
    ) -> Expr:
        return _through_floats(function, x, scale, zero_point, output_scale, output_zero_point)

    definition.__name__ = name
    return operator(prefix="qnn.")(definition)


abs, erf, exp, log, rsqrt, sigmoid, sqrt, tanh = (
    _unary(name, op.BUILDERS[name])
    for name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh")
)
hardswish = _unary("hardswish", lambda x: x * op.clip(x + const(3.0), 0, 6) / const(6.0))


@operator(prefix="qnn.")
def leaky_relu(
    x: Expr,
    alpha: float,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
) -> Expr:
    """`nn.leaky_relu` of the real values."""
    parameters = input_scale, input_zero_point, output_scale, output_zero_point
    return _through_floats(lambda real: op.nn.leaky_relu(real, alpha), x, *parameters)


@operator(prefix="qnn.")
def softmax(
    x: Expr,
    scale: Expr,
    zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    axis: int = -1,
) -> Expr:
    """`nn.softmax` of the real values."""
    parameters = scale, zero_point, output_scale, output_zero_point
    return _through_floats(lambda real: op.nn.softmax(real, axis), x, *parameters)


@operator(prefix="qnn.")
def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    pool_size: Sizes,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Expr:
    """`nn.avg_pool2d` of the real values."""

    def pool(real: Expr) -> Expr:
        window = pool_size, strides, dilation, padding
        return op.nn.avg_pool2d(real, *window, layout, out_layout, ceil_mode, count_include_pad)

    parameters = input_scale, input_zero_point, output_scale, output_zero_point
    return _through_floats(pool, data, *parameters)
