"""Shape analysis: give each unknown input size a variable, and follow sizes through the graph.

Small tensors that are computed from sizes become expressions, so an exporter's shape arithmetic
disappears and `dyn.*` calls become ordinary ones:

    %0 = shape_of(%x);  %1 = take(%0, 0);  ...       =>     reshape(%y, newshape=[x_0, x_1, 12, 32])
    dyn.reshape(%y, concatenate((%1, %2, [12, 32])))
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.guards import Guard
from tvm.ir.transform import Pass
from tvm.ir.type import TensorType, TupleType, Type
from tvm.relay import op
from tvm.relay.analysis import post_order, rebuilt, rewrite
from tvm.relay.expr import Call, Constant, Expr, Function, Tuple, Var, spanning
from tvm.relay.semantics import (
    attribute_value,
    definition,
    elements,
    flatten,
    instantiate,
    location,
    tensor_arguments,
)
from tvm.relay.transform.base import function_pass, graph_pass
from tvm.relay.transform.constants import READS_ONLY_SHAPE, fold
from tvm.te.evaluate import NotEvaluable, evaluate_symbolic
from tvm.te.tensor import Tensor

MAX_TRACKED = 64
MAX_OPERATIONS = 100  # In one element. Longer arithmetic is left to a kernel.


def _is_small(kind: Type) -> bool:
    if isinstance(kind, TupleType):
        return all(map(_is_small, kind.fields))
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


def _spelled_out(tensor: Tensor, known: Mapping[Tensor, np.ndarray]) -> Expr:
    result = evaluate_symbolic(tensor, known)
    values = result.ravel().tolist()
    if any(var.name == "?" for value in values for var in value.variables):
        raise NotEvaluable
    if all(isinstance(value, scalar.Const) for value in values):
        return Constant(
            np.array([each.value for each in values], tensor.dtype).reshape(result.shape)
        )
    return op.sizes(values, result.shape, tensor.dtype)


def _tracked(call: Call) -> Expr | None:
    """The result as expressions over sizes, if it is small and that is all it depends on."""
    if call.name == "sizes" or call.op.static or not call.op.is_pure:
        return None
    if not _is_small(call.checked_type):
        return None
    instance, known = instantiate(call), {}
    if call.name not in READS_ONLY_SHAPE:
        for tensor, arg in zip(instance.inputs, tensor_arguments(call), strict=True):
            if not _is_small(arg.checked_type) or (values := elements(arg)) is None:
                return None
            if any(len(list(scalar.applications(x))) > MAX_OPERATIONS for x in values.flat):
                return None
            known[tensor] = values
    try:
        results = [_spelled_out(output, known) for output in flatten(instance.result)]
    except NotEvaluable:
        return None
    return Tuple(results) if isinstance(instance.result, list) else results[0]


class ShapeAnalysis:
    """Maps expressions to equivalents with symbolic sizes, and gathers the guards they need."""

    def __init__(self) -> None:
        self.guards: dict[scalar.PrimExpr, tuple[Guard, str]] = {}
        self._done: dict[Expr, Expr] = {}

    def resolve(self, root: Expr) -> Expr:
        for node in post_order(root, skip=self._done.__contains__):
            with spanning(node.span):
                self._done[node] = self._step(_static_form(rebuilt(node, self._done)))
        return self._done[root]

    def parameter(self, var: Var) -> Var:
        """`var` with a size variable for each `Any`."""
        self._done[var] = var
        match var.type_annotation:
            case TensorType(shape, dtype) if any(isinstance(size, types.Any) for size in shape):
                label = re.sub(r"\W", "_", var.name_hint)
                sizes = [
                    scalar.Var(f"{label}_{axis}", is_size=True) if isinstance(n, types.Any) else n
                    for axis, n in enumerate(shape)
                ]
                self._done[var] = sized = Var(var.name_hint, TensorType(sizes, dtype), var.span)
                return sized
        return var

    def _step(self, node: Expr) -> Expr:
        match node:
            case Var():
                return self.parameter(node)
            case Call(str()) if node.op.is_composite:
                self._done.update((arg, arg) for arg in node.args)
                return self.resolve(definition(node))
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
        analysis.guards.update(
            (each[0].condition, each) for each in function.attrs.get("guards", ())
        )
        params = [analysis.parameter(param) for param in function.params]
        body = analysis.resolve(function.body)
        guards = tuple(analysis.guards.values())
        return Function(params, body, None, None, {**function.attrs, "guards": guards})

    return function_pass(run, 0, "SymbolicShapes")
