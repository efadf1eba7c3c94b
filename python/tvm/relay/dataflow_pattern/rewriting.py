"""Replace what a pattern finds. Matches never overlap, and only their last node is used outside."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tvm.error import TVMError
from tvm.ir.base import dependency_order, structural_equal
from tvm.ir.module import IRModule
from tvm.relay import analysis
from tvm.relay import expr as forms
from tvm.relay.analysis import inner_nodes
from tvm.relay.dataflow_pattern import patterns as p
from tvm.relay.dataflow_pattern.matcher import Matcher, NodeMap
from tvm.relay.dataflow_pattern.patterns import DFPattern
from tvm.relay.expr import Call, Constant, Expr, Function, Var
from tvm.relay.type_inference import infer, infer_module

MAX_SWEEPS = 100
PARTITIONED = "PartitionedFromPattern"


def _parts(node: Expr) -> Sequence[Expr]:
    is_finished = isinstance(node, Function) and PARTITIONED in node.attrs
    return () if is_finished else inner_nodes(node)


def _rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    parts = tuple(done.get(part, part) for part in _parts(node))
    return node if parts == tuple(_parts(node)) else node.with_children(parts)


@attrs.frozen
class Group:
    """One match. `members` are in order of evaluation, and are computed from `inputs`."""

    node_map: NodeMap
    inputs: Sequence[Expr]
    members: Sequence[Expr]


def _inputs(pattern: DFPattern, node_map: NodeMap) -> Iterator[Any]:
    """What the leaves of the pattern took. A constant that it asked for stays inside."""
    parts = list(dependency_order([pattern], lambda part: part.parts))
    inside: set[Any] = set()
    for part in parts:
        if isinstance(part, p.DominatorPattern):
            inside.update(node_map.get(part.parent, ()), node_map.get(part.path, ()))
        if isinstance(part, p.FunctionPattern):
            for function in node_map.get(part, ()):
                analysis.post_order_visit(function, inside.add)
    for part in parts:
        for node in node_map.get(part, ()):
            sources: Sequence[Any]
            match part:
                case p.CallPattern(_, None):
                    sources = node.args
                case p.TuplePattern(None):
                    sources = node.fields
                case p.ConstantPattern() | p.ExprPattern(Constant()):
                    sources = ()
                case _:
                    sources = () if part.parts else [node]
            yield from (source for source in sources if source not in inside)


def _groups(pattern: DFPattern, root: Expr) -> dict[Expr, Group]:
    """By last node. Of two matches that overlap, the one nearer to the result wins."""
    nodes, users = list(dependency_order([root], _parts)), defaultdict(set)
    for node in nodes:
        for part in _parts(node):
            users[part].add(node)
    matcher, groups, claimed = Matcher(root), dict[Expr, Group](), set[Expr]()
    for node in reversed(nodes):
        if node in claimed or (node_map := matcher.match(pattern, node)) is None:
            continue
        inputs = dict.fromkeys(
            each
            for each in _inputs(pattern, node_map)
            if isinstance(each, Expr) and not isinstance(each, Function)
        )
        members = list(dependency_order([node], _parts, inputs.__contains__))
        functions: list[Expr] = [each for each in members[:-1] if isinstance(each, Function)]
        shared = set(dependency_order(functions, _parts))
        own = {each for each in members if each not in shared and not isinstance(each, Constant)}
        if claimed.isdisjoint(own) and all(users[each] <= own for each in own - {node}):
            claimed |= own
            groups[node] = Group(node_map, list(inputs), members)
    return groups


def _replaced(
    pattern: DFPattern, root: Expr, replace: Callable[[Expr, Group, Mapping[Expr, Expr]], Expr]
) -> Expr:
    groups, done = _groups(pattern, root), dict[Expr, Expr]()
    for node in dependency_order([root], _parts):
        done[node] = _rebuilt(node, done)
        if node in groups:
            with forms.spanning(node.span):
                (done[node],) = forms.expressions([replace(node, groups[node], done)])
    return done[root]


class DFPatternCallback:
    """A subclass sets `pattern`, and defines `callback`."""

    pattern: DFPattern
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)

    def callback(self, pre: Expr, post: Expr, node_map: NodeMap) -> Expr:
        """The replacement of `pre`, which is `post` once its inputs have been rewritten.

        `node_map` lists the rewritten nodes that each part of the pattern took.
        """
        raise NotImplementedError(f"{type(self).__name__} has no callback")


def _typed(expr: Expr, mod: IRModule | None) -> Expr:
    if mod is not None and expr.known_type is None:
        names = {key: key for key in infer_module(mod).functions}
        expr = analysis.rewrite(expr, names.get)
    infer(expr)
    return expr


def _sweep(rule: DFPatternCallback, expr: Expr, mod: IRModule | None) -> Expr:
    def replace(node: Expr, group: Group, done: Mapping[Expr, Expr]) -> Expr:
        taken = {part: [done.get(n, n) for n in nodes] for part, nodes in group.node_map.items()}
        return rule.callback(node, done[node], taken)

    return _replaced(rule.pattern, _typed(expr, mod) if rule.require_type else expr, replace)


def rewrite(
    callbacks: DFPatternCallback | Sequence[DFPatternCallback],
    expr: Expr,
    mod: IRModule | None = None,
) -> Expr:
    """Apply the callbacks in turn until nothing changes. `mod` has the called functions."""
    rules = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    (expr,) = forms.expressions([expr])
    for _ in range(MAX_SWEEPS):
        start = expr
        for rule in list(rules):
            before, expr = expr, _sweep(rule, expr, mod)
            if rule.rewrite_once and not _is_unchanged(before, expr):
                rules.remove(rule)
        if not rules or _is_unchanged(start, expr):
            return expr
    raise TVMError(f"the graph still changes after {MAX_SWEEPS} sweeps: see rewrite_once")


def _is_unchanged(before: Expr, after: Expr) -> bool:
    return before is after or structural_equal(before, after)


def _label(node: Expr) -> str:
    match node:
        case Call(name):
            return f"{name}_" if name else "FunctionCall_"
        case forms.TupleGetItem(_, index):
            return f"TupleGetItem{index}_"
        case forms.Tuple() | forms.If() | forms.Let():
            return f"{type(node).__name__}_"
    return "Function" if isinstance(node, Function) else ""


def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Expr], bool] = lambda _: True,
    *,
    declare_types: bool = False,
) -> Expr:
    """Turn each match that `check` accepts into a call of a new function, which has `attrs`."""
    count = 0

    def outline(node: Expr, group: Group, done: Mapping[Expr, Expr]) -> Expr:
        nonlocal count
        if not group.members or not check(node):
            return done[node]
        params = [
            Var(f"FunctionVar_{count}_{n}", source.checked_type if declare_types else None)
            for n, source in enumerate(group.inputs)
        ]
        count += 1
        inside: dict[Expr, Expr] = dict(zip(group.inputs, params, strict=True))
        for member in group.members:
            inside[member] = _rebuilt(member, inside)
        marks = {PARTITIONED: "".join(map(_label, group.members)), **(attrs or {})}
        return Function(params, inside[node], attrs=marks)(*(done[x] for x in group.inputs))

    return _replaced(pattern, forms.expressions([expr])[0], outline)
