"""Conditions on sizes: proved now, refused now, or kept as guards to be checked at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs

from tvm.error import ShapeError
from tvm.ir.arith import canonical, simplify
from tvm.ir.base import Node
from tvm.ir.scalar import Const, Operand, PrimExpr, as_expr
from tvm.runtime.abi import ERROR_SIZES


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}").replace("\n", " ")


@attrs.frozen(eq=False)
class Guard(Node):
    """`{0}` in `expected` or `got` stands for `sizes[0]`."""

    condition: PrimExpr
    expected: str
    got: str
    sizes: tuple[PrimExpr, ...]

    def structure(self) -> Sequence[Any]:
        return [self.condition]

    @staticmethod
    def failing(error: ShapeError) -> Guard:
        """The guard that raises `error` whenever it is checked."""
        return Guard(as_expr(False), _literal(error.expected), _literal(error.got), ())

    def error(self) -> ShapeError:
        return ShapeError(self.expected.format(*self.sizes), self.got.format(*self.sizes))


_collected: ContextVar[list[Guard] | None] = ContextVar("guards", default=None)


@contextmanager
def collect_guards() -> Iterator[list[Guard]]:
    guards: list[Guard] = []
    token = _collected.set(guards)
    try:
        yield guards
    finally:
        _collected.reset(token)


def pass_on(guards: Sequence[Guard]) -> None:
    """Hand guards to whoever is collecting them."""
    if (collected := _collected.get()) is not None:
        collected.extend(guards)


def require(condition: Operand, expected: str, *values: Any, got: Any) -> None:
    """`values` fill each `{}` of `expected`. They and `got` are sizes, lists or tensors."""
    condition = canonical(as_expr(condition))
    if isinstance(condition, Const) and condition.value:
        return
    sizes: dict[PrimExpr, int] = {}

    def text(value: Any) -> str:
        if isinstance(value, PrimExpr) and isinstance(value := simplify(value), PrimExpr):
            if value not in sizes and len(sizes) == ERROR_SIZES:
                return "?"
            return f"{{{sizes.setdefault(value, len(sizes))}}}"
        if hasattr(value, "shape"):
            return f"{value.dtype}{text(value.shape)}"
        if isinstance(value, Sequence) and not isinstance(value, str):
            parts = list(map(text, value))
            are_tensors = any(hasattr(item, "shape") for item in value)
            return " and ".join(parts) if are_tensors else f"[{', '.join(parts)}]"
        return _literal(str(value))

    messages = expected.format(*map(text, values)), text(got)
    guard = Guard(condition, *messages, tuple(sizes))
    if isinstance(condition, Const):
        raise guard.error()
    pass_on([guard])
