"""What an importer asks about the expressions that it has built so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tvm.error import ModelError
from tvm.ir import type as types
from tvm.ir.module import IRModule
from tvm.ir.type import TensorType
from tvm.relay.analysis import bind, free_vars, rewrite
from tvm.relay.build_module import bind_params_by_name
from tvm.relay.executor import create_executor
from tvm.relay.expr import Constant, Expr, Function, TupleWrapper, expressions
from tvm.relay.transform import InferType
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.runtime.ndarray import array


class NotConstantError(ModelError):
    """A value that depends on an input."""


def infer_type(node: Expr | TupleWrapper, mod: IRModule | None = None) -> Expr:
    """`node` with types. `mod` has the global functions that it calls, and is left alone."""
    (node,) = expressions([node])
    if mod is None:
        assert node.checked_type
        return node
    main = InferType()(mod.with_functions({**mod.functions, "main": node}))["main"]
    typed: Expr = main if isinstance(node, Function) else main.body
    return typed


def infer_shape(inputs: Expr | TupleWrapper, mod: IRModule | None = None) -> Any:
    """A tensor's sizes. For anything else, its type."""
    kind = infer_type(inputs, mod).checked_type
    return kind.shape if isinstance(kind, TensorType) else kind


def refined(expr: Expr, analysis: ShapeAnalysis) -> Expr:
    """Give later converters the constants and fixed sizes that shape analysis can see."""
    resolved = analysis.resolve(expr)
    if isinstance(resolved, Constant):
        return resolved
    if isinstance(expr.checked_type, TensorType) and types.Any() in expr.shape:
        pairs = zip(expr.shape, resolved.shape, strict=True)
        sizes = [new if isinstance(new, int) else old for old, new in pairs]
        expr.known_type = TensorType(sizes, expr.dtype)
    return expr


def _with_params(value: Expr | TupleWrapper, params: Mapping[str, Any] | None) -> Function:
    function = Function(free_vars(body := expressions([value])[0]), body)
    names = {param.name_hint for param in function.params}
    return bind_params_by_name(function, {k: v for k, v in (params or {}).items() if k in names})


def infer_value(
    input_val: Expr | TupleWrapper, params: Mapping[str, Any] | None, mod: IRModule | None = None
) -> Any:
    """The value, as an NDArray or a list of them. It may depend on `params` and on fixed shapes."""
    body = infer_type(_with_params(input_val, params).body, mod)
    body = rewrite(body, ShapeAnalysis().simplified)
    if isinstance(body, Constant):
        return array(body.array)
    if needed := free_vars(body):
        raise NotConstantError(f'the value depends on the input "{needed[0].name_hint}"')
    return create_executor("graph", mod).evaluate(body)


def infer_value_simulated(input_val: Expr | TupleWrapper, params: Mapping[str, Any] | None) -> Any:
    """As `infer_value`, with random numbers in [0, 1) for the other inputs."""
    function, rng = _with_params(input_val, params), np.random.default_rng(0)
    made_up = {
        var: Constant(np.asarray(rng.random(var.checked_type.concrete_shape)).astype(var.dtype))
        for var in function.params
    }
    return infer_value(bind(function.body, made_up), {})


def try_infer_value(
    val: Expr,
    on_success: Callable[[np.ndarray], Any] | None = None,
    on_failure: Callable[[], Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> tuple[Any, bool]:
    """(value, True), the value being an array; or if `val` is no constant, (fallback, False)."""
    try:
        result = infer_value(val, parameters)
    except NotConstantError:
        return (on_failure() if on_failure else val), False
    value = _as_arrays(result)
    return (on_success(value) if on_success else value), True


def _as_arrays(result: Any) -> Any:
    return list(map(_as_arrays, result)) if isinstance(result, list) else result.numpy()
