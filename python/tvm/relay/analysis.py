"""Walks over graphs. None recurses, because real graphs are deeper than Python's stack."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, overload

from tvm._lazy import lazy_names
from tvm.ir.base import dependency_order
from tvm.ir.module import IRModule
from tvm.ir.type import Type, TypeVar
from tvm.relay.expr import (
    Call,
    Expr,
    Function,
    GlobalVar,
    Tuple,
    TupleGetItem,
    Var,
    expressions,
    spanning,
)

_QUERIES = """Feature all_dtypes all_vars check_basic_block_normal_form check_constant count_layers
    detect_feature extract_fused_functions extract_intermdeiate_expr get_total_mac_number
    list_fake_quantized_op_freqs unmatched_cases well_formed"""
__getattr__ = lazy_names(__name__, {name: f"tvm.relay.queries:{name}" for name in _QUERIES.split()})


def post_order(root: Expr, skip: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    """Each node once, after its children. Nodes that `skip` accepts are not entered."""
    return dependency_order([root], lambda node: node.children, skip)


def inner_nodes(node: Expr) -> Sequence[Expr]:
    """A node's children, with primitive functions and their bodies too."""
    if isinstance(node, Function):
        return (node.body,)
    return (node.op, *node.args) if isinstance(node, Call) and not node.name else node.children


def every_node(expr: Expr) -> Iterator[Any]:
    """As `post_order`, with operators, bound variables and primitive functions' nodes too."""

    def parts(node: Any) -> Sequence[Any]:
        if not isinstance(node, Expr):
            return ()
        if isinstance(node, Call):
            return (node.op, *node.args)
        return (*(var for var in node.binders if isinstance(var, Var)), *inner_nodes(node))

    return dependency_order([expr], parts)


def post_order_visit(expr: Expr, fvisit: Callable[[Any], object]) -> None:
    for node in every_node(expressions([expr])[0]):
        fvisit(node)


def types_in(root: Expr | Type) -> list[Type]:
    """The types that are written in it, and their parts."""
    written: list[Any] = [root] if isinstance(root, Type) else []
    for node in () if isinstance(root, Type) else every_node(root):
        written += [
            getattr(node, name, None) for name in ("type_annotation", "ret_type", "declared")
        ]
        written += [*getattr(node, "type_params", ()), *getattr(node, "type_args", ())]
    return list(dependency_order(list(filter(None, written)), lambda t: (*t.binders, *t.parts)))


def all_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[Type]:
    return [kind for kind in types_in(expr) if isinstance(kind, TypeVar)]


def bound_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[Type]:
    holders = [*types_in(expr), *(() if isinstance(expr, Type) else every_node(expr))]
    return list(dict.fromkeys(v for each in holders for v in getattr(each, "type_params", ())))


def free_type_vars(expr: Expr | Type, mod: IRModule | None = None) -> list[Type]:
    bound = bound_type_vars(expr)
    return [var for var in all_type_vars(expr) if var not in bound]


def bound_vars(expr: Expr) -> list[Var]:
    """Each variable as often as it is bound."""
    return [var for node in post_order(expr) for var in node.binders if isinstance(var, Var)]


def _outside_functions(root: Expr) -> Iterator[Expr]:
    return dependency_order([root], lambda n: () if isinstance(n, Function) else n.children)


def free_vars(expr: Expr) -> list[Var]:
    """In order of first use. A function's parameter may be free outside that function."""
    (expr,) = expressions([expr])

    def bodies(root: Expr) -> list[Expr]:
        return [node.body for node in _outside_functions(root) if isinstance(node, Function)]

    free: dict[Expr, list[Var]] = {}
    for root in dependency_order([expr], bodies):
        found, bound = list[Var](), set[Var]()
        for node in _outside_functions(root):
            if isinstance(node, Function):
                params = set(node.params)
                found += [var for var in free[node.body] if var not in params]
            elif isinstance(node, Var):
                found.append(node)
            else:
                bound.update(node.binders)
        free[root] = [var for var in dict.fromkeys(found) if var not in bound]
    return free[expr]


def called_functions(mod: IRModule, roots: Sequence[str]) -> list[str]:
    """`roots` and the functions that they mention, directly or not, callees first."""
    return list(dependency_order(roots, partial(mentioned_functions, mod)))


def mentioned_functions(mod: IRModule, name: str) -> list[str]:
    nodes = post_order(mod[mod.get_global_var(name)])
    return [node.name_hint for node in nodes if isinstance(node, GlobalVar)]


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    nodes: list[Expr] = []
    for function in mod.functions.values():
        post_order_visit(function, nodes.append)
    return dict(Counter(node.name for node in nodes if isinstance(node, Call) and node.name))


def rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    """`node` over the replacements of its children."""
    children = tuple(done[child] for child in node.children)
    return node if all(map(operator.is_, children, node.children)) else node.with_children(children)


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
        return binds.get(node) if isinstance(node, Var) else None

    if not isinstance(expr, Function):
        return rewrite(expr, replace)
    body = rewrite(with_unique_binders(expr).body, replace)
    return expr.with_body(body, [param for param in expr.params if param not in binds])


def bind_closed(expr: Expr, binds: Mapping[Var, Expr]) -> Expr:
    """`relay.bind`: a function also gains the free variables of the values, as parameters."""
    values = dict(zip(binds, expressions(binds.values()), strict=True))
    if not isinstance(result := bind(expr, values), Function):
        return result
    outside = set(free_vars(expr))
    added = [var for var in free_vars(result) if var not in outside]
    return result.with_body(result.body, [*result.params, *added])


def with_distinct_names(function: Function) -> Function:
    """Parameters that share a name are numbered, so that a caller can pass them by position."""
    counts = Counter(param.name_hint for param in function.params)
    new: dict[Var, Expr] = {
        param: Var(f"{param.name_hint}#{position}", param.type_annotation, param.span)
        for position, param in enumerate(function.params)
        if counts[param.name_hint] > 1
    }
    if not new:
        return function
    params: list[Any] = [new.get(param, param) for param in function.params]
    return function.with_body(bind(function, new).body, params)


def with_unique_binders(function: Function) -> Function:
    """`function` with each variable bound in one place, so that shadowing needs no more thought."""
    repeated = {var for var, count in Counter(bound_vars(function)).items() if count > 1}

    mentioned: dict[Expr, frozenset[Expr]] = {}  # Those of `repeated`, below each node.

    def substituted(root: Expr, new: Mapping[Any, Var]) -> Expr:
        """Without a walk through what has been renamed already."""
        for node in post_order(root, mentioned.__contains__):
            own = frozenset([node] if node in repeated else [])
            mentioned[node] = own.union(*(mentioned[child] for child in node.children))
        done: dict[Expr, Expr] = {}
        for node in post_order(root, lambda node: mentioned[node].isdisjoint(new)):
            done[node] = new.get(node) or node.with_children(
                [done.get(c, c) for c in node.children]
            )
        return done.get(root, root)

    def rename(node: Expr) -> Expr | None:
        new = {
            v: Var(v.name_hint, v.type_annotation, v.span) for v in node.binders if v in repeated
        }
        if not new:
            return None
        # What a `Let` or a `Match` computes first is outside its scope, unless it is a function.
        first = int(not isinstance(node, Function) and not isinstance(node.children[0], Function))
        inside = [substituted(child, new) for child in node.children[first:]]
        return node.with_children([*node.children[:first], *inside]).with_binders(new)

    return function.with_body(rewrite(function.body, rename)) if repeated else function
