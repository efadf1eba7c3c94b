"""Matrix products, attention, softmax and the norms."""

from __future__ import annotations

import numpy as np
from onnx_models import (
    Node,
    Weight,
    assert_close,
    bools,
    compile_model,
    fixed_and_unknown,
    floats,
    ints,
    node,
    table,
    weight,
)

X = floats(2, 6, 20)
Q, K, V = floats(2, 4, 5, 8), floats(2, 4, 7, 8), floats(2, 4, 7, 3)
STATISTICS = [*(weight(6, seed=n) for n in range(3)), Weight(abs(floats(6)))]
MASK = bools(5, 7) | np.eye(5, 7, dtype=bool)
EINSUMS = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bshd,hde->ebs": [(2, 3, 4, 5), (4, 5, 6)],
    "...ij, ...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "i,i": [(7,), (7,)],
    "i,j->ji": [(3,), (4,)],
    "ij,jk->k": [(3, 4), (4, 5)],
    "ij,jk,kl->il": [(2, 3), (3, 4), (4, 5)],
    "ba": [(2, 3)],
    "bii->bi": [(2, 3, 3)],
    "ii": [(3, 3)],
}

ROWS = {
    "matmul-weights": node("MatMul", X, weight(20, 33)),
    "matmul-inputs": node("MatMul", floats(7, 5), floats(5, 3), opset=9),
    "matmul-broadcasts": node("MatMul", floats(2, 1, 3, 4), floats(5, 4, 2)),
    "matmul-vector-right": node("MatMul", X, floats(20)),
    "matmul-vector-left": node("MatMul", floats(6), X),
    "matmul-vectors": node("MatMul", floats(6), floats(6, seed=1)),
    "matmul-integers": node("MatMul", ints(3, 4), ints(4, 5)),
    "matmul-no-rows": node("MatMul", floats(0, 4), weight(4, 5)),
    "matmul-no-depth": node("MatMul", floats(3, 0), floats(0, 5)),
    "gemm-linear": node("Gemm", floats(3, 8), weight(5, 8), weight(5), transB=1, opset=9),
    "gemm-scaled": node(
        "Gemm", floats(8, 3), floats(8, 5), floats(3, 1), transA=1, alpha=0.5, beta=2.0
    ),
    "gemm-no-bias": node("Gemm", floats(1, 8), weight(8, 5)),
    **{
        f"einsum {equation}": node("Einsum", *(floats(*s) for s in shapes), equation=equation)
        for equation, shapes in EINSUMS.items()
    },
    "softmax": node("Softmax", X * 50),
    "softmax-inner": node("Softmax", X, axis=1),
    "softmax-flattens": node("Softmax", X, opset=11),
    "softmax-masked": node("Softmax", np.array([[0, -np.inf, 1]], "f")),
    "log-softmax": node("LogSoftmax", X, axis=0),
    "log-softmax-flattens": node("LogSoftmax", X, axis=-2, opset=11),
    "batch-norm": node("BatchNormalization", X, *STATISTICS, epsilon=0.01),
    "batch-norm-of-rows": node("BatchNormalization", floats(3, 6), *STATISTICS, opset=9),
    "instance-norm": node("InstanceNormalization", floats(2, 6, 3, 5), *STATISTICS[:2]),
    "group-norm": node("GroupNormalization", X, *STATISTICS[:2], num_groups=3),
    "layer-norm": node("LayerNormalization", X, weight(20), weight(20, seed=2)),
    "layer-norm-no-bias": node("LayerNormalization", X, weight(20), epsilon=0.1),
    "layer-norm-statistics": node("LayerNormalization", X, weight(6, 20), axis=1, outputs=3),
    "rms-norm": node("RMSNormalization", X, weight(20), opset=23),
    "l1-norm": node("LpNormalization", X, p=1, axis=1),
    "l2-norm-of-zeros": node("LpNormalization", np.array([[0, 0], [3, 4]], "f")),
    "lrn": node("LRN", floats(2, 6, 3, 4), size=3, alpha=0.5),
    "lrn-float16": node("LRN", (floats(1, 5, 2, 2) * 400).astype("float16"), size=3),
    "attention": node("Attention", Q, K, V, opset=23),
    "attention-boolean-mask": node("Attention", Q, K, V, MASK, scale=0.2, opset=23),
    "attention-added-mask": node("Attention", Q, K, V, floats(2, 1, 5, 7), softcap=2.0, opset=23),
    "attention-hidden-row": node(
        "Attention", Q, K, V, MASK & (np.arange(5) != 2)[:, None], opset=23
    ),
    "attention-causal": node("Attention", Q, K, V, is_causal=1, opset=23),
    "attention-joined-heads": node(
        "Attention", X, floats(2, 3, 10), floats(2, 3, 6), q_num_heads=4, kv_num_heads=2, opset=23
    ),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)


def test_gemm_keeps_leading_axes() -> None:
    """Opset 29 allows them. NumPy gives the answer."""
    b = weight(6, 5)
    model, feed = node("Gemm", X, b, transA=1).build()
    module = compile_model(model)
    module.run(**feed)
    assert_close(module.get_output(0).numpy(), X.swapaxes(1, 2) @ b.array)
