"""The points at which a template's cost model can be overruled by a measurement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import attrs

T = TypeVar("T")


@attrs.define
class Choices:
    """For one kernel. Both have an entry for each question, such as "tile", in the order asked."""

    wanted: Mapping[str, str]
    offered: dict[str, list[str]] = attrs.field(factory=dict)  # What differs from the default.

    @contextmanager
    def deciding(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Choices | None] = ContextVar("choices", default=None)


def decide(question: str, default: T, answers: Callable[[], Mapping[str, T]]) -> T:
    """`default`, unless one of the `answers` is wanted. All of them must give the same results.

    They are listed only for a tuned build, the likeliest first, under names that records can keep.
    """
    if (choices := _active.get()) is None:
        return default
    while question in choices.offered:  # A kernel may hold several products.
        question += "'"
    others = {name: answer for name, answer in answers().items() if answer != default}
    choices.offered[question] = list(others)
    return others.get(choices.wanted.get(question, ""), default)
