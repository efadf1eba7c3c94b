"""What converters share during one import: shape analysis, run-time checks and mutable state."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import attrs

from tvm.error import UnsupportedError
from tvm.ir import type as types
from tvm.relay.expr import Expr, Let, Var
from tvm.relay.frontend import common
from tvm.relay.transform.shapes import ShapeAnalysis

_serials = itertools.count()


@attrs.define
class Scope:
    """A function, a branch or a loop's body, while it is converted.

    `effects` are computed even if no result needs them. `before` has what older cells held.
    """

    is_nested: bool = True
    serial: int = attrs.field(factory=lambda: next(_serials))
    effects: list[Expr] = attrs.field(factory=list)
    before: dict[Cell, Any] = attrs.field(factory=dict)

    def finished(self, result: Expr) -> Expr:
        for effect in reversed(self.effects):
            result = Let(Var("checked", effect.checked_type), effect, result)
        return result

    def undo(self) -> dict[Cell, Any]:
        """Put back what the cells held. Returns what they were changed to."""
        after = {cell: cell.content for cell in self.before}
        for cell, content in self.before.items():
            cell.content = content
        return after


analysis: ContextVar[ShapeAnalysis] = ContextVar("analysis")
scope: ContextVar[Scope] = ContextVar("scope")


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[Any]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@attrs.frozen
class Unknown:
    """A value that Relay cannot express. That is an error only if the program uses it."""

    reason: str


def usable(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise UnsupportedError(value.reason)
    return value


OVERWRITTEN = Unknown(
    "it reads a value after a write to another, and whether the two share memory is only known at "
    "run time; copy the one that is written"
)


class Message(str):
    """Text with a stand-in for a value that only the run knows. It is good only for showing."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise UnsupportedError("a string that is compared must be known at compile time")

    __eq__ = __ne__ = __hash__ = __contains__ = _refuse

    def __add__(self, other: str) -> Message:
        return Message(f"{self}{other}")

    def __radd__(self, other: str) -> Message:
        return Message(f"{other}{self}")


class Cell:
    """Something that the program can change: a tensor's memory, a list, a dict or an attribute.

    `rivals` are the cells that may be the same thing, or hold it. A write makes them unreadable.
    """

    def __init__(self, content: Any, is_old: bool = False) -> None:
        self.content, self.serial = content, -1 if is_old else next(_serials)
        self.rivals: set[Cell] = set()

    def get(self) -> Any:
        return usable(self.content)

    def set(self, content: Any) -> None:
        if self.serial < (current := scope.get()).serial:
            current.before.setdefault(self, self.content)
        self.content = content

    def write(self, content: Any) -> None:
        for rival in sorted(self.rivals, key=lambda cell: cell.serial):
            rival.set(OVERWRITTEN)
        self.set(content)

    def may_be(self, others: Iterable[Cell]) -> None:
        direct = set(others)
        for other in direct.union(*(each.rivals for each in direct)) - {self}:
            self.rivals.add(other)
            if type(other) is type(self):
                other.rivals.add(self)


def refined(expr: Expr) -> Expr:
    """`expr`, with the fixed sizes that shape analysis can see in its type."""
    return common.refined(expr, analysis.get()) if types.Any() in expr.shape else expr
