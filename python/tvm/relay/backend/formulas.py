"""Sizes in, the text that `runtime.work.evaluate` reads out, so that a profile can count work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.ir.scalar import Apply, Const, Size, Var
from tvm.relay.expr import Expr
from tvm.runtime.work import OPERATORS

MAX_LENGTH = 2000  # A text repeats what an expression shares, so it could grow without bound.


class Formulas:
    """A size that does not follow from the shapes of `inputs` has the empty text."""

    def __init__(self, inputs: Sequence[Expr]) -> None:
        self._texts: dict[Any, str] = {
            size: f"{position}:{axis}"
            for position, each in enumerate(inputs)
            for axis, size in enumerate(getattr(each.checked_type, "shape", ()))
            if isinstance(size, Var)
        }

    def text(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        if size not in self._texts:
            self._texts[size] = self._written(size)
        return self._texts[size]

    def _written(self, size: Size) -> str:
        match size:
            case Const():
                return str(int(size.value))
            case Apply("cast", (value,)):
                return self.text(value)
            case Apply(op, args) if op in OPERATORS:
                repeats = len(args) - OPERATORS[op][0] + 1  # A broadcast joins any number.
                text = " ".join(parts := [*map(self.text, args), *[op] * repeats])
                return text if all(parts) and len(text) <= MAX_LENGTH else ""
        return ""
