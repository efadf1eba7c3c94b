"""Converters for arithmetic, logic and activations."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend import definitions
from tvm.relay.frontend.onnx.operands import like, require_supported, scalar, widened
from tvm.relay.frontend.onnx.registry import MICROSOFT, converter
from tvm.topi.checks import accumulator

FLOAT32_MAX = float(np.finfo("float32").max)
_SAME_NAME = (
    *("Abs", "Ceil", "Floor", "IsNaN", "Sign", "Sqrt"),
    *("Erf", "Exp", "Expm1", "Log", "Log1p", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"),
    *("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"),
)
UNARY = {
    **{name: name.lower() for name in _SAME_NAME},
    **{"Neg": "negative", "Not": "logical_not", "BitwiseNot": "bitwise_not", "Round": "nearbyint"},
}
BINARY = {
    **{"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Equal": "equal"},
    **{"Less": "less", "LessOrEqual": "less_equal"},
    **{"Greater": "greater", "GreaterOrEqual": "greater_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor"},
    **{"BitwiseAnd": "bitwise_and", "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"},
}
for _name, _builder in {**UNARY, **BINARY}.items():
    converter(_name)(op.BUILDERS[_builder])


@converter("Identity")
def identity(x: Expr) -> Expr:
    return x


@converter("Reciprocal")
def reciprocal(x: Expr) -> Expr:
    return like(1, x) / x


def _is_exact(value: Expr, dtype: str) -> bool:
    """Whether a cast to `dtype` is known to lose nothing."""
    if not isinstance(value, Constant):
        return value.dtype == dtype
    with np.errstate(all="ignore"):
        return bool((value.array.astype(dtype).astype(value.dtype) == value.array).all())


@converter("Pow")
def power(x: Expr, y: Expr) -> Expr:
    if is_float(y.dtype) and not is_float(x.dtype):
        return op.power(x.astype("float64"), y.astype("float64")).astype(x.dtype)
    if accumulator(x.dtype) != x.dtype and not _is_exact(y, x.dtype):  # 2049 is even in float16.
        wide = widened(x)
        return op.power(wide, y.astype(wide.dtype)).astype(x.dtype)
    return op.power(x, y.astype(x.dtype))


@converter("Mod")
def mod(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    return op.mod(a, b) if fmod else op.floor_mod(a, b)


@converter("BitShift")
def bit_shift(x: Expr, count: Expr, *, direction: str) -> Expr:
    require_supported("direction", direction, "LEFT", "RIGHT")
    return op.left_shift(x, count) if direction == "LEFT" else op.right_shift(x, count)


@converter("IsInf")
def is_infinite(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    wanted = op.where(x > like(0, x), const(bool(detect_positive)), const(bool(detect_negative)))
    return op.logical_and(op.isinf(x), wanted)


@converter("Where")
def where(condition: Expr, x: Expr, y: Expr) -> Expr:
    return op.where(condition, x, y)


@converter("Sum")
def total(*inputs: Expr) -> Expr:
    return reduce(op.add, inputs)


@converter("Mean")
def mean(*inputs: Expr) -> Expr:
    whole = total(*map(widened, inputs))
    return (whole / like(len(inputs), whole)).astype(inputs[0].dtype)


@converter("Max")
def largest(*inputs: Expr) -> Expr:
    return reduce(op.maximum, inputs)


@converter("Min")
def smallest(*inputs: Expr) -> Expr:
    return reduce(op.minimum, inputs)


@converter("Clip")
def clip_by_attributes(x: Expr, *, min: float = -FLOAT32_MAX, max: float = FLOAT32_MAX) -> Expr:
    return op.clip(x, min, max)


@converter("Clip", since=11)  # The bounds became optional inputs.
def clip_by_inputs(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    if low is not None:
        x = op.maximum(x, scalar(low))
    return x if high is None else op.minimum(x, scalar(high))


@converter("Relu")
def relu(x: Expr) -> Expr:
    return op.nn.relu(x)


@converter("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return op.nn.leaky_relu(x, alpha)


@converter("PRelu", since=7)
def prelu(x: Expr, slope: Expr) -> Expr:
    return op.where(x < like(0, x), x * slope, x)


@converter("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return op.where(x > like(alpha, x), x, like(0, x))


@converter("Elu")
def elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return op.where(x < like(0, x), op.expm1(x) * like(alpha, x), x)


@converter("Selu", since=6)
def selu(
    x: Expr, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Expr:
    return elu(x, alpha=alpha) * like(gamma, x)


@converter("Celu")
def celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    wide = widened(x)
    curve = op.expm1(wide / like(alpha, wide)) * like(alpha, wide)
    return op.where(x < like(0, x), curve.astype(x.dtype), x)


@converter("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return op.clip(x * like(alpha, x) + like(beta, x), 0.0, 1.0)


@converter("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converter("Swish")
def swish(x: Expr, *, alpha: float = 1.0) -> Expr:
    return x * op.sigmoid(x * like(alpha, x))


@converter("Softplus")
def softplus(x: Expr) -> Expr:
    return op.nn.relu(x) + op.log1p(op.exp(-op.abs(x)))


@converter("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (like(1, x) + op.abs(x))


@converter("Mish")
def mish(x: Expr) -> Expr:
    """tanh(softplus(x)) is n / (n + 2), with n = e^x * (e^x + 2). From x = 20 on it rounds to 1."""
    wide = widened(x)
    e = op.exp(op.minimum(wide, like(20, wide)))
    n = e * (e + like(2, e))
    return x * (n / (n + like(2, e))).astype(x.dtype)


@converter("Gelu")
@converter("Gelu", domain=MICROSOFT)
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    require_supported("approximate", approximate, "none", "tanh")
    return definitions.gelu(widened(x), approximate == "tanh").astype(x.dtype)
