"""Walks over graphs. None recurses, because real graphs are deeper than Python's stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import overload

from tvm.ir.base import dependency_order
from tvm.ir.module import IRModule
from tvm.relay.expr import Call, Expr, Function, Tuple, TupleGetItem, Var, spanning


def post_order(root: Expr, skip: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    """Each node once, after its children. Nodes that `skip` accepts are not entered."""
    return dependency_order([root], lambda node: node.children, skip)


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Visit each node once, those inside functions too."""
    seen: set[Expr] = set()

    def visit(root: Expr) -> None:
        for node in post_order(root, skip=seen.__contains__):
            if isinstance(node, Function):
                for part in (*node.params, node.body):
                    visit(part)
            elif isinstance(node, Call) and isinstance(node.op, Function):
                visit(node.op)
            if node not in seen:
                seen.add(node)
                fvisit(node)

    visit(expr)


def free_vars(expr: Expr) -> list[Var]:
    found: list[Var] = []
    for node in post_order(expr):
        function = node.op if isinstance(node, Call) else node
        if isinstance(function, Function):
            bound = set(function.params)
            found += [var for var in free_vars(function.body) if var not in bound]
        elif isinstance(node, Var):
            found.append(node)
    return list(dict.fromkeys(found))


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    nodes: list[Expr] = []
    for function in mod.functions.values():
        post_order_visit(function, nodes.append)
    return dict(Counter(node.name for node in nodes if isinstance(node, Call) and node.name))


def rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    """`node` over the replacements of its children."""
    children = tuple(done[child] for child in node.children)
    return node if children == node.children else node.with_children(children)


def rewrite(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Offer each node, children first, to `rule`. What it builds keeps the node's span."""
    done: dict[Expr, Expr] = {}
    for node in post_order(root):
        new = rebuilt(node, done)
        with spanning(node.span):
            result = rule(new)
        done[node] = new if result is None else result
    return done[root]


def picked_field(node: Expr) -> Expr | None:
    """(a, b).0 is a."""
    match node:
        case TupleGetItem(Tuple(fields), index):
            return fields[index]
    return None


@overload
def bind(expr: Function, binds: Mapping[Var, Expr]) -> Function: ...
@overload
def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr: ...
def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """Replace variables. A function loses the parameters that are replaced."""

    def replace(node: Expr) -> Expr | None:
        if isinstance(node, Call) and isinstance(node.op, Function):
            if captured := {var: binds[var] for var in free_vars(node.op) if var in binds}:
                return Call(bind(node.op, captured), node.args, node.attrs)
        return binds.get(node) if isinstance(node, Var) else None

    if not isinstance(expr, Function):
        return rewrite(expr, replace)
    params = [param for param in expr.params if param not in binds]
    return Function(params, bind(expr.body, binds), expr.ret_type, None, expr.attrs, expr.span)
