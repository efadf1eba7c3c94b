"""Walks over graphs. None recurses, because real graphs are deeper than Python's stack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from tvm.ir.module import IRModule
from tvm.relay.expr import Call, Expr, Function, Tuple, TupleGetItem, Var, spanning


def post_order(root: Expr, skip: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    """Each node once, after its children. Nodes that `skip` accepts are not entered."""
    seen: set[Expr] = set()
    stack = [(root, False)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in seen and not skip(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.children))


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    if isinstance(expr, Function):
        post_order_visit(expr.body, fvisit)
    for node in post_order(expr):
        fvisit(node)


def free_vars(expr: Expr) -> list[Var]:
    found: list[Var] = []
    for node in post_order(expr):
        function = node.op if isinstance(node, Call) else node
        if isinstance(function, Function):
            found += [var for var in free_vars(function.body) if var not in function.params]
        elif isinstance(node, Var):
            found.append(node)
    return list(dict.fromkeys(found))


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    nodes = (node for function in mod.functions.values() for node in post_order(function.body))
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


def bind(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """Replace variables. A function loses the parameters that are replaced."""
    if not isinstance(expr, Function):
        return rewrite(expr, binds.get)  # type: ignore[arg-type]
    params = [param for param in expr.params if param not in binds]
    return Function(params, bind(expr.body, binds), expr.ret_type, None, expr.attrs, expr.span)
