"""Operators whose every element depends on one element of each input, with NumPy broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvm.error import DTypeError
from tvm.ir import intrinsics, scalar
from tvm.ir.arith import broadcast_size, same
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute, function
from tvm.ir.scalar import INDEX, PrimExpr, Size, is_float, select
from tvm.runtime.dtype import bit_width, dtype_name, wide_type
from tvm.te.tensor import Shape, Tensor, compute
from tvm.topi.checks import (
    accumulator,
    normalize_axis,
    require_float,
    require_same_dtype,
    require_shape,
)


def broadcast_shapes(shapes: Sequence[Shape], got: object) -> list[Size]:
    result: list[Size] = []
    for back in range(-max(map(len, shapes)), 0):
        size: Size = 1
        for other in (shape[back] for shape in shapes if len(shape) >= -back):
            require((size == other) | (size == 1) | (other == 1), "shapes that broadcast", got=got)
            size = broadcast_size(size, other)
        result.append(size)
    return result


def broadcast_indices(shape: Shape, indices: Sequence[Size], into: Sequence[Size]) -> list[Size]:
    """Where `indices` of shape `into` fall in `shape`. A size that may be 1 has stride 0 or 1."""
    skipped = len(into) - len(shape)
    return [
        index if same(size, full) and size != 1 else index * scalar.cast(size != 1, INDEX)
        for size, index, full in zip(shape, indices[skipped:], into[skipped:], strict=True)
    ]


def apply(fn: Callable[..., PrimExpr], *tensors: Tensor) -> Tensor:
    """`fn` on corresponding elements."""
    shape = broadcast_shapes([tensor.shape for tensor in tensors], tensors)

    def element(*i: Size) -> PrimExpr:
        return fn(*(tensor[broadcast_indices(tensor.shape, i, shape)] for tensor in tensors))

    return compute(shape, element, "elementwise")


def _boolean(x: PrimExpr) -> PrimExpr:
    if x.dtype != "bool":
        raise DTypeError("bool", x.dtype)
    return x


def exp_minus_one(x: PrimExpr) -> PrimExpr:
    """Near zero, where exp(x) - 1 cancels, use 2t / (1 - t) with t = tanh(x / 2)."""
    wide = x.astype(accumulator(x.dtype))
    t = function("tanh", wide * 0.5)
    near = select(absolute(wide) < 2.0**-60, wide, (t + t) / (1 - t))  # Halving might underflow.
    return select(absolute(wide) < 0.5, near, function("exp", wide) - 1).astype(x.dtype)


# A minimax fit of log(p / (1 - p)) / x in x squared, up to 30, where p is the normal distribution.
NORMAL_LOG_ODDS = (
    *(1.59577052, 0.0726627426, -6.0551276e-05, -0.000113026853),
    *(8.49527359e-06, -3.2704041e-07, 6.6233412e-09, -5.52266522e-11),
)


def normal_cdf(x: PrimExpr) -> PrimExpr:
    """(1 + erf(x / sqrt(2))) / 2, whose lower tail would cancel to noise in float32."""
    if x.dtype == "float64":
        return (function("erf", x * math.sqrt(0.5)) + 1) * 0.5
    wide = x.astype(accumulator(x.dtype))
    square, odds = scalar.minimum(wide * wide, 30), scalar.as_expr(NORMAL_LOG_ODDS[-1])
    for coefficient in NORMAL_LOG_ODDS[-2::-1]:
        odds = odds * square + coefficient
    return function("sigmoid", wide * odds).astype(x.dtype)


def _sign(x: PrimExpr) -> PrimExpr:
    """NaN stays, and both zeros give +0."""
    one, zero, minus_one = (scalar.const(n, x.dtype) for n in (1, 0, -1))
    return select(x > 0, one, select(x < 0, minus_one, select(x == 0, zero, x)))


UNARY: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    **{name: partial(function, name) for name in (*intrinsics.FUNCTIONS, *intrinsics.ROUNDINGS)},
    "abs": absolute,
    "expm1": exp_minus_one,
    "normal_cdf": normal_cdf,
    "negative": lambda x: -x,
    "sign": _sign,
    "rsqrt": lambda x: 1 / function("sqrt", x),
    "sigmoid": intrinsics.sigmoid,
    "logical_not": lambda x: ~_boolean(x),
    "bitwise_not": lambda x: ~x,
    "isnan": lambda x: x != x,  # noqa: PLR0124
    "isinf": lambda x: absolute(x.astype(wide_type(x.dtype))) == math.inf,
    "isfinite": lambda x: absolute(x.astype(wide_type(x.dtype))) < math.inf,
}

BINARY: dict[str, Callable[[PrimExpr, PrimExpr], PrimExpr]] = {
    **{
        name: partial(scalar.binary, op)
        for name, op in {
            **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"},
            **{
                "floor_divide": "floordiv",
                "floor_mod": "floormod",
                "mod": "mod",
                "trunc_mod": "mod",
            },
            **{"maximum": "max", "minimum": "min", "left_shift": "shl", "right_shift": "shr"},
            **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
            **{"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"},
        }.items()
    },
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "trunc_divide": lambda a, b: function("trunc", a / b),
    "power": intrinsics.power,
    "logical_and": lambda a, b: _boolean(a) & b,
    "logical_or": lambda a, b: _boolean(a) | b,
    "logical_xor": lambda a, b: _boolean(a) ^ b,
}


def unary(name: str, data: Tensor) -> Tensor:
    return apply(UNARY[name], data)


def binary(name: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    require_same_dtype(lhs, rhs)
    return apply(BINARY[name], lhs, rhs)


def cast(data: Tensor, dtype: str) -> Tensor:
    dtype = dtype_name(dtype)
    return data if data.dtype == dtype else apply(lambda x: x.astype(dtype), data)


def reinterpret(data: Tensor, dtype: str) -> Tensor:
    dtype = dtype_name(dtype)
    if bit_width(dtype) != bit_width(data.dtype) or "bool" in (dtype, data.dtype):
        raise DTypeError(f"a numeric type of the same width as {data.dtype}", dtype)
    return apply(lambda x: intrinsics.reinterpret(x, dtype), data)


def clip(a: Tensor, a_min: float, a_max: float) -> Tensor:
    if not is_float(a.dtype):
        is_ordered = not (math.isnan(a_min) or math.isnan(a_max))
        require(is_ordered, "bounds other than NaN for integers", got=[a_min, a_max])
        low, high = intrinsics.min_value(a.dtype).value, intrinsics.max_value(a.dtype).value
        a_min, a_max = (int(min(max(bound, low), high)) for bound in (a_min, a_max))
    return apply(lambda x: scalar.minimum(scalar.maximum(x, a_min), a_max), a)


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    require_same_dtype(x, y)
    return apply(select, condition, x, y)


def relu(data: Tensor) -> Tensor:
    return apply(lambda x: scalar.maximum(x, 0), data)


def leaky_relu(data: Tensor, alpha: float) -> Tensor:
    require_float(data)
    return apply(lambda x: select(x < 0, x * float(alpha), x), data)


def along_axis(fn: Callable[..., PrimExpr], data: Tensor, axis: int, *vectors: Tensor) -> Tensor:
    """`fn` on each element of `data` and the entries of `vectors` for its position on `axis`."""
    axis = normalize_axis(axis, data.ndim)
    for vector in vectors:
        require_same_dtype(data, vector)
        require_shape(vector, [data.shape[axis]])
    return compute(data.shape, lambda *i: fn(data[i], *(vector[i[axis]] for vector in vectors)))


def bias_add(data: Tensor, bias: Tensor, axis: int) -> Tensor:
    return along_axis(lambda x, b: x + b, data, axis, bias)


def prelu(data: Tensor, alpha: Tensor, axis: int) -> Tensor:
    return along_axis(lambda x, slope: select(x < 0, x * slope, x), data, axis, alpha)
