"""Remove what is repeated or unused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from tvm.ir.base import dependency_order
from tvm.ir.module import IRModule
from tvm.ir.transform import Pass, module_pass
from tvm.relay.adt import Constructor
from tvm.relay.analysis import (
    called_functions,
    picked_field,
    post_order,
    rebuilt,
    rewrite,
    with_unique_binders,
)
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Let,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    is_primitive,
)
from tvm.relay.scopes import scope_of_each_node
from tvm.relay.transform.base import function_pass, graph_pass
from tvm.relay.transform.normal_forms import without_lets

MAX_COMPARED_BYTES = 1024


def _is_pure_call(node: Expr) -> bool:
    return isinstance(node, Call) and (node.op.is_pure if node.name else is_primitive(node.op))


def _identity(node: Expr) -> Hashable:
    match node:
        case Call(_, args, attrs) if _is_pure_call(node):
            return (node.op, args, attrs.key)
        case Tuple(fields):
            return fields
        case TupleGetItem(value, index):
            return (value, index)
        case Constant(array) if array.nbytes <= MAX_COMPARED_BYTES:
            return (node.checked_type, array.tobytes())
    return node


def EliminateCommonSubexpr(fskip: Callable[[Expr], bool] | None = None) -> Pass:
    """Only within a scope: a node that two branches shared would be computed outside both."""

    def run(body: Expr) -> Expr:
        scopes, seen, done = scope_of_each_node(body), dict[Hashable, Expr](), dict[Expr, Expr]()
        for node in post_order(body):
            new = rebuilt(node, done)
            is_skipped = fskip and fskip(new)
            key = (scopes.get(node), _identity(new))
            done[node] = new if is_skipped else seen.setdefault(key, new)
        return done[body]

    return graph_pass("EliminateCommonSubexpr", 3, run)


def _has_effects(expr: Expr, known: dict[Expr, bool]) -> bool:
    """Any call of a function may have some. Making a function has none."""
    for node in post_order(expr, known.__contains__):
        is_call = isinstance(node, Call) and not isinstance(node.op, Constructor)
        own = isinstance(node, RefWrite) or (is_call and not _is_pure_call(node))
        inside = not isinstance(node, Function) and any(known[child] for child in node.children)
        known[node] = own or inside
    return known[expr]


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """Drop the tuple fields that nothing uses, and such `Let` values unless they have effects.

    `inline_once` also moves a value that is used once to its use.
    """

    def run(body: Expr) -> Expr:
        body = rewrite(body, picked_field)
        lets = {node.var: node for node in post_order(body) if isinstance(node, Let)}
        effects: dict[Expr, bool] = {}

        def needed(node: Expr) -> Sequence[Expr]:
            if isinstance(node, Let) and (ignore_impurity or not _has_effects(node.value, effects)):
                return [node.body]
            return [lets[node].value] if isinstance(node, Var) and node in lets else node.children

        live, done = set(dependency_order([body], needed)), dict[Expr, Expr]()
        for node in post_order(body):
            is_dead = isinstance(node, Let) and node.var not in live and len(needed(node)) == 1
            done[node] = done[node.children[1]] if is_dead else rebuilt(node, done)
        return done[body]

    def on_function(function: Function, mod: IRModule, _: object) -> Function:
        body = run(with_unique_binders(function).body)
        if inline_once:
            uses = Counter(child for node in post_order(body) for child in node.children)
            body = without_lets(body, mod, lambda let: uses[let.var] == 1)
        return function.with_body(body)

    return function_pass(on_function, 1, "DeadCodeElimination")


def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> Pass:
    def run(mod: IRModule, _: object) -> IRModule:
        used = set(called_functions(mod, list(entry_functions or ["main"])))
        return mod.with_functions({k: f for k, f in mod.functions.items() if k.name_hint in used})

    return module_pass(run, 1, "RemoveUnusedFunctions")
