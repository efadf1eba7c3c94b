"""Write a chain of `Let` and `If` as statements."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from tvm.ir.type import Type
from tvm.relay.expr import Expr, If, Let, Var


@attrs.define
class _Block:
    lets: list[tuple[Var, Expr]] = attrs.field(factory=list)
    result: Expr | None = None
    first_branch: tuple[Expr, Expr] | None = None  # A condition and a value, until the else.

    def expression(self) -> Expr:
        if self.result is None:
            missing = "an else_scope" if self.first_branch else "a value: call ret"
            raise RuntimeError(f"the scope needs {missing}")
        result = self.result
        for var, value in reversed(self.lets):
            result = Let(var, value, result)
        return result


class ScopeBuilder:
    """
    with sb.if_scope(cond):
        sb.ret(sb.let("doubled", x + x))
    with sb.else_scope():
        sb.ret(x)
    function = Function([cond, x], sb.get())
    """

    def __init__(self) -> None:
        self._blocks = [_Block()]

    def let(self, var: Var | str | tuple[str, Type], value: Expr) -> Var:
        if not isinstance(var, Var):
            var = Var(var) if isinstance(var, str) else Var(*var)
        self._blocks[-1].lets.append((var, value))
        return var

    def ret(self, value: Expr) -> None:
        self._require_no_value()
        self._blocks[-1].result = value

    def _require_no_value(self) -> None:
        if self._blocks[-1].result is not None:
            raise RuntimeError("the scope already has a value")
        if self._blocks[-1].first_branch:
            raise RuntimeError("an else_scope has to follow if_scope")

    @contextmanager
    def if_scope(self, cond: Expr) -> Iterator[None]:
        self._require_no_value()
        self._blocks.append(_Block())
        yield
        value = self._blocks.pop().expression()
        self._blocks[-1].first_branch = (cond, value)

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        if (first := self._blocks[-1].first_branch) is None:
            raise RuntimeError("else_scope has to follow if_scope")
        self._blocks.append(_Block())
        yield
        value = self._blocks.pop().expression()
        self._blocks[-1].first_branch = None
        self.ret(If(*first, value))

    def type_of(self, expr: Expr) -> Type:
        kind: Type = expr.checked_type
        return kind

    def get(self) -> Expr:
        if len(self._blocks) > 1:
            raise RuntimeError("get has to come after the last scope has ended")
        return self._blocks[0].expression()
