"""Where each node of a graph is computed, when the graph has branches and functions in it.

A node belongs to the innermost scope that contains all its uses. So what only one branch needs is
computed only if that branch is taken, and what is also needed outside is computed once, before it.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

import attrs

from tvm.ir.base import dependency_order
from tvm.relay.adt import Match
from tvm.relay.expr import Expr, Function, If, Let, Var


@attrs.define(eq=False, repr=False)
class Scope:
    """A function's body or a branch. The variable of a `Let` stands in `nodes` where it is set."""

    result: Expr
    parent: Scope | None = None
    depth: int = 0
    nodes: list[Expr] = attrs.field(factory=list)  # In order of evaluation.
    inner: dict[Expr, list[Scope]] = attrs.field(factory=dict)  # The scopes that its nodes open.
    lets: dict[Expr, Let] = attrs.field(factory=dict)  # By variable.
    captured: dict[Expr, None] = attrs.field(factory=dict)  # What it uses of the scopes around it.

    def around(self, other: Scope) -> Scope:
        """The innermost scope that contains both."""
        a, b = self, other
        while a is not b:
            a, b = (a, b) if a.depth >= b.depth else (b, a)
            assert a.parent
            a = a.parent
        return a


def _operands(node: Expr) -> Sequence[Expr]:
    return (node.value, node.var, node.body) if isinstance(node, Let) else node.children


def _branches(node: Expr) -> Sequence[Expr]:
    """The last of a node's children, which are not computed just because the node is."""
    if isinstance(node, If | Match):
        return node.children[1:]
    return node.children if isinstance(node, Function) else ()


def outermost_scope(root: Expr, blocks: Container[Expr] = ()) -> Scope:
    """Free variables belong to it. Parameters and the variables of patterns belong to none.

    A `Let` that is among `blocks` opens a scope, whose result it is.
    """
    top, order = Scope(root), list(dependency_order([root], _operands))
    home, uses = {root: top}, list[tuple[Expr, Scope]]()
    given: set[Expr] = set()
    for node in reversed(order):
        scope = home.setdefault(node, top)
        inner = [Scope(branch, scope, scope.depth + 1) for branch in _branches(node)]
        operands = _operands(node)
        users = [scope] * (len(operands) - len(inner)) + inner
        if node in blocks:
            inner = [Scope(node, scope, scope.depth + 1)]
            users = inner * len(operands)
        if inner:
            scope.inner[node] = inner
        if isinstance(node, Let):
            home[node.var], users[0].lets[node.var] = users[0], node
        elif isinstance(node, Match):
            home |= {var: s for c, s in zip(node.clauses, inner, strict=True) for var in c.binders}
            given.update(node.binders)
        elif isinstance(node, Function) and inner:
            home |= dict.fromkeys(node.params, inner[0])
            given.update(node.params)
        for operand, user in zip(operands, users, strict=True):
            uses.append((operand, user))
            if not isinstance(operand, Var):
                home[operand] = home.get(operand, user).around(user)
    for node in order:
        if node not in given:
            home[node].nodes.append(node)
    for node, user in reversed(uses):
        while user.parent and user is not home[node] and node not in user.captured:
            user.captured[node], user = None, user.parent
    return top


def all_scopes(root: Expr) -> list[Scope]:
    """Each one after the scope around it."""
    scopes = [outermost_scope(root)]
    for scope in scopes:
        scopes += itertools.chain(*scope.inner.values())
    return scopes


def scope_of_each_node(root: Expr) -> dict[Expr, Scope]:
    return {node: scope for scope in all_scopes(root) for node in scope.nodes}
