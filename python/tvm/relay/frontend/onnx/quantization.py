"""Converters for the standard's quantisation operators."""

from __future__ import annotations

from tvm.error import DTypeError, ShapeError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.definitions import matmul
from tvm.relay.frontend.onnx.casts import converted
from tvm.relay.frontend.onnx.operands import element_type, like, scalar, sizes_of
from tvm.relay.frontend.onnx.registry import MICROSOFT, converter
from tvm.relay.frontend.onnx.window import Ints, channels_first, kernel_window, with_padding
from tvm.relay.qnn.linear import per_axis, quantize_linear, real_values, scaled
from tvm.relay.qnn.products import integer_conv, integer_matmul
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.checks import normalize_axis, replaced, require_rank


def or_zero(zero: Expr | None, dtype: str) -> Expr:
    if zero is not None and zero.dtype != dtype:
        raise DTypeError(f"a zero point of type {dtype}", zero.dtype)
    return const(0, dtype) if zero is None else zero


def _aligned(x: Expr, axis: int, block_size: int, *parameters: Expr) -> list[Expr]:
    """`x` and its parameters, in shapes that broadcast. Whole blocks get an axis of their own."""
    if not block_size:
        for each in parameters:
            if sum(size != 1 for size in each.shape) > 1:
                raise ShapeError(
                    "a scalar or a vector, or else a block_size", str(each.checked_type)
                )
        return [x, *(per_axis(each, axis, x.ndim) for each in parameters)]
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    for each in (each for each in parameters if each.ndim):
        require_rank(each, x.ndim)
        if isinstance(size, int) and isinstance(count := each.shape[axis], int):
            if block_size < 0 or count != -(-size // block_size):
                raise ShapeError(f"a value for each {block_size} of {size} elements", str(count))
    if x.checked_type.is_static and size % block_size == 0:
        shape = replaced(x.shape, axis, size // block_size, block_size)
        blocks = op.reshape(x, shape, allowzero=True)
        return [blocks, *(op.expand_dims(p, axis + 1) if p.ndim else p for p in parameters)]

    def spread(values: Expr) -> Expr:
        whole = op.repeat(values, block_size, axis)
        return op.strided_slice(whole, [0], sizes_of(x, axis, axis + 1), axes=[axis])

    return [x, *(spread(each) if each.ndim else each for each in parameters)]


def _shaped_like(result: Expr, x: Expr) -> Expr:
    return result if result.ndim == x.ndim else op.reshape(result, x.shape, allowzero=True)


@converter("QuantizeLinear", since=10)
@converter("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = element_type(output_dtype) if output_dtype else "uint8" if zero is None else zero.dtype
    if precision or scale.dtype not in ("float16", "bfloat16", "float32"):
        scale = scale.astype(element_type(precision) if precision else "float32")
    data, scale, offset = _aligned(x, axis, block_size, scale, or_zero(zero, dtype))
    if not is_float(dtype):
        return _shaped_like(quantize_linear(data, scale, offset, dtype), x)
    steps = (data.astype(scale.dtype) / scale).astype("float32")
    steps = steps if zero is None else steps + offset.astype("float32")
    return _shaped_like(converted(steps, dtype, saturate), x)


@converter("DequantizeLinear", since=10)
@converter("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    scale = scale if scale.dtype == dtype else scale.astype("float32")
    real = real_values(*_aligned(x, axis, block_size, scale, or_zero(zero, x.dtype)))
    return _shaped_like(real if real.dtype == dtype else real.astype(dtype), x)


@converter("DynamicQuantizeLinear", since=11)
def dynamic_quantize(x: Expr) -> list[Expr]:
    """The range is widened to hold zero. If that is all it holds, the scale is 1."""
    low, high = op.minimum(op.min(x), like(0, x)), op.maximum(op.max(x), like(0, x))
    scale = op.where(op.equal(low, high), like(1, x), (high - low) / like(255, x))
    zero = quantize_linear(-low, scale, const(0, "uint8"), "uint8")
    return [quantize_linear(x, scale, zero, "uint8"), scale, zero]


def for_rows(values: Expr, a: Expr) -> Expr:
    """A vector beside the left operand of a product has a value for each row."""
    return per_axis(values, -2, max(a.ndim, 2)) if values.ndim == 1 else values


def for_columns(values: Expr) -> Expr:
    return per_axis(values, -1, 1) if values.ndim == 1 else values


@converter("MatMulInteger", since=10)
def matmul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    if b.ndim == 1:
        return op.squeeze(matmul_integer(a, op.expand_dims(b, 1), a_zero, b_zero), [-1])
    if a.ndim == 1:
        return op.squeeze(matmul_integer(op.expand_dims(a, 0), b, a_zero, b_zero), [-2])
    zeros = for_rows(or_zero(a_zero, a.dtype), a), for_columns(or_zero(b_zero, b.dtype))
    for zero, axis in zip(zeros, (-1, -2), strict=True):
        if zero.ndim > 1 and isinstance(size := zero.shape[axis], int) and size != 1:
            raise ShapeError("a zero point for each row or column", str(zero.checked_type))
    return integer_matmul(a, b, *zeros)


def requantized(totals: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    """The scales meet first, so that each total takes one multiplication."""
    steps = scaled(totals, (scale / y_scale).astype("float32"))
    return quantize_linear(steps, const(1.0), y_zero, y_zero.dtype)


@converter("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    a_scale, y_scale, y_zero = (for_rows(each, a) for each in (a_scale, y_scale, y_zero))
    if not any(is_float(each.dtype) for each in (a, b, y_zero)):
        totals = matmul_integer(a, b, a_zero, b_zero)
        return requantized(totals, a_scale * for_columns(b_scale), y_scale, y_zero)
    left = real_values(a, a_scale.astype("float32"), for_rows(a_zero, a))
    right = real_values(b, for_columns(b_scale).astype("float32"), for_columns(b_zero))
    return quantize(matmul(left, right), y_scale.astype("float32"), y_zero, axis=-2)


@converter("ConvInteger", since=10)
def conv_integer(
    x: Expr,
    w: Expr,
    x_zero: Expr | None = None,
    w_zero: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    analysis: ShapeAnalysis,
) -> Expr:
    channels_first(x)  # Refuses other ranks.
    zeros = scalar(or_zero(x_zero, x.dtype)), or_zero(w_zero, w.dtype)
    sizes, window = kernel_window(w, kernel_shape, strides, dilations)
    x, padding = with_padding(x, window, auto_pad, pads, zeros[0], analysis)
    return integer_conv(x, w, *zeros, strides or 1, padding, dilations or 1, group, None, sizes)


@converter("QLinearConv", since=10)
def qlinear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    analysis: ShapeAnalysis,
) -> Expr:
    totals = conv_integer(
        *(x, w, x_zero, w_zero),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
        analysis=analysis,
    )
    totals = totals if bias is None else op.nn.bias_add(totals, bias)
    scale = scalar(x_scale) * per_axis(w_scale, 1, x.ndim)
    return requantized(totals, scale, scalar(y_scale), scalar(y_zero))
