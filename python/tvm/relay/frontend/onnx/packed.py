"""The converter for DequantizePacked, in the common formats of GGUF files."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from tvm.error import DTypeError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend.onnx.operands import element_type, require_supported
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.qnn.linear import unpack_bits

BLOCK, SUPER_BLOCK = 32, 256
# What the format's 16 codes stand for.
IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def _part(blocks: Expr, start: int, count: int) -> Expr:
    return op.strided_slice(blocks, [start], [start + count], axes=[1])


def _half(blocks: Expr, start: int) -> Expr:
    low, high = (_part(blocks, start + n, 1).astype("uint16") for n in range(2))
    return op.reinterpret(high * const(256, "uint16") + low, "float16").astype("float32")


def _fields(blocks: Expr, start: int, count: int, bits: int, run: int) -> Expr:
    """Each `run` of bytes gives the lowest field of each byte, then the next, and so on."""
    fields = op.reshape(
        unpack_bits(_part(blocks, start, count), bits), [0, count // run, run, 8 // bits]
    )
    return op.reshape(op.transpose(fields, [0, 1, 3, 2]), [0, count * 8 // bits])


def _nibbles(blocks: Expr, start: int) -> Expr:
    return _fields(blocks, start, BLOCK // 2, 4, BLOCK // 2)


def _joined(low: Expr, bits: int, high: Expr) -> Expr:
    return low + high * const(1 << bits, "uint8")


def _real(codes: Expr, zero: int = 0) -> Expr:
    return codes.astype("float32") - const(float(zero))


def _linear(bits: int, has_minimum: bool, blocks: Expr) -> Expr:
    """A scale, perhaps a minimum, perhaps the fifth bits, and then the low four."""
    start, has_fifth = 4 if has_minimum else 2, bits == 5
    codes = _nibbles(blocks, start + BLOCK // 8 * has_fifth)
    if has_fifth:
        codes = _joined(codes, 4, unpack_bits(_part(blocks, start, BLOCK // 8), 1))
    if has_minimum:
        return _real(codes) * _half(blocks, 0) + _half(blocks, 2)
    return _real(codes, 1 << bits - 1) * _half(blocks, 0)


def _signed_bytes(start: int, blocks: Expr) -> Expr:
    return _part(blocks, start, BLOCK).astype("int8").astype("float32") * _half(blocks, 0)


def _levels(blocks: Expr) -> Expr:
    levels = const(IQ4_LEVELS, "float32")
    return op.take(levels, _nibbles(blocks, 2).astype("int32"), 0) * _half(blocks, 0)


def _microscaled(blocks: Expr) -> Expr:
    """4-bit floats times a power of two. Here even the last exponent is a number, not NaN."""
    halves = Constant(np.ldexp(np.float32(1), np.arange(256) - 128))
    scale = op.take(halves, _part(blocks, 0, 1).astype("int32"), 0)
    values = op.reinterpret(_nibbles(blocks, 1).astype("uint4"), "float4_e2m1fn").astype("float32")
    return values * const(2.0) * scale


def _spread(values: Expr) -> Expr:
    """A super-block has a scale for each of its parts, in units of one scale for the whole."""
    return op.repeat(values, SUPER_BLOCK // values.shape[1], 1)


def _super_2(blocks: Expr) -> Expr:
    both = _real(_fields(blocks, 0, 16, 4, 16))
    scales, minima = _part(both, 0, 16) * _half(blocks, 80), _part(both, 16, 16) * _half(blocks, 82)
    return _spread(scales) * _real(_fields(blocks, 16, 64, 2, 32)) - _spread(minima)


def _super_3(blocks: Expr) -> Expr:
    codes = _joined(_fields(blocks, 32, 64, 2, 32), 2, _fields(blocks, 0, 32, 1, 32))
    scales = _joined(_fields(blocks, 96, 8, 4, 8), 4, _fields(blocks, 104, 4, 2, 4))
    return _spread(_real(scales, 32) * _half(blocks, 108)) * _real(codes, 4)


def _super_4_or_5(has_fifth: bool, blocks: Expr) -> Expr:
    """Eight scales and eight minima of six bits. The last four of each are in two pieces."""
    codes = _fields(blocks, 48 if has_fifth else 16, 128, 4, 32)
    codes = _joined(codes, 4, _fields(blocks, 16, 32, 1, 32)) if has_fifth else codes
    whole, span = _part(blocks, 4, 8), const(64, "uint8")
    halves = op.mod(whole, span), _joined(_fields(blocks, 12, 4, 4, 4), 4, whole / span)
    scales, minima = (
        _real(op.concatenate([_part(half, 4 * n, 4) for half in halves], 1)) * _half(blocks, 2 * n)
        for n in range(2)
    )
    return _spread(scales) * _real(codes) - _spread(minima)


def _super_6(blocks: Expr) -> Expr:
    codes = _joined(_fields(blocks, 0, 128, 4, 64), 4, _fields(blocks, 128, 64, 2, 32))
    scales = _real(_part(blocks, 192, 16).astype("int8")) * _half(blocks, 208)
    return _spread(scales) * _real(codes, 32)


# The elements and the bytes in a block, and how a matrix of blocks is decoded.
FORMATS: dict[str, tuple[int, int, Callable[[Expr], Expr]]] = {
    "gguf:q4_0": (BLOCK, 18, partial(_linear, 4, False)),
    "gguf:q4_1": (BLOCK, 20, partial(_linear, 4, True)),
    "gguf:q5_0": (BLOCK, 22, partial(_linear, 5, False)),
    "gguf:q5_1": (BLOCK, 24, partial(_linear, 5, True)),
    "gguf:q8_0": (BLOCK, 34, partial(_signed_bytes, 2)),
    "gguf:q8_1": (BLOCK, 36, partial(_signed_bytes, 4)),
    "gguf:iq4_nl": (BLOCK, 18, _levels),
    "gguf:mxfp4": (BLOCK, 17, _microscaled),
    "gguf:q2_k": (SUPER_BLOCK, 84, _super_2),
    "gguf:q3_k": (SUPER_BLOCK, 110, _super_3),
    "gguf:q4_k": (SUPER_BLOCK, 144, partial(_super_4_or_5, False)),
    "gguf:q5_k": (SUPER_BLOCK, 176, partial(_super_4_or_5, True)),
    "gguf:q6_k": (SUPER_BLOCK, 210, _super_6),
}


@converter("DequantizePacked", since=29)
def dequantize_packed(
    x: Expr, *, format: str, shape: Sequence[int], output_dtype: int = onnx.TensorProto.FLOAT
) -> Expr:
    if x.dtype != "uint8":
        raise DTypeError("uint8", x.dtype)
    require_supported("format", format, *FORMATS)
    count, size, decode = FORMATS[format]
    is_whole = len(shape) > 0 and min(shape) >= 0 and shape[-1] % count == 0
    require(is_whole, "a shape whose rows are blocks of {}", count, got=shape)
    blocks = op.reshape(x, [math.prod(shape) // count, size], allowzero=True)
    return op.reshape(decode(blocks), shape, allowzero=True).astype(element_type(output_dtype))
