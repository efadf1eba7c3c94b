"""Rows for elementwise operators and reductions."""

import math

import numpy as np
from operator_rows import bools, floats, ints, row

X, Y, EMPTY = floats(3, 4, 19), floats(4, 1, seed=1), floats(2, 0, 3)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 0.5, -0.5, 1.5, 2.5, -3.2], "float32")
A, B = ints(3, 19), ints(19, low=1, seed=1) * np.resize(np.int32([1, -1]), 19)
P, Q = bools(3, 19), bools(19, seed=1)

SAME_AS_NUMPY = [
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "copy", "cos", "cosh"),
    *("exp", "expm1", "floor", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2"),
    *("negative", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
]
UNARY = {
    **{name: getattr(np, name) for name in SAME_AS_NUMPY},
    "erf": np.vectorize(math.erf, otypes=["float32"]),
    "fast_erf": np.vectorize(math.erf, otypes=["float32"]),
    "fast_exp": np.exp,
    "fast_tanh": np.tanh,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(np.float32(0.5), x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "nn.relu": lambda x: np.maximum(x, 0),
    "nn.dropout": np.copy,
}
ON_FLOATS = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum")
ON_INTEGERS = {
    **{name: getattr(np, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal")},
    **{"greater": np.greater, "greater_equal": np.greater_equal, "floor_divide": np.floor_divide},
    **{"floor_mod": np.mod, "mod": np.fmod, "trunc_mod": np.fmod},
    "trunc_divide": lambda a, b: np.trunc(a / b).astype(a.dtype),
}


def _position(find):
    return lambda *args, **options: find(*args, **options).astype("int32")


ROWS = [
    *(row(name, f, np.append(floats(20), SPECIAL)[None]) for name, f in UNARY.items()),
    *(row(name, getattr(np, name), X, Y) for name in ON_FLOATS),
    *(row(name, f, A, B) for name, f in ON_INTEGERS.items()),
    *(row(name, getattr(np, name), A, abs(B)) for name in ("left_shift", "right_shift")),
    *(row(name, getattr(np, name), P, Q) for name in ("logical_and", "logical_or", "logical_xor")),
    row("logical_not", np.logical_not, P),
    row("bitwise_not", np.bitwise_not, A),
    row("add", np.add, EMPTY, floats(1, 3)),
    row("exp", np.exp, EMPTY),
    row("cast", np.ndarray.astype, X * 9, "int8"),
    row("cast_like", lambda x, like: x.astype(like.dtype), X * 9, A),
    row("reinterpret", np.ndarray.view, X, "int32"),
    row("clip", np.clip, SPECIAL, -1.0, 2.0),
    row("where", np.where, Q, X, Y),
    *(row(name, getattr(np, name), X, axis=(0, -1)) for name in ("sum", "max", "min", "mean")),
    row("sum", np.sum, EMPTY, axis=1, keepdims=True),
    row("sum", lambda x, **_: x.sum((0, 2)), X, axis=1, exclude=True),
    row("prod", np.prod, X, axis=1),
    row("variance", np.var, X, axis=-1),
    row("all", np.all, P, axis=0),
    row("any", np.any, P, axis=0),
    row("argmax", _position(np.argmax), X, axis=-1),
    row("argmin", _position(np.argmin), X, axis=0, keepdims=True),
    row("cumsum", np.cumsum, X),
    row("cumsum", np.cumsum, P, axis=0, dtype="int32"),
    row("cumsum", lambda x, dtype: np.cumsum(x, dtype="float32"), A, dtype="float"),
    row("cumsum", np.cumsum, EMPTY, axis=1),
    row("cumprod", np.cumprod, X, axis=1),
]
