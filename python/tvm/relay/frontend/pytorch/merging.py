"""Where two paths of a program meet: what their values have in common, and what varies.

A *pattern* is a value with holes in it. The holes become the fields of a Relay tuple.

    (x, 3, [a])  and  (y, 3, [a, b])     =>     (tensor, 3, list of tensors)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from tvm.error import UnsupportedError
from tvm.ir.type import TensorType, scalar_type
from tvm.relay import prelude
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.containers import Chain, List, Maybe, common_type, element_of
from tvm.relay.frontend.pytorch.context import Cell, Message, Unknown
from tvm.relay.frontend.pytorch.numbers import Number, as_expr
from tvm.relay.frontend.pytorch.operands import filled
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor

UNDEFINED = Unknown("it uses a variable that has no value")  # TorchScript never reads one.


@attrs.frozen
class Hole:
    """`form` is `Expr`, `Tensor`, `Number` or `Chain`, and `kind` is a tensor's or an element's."""

    form: type
    kind: TensorType
    has_tensors: bool = True
    sources: frozenset[Cell] = attrs.field(default=frozenset(), eq=False)  # That it may be.

    @property
    def types(self) -> list[Any]:
        is_chain = self.form is Chain
        return [prelude.List(self.kind), scalar_type("int64")] if is_chain else [self.kind]


@attrs.frozen
class Fresh:
    """A list or a dict that is not the same object on every path."""

    form: type
    content: Any
    sources: frozenset[Cell] = frozenset()


class Items(tuple[Any, ...]):
    """What a list holds. Unlike a tuple's, its length may differ between paths."""


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return list(a) == list(b) and all(map(is_same, a.values(), b.values()))
    if isinstance(a, Fresh | Maybe) and type(a) is type(b):
        return is_same(*(attrs.astuple(each, recurse=False)[:2] for each in (a, b)))
    return a is b or (type(a) is type(b) and not isinstance(a, Message) and bool(a == b))


def held(cell: Cell, content: Any) -> Any:
    return Items(content) if isinstance(cell, List) and isinstance(content, tuple) else content


def _hole(value: Any) -> Hole | None:
    match value:
        case Hole():
            return value
        case Expr():
            return Hole(Expr, common_type(None, value.checked_type))
        case Tensor(place=place, quantization=None):
            kind = common_type(None, value.expr.checked_type)
            return Hole(Tensor, kind, sources=frozenset([place.storage]))
        case Number() | int() | float():
            return Hole(Number, as_expr(value).checked_type)
        case Chain():
            return Hole(Chain, value.element, value.has_tensors)
    return None


def _chain(*lists: Any) -> Hole:
    holes: list[Any] = []
    for each in lists:
        for item in each if isinstance(each, tuple) else [each]:
            holes.append(_hole(item) or element_of(item))
    kind = None
    for hole in holes:
        kind = common_type(kind, hole.kind)
    assert kind is not None
    has_tensors = holes[0].has_tensors and holes[0].form is not Number
    return Hole(Chain, kind, has_tensors, frozenset().union(*(hole.sources for hole in holes)))


def _opened(value: Any) -> Any:
    return Fresh(type(value), held(value, value.content)) if isinstance(value, Cell) else value


def _optional(value: Any) -> Maybe:
    if isinstance(value, Maybe):
        return value
    return Maybe(False, UNDEFINED) if value is None else Maybe(True, value)


def _loosened(value: Any) -> Any:
    """The pattern for `value` on one path, and nothing on the other."""
    match value := _opened(value):
        case tuple():
            return type(value)(map(_loosened, value))
        case dict():
            return {key: _loosened(each) for key, each in value.items()}
        case Fresh(form, content):
            return Fresh(form, _loosened(content))
        case Maybe(is_present, inner):
            return Maybe(_loosened(is_present), _loosened(inner))
        case int() | float():
            return value
    return _hole(value) or value


