"""Compute at compile time what does not depend on the inputs."""

from __future__ import annotations

import math

from tvm.ir.transform import Pass
from tvm.relay.analysis import picked_field, rewrite
from tvm.relay.expr import Call, Constant, Expr, Tuple
from tvm.relay.semantics import blaming, flatten, instantiate, location, tensor_arguments
from tvm.relay.transform.base import graph_pass
from tvm.te.evaluate import NotEvaluable, evaluate
from tvm.te.tensor import dependencies

# A result with this many more elements than its inputs is cheaper to compute than to store.
MAX_GROWTH = 1 << 16
READS_ONLY_SHAPE = ("shape_of", "ndarray_size")


def fold(node: Expr) -> Expr | None:
    """The constant that `node` is, if its arguments show it."""
    if not isinstance(node, Call) or not node.name:
        return picked_field(node)
    if node.op.is_composite or not node.op.is_pure:
        return None
    if node.name not in READS_ONLY_SHAPE:
        if not all(isinstance(arg, Constant) for arg in flatten(node.args)):
            return None
    instance = instantiate(node)
    pairs = zip(instance.inputs, tensor_arguments(node), strict=True)
    arrays = {tensor: arg.array for tensor, arg in pairs if isinstance(arg, Constant)}
    outputs = flatten(instance.result)
    if not all(isinstance(size, int) for t in dependencies(outputs) for size in t.shape):
        return None
    growth = sum(math.prod(t.shape) for t in outputs) - sum(a.size for a in arrays.values())
    if growth > MAX_GROWTH:
        return None
    try:
        with blaming(location(node)):
            values = [Constant(evaluate(output, arrays)) for output in outputs]
    except NotEvaluable:
        return None
    return Tuple(values) if isinstance(instance.result, list) else values[0]


def FoldConstant(fold_qnn: bool = False) -> Pass:
    return graph_pass("FoldConstant", 2, lambda body: rewrite(body, fold))
