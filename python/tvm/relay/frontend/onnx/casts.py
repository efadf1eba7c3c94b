"""Converters between element types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import ml_dtypes

from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.onnx.operands import element_type, like, require_supported
from tvm.relay.frontend.onnx.registry import converter
from tvm.target.narrow import EXPONENT_BIAS, POWER_OF_TWO

FRACTION_BITS, DOUBLE_BIAS = 52, 1023  # Of float64.
# What each mode adds to the fraction, before that is cut off.
CARRIES = {"up": 2**FRACTION_BITS - 1, "nearest": 2 ** (FRACTION_BITS - 1), "down": 0}


def _power_of_two(x: Expr, saturate: int, round_mode: str) -> Expr:
    """In float64, even the smallest power has an exponent of its own."""
    require_supported("round_mode", round_mode, *CARRIES)
    size, least = op.abs(x.astype("float64")), 2.0**-EXPONENT_BIAS
    limited = op.clip(size, least, 1 / least)
    bits = op.reinterpret(limited, "int64") + const(CARRIES[round_mode], "int64")
    code = op.right_shift(bits, like(FRACTION_BITS, bits)) - like(DOUBLE_BIAS - EXPONENT_BIAS, bits)
    is_number = op.equal(size, size if saturate else limited)
    return op.reinterpret(op.where(is_number, code, like(255, code)).astype("uint8"), POWER_OF_TWO)


def converted(x: Expr, dtype: str, saturate: int = 1, round_mode: str = "up") -> Expr:
    """The last two arguments concern only 8-bit floats."""
    if dtype == POWER_OF_TWO:
        return _power_of_two(x, saturate, round_mode)
    if saturate and dtype.startswith("float8"):
        largest = float(ml_dtypes.finfo(dtype).max)
        x = op.clip(x if x.dtype == "float64" else x.astype("float32"), -largest, largest)
    return x.astype(dtype)


def _converted_before_24(x: Expr, dtype: str, saturate: int, round_mode: str) -> Expr:
    """An infinity did not saturate in the types that have no negative zero, but became NaN."""
    if saturate and dtype.endswith("fnuz") and is_float(x.dtype):
        return op.where(op.isinf(x), const(math.nan, dtype), converted(x, dtype))
    return converted(x, dtype, saturate, round_mode)


def cast(
    convert: Callable[..., Expr], x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up"
) -> Expr:
    return convert(x, element_type(to), saturate, round_mode)


def cast_like(
    convert: Callable[..., Expr], x: Expr, other: Expr, *, saturate: int = 1, round_mode: str = "up"
) -> Expr:
    return convert(x, other.dtype, saturate, round_mode)


for _since, _convert in {6: _converted_before_24, 24: converted}.items():
    converter("Cast", since=_since)(partial(cast, _convert))
    converter("CastLike", since=_since)(partial(cast_like, _convert))


@converter("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    """A boolean counts as a byte."""
    data = x.astype("uint8") if x.dtype == "bool" else x
    if (dtype := element_type(to)) == "bool":
        return op.reinterpret(data, "uint8").astype("bool")
    return op.reinterpret(data, dtype)