def _merged(a: Any, b: Any) -> Any:
    if a is UNDEFINED or b is UNDEFINED:
        return _loosened(b if a is UNDEFINED else a)
    if unknown := [each for each in (a, b) if isinstance(each, Unknown)]:
        return unknown[0]
    if any(each is None or isinstance(each, Maybe) for each in (a, b)):
        a, b = _optional(a), _optional(b)
        return Maybe(merged(a.is_present, b.is_present), merged(a.value, b.value))
    sources = frozenset().union(*(each.sources for each in (a, b) if isinstance(each, Fresh)))
    sources |= {each for each in (a, b) if isinstance(each, Cell)}
    match _opened(a), _opened(b):
        case Fresh(form, first), Fresh(_, second):
            return Fresh(form, merged(first, second), sources)
        case tuple(), tuple() if len(a) == len(b):
            return type(a)(map(merged, a, b))
        case dict(), dict() if list(a) == list(b):
            return {key: merged(a[key], b[key]) for key in a}
        case (Items() | Chain(), _) | (_, Items() | Chain()):
            return _chain(a, b)
    first, second = _hole(a), _hole(b)
    if not first or not second or first.form is not second.form:
        raise UnsupportedError("only tensors, numbers and lists of them can depend on data")
    kind = common_type(first.kind, second.kind)
    return attrs.evolve(first, kind=kind, sources=first.sources | second.sources)


def merged(pattern: Any, value: Any) -> Any:
    """The narrowest pattern that covers both."""
    if is_same(pattern, value):
        return pattern
    try:
        return _merged(pattern, value)
    except UnsupportedError as error:
        return Unknown(str(error))


def holes(pattern: Any) -> list[Hole]:
    match pattern:
        case Hole():
            return [pattern]
        case tuple():
            return [hole for part in pattern for hole in holes(part)]
        case dict():
            return holes(tuple(pattern.values()))
        case Fresh() | Maybe():
            return holes(attrs.astuple(pattern, recurse=False))
    return []


def _dummies(hole: Hole) -> list[Expr]:
    if hole.form is Chain:
        return [Chain.of((), hole.kind, hole.has_tensors).expr, as_expr(0)]
    return [filled([n if isinstance(n, int) else 0 for n in hole.kind.shape], 0, hole.kind.dtype)]


def taken_apart(pattern: Any, value: Any) -> list[Expr]:
    """What `value` has in the place of each hole."""
    if value is UNDEFINED:
        return [dummy for hole in holes(pattern) for dummy in _dummies(hole)]
    match pattern:
        case Hole(form, kind, has_tensors) if form is Chain:
            chain = value if isinstance(value, Chain) else Chain.of(value, kind, has_tensors)
            return [chain.expr, as_expr(chain.length)]
        case Hole(_, kind):
            return [as_expr(value if isinstance(value, Expr) else element_of(value), kind.dtype)]
        case tuple():
            return [x for pair in zip(pattern, value, strict=True) for x in taken_apart(*pair)]
        case dict():
            return taken_apart(tuple(pattern.values()), tuple(value.values()))
        case Fresh(_, content):
            return taken_apart(content, value.content)
        case Maybe(is_present, inner):
            given = _optional(value)
            return taken_apart((is_present, inner), (given.is_present, given.value))
    return []


def put_together(pattern: Any, parts: Iterator[Expr], owner: Cell | None = None) -> Any:
    """The value that has `parts` in its holes. `owner` is the cell that will hold it."""
    match pattern:
        case Hole(form, kind, has_tensors, sources) if form is Chain:
            if isinstance(owner, List):
                owner.hold(sources)
            return Chain(next(parts), Number(next(parts)), kind, has_tensors)
        case Hole(form, _, _, sources) if form is Tensor:
            (storage := Storage(next(parts))).may_be(sources)
            return Tensor(storage)
        case Hole(form):
            return Number(next(parts)) if form is Number else next(parts)
        case tuple():
            return tuple(put_together(part, parts) for part in pattern)
        case dict():
            return {key: put_together(part, parts) for key, part in pattern.items()}
        case Fresh(form, content, sources):
            (cell := form(None)).may_be(sources)
            cell.content = put_together(content, parts, cell)
            return cell
        case Maybe(is_present, inner):
            return Maybe(put_together(is_present, parts), put_together(inner, parts))
    return pattern
