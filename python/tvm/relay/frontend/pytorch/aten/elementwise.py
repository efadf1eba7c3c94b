"""Converters for arithmetic, comparison and logic, with PyTorch's promotion of types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch

from tvm.ir.scalar import is_float, itemsize
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.pytorch.numbers import Scalar, as_expr
from tvm.relay.frontend.pytorch.operands import (
    Operand,
    chosen_type,
    expanded,
    filled,
    float_type,
    like,
    promoted,
    result_type,
    sizes,
    widened,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.topi.checks import accumulator

Definition = Callable[..., Expr]


def arithmetic(*names: str, to_float: bool = False) -> Callable[[Definition], Definition]:
    """Register a function of operands that have one type, and leave it for others to use."""

    def register(definition: Definition) -> Definition:
        def convert(*operands: Operand) -> Expr:
            return computed(definition, *operands, to_float=to_float)

        converter(*names)(convert)
        return definition

    return register


def computed(definition: Definition, *operands: Operand, to_float: bool = False) -> Expr:
    """Narrow floats are computed in float32, and booleans as small integers."""
    dtype = (float_type if to_float else result_type)(*operands)
    working = "int8" if dtype == "bool" else accumulator(dtype) if is_float(dtype) else dtype
    inputs = (as_expr(x, dtype) if isinstance(x, Expr) and x.ndim else x for x in operands)
    return as_expr(definition(*(as_expr(x, working) for x in inputs)), dtype)


for _name in (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
):
    arithmetic(_name, to_float=True)(op.BUILDERS[_name])
for _name in ("abs", "floor", "ceil", "trunc", "maximum", "minimum"):
    arithmetic(_name)(op.BUILDERS[_name])
for _name in ("and", "or", "xor"):
    arithmetic(f"bitwise_{_name}", f"__{_name}__")(op.BUILDERS[f"bitwise_{_name}"])
arithmetic("neg")(op.negative)
arithmetic("mul")(op.multiply)
arithmetic("fmod")(op.mod)
arithmetic("bitwise_left_shift", "__lshift__")(op.left_shift)
arithmetic("bitwise_right_shift", "__rshift__")(op.right_shift)
arithmetic("reciprocal", to_float=True)(lambda x: like(1, x) / x)
arithmetic("exp2", to_float=True)(lambda x: op.power(like(2, x), x))
converter("bitwise_not")(op.bitwise_not)


def _compare(name: str, a: Operand, b: Operand) -> Expr:
    return op.BUILDERS[name](*promoted(a, b))


def _logic(name: str, *operands: Expr) -> Expr:
    return op.BUILDERS[name](*(as_expr(x, "bool") for x in operands))


def _classify(name: str, for_integers: bool, x: Expr) -> Expr:
    return op.BUILDERS[name](x) if is_float(x.dtype) else filled(sizes(x), for_integers, "bool")


COMPARISONS = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"gt": "greater", "ge": "greater_equal"},
}
for _name, _builder in COMPARISONS.items():
    converter(_name)(partial(_compare, _builder))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    converter(_name)(partial(_logic, _name))
for _name in ("isnan", "isinf", "isfinite"):
    converter(_name)(partial(_classify, _name, _name == "isfinite"))


def _scaled(combine: Definition, a: Operand, b: Operand, alpha: Scalar = 1) -> Expr:
    return computed(lambda x, y: combine(x, y if alpha == 1 else y * like(alpha, y)), a, b)


converter("add")(partial(_scaled, op.add))
converter("sub")(partial(_scaled, op.subtract))


@converter("rsub")
def reversed_subtract(a: Operand, b: Operand, alpha: Scalar = 1) -> Expr:
    return _scaled(op.subtract, b, a, alpha)


def _differs_in_sign(rest: Expr, divisor: Expr) -> Expr:
    zero = like(0, rest)
    return op.logical_and(op.not_equal(rest, zero), op.not_equal(rest < zero, divisor < zero))


@arithmetic("remainder")
def remainder(a: Expr, b: Expr) -> Expr:
    if not is_float(a.dtype):
        return op.floor_mod(a, b)
    rest = op.mod(a, b)
    return op.where(_differs_in_sign(rest, b), rest + b, rest)


@arithmetic("floor_divide")
def floor_divide(a: Expr, b: Expr) -> Expr:
    """As in Python, 1 // 0.1 is 9, although 1 / 0.1 rounds to 10."""
    if not is_float(a.dtype):
        return op.floor_divide(a, b)
    rest = op.mod(a, b)
    whole = (a - rest) / b - _differs_in_sign(rest, b).astype(a.dtype)
    return op.where(op.equal(b, like(0, b)), a / b, op.nearbyint(whole))


