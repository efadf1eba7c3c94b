"""Shape analysis: give each unknown input size a variable, and follow sizes through the graph.

Small tensors that are computed from sizes become expressions, so an exporter's shape arithmetic
disappears and `dyn.*` calls become ordinary ones:

    %0 = shape_of(%x);  %1 = take(%0, 0);  ...       =>     reshape(%y, newshape=[x_0, x_1, 12, 32])
    dyn.reshape(%y, concatenate((%1, %2, [12, 32])))
"""

from __future__ import annotations

import math
import re

import numpy as np

from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.guards import Guard
from tvm.ir.transform import Pass
from tvm.ir.type import TensorType
from tvm.relay import op
from tvm.relay.analysis import post_order, rebuilt, rewrite
from tvm.relay.expr import Call, Constant, Expr, Function, Var, spanning
from tvm.relay.semantics import attribute_value, elements, instantiate, location, tensor_arguments
from tvm.relay.transform.base import function_pass, graph_pass
from tvm.relay.transform.constants import fold
from tvm.te.evaluate import NotEvaluable, evaluate_symbolic

MAX_TRACKED = 64


def _is_small(expr: Expr) -> bool:
    kind = expr.checked_type
    return isinstance(kind, TensorType) and kind.is_static and math.prod(kind.shape) <= MAX_TRACKED


def _static_form(node: Expr) -> Expr:
    """A `dyn.*` call with its known arguments moved to attributes."""
    if not isinstance(node, Call) or not node.name or not node.op.static:
        return node
    count, attrs = node.op.values_from, dict(node.attrs)
    values = dict(zip(attrs.pop("dynamic"), map(attribute_value, node.args[count:]), strict=True))
    if any(value is None for value in values.values()):
        return node
    return Call(node.op.static, node.args[:count], {**attrs, **values})


def _tracked(call: Call) -> Expr | None:
    """The result as expressions over sizes, if it is small and that is all it depends on."""
    if call.name == "sizes" or call.op.static or not _is_small(call):
        return None
    instance, known = instantiate(call), {}
    if call.name not in ("shape_of", "ndarray_size"):
        for tensor, arg in zip(instance.inputs, tensor_arguments(call), strict=True):
            if not _is_small(arg) or (values := elements(arg)) is None:
                return None
            known[tensor] = values
    try:
        result = evaluate_symbolic(instance.result, known).ravel().tolist()
    except NotEvaluable:
        return None
    if any(var.name == "?" for value in result for var in value.variables):
        return None
    if all(isinstance(value, scalar.Const) for value in result):
        return Constant(np.array([value.value for value in result], call.dtype).reshape(call.shape))
    return op.sizes(result, call.shape, call.dtype)


class ShapeAnalysis:
    """Maps expressions to equivalents with symbolic sizes, and gathers the guards that they need."""

    def __init__(self) -> None:
        self.guards: dict[scalar.PrimExpr, tuple[Guard, str]] = {}
        self._done: dict[Expr, Expr] = {}

    def resolve(self, root: Expr) -> Expr:
        for node in post_order(root, skip=self._done.__contains__):
            with spanning(node.span):
                self._done[node] = self._step(_static_form(rebuilt(node, self._done)))
        return self._done[root]

    def _step(self, node: Expr) -> Expr:
        match node:
            case Var(name, TensorType(shape, dtype)) if any(
                isinstance(n, types.Any) for n in shape
            ):
                label = re.sub(r"\W", "_", name)
                sizes = [
                    scalar.Var(f"{label}_{axis}", is_size=True)
                    if isinstance(size, types.Any)
                    else size
                    for axis, size in enumerate(shape)
                ]
                return Var(name, TensorType(sizes, dtype), node.span)
            case Call(str()):
                for guard in instantiate(node).guards:
                    self.guards.setdefault(guard.condition, (guard, location(node)))
                result = fold(node)
                result = _tracked(node) if result is None else result
            case _:
                result = fold(node)
        return node if result is None else result

    def simplified(self, node: Expr) -> Expr:
        """`node`, or the constant that it has to be."""
        resolved = self.resolve(node)
        return resolved if isinstance(resolved, Constant) else _static_form(node)


def DynamicToStatic() -> Pass:
    """Replace `dyn.*` calls by static ones wherever their arguments turn out to be constant."""
    return graph_pass("DynamicToStatic", 2, lambda body: rewrite(body, ShapeAnalysis().simplified))


def SymbolicShapes() -> Pass:
    """Replace `Any` by size variables. The function's `guards` are what must hold of them."""

    def run(function: Function, *_: object) -> Function:
        analysis = ShapeAnalysis()
        params = [analysis.resolve(param) for param in function.params]
        body = analysis.resolve(function.body)
        guards = (*function.attrs.get("guards", ()), *analysis.guards.values())
        return Function(params, body, None, None, {**function.attrs, "guards": guards})  # type: ignore[arg-type]

    return function_pass(run, 0, "SymbolicShapes")  # type: ignore[no-any-return]
