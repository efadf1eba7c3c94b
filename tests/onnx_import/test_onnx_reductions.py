"""Operators that combine elements along axes."""

from __future__ import annotations

import numpy as np
from onnx_models import (
    SPECIAL,
    Node,
    bools,
    fixed_and_unknown,
    floats,
    ints,
    node,
    table,
)

X = floats(3, 4, 19)
TIES = np.array([[1, 3, 3, 1], [2, 2, 0, 0]], "f")
KINDS = ("Sum", "Prod", "Mean", "Max", "Min", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")

ROWS = {
    **{kind: node(f"Reduce{kind}", abs(X), [-1], keepdims=0) for kind in KINDS},
    "attribute": node("ReduceMean", X, axes=[0, -1], opset=17),
    "attribute-all": node("ReduceSum", X, keepdims=0, opset=11),
    "sum-takes-inputs-earlier": node("ReduceSum", X, [1], opset=13),
    "no-axes": node("ReduceMax", X),
    "no-axes-is-noop": node("ReduceSum", X, [], noop_with_empty_axes=1),
    "scalar": node("ReduceSum", floats()),
    "sum-of-nothing": node("ReduceSum", floats(2, 0), [1]),
    "max-of-nothing": node("ReduceMax", floats(2, 0), [1]),
    "max-of-bools": node("ReduceMax", bools(4, 2), [1]),
    "mean-of-integers": node("ReduceMean", ints(5, 4, dtype="int32"), [1]),
    "l2-of-integers": node("ReduceL2", ints(5, 4, dtype="int32"), [1]),
    "sum-of-specials": node("ReduceSum", SPECIAL.reshape(6, 2), [1]),
    "log-sum-exp-of-large": node("ReduceLogSumExp", X * 300, [2]),
    "l2-float16": node("ReduceL2", (X * 300).astype("float16"), [2]),
    "log-sum-exp-float16": node("ReduceLogSumExp", np.zeros(70_000, "float16")),
    "argmax": node("ArgMax", X, axis=-1, keepdims=0),
    "argmin": node("ArgMin", X, opset=11),
    "argmax-first-tie": node("ArgMax", TIES, axis=1),
    "argmin-last-tie": node("ArgMin", TIES, axis=1, select_last_index=1),
    "cumsum": node("CumSum", X, 1),
    "cumsum-backwards": node("CumSum", ints(2, 5), -1, exclusive=1, reverse=1),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)
