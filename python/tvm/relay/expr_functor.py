"""Walks that are written as classes, with a method for each kind of node."""

from __future__ import annotations

import contextvars
import operator
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tvm.relay import expr as forms
from tvm.relay.adt import Constructor, Match
from tvm.relay.expr import Call, Expr, Function, Let
from tvm.relay.op.registry import Op

_METHODS: dict[type, str] = {
    **{Call: "visit_call", forms.Var: "visit_var", forms.Constant: "visit_constant"},
    **{Op: "visit_op", Function: "visit_function", forms.GlobalVar: "visit_global_var"},
    **{forms.Tuple: "visit_tuple", forms.TupleGetItem: "visit_tuple_getitem"},
    **{Let: "visit_let", forms.If: "visit_if", Match: "visit_match"},
    **{forms.RefCreate: "visit_ref_create", forms.RefRead: "visit_ref_read"},
    **{forms.RefWrite: "visit_ref_write", Constructor: "visit_constructor"},
}
SPARE_FRAMES = 200  # For what a method does besides visiting.


def _is_stack_nearly_full() -> bool:
    limit = sys.getrecursionlimit()
    try:
        return bool(sys._getframe(max(limit - SPARE_FRAMES, limit // 2)))
    except ValueError:
        return False


class ExprFunctor:
    """`visit` calls the method for the node's kind, once for each node, and keeps the result."""

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        if expr not in self.memo_map:
            if not isinstance(expr, Expr | Op):
                raise TypeError(f"expected a Relay expression, not {type(expr).__name__}")
            method = getattr(self, _METHODS.get(type(expr), ""), self.visit_default)
            if _is_stack_nearly_full():
                # Methods recurse, and graphs are deeper than one stack. Each thread has its own.
                with ThreadPoolExecutor(1) as thread:
                    result = thread.submit(contextvars.copy_context().run, method, expr).result()
            else:
                result = method(expr)
            self.memo_map[expr] = result
        return self.memo_map[expr]

    def visit_default(self, expr: Any) -> Any:
        """For nodes that have no method."""
        raise NotImplementedError(f"{type(self).__name__} has no {_METHODS.get(type(expr))}")


def _parts(node: Any) -> tuple[Any, ...]:
    match node:
        case Op():
            return ()
        case Call():
            return (node.op, *node.args)
        case Function():
            return (*node.params, node.body)
        case Let():
            return (node.var, node.value, node.body)
    return tuple(node.children)


class ExprVisitor(ExprFunctor):
    """Each method visits the parts of its node."""

    def visit_default(self, expr: Any) -> Any:
        for part in _parts(expr):
            self.visit(part)

    visit_call = visit_function = visit_let = visit_if = visit_match = visit_default
    visit_tuple = visit_tuple_getitem = visit_default
    visit_ref_create = visit_ref_read = visit_ref_write = visit_default
    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = visit_default


class ExprMutator(ExprFunctor):
    """Each method rebuilds its node from the visited parts, or returns it if none has changed."""

    def visit_default(self, expr: Any) -> Any:
        old = _parts(expr)
        new = [self.visit(part) for part in old]
        if all(map(operator.is_, old, new)):
            return expr
        match expr:
            case Call():
                return Call(new[0], new[1:], expr.attrs, expr.type_args, expr.span)
            case Function():
                return expr.with_body(new[-1], new[:-1])
            case Let():
                return Let(new[0], new[1], new[2], expr.span)
        return expr.with_children(new)

    visit_call = visit_function = visit_let = visit_if = visit_match = visit_default
    visit_tuple = visit_tuple_getitem = visit_default
    visit_ref_create = visit_ref_read = visit_ref_write = visit_default
    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = visit_default
