"""Arithmetic, logic and activations."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto
from onnx_models import (
    SPECIAL,
    Node,
    bools,
    fixed_and_unknown,
    floats,
    ints,
    node,
    table,
    weight,
)

VALUES = np.concatenate([SPECIAL, floats(25)])
FINITE = floats(3, 13) * 4
DIVIDEND, DIVISOR = np.array([7, -7, 7, -7, 0, 6]), np.array([2, 2, -2, -2, 5, -3])
ON_ANY_FLOAT = (
    *("Abs", "Ceil", "Erf", "Exp", "Floor", "IsNaN", "IsInf", "Log", "Neg", "Reciprocal", "Round"),
    *("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Sqrt", "Sigmoid", "Identity", "Relu"),
    *("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "LeakyRelu", "Elu", "Selu", "Softplus"),
)
ON_FINITE = ("Sign", "Celu", "HardSigmoid", "HardSwish", "Mish", "Gelu", "Softsign")
ON_PAIRS = ("Add", "Sub", "Mul", "Div", "Max", "Min")
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")

FUNCTIONS = {
    **{name: node(name, VALUES) for name in ON_ANY_FLOAT},
    **{name: node(name, FINITE) for name in ON_FINITE},
    **{name: node(name, SPECIAL[:, None], SPECIAL) for name in ON_PAIRS + COMPARISONS},
    **{name: node(name, bools(3, 5), bools(5)) for name in ("And", "Or", "Xor")},
    **{f"Bitwise{n}": node(f"Bitwise{n}", ints(3, 5), ints(5)) for n in ("And", "Or", "Xor")},
    "BitwiseNot": node("BitwiseNot", ints(9, dtype="int32")),
    "Not": node("Not", bools(9)),
    "Swish": node("Swish", FINITE, alpha=1.5, opset=24),
    "ThresholdedRelu": node("ThresholdedRelu", VALUES, alpha=0.5),
    "gelu-tanh": node("Gelu", FINITE, approximate="tanh"),
    "elu-alpha": node("Elu", FINITE, alpha=2.0, opset=7),
    "celu-alpha": node("Celu", FINITE, alpha=2.0),
    "isinf-positive": node("IsInf", SPECIAL, detect_negative=0),
    "sign-integers": node("Sign", ints(9)),
    "abs-integers": node("Abs", ints(9, dtype="int8")),
}
ROWS = {
    "add-both-broadcast": node("Add", floats(2, 1, 5), floats(3, 1)),
    "add-scalars": node("Add", floats(), floats(seed=1)),
    "add-empty": node("Add", floats(0, 3), floats(1, 3)),
    "add-wraps": node("Add", np.array([127, -128], "int8"), np.array([1, -1], "int8")),
    "mul-float16": node("Mul", floats(19, dtype="float16"), floats(1, dtype="float16")),
    "sub-float64": node("Sub", floats(2, 9, dtype="float64"), floats(9, dtype="float64"), opset=7),
    "div-truncates": node("Div", DIVIDEND, DIVISOR),
    "div-by-constant": node("Div", DIVIDEND, -2),
    "mod-floors": node("Mod", DIVIDEND, DIVISOR),
    "mod-truncates": node("Mod", DIVIDEND, DIVISOR, fmod=1),
    "mod-floats": node("Mod", FINITE, floats(13), fmod=1),
    "pow-floats": node("Pow", floats(3, 7), np.array([0, 1, 2, 3, -1, 0.5, -1.5], "f")),
    "pow-square": node("Pow", VALUES, 2.0),
    "pow-integer-exponent": node("Pow", floats(9), ints(9, low=-2, high=4)),
    "pow-wider-exponent": node("Pow", np.float16([-1, 1.001]), np.array([2049, 3001])),
    "pow-integers": node("Pow", ints(9), ints(9, low=0, high=5)),
    "pow-integer-base": node("Pow", ints(9, low=1), 1.5),
    "sum-three": node("Sum", floats(2, 3), floats(3), floats()),
    "sum-one": node("Sum", floats(4)),
    "mean-three": node("Mean", floats(2, 3), floats(3), floats(2, 1)),
    "max-integers": node("Max", ints(2, 3), ints(3), ints()),
    "where": node("Where", bools(2, 1), floats(3), floats()),
    "clip-attributes": node("Clip", FINITE, min=-1.0, max=2.0, opset=10),
    "clip-inputs": node("Clip", VALUES, -1.0, 2.0),
    "clip-only-high": node("Clip", FINITE, None, floats()),
    "clip-crossed": node("Clip", ints(9), 3, -3),
    "prelu": node("PRelu", floats(2, 3, 4), weight(3, 1)),
    "cast-truncates": node("Cast", FINITE, to=TensorProto.INT32),
    "cast-to-bool": node("Cast", SPECIAL, to=TensorProto.BOOL),
    "cast-from-bool": node("Cast", bools(9), to=TensorProto.FLOAT, opset=7),
    "cast-to-float16": node("Cast", VALUES * 1e3, to=TensorProto.FLOAT16),
    "cast-narrows": node("Cast", ints(9) * 100, to=TensorProto.UINT8),
    "cast-like": node("CastLike", ints(2, 3), floats(1)),
    "dropout-attribute": node("Dropout", floats(2, 3), ratio=0.3, opset=10),
    "dropout-mask": node("Dropout", floats(2, 3), 0.3, False, outputs=2),
}


@table(FUNCTIONS)
def test_function(row: Node) -> None:
    row.check()


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)
