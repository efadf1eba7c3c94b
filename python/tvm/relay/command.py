"""Graph nodes for what the program does between kernels. Graph passes leave them alone."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tvm.ir.base import Attrs, Span
from tvm.ir.type import Type
from tvm.relay.expr import Expr, expressions


class Action(enum.Enum):
    """In brackets, the attributes of each."""

    SEQUENCE = "sequence"  # Compute the arguments in order. The value is the last one.
    VIEW = "view"  # The same value, with the sizes that the type gives it.
    READ = "read"  # Load the elements of a small tensor into variables [into].
    CALL = "call"  # Call one of one or two functions [functions]; of two, the first if [condition].
    APPLY = "apply"  # Call the closure in the last argument.
    OBJECT = "object"  # A tuple, a reference or a value of a data type [tag].
    CLOSURE = "closure"  # A function [function] together with its trailing arguments.
    FIELD = "field"  # Read one field [index] of an object.
    ASSIGN = "assign"  # Replace the only field of an object.
    MATCHES = "matches"  # Whether an object fits [pattern]: None, or a tag and more patterns.
    JOIN = "join"  # Concatenate the tensors in a list along their first axis, the last one first.
    LENGTH = "length"  # The number of elements in a list, as an int64 scalar.
    SKIP = "skip"  # A list without as many leading elements as an int64 scalar says.


class Command(Expr):
    """It has the type that it is given."""

    __slots__ = ("action", "args", "attrs", "declared")
    __match_args__ = ("action", "args", "attrs")

    def __init__(
        self,
        action: Action,
        args: Iterable[Expr],
        kind: Type,
        attrs: Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(span)
        self.action, self.args, self.attrs = action, expressions(args), Attrs(attrs)
        self.declared = kind

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Command(self.action, children, self.declared, self.attrs, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.action.value, self.args, self.declared, self.attrs]


def in_order(steps: Sequence[Expr], result: Expr) -> Expr:
    """`result`, after `steps`."""
    return Command(Action.SEQUENCE, [*steps, result], result.checked_type) if steps else result


def steps_and_result(body: Expr) -> tuple[Sequence[Expr], Expr]:
    if isinstance(body, Command) and body.action is Action.SEQUENCE:
        return body.args[:-1], body.args[-1]
    return (), body
