"""Two ways to write a graph pass: as a function on functions, or as a set of rewrite rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, overload

from tvm.ir.module import IRModule
from tvm.ir.transform import ModuleRule, Pass, PassContext, pass_decorator
from tvm.relay.analysis import bind, post_order, rebuilt
from tvm.relay.expr import Call, Expr, Function, Var, spanning
from tvm.relay.type_inference import infer, infer_module
from tvm.target.target import Target

FunctionRule = Callable[[Function, IRModule, PassContext], Function]
Uses = Counter[Expr]
Rule = Callable[[Any, Uses], Expr | None]


class FunctionPass(Pass):
    """What `function_pass` makes."""


def with_result_types(mod: IRModule) -> IRModule:
    """The module with every type inferred, and written into each function's `ret_type`."""

    def declared(function: Function) -> Function:
        if function.ret_type and all(param.type_annotation for param in function.params):
            return function
        pairs = zip(function.params, function.checked_type.arg_types, strict=True)
        typed = {v: Var(v.name_hint, kind, v.span) for v, kind in pairs if not v.type_annotation}
        body = bind(function.body, typed) if typed else function.body
        result = function.with_body(body, [typed.get(param, param) for param in function.params])
        result.ret_type = function.checked_type.ret_type
        infer(result)
        return result

    mod = infer_module(mod)
    items = mod.functions.items()
    return mod.with_functions({k: declared(f) if isinstance(f, Function) else f for k, f in items})


def _on_each_function(transform: FunctionRule) -> ModuleRule:
    def changed(function: Any, mod: IRModule, context: PassContext) -> Any:
        if not isinstance(function, Function) or function.attrs.get("SkipOptimization"):
            return function
        if not isinstance(result := transform(function, mod, context), Function):
            raise TypeError(f"a function pass returns a Function, not {type(result).__name__}")
        return result

    def run(mod: IRModule, context: PassContext) -> IRModule:
        mod = infer_module(mod)
        results = {key: changed(each, mod, context) for key, each in mod.functions.items()}
        return with_result_types(mod.with_functions(results))

    return run


@overload
def function_pass(
    pass_func: FunctionRule,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Pass: ...
@overload
def function_pass(
    pass_func: None = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Callable[[Any], Any]: ...
def function_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Any:
    """Make a pass of `pass_func(function, mod, context)`, or of a class's `transform_function`.

    Also works as a decorator.
    """
    method = "transform_function"
    make = pass_decorator(FunctionPass, method, opt_level, name, required, _on_each_function)
    return make if pass_func is None else make(pass_func)


def is_for_gpu() -> bool:
    target = Target.current()
    return target is not None and target.is_gpu


def graph_pass(name: str, opt_level: int, transform: Callable[[Expr], Expr]) -> Pass:
    """A pass that transforms each function's body, and checks that the result still has a type."""

    def run(function: Function, *_: object) -> Function:
        result = function.with_body(transform(function.body))
        if function.ret_type == function.body.known_type:  # The new body may know its sizes better.
            result.ret_type = None
        infer(result)
        return result

    return function_pass(run, opt_level, name)


class Rules:
    """A rule gets a node and how often each node is used, and returns a replacement or None."""

    def __init__(self) -> None:
        self._rules: dict[str | type, list[Rule]] = {}

    def on(self, *roots: str | type) -> Callable[[Rule], Rule]:
        """Offer the rule calls of these operators, or nodes of these classes."""

        def add(rule: Rule) -> Rule:
            for root in roots:
                self._rules.setdefault(root, []).append(rule)
            return rule

        return add

    def _settle(self, node: Expr, uses: Uses) -> Expr:
        """Offer a replacement to the rules at once: waiting would take a sweep for each step."""
        name = node.name if isinstance(node, Call) else None
        rules: list[Rule] = [*self._rules.get(name or "", ()), *self._rules.get(type(node), ())]
        for rule in rules:
            if (result := rule(node, uses)) is not None:
                return self._settle(result, uses)
        return node

    def apply(self, root: Expr) -> Expr:
        """Sweep from the inputs to the result until no rule matches."""
        while True:
            nodes = list(post_order(root))
            before = Counter(child for node in nodes for child in node.children)
            uses: Uses = Counter()
            done: dict[Expr, Expr] = {}
            for node in nodes:
                with spanning(node.span):
                    done[node] = self._settle(rebuilt(node, done), uses)
                uses[done[node]] += before[node]
            if done[root] is root:
                return root
            root = done[root]
