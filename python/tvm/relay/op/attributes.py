"""An attribute's value, checked against the annotation in its builder and in its stored form."""

from __future__ import annotations

import functools
import re
from typing import Any

import attrs

from tvm.error import DTypeError
from tvm.ir.base import Attrs
from tvm.relay.expr import Expr

_ALIASES = {"Sizes": "int | Sequence[int]", "Axes": "Sequence[int] | int"}
_NOUNS = ("{}", "a list of {}s", "a list of lists of {}s")


@attrs.frozen
class _Numbers:
    """What an annotation such as `Sequence[int] | Expr | None` admits."""

    element: str  # "int", "float" or "Any".
    depths: tuple[int, ...]  # How many lists may lie around a number, in the order written.
    may_be_none: bool
    may_be_computed: bool

    def __str__(self) -> str:
        element = "whole number" if self.element == "int" else "number"
        forms = (_NOUNS[n].format(element if n else f"a {element}") for n in sorted(self.depths))
        return " or ".join(forms)

    def admits(self, value: Any, depth: int = 0) -> bool:
        """The rule checks the nesting of what may come in a tensor, as it has to at run time."""
        if isinstance(value, tuple):
            has_room = self.may_be_computed or depth < max(self.depths)
            return has_room and all(self.admits(item, depth + 1) for item in value)
        if isinstance(value, str | Expr | None):
            return False
        if isinstance(value, float) and self.element == "int" and not value.is_integer():
            return False
        return self.may_be_computed or depth in self.depths


@functools.cache
def _numbers(annotation: str) -> _Numbers | None:
    """None if the annotation admits more than numbers."""
    choices = " | ".join(_ALIASES.get(each, each) for each in annotation.split(" | ")).split(" | ")
    forms = [each for each in choices if each not in ("Expr", "None")]
    pattern = r"(Sequence\[){0,2}(int|float)\]*|Sequence\[Any\]"
    if not forms or not all(re.fullmatch(pattern, form) for form in forms):
        return None
    elements = {form.rpartition("[")[2].rstrip("]") for form in forms}
    depths = tuple(dict.fromkeys(form.count("[") for form in forms))
    element = elements.pop() if len(elements) == 1 else "Any"
    return _Numbers(element, depths, "None" in choices, "Expr" in choices)


def _whole(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_whole, value))
    return int(value) if isinstance(value, float) else value


def as_annotated(value: Any, annotation: str, name: str, op_name: str) -> Any:
    """As TVM stores them: a whole number may stand for a float, and one number for a list."""
    if not (kind := _numbers(annotation)):
        return value
    if (value is None and kind.may_be_none) or (isinstance(value, Expr) and kind.may_be_computed):
        return value
    stored = Attrs({name: value})[name]
    is_list = 0 not in kind.depths or (name in ("axis", "newshape") and kind.depths[0] == 1)
    if is_list and not isinstance(stored, tuple):
        stored = (stored,)
    if not kind.admits(stored):
        got = "a Relay expression" if isinstance(value, Expr) else repr(value)
        raise DTypeError(f"{kind} for {name} of {op_name}", got)
    if kind.element == "float" and isinstance(stored, int) and float(stored) == stored:
        return float(stored)
    return _whole(stored) if kind.element == "int" else stored
