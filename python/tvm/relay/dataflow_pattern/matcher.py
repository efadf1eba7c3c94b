"""Whether a node fits a pattern, and which node each part of the pattern took."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tvm.error import ModelError
from tvm.ir.base import Nested, dependency_order, run_nested, structural_equal
from tvm.ir.type import TensorType
from tvm.relay import expr as forms
from tvm.relay.analysis import inner_nodes
from tvm.relay.dataflow_pattern import patterns as p
from tvm.relay.dataflow_pattern.patterns import DFPattern
from tvm.relay.expr import Call, Expr, Function
from tvm.relay.op.registry import Op

NodeMap = dict[DFPattern, list[Any]]


def _operator_name(pattern: DFPattern) -> str | None:
    match pattern:
        case p.CallPattern(p.ExprPattern(Op() as op), [_, _]):
            return op.name
    return None


def _regrouped(pattern: DFPattern, call: Call) -> Iterator[DFPattern]:
    """(a * b) / c may be written (a / c) * b, and the other way round."""
    if not isinstance(pattern, p.CallPattern) or not pattern.args:
        return
    inner = {arg.name for arg in call.args if isinstance(arg, Call)}
    name, terms = _operator_name(pattern), pattern.args
    if (name, call.name) == ("divide", "multiply") and "divide" in inner:
        if _operator_name(terms[0]) == "multiply":
            a, b = terms[0].parts[1:]
            yield from (b * (a / terms[1]), a * (b / terms[1]))
    if (name, call.name) == ("multiply", "divide") and "multiply" in inner:
        for quotient, other in (terms, terms[::-1]):
            if _operator_name(quotient) == "divide":
                yield quotient.parts[1] * other / quotient.parts[2]


def _is_same_value(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, tuple) and isinstance(actual, tuple):
        return len(wanted) == len(actual) and all(map(_is_same_value, wanted, actual))
    if isinstance(wanted, float) and isinstance(actual, float):
        with np.errstate(over="ignore"):  # A file may have kept only a float32's digits.
            return bool(np.float32(wanted) == np.float32(actual))
    return bool(wanted == actual)


def _has_attribute(node: Any, name: str, wanted: Any) -> bool:
    if isinstance(node, Op):
        return _is_same_value(wanted, node.get_attr(name))
    values = node.attrs if isinstance(node, Call | Function) else {}
    return name in values and _is_same_value(wanted, values[name])


def _type_of(node: Any) -> Any:
    with contextlib.suppress(ModelError):  # A variable has no type.
        return node.checked_type if isinstance(node, Expr) else None


class Matcher:
    """`root` is the whole graph, which `dominates` has to know."""

    def __init__(self, root: Expr) -> None:
        self.root = root
        self._trail: list[DFPattern] = []
        self._taken: NodeMap = {}

    def match(self, pattern: DFPattern, node: Expr) -> NodeMap | None:
        self._trail, self._taken = [], {}
        is_found = run_nested(self._visit(pattern, node, False))
        return {part: nodes for part, nodes in self._taken.items() if nodes} if is_found else None

    def _undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            self._taken[self._trail.pop()].pop()

    def _visit(self, pattern: DFPattern, node: Any, may_repeat: bool) -> Nested[bool]:
        """With `may_repeat`, patterns can take further nodes, as on a path."""
        taken, mark = self._taken.setdefault(pattern, []), len(self._trail)
        if taken and not may_repeat:
            return any(node is each for each in taken)
        if not (yield self._fits(pattern, node, may_repeat)):
            self._undo(mark)
            return False
        taken.append(node)
        self._trail.append(pattern)
        return True

    def _all(
        self, patterns: Sequence[DFPattern] | None, nodes: Sequence[Any], may_repeat: bool
    ) -> Nested[bool]:
        if patterns is None or len(patterns) != len(nodes):
            return patterns is None
        mark = len(self._trail)
        for pattern, node in zip(patterns, nodes, strict=True):
            if not (yield self._visit(pattern, node, may_repeat)):
                self._undo(mark)
                return False
        return True

    def _fits(self, pattern: DFPattern, node: Any, may_repeat: bool) -> Nested[Any]:
        def each(patterns: Sequence[DFPattern] | None, nodes: Sequence[Any]) -> Nested[bool]:
            return self._all(patterns, nodes, may_repeat)

        match pattern, node:
            case p.WildcardPattern(other), _:
                return other is None or (yield self._visit(other, node, True))
            case p.ExprPattern(expr), _:
                is_comparable = isinstance(expr, Expr) and type(expr) is type(node)
                return expr is node or (is_comparable and structural_equal(expr, node))
            case p.VarPattern(name), forms.Var():
                return name in ("", node.name_hint)
            case p.ConstantPattern(), forms.Constant():
                return True
            case p.AltPattern(left, right), _:
                return (yield each([left], [node])) or (yield each([right], [node]))
            case p.CallPattern(op, args), Call():
                if (yield each([op], [node.op])):
                    is_commutative = _operator_name(pattern) in ("add", "multiply")
                    return (yield each(args, node.args)) or (
                        is_commutative and (yield each(args, node.args[::-1]))
                    )
                for other in _regrouped(pattern, node):
                    if (yield each([other], [node])):
                        return True
            case p.FunctionPattern(params, body), Function():
                return (yield each(params, node.params)) and (yield each([body], [node.body]))
            case p.TuplePattern(fields), forms.Tuple():
                return (yield each(fields, node.fields))
            case p.TupleGetItemPattern(whole, index), forms.TupleGetItem():
                return index in (-1, node.index) and (yield each([whole], node.children))
            case p.IfPattern(), forms.If():
                return (yield each(pattern.parts, node.children))
            case p.LetPattern(), forms.Let():
                return (yield each(pattern.parts, [node.var, *node.children]))
            case p.AttrPattern(inner, values), _:
                is_equal = all(_has_attribute(node, *item) for item in values.items())
                return is_equal and (yield each([inner], [node]))
            case p.TypePattern(inner, kind), _:
                return (yield each([inner], [node])) and structural_equal(kind, _type_of(node))
            case ((p.DataTypePattern(inner) | p.ShapePattern(inner)), _):
                if (yield each([inner], [node])) and isinstance(kind := _type_of(node), TensorType):
                    shape = getattr(pattern, "shape", kind.shape)
                    return kind == TensorType(shape, getattr(pattern, "dtype", kind.dtype))
            case p.DominatorPattern(), _:
                return (yield each([pattern.child], [node])) and (yield self._join(pattern, node))
        return False

    def _join(self, pattern: p.DominatorPattern, child: Expr) -> Nested[bool]:
        """Walk back from `child`. At each node, the inputs before the parent are on the path."""
        waiting, seen = [child], set()
        while waiting:
            for source in inner_nodes(waiting.pop()):
                if (yield self._visit(pattern.parent, source, False)):
                    break
                if source not in seen:
                    if not (yield self._visit(pattern.path, source, True)):
                        return False
                    seen.add(source)
                    waiting.append(source)
        parents = self._taken.get(pattern.parent, [])
        elsewhere = dependency_order([self.root], inner_nodes, lambda node: node is child)
        return bool(parents) and parents[0] not in set(elsewhere)


def match(pattern: DFPattern, expr: Expr) -> bool:
    (expr,) = forms.expressions([expr]) if not isinstance(expr, Op) else (expr,)
    return Matcher(expr).match(pattern, expr) is not None
