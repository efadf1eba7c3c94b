"""Maths written out in plain arithmetic, so that it vectorizes; LLVM would call libm per lane.

The float32 approximations are minimax fits, good to a few ulp. They keep NaN and infinities.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvm.ir.intrinsics import (
    FUNCTIONS,
    ROUNDER,
    absolute,
    fma,
    function,
    power,
    reduce_lanes,
    reinterpret,
)
from tvm.ir.scalar import (
    Apply,
    Const,
    PrimExpr,
    apply,
    binary,
    cast,
    const,
    is_float,
    is_signed,
    itemsize,
    lanewise,
    maximum,
    minimum,
    select,
    splat,
)

LN2_HIGH = 0.693145751953125  # Short enough that its product with an exponent is exact.
LN2_LOW = math.log(2) - LN2_HIGH
EXPONENT_BIAS = 127
LOG_LARGEST = 128 * math.log(2)
SQRT_HALF_BITS = 0x3F3504F3
MAX_ANGLE = 2.0**24  # Below it, a count of half turns times PI_HIGH is exact in float64.
PI_HIGH = 3.141592651605606
PI_LOW = math.pi - PI_HIGH + math.sin(math.pi)
USUAL_BITS = 6  # Of an integer exponent. With more, only -1, 0 and 1 do not wrap around.

# Lowest power first.
EXP = (1.0, 1.0, 0.499999934, 0.166665206, 0.0416683879, 0.00836871521, 0.0013814602)
ATANH = (2.0, 0.666667765, 0.39977527, 0.298721531)
ATANH_SERIES = tuple(2 / n for n in range(1, 14, 2))
SINE = (-0.166666596, 0.00833306624, -0.000198096027, 2.60578014e-06)
ARCTANGENT = (
    *(-0.333331527, 0.199937728, -0.142110549, 0.10666003),
    *(-0.0755221056, 0.0432118147, -0.0163678984, 0.00292068453),
)
ERF_TOP = (1.12837915, 0.190406896, 0.052748786, 0.00376563697, 0.000284883451, 2.05008761e-06)
ERF_BOTTOM = (1.0, 0.502076459, 0.114109295, 0.0149692565, 0.00116254087, 3.80917563e-05)
TANH_TOP = (1.0, 0.133797199, 0.00349403684, 2.05835166e-05, 1.33191168e-08)
TANH_BOTTOM = (1.0, 0.467130351, 0.025871082, 0.000328309647, 7.76203869e-07)


def _horner(x: PrimExpr, coefficients: Sequence[float]) -> PrimExpr:
    total: PrimExpr = const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _reduce_exponent(x: PrimExpr, bias: int) -> tuple[PrimExpr, PrimExpr]:
    """(k, e^r), where x = n * ln(2) + r with |r| <= ln(2) / 2, and k's low bits are n + bias."""
    rounded = fma(x, math.log2(math.e), ROUNDER + bias)
    n = rounded - (ROUNDER + bias)
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    return reinterpret(rounded, "int32"), _horner(r, EXP)


def _two_to(biased: PrimExpr) -> PrimExpr:
    return reinterpret(biased << 23, "float32")


def _exp(x: PrimExpr) -> PrimExpr:
    """Two factors of 2^(n/2) reach the subnormals and infinity."""
    vanishes = x < -104.0  # Kept away from the multiplier, where underflow is slow on some CPUs.
    whole, fraction = _reduce_exponent(minimum(select(vanishes, 0.0, x), 89.0), 2 * EXPONENT_BIAS)
    half = whole >> 1
    return select(vanishes, 0.0, fraction * _two_to(half) * _two_to(whole - half))


def exp_by_scaling(x: PrimExpr) -> PrimExpr:
    """The same values as `_exp`, for a machine that multiplies by 2^n in one instruction."""
    bounded = minimum(x, 89.0)
    rounded, fraction = _reduce_exponent(bounded, 2 * EXPONENT_BIAS)
    n = reinterpret(rounded, "float32") - (ROUNDER + 2 * EXPONENT_BIAS)
    return select(x < -104.0, 0.0, lanewise("scale", (fraction, n), "float32"))


