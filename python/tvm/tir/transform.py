"""Passes over loop functions. `tvm.lower` runs those in the option "tir.add_lower_pass"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm.ir.arith import canonical
from tvm.ir.module import IRModule
from tvm.ir.transform import ModuleRule, Pass, PassContext, PassInfo, pass_decorator
from tvm.tir.lower import expand_loops
from tvm.tir.stmt import PrimFunc, map_expressions

FunctionRule = Callable[[PrimFunc, IRModule, PassContext], PrimFunc]


def _on_each_function(rule: FunctionRule) -> ModuleRule:
    def run(mod: IRModule, context: PassContext) -> IRModule:
        return mod.with_functions({
            key: rule(function, mod, context) if isinstance(function, PrimFunc) else function
            for key, function in mod.functions.items()
        })  # fmt: skip

    return run


def _pass(rule: FunctionRule, name: str) -> Pass:
    return Pass(_on_each_function(rule), PassInfo(0, name))


def prim_func_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """Make a pass of `pass_func(function, mod, context)`, or of a class's `transform_function`."""
    make = pass_decorator(Pass, "transform_function", opt_level, name, required, _on_each_function)
    return make if pass_func is None else make(pass_func)


def Apply(ftransform: Callable[[PrimFunc], PrimFunc]) -> Pass:
    return _pass(lambda function, *_: ftransform(function), "Apply")


def Simplify() -> Pass:
    return _pass(lambda f, *_: f.with_body(map_expressions(f.body, canonical)), "Simplify")


def ExpandLoops() -> Pass:
    """Unroll and vectorize the loops so marked, as building does."""
    return _pass(lambda f, *_: f.with_body(expand_loops(f.body)), "ExpandLoops")
