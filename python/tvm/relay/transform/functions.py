"""Move code into functions, and out of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tvm.ir.module import IRModule
from tvm.ir.transform import Pass, module_pass
from tvm.relay.analysis import (
    bind,
    called_functions,
    free_type_vars,
    free_vars,
    mentioned_functions,
    post_order,
    rebuilt,
    rewrite,
)
from tvm.relay.dataflow_pattern import partition
from tvm.relay.expr import Call, Expr, Function, GlobalVar, Let, Var, is_primitive
from tvm.relay.transform.base import graph_pass, with_result_types
from tvm.relay.transform.normal_forms import has_references, in_basic_blocks
from tvm.relay.type_inference import infer


def Inline() -> Pass:
    """Replace the calls of functions that have the attribute `Inline`, unless those recurse."""

    def run(mod: IRModule, _: object) -> IRModule:
        names = [key.name_hint for key in mod.functions]
        is_order_free, inlined = not has_references(mod), dict[Expr, Function]()
        called = {callee for name in names for callee in mentioned_functions(mod, name)}

        def expand(node: Expr) -> Expr | None:
            if not isinstance(node, Call) or node.name or node.op not in inlined:
                return None
            callee = inlined[node.op]
            calls = (each for each in post_order(callee) if isinstance(each, Call) and each.name)
            is_plain = is_order_free and all(call.op.is_pure for call in calls)
            if callee.type_params or "Compiler" in callee.attrs or not is_plain:
                return callee(*node.args)
            return bind(callee, dict(zip(callee.params, node.args, strict=True))).body

        for name in called_functions(mod, names):
            mod[name] = rewrite(mod[name], expand)
            if mod[name].attrs.get("Inline"):
                if name not in called_functions(mod, mentioned_functions(mod, name)):
                    inlined[GlobalVar(name)] = mod[name]
        unused = called.difference(["main"], *(mentioned_functions(mod, name) for name in names))
        kept = {key: f for key, f in mod.functions.items() if key.name_hint not in unused}
        return with_result_types(mod.with_functions(kept))

    return module_pass(run, 1, "Inline")


def _lifted(function: Function, own_name: Var | None, name: str, mod: IRModule) -> Expr:
    """Add `function` to the module. If it captures variables, add one that takes and binds them."""
    captured = [var for var in free_vars(function) if var is not own_name]
    params = [Var(var.name_hint, var.checked_type, var.span) for var in captured]
    new: dict[Var, Expr] = dict(zip(captured, params, strict=True))
    if own_name:
        new[own_name] = GlobalVar(name)(*params) if params else GlobalVar(name)
    made = bind(function, new)
    made = Function(params, made, attrs={"Closure": 1}) if params else made
    generic = [*made.type_params, *free_type_vars(made)]
    mod[name] = Function(made.params, made.body, made.ret_type, generic, made.attrs, made.span)
    return GlobalVar(name)(*captured) if captured else GlobalVar(name)


def LambdaLift() -> Pass:
    """Make a function of the module out of each inner function that is not primitive."""

    def run(mod: IRModule, _: object) -> IRModule:
        mod = mod.with_functions({key: in_basic_blocks(f) for key, f in mod.functions.items()})
        mod = with_result_types(mod)
        names = (name for n in itertools.count() if (name := f"lifted_name{n}") not in mod)
        for key, outer in mod.functions.items():
            is_lifted = outer.attrs.get("Closure") and isinstance(outer.body, Function)
            nodes, done = list(post_order(outer.body)), dict[Expr, Expr]()
            own_names = {node.value: node.var for node in nodes if isinstance(node, Let)}
            for node in nodes:
                done[node] = new = rebuilt(node, done)
                if isinstance(new, Function) and not is_primitive(new):
                    if not (is_lifted and node is outer.body):
                        done[node] = _lifted(new, own_names.get(node), next(names), mod)
            mod[key] = outer.with_body(done[outer.body])
        return with_result_types(mod)

    return module_pass(run, 1, "LambdaLift")


def MergeComposite(pattern_table: Sequence[Sequence[Any]]) -> Pass:
    """Outline matches as functions with the attribute `Composite`.

    A row has a name, a pattern and perhaps a check of the matched node. Earlier rows come first.
    """
    for row in pattern_table:
        if len(row) not in (2, 3):
            raise ValueError(f"a row is (name, pattern) or (name, pattern, check), not {row!r}")

    def run(body: Expr) -> Expr:
        for name, pattern, *checks in pattern_table:
            check: Callable[[Expr], bool] = checks[0] if checks else lambda _: True
            body = partition(pattern, body, {"Composite": name}, check, declare_types=True)
            infer(body)
        return body

    return graph_pass("MergeComposite", 0, run)