def exp_of_negative(x: PrimExpr) -> PrimExpr:
    """For x of at most 0, as in a softmax. It is 0 where it would be subnormal."""
    whole, fraction = _reduce_exponent(x, EXPONENT_BIAS)
    return select(x < -87.0, 0.0, fraction * _two_to(whole))


def _sigmoid(x: PrimExpr) -> PrimExpr:
    """One factor of 2^n will do: below its range the result is 1, and at its top, infinity, 0."""
    whole, fraction = _reduce_exponent(minimum(maximum(-x, -87.0), 89.0), EXPONENT_BIAS)
    return 1 / fma(fraction, _two_to(whole), 1.0)


def _log(x: PrimExpr) -> PrimExpr:
    """e * ln(2) + 2 * atanh((m - 1) / (m + 1)), where x = m * 2^e and m is near 1."""
    subnormal = x < 2.0**-126
    bits = reinterpret(select(subnormal, x * 2.0**24, x), "int32")
    exponent = (bits - SQRT_HALF_BITS) >> 23
    m = reinterpret(bits - (exponent << 23), "float32")
    e = cast(exponent, "float32") - select(subnormal, 24.0, 0.0)
    s = (m - 1) / (m + 1)
    result = fma(e, LN2_HIGH, fma(s, _horner(s * s, ATANH), e * LN2_LOW))
    special = select(x == 0, -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), result, special)


def _saturating(
    top: Sequence[float], bottom: Sequence[float], limit: float
) -> Callable[[PrimExpr], PrimExpr]:
    """An odd rational function that is exactly 1 in magnitude from `limit` on."""

    def approximate(x: PrimExpr) -> PrimExpr:
        size = absolute(x)
        square = x * x
        ratio = size * _horner(square, top) / _horner(square, bottom)
        return lanewise("copysign", (select(size >= limit, 1.0, minimum(ratio, 1.0)), x), x.dtype)

    return approximate


