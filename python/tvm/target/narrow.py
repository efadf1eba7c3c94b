"""Types that the machine lacks, as bit arithmetic on the ones that it has.

An element takes whole bytes, with its bits at the low end, as in ml_dtypes. It is moved as it is;
any other operation widens it, works on that and rounds the result. Each format's constants,
and what it makes of NaN and overflow, are read from ml_dtypes.
"""

from __future__ import annotations

import math
from collections.abc import Container

import ml_dtypes
import numpy as np

from tvm.ir.intrinsics import absolute, max_value, min_value, reinterpret
from tvm.ir.scalar import Apply, PrimExpr, apply, cast, const, is_float, itemsize, rebuild, select
from tvm.runtime.dtype import bit_width, wide_type

MOVES = frozenset({
    *("load", "splat", "pack", "join", "part", "pick", "extract"),
    *("select", "if_then_else", "checked", "reinterpret", "extern"),
})  # fmt: skip
POWER_OF_TWO = "float8_e8m0fnu"  # Only an exponent: it has no sign and no zero.
FRACTION_BITS, EXPONENT_BIAS = 23, 127  # Of float32.


def _storage(dtype: str) -> str:
    return f"uint{8 * itemsize(dtype)}"


def code_of(value: float, dtype: str) -> int:
    """The bits that `value` is stored as."""
    with np.errstate(all="ignore"):
        return int(np.array(value).astype(dtype).view(_storage(dtype)))


def _decode_float(code: PrimExpr, dtype: str) -> PrimExpr:
    info, sign = ml_dtypes.finfo(dtype), 1 << bit_width(dtype) - 1
    shift, bias = FRACTION_BITS - info.nmant, 1 - info.minexp
    if dtype == POWER_OF_TWO:
        value = select(code == 0, 2.0**-EXPONENT_BIAS, reinterpret(code << shift, "float32"))
        return select(code == code_of(math.nan, dtype), math.nan, value)
    if bias == EXPONENT_BIAS:
        return reinterpret(code << shift, "float32")
    size = code & sign - 1
    normal = reinterpret((size << shift) + (EXPONENT_BIAS - bias << FRACTION_BITS), "float32")
    subnormal = cast(size, "float32") * float(info.smallest_subnormal)
    value = select(size < 1 << info.nmant, subnormal, normal)
    if (largest := code_of(float(info.max), dtype)) < sign - 1:
        overflow = float(np.array(largest + 1, _storage(dtype)).view(dtype))
        value = select(size > largest, select(size == largest + 1, overflow, math.nan), value)
    if not code_of(-0.0, dtype):  # That code is the one NaN.
        value = select(code == sign, math.nan, value)
    negative = (code & sign) << 32 - bit_width(dtype)
    return reinterpret(reinterpret(value, "int32") | negative, "float32")


def _encode_float(x: PrimExpr, dtype: str) -> PrimExpr:
    """To the nearest, with ties to even."""
    info, bits = ml_dtypes.finfo(dtype), reinterpret(x, "int32")
    shift, bias = FRACTION_BITS - info.nmant, 1 - info.minexp
    size, half = bits & 0x7FFFFFFF, 1 << shift - 1
    if dtype == POWER_OF_TWO:  # Ties go up.
        code = select(x < 1.5 * 2.0**-EXPONENT_BIAS, 0, size + half >> shift)
        return select((x > 0) & (x < math.inf), code, code_of(math.nan, dtype))
    code = (size + (half - 1) + (size >> shift & 1) >> shift) - (EXPONENT_BIAS - bias << info.nmant)
    if bias != EXPONENT_BIAS:
        # Beside this number, float32 has just the spacing of the subnormals.
        rounder = float(info.smallest_subnormal) * 2**FRACTION_BITS
        steps = reinterpret(absolute(x) + rounder, "int32") - code_of(rounder, "float32")
        code = select(absolute(x) < float(info.smallest_normal), steps, code)
        code = select(code > code_of(float(info.max), dtype), code_of(math.inf, dtype), code)
    is_negative = bits < 0 if code_of(-0.0, dtype) else (bits < 0) & (code != 0)
    code = select(is_negative, code | 1 << bit_width(dtype) - 1, code)
    nan = select(bits < 0, code_of(-math.nan, dtype), const(code_of(math.nan, dtype), "int32"))
    return select(x != x, nan, code)  # noqa: PLR0124


def _widen(x: PrimExpr) -> PrimExpr:
    code = reinterpret(x, _storage(x.dtype))
    if is_float(x.dtype):
        return _decode_float(cast(code, "int32"), x.dtype)
    spare = 8 - bit_width(x.dtype)
    return cast(code, wide_type(x.dtype)) << spare >> spare


def _to_odd(x: PrimExpr) -> PrimExpr:
    """Rounding a float64 to an odd float32 first keeps the second rounding from meeting a tie."""
    near = cast(x, "float32")
    truncated = reinterpret(near, "int32") - cast(absolute(near) > absolute(x), "int32")
    return reinterpret(truncated | cast(near != x, "int32"), "float32")


def _narrow(x: PrimExpr, dtype: str) -> PrimExpr:
    if is_float(dtype):
        code = _encode_float(cast(x, "float32"), dtype)
    else:
        code = cast(x, "uint8") & (1 << bit_width(dtype)) - 1
        if is_float(x.dtype):  # Integers wrap around, but a float that does not fit gives 0.
            fits = (x > min_value(dtype).value - 1) & (x < max_value(dtype).value + 1)
            code = select(fits, code, 0)
    return reinterpret(cast(code, _storage(dtype)), dtype)


def expand(node: Apply, lacking: Container[str]) -> PrimExpr | None:
    """`node` without arithmetic on the types that are `lacking`, or None if it has none."""
    if node.op == "cast" and node.args[0].dtype == "float64":
        if is_float(node.dtype) and itemsize(node.dtype) < 4:
            return cast(_to_odd(node.args[0]), node.dtype)
    if node.op in MOVES or not any(each.dtype in lacking for each in (node, *node.args)):
        return None
    args = tuple(_widen(arg) if arg.dtype in lacking else arg for arg in node.args)
    if node.dtype not in lacking:
        return rebuild(node, args)
    if node.op == "cast":
        return _narrow(args[0], node.dtype)
    return _narrow(apply(node.op, args, args[0].dtype, node.lanes, node.detail), node.dtype)
