"""Sequences of tensors and optional values, as frameworks have them. Callers see lists and None.

A sequence is laid out as the prelude's list, last element first, so appending takes constant time.
While a graph is being built, a sequence that is spelled out gives up its elements directly, and is
then never made.

A type says as much about the elements as is known, and only widens where values meet:

    Sequence[NoTensor[float32]] => Sequence[Tensor[(?, 3), float32]] => Sequence[AnyRank[float32]]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.ir.type import GlobalTypeVar, TensorType, Type, TypeCall, anonymous, scalar_type
from tvm.relay.command import Action, Command
from tvm.relay.expr import Expr, const
from tvm.relay.op.control import provided
from tvm.relay.unification import widened
from tvm.runtime.executable import OPTIONAL, SEQUENCE, Contents

SequenceType, OptionalType = GlobalTypeVar(SEQUENCE), GlobalTypeVar(OPTIONAL)
NoTensor, AnyRank = GlobalTypeVar("NoTensor"), GlobalTypeVar("AnyRank")
FULL, EMPTY = {"tag": 0}, {"tag": 1}


def is_a(kind: Type, header: GlobalTypeVar) -> bool:
    return isinstance(kind, TypeCall) and kind.func == header


def _dtype(element: Any) -> str:
    dtype: str = (element if isinstance(element, TensorType) else element.args[0]).dtype
    return dtype


def contents(kind: Any) -> Contents | None:
    """What a caller has to know of a sequence or an optional value."""
    containers = []
    while is_a(kind, SequenceType) or is_a(kind, OptionalType):
        containers.append(kind.func.name_hint)
        kind = kind.args[0]
    if not containers:
        return None
    if not isinstance(kind, TensorType):
        return Contents(containers, _dtype(kind), None)
    return Contents(containers, kind.dtype, [n if isinstance(n, int) else None for n in kind.shape])


def _common_element(a: Any, b: Any) -> Type:
    if _dtype(a) != _dtype(b):
        raise DTypeError(f"a sequence of {_dtype(a)}", _dtype(b))
    if is_a(a, NoTensor) or is_a(b, NoTensor):
        return anonymous(b if is_a(a, NoTensor) else a)
    if isinstance(a, TensorType) and isinstance(b, TensorType) and len(a.shape) == len(b.shape):
        return anonymous(widened(a, b))
    return AnyRank(scalar_type(_dtype(a)))


def common_type(a: Type, b: Type) -> Type:
    """As `widened`, and making room for other elements and for nothing."""
    if is_a(a, OptionalType) or is_a(b, OptionalType):
        a, b = (kind.parts[0] if is_a(kind, OptionalType) else kind for kind in (a, b))
        if is_a(a, SequenceType) != is_a(b, SequenceType):
            raise DTypeError(f"an optional {a}", str(b))
        return OptionalType((common_type if is_a(a, SequenceType) else _common_element)(a, b))
    if is_a(a, SequenceType) and is_a(b, SequenceType):
        return SequenceType(_common_element(a.parts[0], b.parts[0]))
    return widened(a, b)


def coerced(value: Expr, kind: Type) -> Expr:
    """`value` under a type that `common_type` has made of its own."""
    own = value.checked_type
    if is_a(kind, OptionalType) and not is_a(own, OptionalType):
        return Command(Action.OBJECT, [value], kind, FULL)
    is_wider = kind != own and any(
        is_a(kind, header) and is_a(own, header) for header in (SequenceType, OptionalType)
    )
    return Command(Action.VIEW, [value], kind) if is_wider else value


def _readable(element: Type) -> Type:
    if is_a(element, NoTensor):
        raise ShapeError("a value", "an empty sequence or optional")
    if is_a(element, AnyRank):
        raise UnsupportedError(
            "it reads tensors of different ranks, or of a rank that no input shape gives"
        )
    return element


def nothing(kind: Type) -> Expr:
    return Command(Action.OBJECT, [], OptionalType(kind), EMPTY)


def has_value(value: Expr) -> Expr:
    if not is_a(value.checked_type, OptionalType):
        return const(True)
    if isinstance(value, Command) and value.action is Action.OBJECT:
        return const(bool(value.args))
    return Command(Action.MATCHES, [value], scalar_type("bool"), {"pattern": (0, [None])})


def present(value: Expr) -> Expr:
    """What an optional value holds. Any other value stays as it is."""
    if not is_a(kind := value.checked_type, OptionalType):
        return value
    held = Command(Action.FIELD, [value], _readable(kind.args[0]), {"index": 0})
    return provided(has_value(value), ShapeError("a value", "an empty optional"), held)


def _element(sequence: Expr) -> Type:
    if not is_a(kind := sequence.checked_type, SequenceType):
        raise DTypeError("a sequence", str(kind))
    element: Type = kind.args[0]
    return element


def element_type(sequence: Expr) -> Any:
    return _readable(_element(sequence))


def empty(dtype: str) -> Expr:
    return Command(Action.OBJECT, [], SequenceType(NoTensor(scalar_type(dtype))), EMPTY)


def emptied(sequence: Expr) -> Expr:
    return empty(_dtype(_element(sequence)))


def appended(sequence: Expr, item: Expr) -> Expr:
    if not isinstance(kind := item.checked_type, TensorType) and not is_a(kind, AnyRank):
        raise DTypeError("a tensor", str(kind))
    wider = SequenceType(_common_element(_element(sequence), kind))
    return Command(Action.OBJECT, [item, sequence], wider, FULL)


def extended(sequence: Expr, items: Iterable[Expr]) -> Expr:
    return reduce(appended, items, sequence)


def last(sequence: Expr) -> Expr:
    """Of a sequence of any ranks, this can only be appended to another."""
    if not is_a(element := _element(sequence), AnyRank):
        _readable(element)
    return Command(Action.FIELD, [sequence], element, {"index": 0})


def is_filled(sequence: Expr) -> Expr:
    return Command(Action.MATCHES, [sequence], scalar_type("bool"), {"pattern": (0, [None, None])})


def without_last(sequence: Expr, count: Expr | None = None) -> Expr:
    if count is None:
        return Command(Action.FIELD, [sequence], sequence.checked_type, {"index": 1})
    return Command(Action.SKIP, [sequence, count], sequence.checked_type)


class Indexed(Command):
    """A sequence that can give its length, and the element at any position, without being made."""

    __slots__ = ("item", "length")

    def __init__(self, made: Expr, length: Expr, item: Callable[[Expr], Expr]) -> None:
        super().__init__(Action.VIEW, [made], made.checked_type)
        self.length, self.item = length, item


def known_items(sequence: Expr) -> list[Expr] | None:
    """The elements, if the sequence is spelled out."""
    _element(sequence)
    items: list[Expr] = []
    while isinstance(sequence, Command) and sequence.action in (Action.OBJECT, Action.VIEW):
        if not sequence.args:
            return items[::-1]
        *item, sequence = sequence.args
        items += item
    return None


def length(sequence: Expr) -> Expr:
    """An int64 scalar."""
    if isinstance(sequence, Indexed):
        return sequence.length
    if (items := known_items(sequence)) is not None:
        return const(len(items), "int64")
    return Command(Action.LENGTH, [sequence], scalar_type("int64"))