def _log1p(x: PrimExpr) -> PrimExpr:
    """The second term gives back what 1 + x rounded away."""
    u = 1 + x
    correction = select((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0.0)
    return select(u == 1, x, _log(u) + correction)


def _wave(name: str, x: PrimExpr) -> PrimExpr:
    """Plus or minus sin(r), where r is the distance to the nearest zero, found in float64."""
    wide, shift = cast(x, "float64"), 0.5 * (name == "cos")
    n = function("nearbyint", wide * (1 / math.pi) + shift)
    r = cast(wide - (n - shift) * PI_HIGH - (n - shift) * PI_LOW, "float32")
    sine = fma(r * r * r, _horner(r * r, SINE), r)
    near = reinterpret(reinterpret(sine, "int32") ^ (cast(n, "int32") << 31), "float32")
    near = select(x == 0, x, near) if name == "sin" else near
    is_near = reduce_lanes("and", absolute(x) < MAX_ANGLE)
    far = cast(function(name, wide), "float32")  # By libm, and only if some lane needs it.
    return apply("if_then_else", (is_near, near, far), "float32", x.lanes)


def _atan(x: PrimExpr) -> PrimExpr:
    """Beyond 1, it is pi / 2 less the arctangent of the reciprocal."""
    size = absolute(x)
    t = select(size > 1, 1 / size, size)
    angle = fma(t * t * t, _horner(t * t, ARCTANGENT), t)
    return lanewise("copysign", (select(size > 1, math.pi / 2 - angle, angle), x), x.dtype)


def _power(x: PrimExpr, y: PrimExpr) -> PrimExpr:
    """exp(y * log(x)), with the exponent in float64, because exp magnifies its error."""
    match y.args[0] if isinstance(y, Apply) and y.op == "splat" else y:
        case Const(1 | 2 | 3 | 4) as whole:
            return power(x, whole)
        case Const(-1):
            return 1 / x
        case Const(0.5):
            return select(x == -math.inf, math.inf, absolute(function("sqrt", x)))
    bits = reinterpret(x, "int32")
    e = (bits - SQRT_HALF_BITS) >> 23
    m = cast(reinterpret(bits - (e << 23), "float32"), "float64")
    s = (m - 1) / (m + 1)
    logarithm = fma(cast(e, "float64"), math.log(2), s * _horner(s * s, ATANH_SERIES))
    exponent = logarithm * cast(y, "float64")
    high = minimum(maximum(cast(exponent, "float32"), -200.0), 200.0)
    low = select(absolute(high) < 200, cast(exponent - cast(high, "float64"), "float32"), 0.0)
    vanishes = (bits == 0) & (y > 0)
    usual = select(vanishes, 0.0, function("exp", high) * (1 + low))
    is_finite = (x < math.inf) & (absolute(y) < math.inf)
    is_clear = absolute(high - LOG_LARGEST) > 1e-3  # Of where `high` alone would overflow.
    is_usual = vanishes | (x >= 2.0**-126) & is_finite & is_clear
    # The rest goes to libm. A lane's result must not depend on whether its neighbours do.
    by_libm = cast(lanewise("pow", (cast(x, "float64"), cast(y, "float64")), "float64"), "float32")
    choices = reduce_lanes("and", is_usual), usual, select(is_usual, usual, by_libm)
    return apply("if_then_else", choices, "float32", x.lanes)


FLOAT32: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "sin": partial(_wave, "sin"),
    "cos": partial(_wave, "cos"),
    "atan": _atan,
    "sigmoid": _sigmoid,
    "erf": _saturating(ERF_TOP, ERF_BOTTOM, 3.92),
    "tanh": _saturating(TANH_TOP, TANH_BOTTOM, 9.02),
}


def _integer_power(base: PrimExpr, exponent: PrimExpr) -> PrimExpr:
    """Square and multiply. The exponent's higher bits are looked at only if a lane has one."""
    results, square = [splat(const(1, base.dtype), base.lanes)], base
    for bit in range(8 * itemsize(base.dtype)):
        results.append(select(exponent & (1 << bit) != 0, results[-1] * square, results[-1]))
        square *= square
    choices = reduce_lanes("and", exponent < 1 << USUAL_BITS), results[USUAL_BITS], results[-1]
    result = apply("if_then_else", choices, base.dtype, base.lanes)
    return select((exponent < 0) & (absolute(base) != 1), 0, result)


def _floored(op: str, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Python's // and %, from the truncating ones."""
    remainder = binary("mod", a, b)
    if not (is_float(a.dtype) or is_signed(a.dtype)):
        return remainder if op == "floormod" else a / b
    wrong_side = (remainder != 0) & ((remainder < 0) != (b < 0))
    if op == "floormod":
        return select(wrong_side, remainder + b, remainder)
    return function("floor", a / b) if is_float(a.dtype) else a / b - cast(wrong_side, a.dtype)


def expand(node: Apply) -> PrimExpr | None:
    """`node` in simpler operations, or None if a code generator should take it as it is."""
    match node.op, node.dtype:
        case op, "float16" if op in (*FUNCTIONS, "pow", "mod"):
            wide = tuple(cast(arg, "float32") for arg in node.args)
            return cast(lanewise(op, wide, "float32"), "float16")
        case op, "float32" if op in FLOAT32:
            return FLOAT32[op](node.args[0])
        case "pow", "float32":
            return _power(*node.args)
        case "sigmoid", _:
            return 1 / (1 + function("exp", -node.args[0]))
        case "pow", dtype if not is_float(dtype):
            return _integer_power(*node.args)
        case "floordiv" | "floormod", _:
            return _floored(node.op, *node.args)
        case "broadcast", _:
            size, *others = node.args
            for other in others:
                size = select(size == 1, other, size)
            return size
    return None
