"""Rewrite the forms that others can stand for: `Match` becomes tests, branches and field reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tvm.error import ShapeError
from tvm.ir.type import anonymous, scalar_type
from tvm.relay import adt
from tvm.relay.analysis import rewrite
from tvm.relay.command import Action, Command
from tvm.relay.expr import Call, Expr, Function, If, Let, TupleGetItem, Var, is_primitive
from tvm.relay.op.control import provided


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
            result = provided(fits, ShapeError("a value that some clause matches", "another"), body)
        else:
            result = If(fits, body, result)
    assert result
    return result


def _core_form(node: Expr) -> Expr | None:
    match node:
        case adt.Match():
            return _branches(node)
        case Function(params, body, result) if is_primitive(node):
            return Function(params, rewrite(body, _core_form), result)
        case Call(None, args) if is_primitive(node.op):
            return Call(_core_form(node.op) or node.op, args)
    return None


def in_core_forms(function: Function) -> Function:
    """`function` with no `Match`, and no primitive function, in it."""
    return rewrite(function, _core_form).as_function()
