"""Rewrite the forms that others can stand for: `Match` becomes tests, branches and field reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tvm.error import ShapeError
from tvm.ir import scalar
from tvm.ir.type import anonymous, scalar_type
from tvm.relay import adt
from tvm.relay.analysis import rewrite
from tvm.relay.command import Action, Command
from tvm.relay.expr import Call, Expr, Function, If, Let, TupleGetItem, Var, is_primitive
from tvm.relay.op.control import provided
from tvm.relay.semantics import flatten

BINDS_SIZES = "binds_sizes"  # Marks a function that needs a call of its own to give them values.


def _test(pattern: adt.Pattern) -> Any:
    """The pattern as `Action.MATCHES` takes it: None if every value fits."""
    parts = [_test(part) for part in getattr(pattern, "patterns", ())]
    if isinstance(pattern, adt.PatternConstructor):
        return (pattern.constructor.tag, parts)
    return (0, parts) if any(parts) else None


def _bindings(pattern: adt.Pattern, value: Expr) -> Iterator[tuple[Var, Expr]]:
    match pattern:
        case adt.PatternVar(var):
            yield var, value
        case adt.PatternTuple(parts):
            for index, part in enumerate(parts):
                yield from _bindings(part, TupleGetItem(value, index))
        case adt.PatternConstructor(constructor, parts):
            for index, kind in enumerate(constructor.field_types(value.checked_type)):
                field = Command(Action.FIELD, [value], anonymous(kind), {"index": index})
                yield from _bindings(parts[index], field)


def _outline(pattern: adt.Pattern) -> str:
    parts = ", ".join(map(_outline, getattr(pattern, "patterns", ())))
    name = pattern.constructor.name_hint if isinstance(pattern, adt.PatternConstructor) else ""
    return f"{name}({parts})" if parts else name or "_"


def _branches(node: adt.Match) -> Expr:
    result: Expr | None = None
    for clause in reversed(node.clauses):
        body, test = clause.rhs, _test(clause.lhs)
        for var, value in _bindings(clause.lhs, node.data):
            body = Let(var, value, body)
        fits = Command(Action.MATCHES, [node.data], scalar_type("bool"), {"pattern": test})
        if test is None:
            result = body
        elif result is None:
            names = ", ".join(_outline(each.lhs) for each in node.clauses)
            unmatched = ShapeError(f"a value that some clause matches: {names}", "another")
            result = provided(fits, unmatched, body)
        else:
            result = If(fits, body, result)
    assert result
    return result


def _with_size_sources(function: Function) -> Function | None:
    """A call that names a size variable comes to use the parameter that has that size.

    So a branch or a closure around the call captures the parameter, and learns the size from it.
    """
    shapes = {param: getattr(param.type_annotation, "shape", ()) for param in function.params}
    sources = {n: p for p, shape in shapes.items() for n in shape if isinstance(n, scalar.Var)}

    def with_sources(node: Expr) -> Expr:
        values = flatten(list(node.attrs.values())) if isinstance(node, Call) else []
        named = {var for value in values for var in getattr(value, "variables", ())}
        for param in (param for size, param in sources.items() if size in named):
            node = Let(Var("source", param.type_annotation), param, node)
        return node

    if not sources or (body := rewrite(function.body, with_sources)) is function.body:
        return None
    return function.with_body(body).with_attr(BINDS_SIZES, True)


def _core_form(node: Expr) -> Expr | None:
    match node:
        case adt.Match():
            return _branches(node)
        case Function(params, body, result) if is_primitive(node):
            plain = Function(params, rewrite(body, _core_form), result)
            return _core_form(plain) or plain
        case Function():
            return _with_size_sources(node)
        case Call(None, args) if is_primitive(node.op):
            return Call(_core_form(node.op) or node.op, args)
    return None


def in_core_forms(function: Function) -> Function:
    """`function` with no `Match`, and no primitive function, in it."""
    return rewrite(function, _core_form).as_function()
