"""Compute at compile time what does not depend on the inputs."""

from __future__ import annotations

import math
from collections import Counter

from tvm.ir.transform import Pass
from tvm.relay.analysis import picked_field, post_order, rebuilt
from tvm.relay.expr import Call, Constant, Expr, If, Let, Tuple, Var, spanning
from tvm.relay.semantics import (
    blaming,
    definition,
    flatten,
    instantiate,
    location,
    tensor_arguments,
)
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


def _is_constant(node: Expr) -> bool:
    return all(isinstance(leaf, Constant) for leaf in flatten(node))


def _decided(node: Expr, fold_qnn: bool) -> Expr | None:
    match node:
        case If(Constant(holds), first, second):
            return first if holds else second
        case Let(_, Constant(), body):
            return body
        case Call(str(name), args) if node.op.is_composite and all(map(_is_constant, args)):
            if node.op.is_pure and (fold_qnn or not name.startswith("qnn.")):
                result = FoldConstantExpr(definition(node), fold_qnn=True, is_final=True)
                return result if _is_constant(result) else None
    return fold(node)


def FoldConstantExpr(
    expr: Expr, mod: object = None, fold_qnn: bool = False, *, is_final: bool = False
) -> Expr:
    """With `is_final`, no later pass needs to see the weights that `qnn.hold` keeps."""
    nodes, done = list(post_order(expr)), dict[Expr, Expr]()
    counts = Counter(var for node in nodes for var in node.binders)
    values = {n.var: n.value for n in nodes if isinstance(n, Let) and counts[n.var] == 1}
    for node in nodes:
        new = rebuilt(node, done)
        if isinstance(node, Var) and isinstance(
            value := done.get(values.get(node, node)), Constant
        ):
            new = value
        elif is_final and isinstance(new, Call) and new.name == "qnn.hold":
            new = new.args[0]
        elif not isinstance(node, Let) or node.var in values:
            with spanning(node.span):
                result = _decided(new, fold_qnn)
            new = new if result is None else result
        done[node] = new
    return done[expr]


def FoldConstant(fold_qnn: bool = False) -> Pass:
    """Calls of `qnn` operators stay, for later passes to see, unless `fold_qnn` is set."""
    return graph_pass("FoldConstant", 2, lambda body: FoldConstantExpr(body, fold_qnn=fold_qnn))
