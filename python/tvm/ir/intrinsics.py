"""Operations on scalar expressions beyond Python's operators."""

from __future__ import annotations

import math

import ml_dtypes

from tvm.error import DTypeError
from tvm.ir.scalar import (
    INDEX,
    Const,
    Operand,
    PrimExpr,
    apply,
    as_expr,
    cast,
    const,
    is_float,
    is_signed,
    itemsize,
    lanewise,
    select,
    unify,
)

# `round` sends ties away from zero and `nearbyint` to even.
ROUNDINGS = ("floor", "ceil", "trunc", "round", "nearbyint")
FUNCTIONS = (
    *("exp", "log", "log2", "log10", "log1p", "sqrt", "erf", "tanh", "sigmoid"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to an integer, which lands in the low bits.


def function(name: str, x: Operand) -> PrimExpr:
    """One of `FUNCTIONS` or `ROUNDINGS`."""
    x = as_expr(x)
    if is_float(x.dtype):
        return lanewise(name, (x,), x.dtype)
    if name in ROUNDINGS:
        return x
    raise DTypeError("a floating-point type", x.dtype)


def absolute(x: PrimExpr) -> PrimExpr:
    if is_float(x.dtype):
        return lanewise("abs", (x,), x.dtype)
    return select(x < 0, -x, x) if is_signed(x.dtype) else x


def power(base: Operand, exponent: Operand) -> PrimExpr:
    x, y = unify(base, exponent)
    if isinstance(y, Const) and y.value in (1, 2, 3, 4):
        return math.prod([x] * (int(y) - 1), start=x)
    return lanewise("pow", (x, y), x.dtype)


def sigmoid(x: PrimExpr) -> PrimExpr:
    return function("sigmoid", x)


def fma(a: PrimExpr, b: Operand, c: Operand) -> PrimExpr:
    """a * b + c, rounded once where the machine can."""
    if not is_float(a.dtype):
        return a * b + c
    return lanewise("fma", (a, as_expr(b, a.dtype), as_expr(c, a.dtype)), a.dtype)


def reinterpret(x: PrimExpr, dtype: str) -> PrimExpr:
    return lanewise("reinterpret", (x,), dtype)


def regroup(vector: PrimExpr, dtype: str) -> PrimExpr:
    """The same bytes as more lanes of a narrower type, or as fewer of a wider one."""
    lanes = vector.lanes * itemsize(vector.dtype) // itemsize(dtype)
    return apply("reinterpret", (vector,), dtype, lanes)


def dot(total: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    """Each int32 of `total`, plus the products of the narrower lanes of `a` and `b` beside it."""
    return apply("dot", (total, a, b), total.dtype, total.lanes)


def reduce_lanes(op: str, vector: PrimExpr) -> PrimExpr:
    """Combine a vector's lanes with add, mul, min, max, and or or."""
    return vector if vector.lanes == 1 else apply("lanes", (vector,), vector.dtype, detail=op)


def part_of(vector: PrimExpr, first: int, lanes: int) -> PrimExpr:
    """Some consecutive lanes. A single one is a scalar."""
    return apply("part" if lanes > 1 else "extract", (vector,), vector.dtype, lanes, first)


def ramp(base: Operand, stride: Operand, lanes: int) -> PrimExpr:
    """The vector base, base + stride, base + 2 * stride, ..."""
    base, stride = unify(base, stride)
    return base if lanes == 1 else apply("ramp", (base, stride), base.dtype, lanes)


def checked(value: PrimExpr, holds: Operand, expected: str, got: str, *sizes: Operand) -> PrimExpr:
    """`value`, but the run ends in an error unless `holds`. `{0}` in a text is `sizes[0]`.

    The kernel still finishes, so `value` has to be safe to use either way.
    """
    args = (value, cast(holds, "bool"), *(cast(size, INDEX) for size in sizes))
    return (
        value
        if args[1] is const(True)
        else apply("checked", args, value.dtype, detail=(expected, got))
    )


def _or_finite(infinity: float, extreme: object, dtype: str) -> Const:
    """Some narrow types have no infinity."""
    return const(infinity if const(infinity, dtype).value == infinity else extreme, dtype)


def min_value(dtype: str) -> Const:
    """The identity of `max`: -inf for floats."""
    if is_float(dtype):
        return _or_finite(-math.inf, ml_dtypes.finfo(dtype).min, dtype)
    return const(dtype != "bool" and ml_dtypes.iinfo(dtype).min, dtype)


def max_value(dtype: str) -> Const:
    """The identity of `min`: inf for floats."""
    if is_float(dtype):
        return _or_finite(math.inf, ml_dtypes.finfo(dtype).max, dtype)
    return const(dtype == "bool" or ml_dtypes.iinfo(dtype).max, dtype)


def identity(op: str, dtype: str) -> Const:
    """The value that leaves the other operand of `op` as it is."""
    if op in ("min", "max"):
        return max_value(dtype) if op == "min" else min_value(dtype)
    return const({"add": 0, "or": 0, "mul": 1, "and": -1}[op], dtype)
