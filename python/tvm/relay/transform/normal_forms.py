"""Three ways to say that a value is used twice: by sharing its node, by a `Let`, or by both."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.ir.base import dependency_order
from tvm.ir.module import IRModule
from tvm.ir.transform import Pass
from tvm.relay import expr as forms
from tvm.relay.adt import Constructor
from tvm.relay.analysis import free_vars, post_order, rebuilt, with_unique_binders
from tvm.relay.expr import Call, Expr, Function, GlobalVar, Let, Var, is_primitive
from tvm.relay.scopes import Scope, all_scopes
from tvm.relay.transform.base import function_pass

ATOMS = (Var, GlobalVar, Constructor)
_REFERENCES = (forms.RefCreate, forms.RefRead, forms.RefWrite)


def _with_lets(body: Expr, names_everything: bool) -> Expr:
    """A `Let` for each node, or else for those that an inner scope uses."""
    scopes = all_scopes(body)
    captured = {node for scope in scopes for node in scope.captured}
    names: dict[Expr, Var] = {}
    for scope in scopes:
        own = {node for node in scope.nodes if not isinstance(node, (*ATOMS, Let))}
        names |= {let.value: let.var for let in scope.lets.values() if let.value in own}
        for node in scope.nodes:
            is_wanted = node in captured or (names_everything and node in own)
            if is_wanted and not isinstance(node, ATOMS):
                names.setdefault(node, Var("x", None, node.span))
    done: dict[Expr, Expr] = {}
    bodies: dict[Scope, Expr] = {}

    def reference(node: Expr) -> Expr:
        return names.get(node) or done.get(node, node)

    def value(node: Expr, scope: Scope) -> Expr:
        if isinstance(node, Let):
            return reference(node.body)
        inner = [bodies[each] for each in scope.inner.get(node, ())]
        operands = [*map(reference, node.children[: len(node.children) - len(inner)]), *inner]
        return node if tuple(operands) == node.children else node.with_children(operands)

    for scope in reversed(scopes):
        lets: list[tuple[Var, Expr]] = []
        for node in scope.nodes:
            if node not in scope.lets:
                done[node] = value(node, scope)
                lets += [(names[node], done[node])] if node in names else []
            elif names.get((let := scope.lets[node]).value) is not node:
                lets.append((let.var, reference(let.value)))
        result = reference(scope.result)
        for var, bound in reversed(lets):
            result = Let(var, bound, result, bound.span)
        bodies[scope] = result
    return bodies[scopes[0]]


def ToANormalFormExpr(e: Expr) -> Expr:
    """Each operand is a variable, and the order of the `Let`s is the order of evaluation."""
    return _in_body(e, True)


def _in_body(expr: Expr, names_everything: bool) -> Expr:
    if not isinstance(expr, Function):
        return _with_lets(with_unique_binders(Function([], expr)).body, names_everything)
    if is_primitive(expr):
        return expr
    return expr.with_body(_with_lets(with_unique_binders(expr).body, names_everything))


def in_basic_blocks(function: Function) -> Function:
    """What a branch or an inner function uses from outside is a variable."""
    return _in_body(function, False).as_function()


def ToANormalForm() -> Pass:
    return function_pass(lambda f, *_: ToANormalFormExpr(f).as_function(), 1, "ToANormalForm")


def ToBasicBlockNormalForm() -> Pass:
    return function_pass(lambda f, *_: in_basic_blocks(f), 1, "ToBasicBlockNormalForm")


def has_references(mod: IRModule) -> bool:
    nodes = (node for function in mod.functions.values() for node in post_order(function))
    return any(isinstance(node, _REFERENCES) for node in nodes)


def without_lets(body: Expr, mod: IRModule, is_chosen: Callable[[Let], bool]) -> Expr:
    """A `Let` stays if it keeps effects in order, or lets a function call itself."""
    calls_matter, is_ordered = has_references(mod), dict[Expr, bool]()
    values: dict[Expr, Expr] = {}
    for node in post_order(body):
        own = isinstance(node, _REFERENCES)
        if isinstance(node, Call):
            own = not node.op.is_pure if node.name else calls_matter
        inside = not isinstance(node, Function) and any(is_ordered[c] for c in node.children)
        is_ordered[node] = own or inside
        if isinstance(node, Let) and not is_ordered[node.value] and is_chosen(node):
            if not isinstance(node.value, Function) or node.var not in free_vars(node.value):
                values |= {node.var: node.value, node: node.body}

    def parts(node: Expr) -> Sequence[Expr]:
        return [values[node]] if node in values else node.children

    done: dict[Expr, Expr] = {}
    for node in dependency_order([body], parts):
        done[node] = done[values[node]] if node in values else rebuilt(node, done)
    return done[body]


def ToGraphNormalForm() -> Pass:
    def run(function: Function, mod: IRModule, _: object) -> Function:
        return function.with_body(
            without_lets(with_unique_binders(function).body, mod, lambda _: True)
        )

    return function_pass(run, 1, "ToGraphNormalForm")