@converter("div", "true_divide")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Expr:
    definition = {None: op.divide, "trunc": op.trunc_divide, "floor": floor_divide}[rounding_mode]
    return computed(definition, a, b, to_float=rounding_mode is None)


@arithmetic("pow")
def power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, Constant) and exponent.ndim == 0 and is_float(base.dtype):
        if abs(value := exponent.array.item()) == 0.5:
            return op.sqrt(base) if value > 0 else op.rsqrt(base)
    return op.power(base, exponent)


@converter("round")
def round_(x: Expr, *, decimals: int = 0) -> Expr:
    if not decimals:
        return op.nearbyint(x)
    wide = widened(x)
    unit = like(10.0 ** abs(decimals), wide)
    rounded = op.nearbyint(wide * unit) / unit if decimals > 0 else op.nearbyint(wide / unit) * unit
    return like(rounded, x)


@arithmetic("sign", "sgn")
def sign(x: Expr) -> Expr:
    """The sign of NaN is 0."""
    return like(x > like(0, x), x) - like(x < like(0, x), x)


@converter("signbit")
def signbit(x: Expr) -> Expr:
    bits = op.reinterpret(x, f"int{8 * itemsize(x.dtype)}") if is_float(x.dtype) else x
    return bits < like(0, bits)


@arithmetic("copysign", to_float=True)
def copysign(x: Expr, other: Expr) -> Expr:
    return op.where(signbit(other), -op.abs(x), op.abs(x))


@arithmetic("atan2", to_float=True)
def atan2(y: Expr, x: Expr) -> Expr:
    """The ratio of two zeros counts as 0, and that of two infinities as 1."""
    height, width = op.abs(y), op.abs(x)
    ratio = op.where(op.equal(height, width), sign(height), height / width)
    angle = op.atan(ratio)
    return copysign(op.where(signbit(x), like(math.pi, x) - angle, angle), y)


@arithmetic("hypot", to_float=True)
def hypot(a: Expr, b: Expr) -> Expr:
    """The squares themselves could overflow."""
    large, small = op.maximum(op.abs(a), op.abs(b)), op.minimum(op.abs(a), op.abs(b))
    ratio = op.where(op.equal(large, like(0, a)), large, small / large)
    is_infinite = op.logical_or(op.isinf(a), op.isinf(b))
    return op.where(is_infinite, like(math.inf, a), large * op.sqrt(like(1, a) + ratio * ratio))


def _ignoring_nan(pick: Definition, a: Expr, b: Expr) -> Expr:
    return op.where(op.not_equal(a, a), b, op.where(op.not_equal(b, b), a, pick(a, b)))


arithmetic("fmax")(partial(_ignoring_nan, op.maximum))
arithmetic("fmin")(partial(_ignoring_nan, op.minimum))
arithmetic("clamp_min", "max.other")(op.maximum)
arithmetic("clamp_max", "min.other")(op.minimum)


@converter("clamp", "hardtanh")
def clamp(x: Expr, low: Operand | None, high: Operand | None) -> Expr:
    x = as_expr(x, result_type(x, *(bound for bound in (low, high) if bound is not None)))
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return op.clip(x, low, high)
    x = x if low is None else op.maximum(x, like(low, x))
    return x if high is None else op.minimum(x, like(high, x))


@converter("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(condition: Expr, a: Operand, b: Operand) -> Expr:
    return op.where(as_expr(condition, "bool"), *promoted(a, b))


@converter("masked_fill")
def masked_fill(x: Expr, mask: Expr, value: Operand) -> Expr:
    return op.where(mask, like(value, x), x)


@converter("_to_copy", "clone", "lift_fresh", "lift_fresh_copy", "prims::convert_element_type")
def copy(x: Expr, dtype: torch.dtype | None = None) -> Expr:
    return as_expr(x, chosen_type(dtype, x.dtype))


@converter("copy", "fill")
def overwritten(x: Expr, source: Operand, non_blocking: bool = False) -> Expr:
    value = like(source, x)
    if value.ndim > x.ndim:
        value = op.squeeze(value, list(range(value.ndim - x.ndim)))
    return expanded(value, sizes(x))
