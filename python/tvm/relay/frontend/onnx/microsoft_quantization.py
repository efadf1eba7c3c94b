"""Converters for what ONNX Runtime's quantisation tools emit in the com.microsoft domain.

Most are a float operator between a dequantisation and a quantisation, and fuse into one kernel.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tvm.error import ModelError, UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend.onnx import layers, window
from tvm.relay.frontend.onnx.operands import like, require_supported, scalar, sizes_of
from tvm.relay.frontend.onnx.quantization import (
    dequantize,
    dynamic_quantize,
    for_columns,
    matmul_integer,
    or_zero,
    quantize,
    requantized,
)
from tvm.relay.frontend.onnx.registry import MICROSOFT, converter
from tvm.relay.qnn.linear import packed_dense, scaled, unpack_bits
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.checks import normalize_axis

microsoft = partial(converter, domain=MICROSOFT)


def _through_floats(
    function: Callable[..., Expr], scale: Expr | None, zero: Expr | None, *operands: Expr | None
) -> Expr:
    """`operands` are a tensor, its scale and its zero point, for each argument of `function`."""
    reals, dtype = [], ""
    for data, step, offset in zip(*(operands[n::3] for n in range(3)), strict=True):
        if data is None or step is None:
            raise ModelError("a tensor or its scale is missing")
        reals.append(dequantize(data, scalar(step), None if offset is None else scalar(offset)))
        dtype = data.dtype
    if scale is None or not reals:
        raise ModelError("an operand or the scale of the result is missing")
    return quantize(function(*reals), scalar(scale), scalar(or_zero(zero, dtype)))


def _binary(
    function: Callable[..., Expr],
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None = None,
    b: Expr | None = None,
    b_scale: Expr | None = None,
    b_zero: Expr | None = None,
    scale: Expr | None = None,
    zero: Expr | None = None,
) -> Expr:
    return _through_floats(function, scale, zero, a, a_scale, a_zero, b, b_scale, b_zero)


microsoft("QLinearAdd")(partial(_binary, op.add))
microsoft("QLinearMul")(partial(_binary, op.multiply))


@microsoft("QLinearWhere")
def where(
    condition: Expr,
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    y: Expr,
    y_scale: Expr,
    y_zero: Expr,
    scale: Expr,
    zero: Expr,
) -> Expr:
    operands = x, x_scale, x_zero, y, y_scale, y_zero
    return _through_floats(partial(op.where, condition), scale, zero, *operands)


@microsoft("QLinearConcat")
def concat(scale: Expr, zero: Expr, *operands: Expr, axis: int) -> Expr:
    return _through_floats(lambda *parts: op.concatenate(parts, axis), scale, zero, *operands)


def _unary(name: str) -> Callable[[Callable[..., Expr]], None]:
    """Register a function of real values and attributes, with five inputs in place of its one."""

    def register(function: Callable[..., Expr]) -> None:
        def convert(
            x: Expr,
            x_scale: Expr,
            x_zero: Expr | None = None,
            scale: Expr | None = None,
            zero: Expr | None = None,
            **attributes: object,
        ) -> Expr:
            return _through_floats(partial(function, **attributes), scale, zero, x, x_scale, x_zero)

        *inputs, _ = inspect.signature(convert).parameters.values()
        _, *attributes = inspect.signature(function).parameters.values()
        vars(convert)["__signature__"] = inspect.Signature([*inputs, *attributes])
        microsoft(name)(convert)

    return register


def _channels_first(function: Callable[[Expr], Expr], x: Expr, channels_last: int) -> Expr:
    if not channels_last:
        return function(x)
    y = function(op.transpose(x, [0, -1, *range(1, x.ndim - 1)]))
    return op.transpose(y, [0, *range(2, x.ndim), 1])


@_unary("QLinearSigmoid")
def sigmoid(x: Expr) -> Expr:
    return op.sigmoid(x)


@_unary("QLinearLeakyRelu")
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return op.nn.leaky_relu(x, alpha)


@_unary("QLinearSoftmax")
def softmax(x: Expr, *, opset: int, axis: int = -1) -> Expr:
    meaning = layers.softmax_of_rows if opset < 13 else layers.softmax_of_axis
    return meaning(op.nn.softmax, x, axis=axis)


@_unary("QLinearGlobalAveragePool")
def global_average_pool(x: Expr, *, channels_last: int = 0) -> Expr:
    return _channels_first(window.global_average_pool, x, channels_last)


@_unary("QLinearAveragePool")
def average_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: window.Ints = None,
    strides: window.Ints = None,
    analysis: ShapeAnalysis,
) -> Expr:
    pool = partial(
        window.average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
        analysis=analysis,
    )
    return _channels_first(pool, x, channels_last)


@microsoft("QGemm")
def gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    """`c` is in the scale of the totals. Without `y_scale`, the result is float."""
    a, b = (op.transpose(x, [1, 0]) if flip else x for x, flip in ((a, transA), (b, transB)))
    totals = matmul_integer(a, b, scalar(a_zero), b_zero)
    totals = totals if c is None else totals + c
    scale = like(alpha, a_scale) * scalar(a_scale) * for_columns(b_scale)
    if y_scale is None:
        return scaled(totals, scale)
    return requantized(
        totals, scale, scalar(y_scale), scalar(y_zero if y_zero is not None else const(0, a.dtype))
    )


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    """A vector of scales for `a` has one for each column of the result."""
    y = scaled(matmul_integer(a, b, a_zero, b_zero), for_columns(a_scale) * for_columns(b_scale))
    return y if bias is None else y + bias


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    data, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(data, b, scale, b_scale, zero, b_zero, bias)


@microsoft("MatMulNBits")
def matmul_n_bits(
    a: Expr,
    b: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    g_idx: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Expr:
    """`accuracy_level` is the least precision that will do, and float32 is the most."""
    require_supported("bits", bits, 2, 4, 8)
    require_supported("weight_prepacked", weight_prepacked, 0)
    if block_size <= 0 or block_size * bits % 8:
        raise ModelError(f"a block of {block_size} weights does not fill whole bytes")
    if g_idx is not None:
        if not isinstance(g_idx, Constant) or (g_idx.array[:K] != np.arange(K) // block_size).any():
            raise UnsupportedError("a `g_idx` that reorders the blocks is not supported")
    blocks = -(-K // block_size)
    if zeros is None:
        zeros = const(2.0 ** (bits - 1))
    elif zeros.dtype == "uint8":
        zeros = unpack_bits(op.reshape(zeros, [N, -1]), bits)
        zeros = op.strided_slice(zeros, [0], [blocks], axes=[1])
    else:
        zeros = op.reshape(zeros, [N, blocks])
    rows = op.reshape(a, [*[0] * (a.ndim - 1), K])
    weight = op.reshape(b, [N, blocks, block_size * bits // 8])
    y = packed_dense(rows, weight, op.reshape(scales, [N, blocks]), zeros, bits)
    return y if bias is None else y + bias


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """Only the rows that are picked are decoded. uint8 data is packed along its last axis."""
    gather_axis, axis = (normalize_axis(n, data.ndim) for n in (gather_axis, quantize_axis))
    if axis == gather_axis:
        raise UnsupportedError("blocks along the gathered axis are not supported")
    axis += indices.ndim - 1 if axis > gather_axis else 0
    pick = partial(op.take, indices=indices, axis=gather_axis, mode="raise")
    data, scales, zeros = pick(data), pick(scales), None if zeros is None else pick(zeros)
    if data.dtype == "uint8":
        data = unpack_bits(data, bits)
        if zeros is None:
            zeros = const(1 << bits - 1, "uint8")
        else:
            zeros = op.strided_slice(
                unpack_bits(zeros, bits), [0], sizes_of(scales, scales.ndim - 1), axes=[-1]
            )
    return dequantize(data, scales, zeros, axis=axis, block_size=block_size)
