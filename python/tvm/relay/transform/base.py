"""Two ways to write a graph pass: as a function on functions, or as a set of rewrite rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, overload

from tvm.ir.module import IRModule
from tvm.ir.transform import Pass, PassContext, PassInfo
from tvm.relay.analysis import post_order, rebuilt
from tvm.relay.expr import Call, Expr, Function, spanning
from tvm.relay.type_inference import infer, infer_module

FunctionRule = Callable[[Function, IRModule, PassContext], Function]
Uses = Counter[Expr]
Rule = Callable[[Any, Uses], Expr | None]


@overload
def function_pass(pass_func: FunctionRule, opt_level: int = 0, name: str | None = None) -> Pass: ...
@overload
def function_pass(
    pass_func: None = None, opt_level: int = 0, name: str | None = None
) -> Callable[[FunctionRule], Pass]: ...
def function_pass(
    pass_func: FunctionRule | None = None, opt_level: int = 0, name: str | None = None
) -> Pass | Callable[[FunctionRule], Pass]:
    """Make a pass of `pass_func(function, mod, context)`. Also works as a decorator."""

    def make(transform: FunctionRule) -> Pass:
        def run(mod: IRModule, context: PassContext) -> IRModule:
            mod = infer_module(mod)
            items = mod.functions.items()
            return mod.with_functions({key: transform(each, mod, context) for key, each in items})

        return Pass(run, PassInfo(opt_level, name or transform.__name__))

    return make if pass_func is None else make(pass_func)


def graph_pass(name: str, opt_level: int, transform: Callable[[Expr], Expr]) -> Pass:
    """A pass that transforms each function's body, and checks that the result still has a type."""

    def run(function: Function, *_: object) -> Function:
        result = function.with_body(transform(function.body))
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
