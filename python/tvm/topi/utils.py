"""Helpers for programs that write their own computes and schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tvm.ir.arith import canonical, product, ravel, same, unravel
from tvm.ir.scalar import Const, PrimExpr, Size
from tvm.te.schedule import Schedule
from tvm.te.tensor import Computed, Tensor
from tvm.topi import tag

prod, ravel_index, unravel_index = product, ravel, unravel


def simplify(expr: Any) -> Any:
    return canonical(expr) if isinstance(expr, PrimExpr) else expr


def _number(expr: Any) -> Any:
    value = simplify(expr)
    return value.value if isinstance(value, Const) else getattr(value, "value", value)


def get_const_int(expr: Size) -> int:
    if not isinstance(value := _number(expr), int):
        raise ValueError(f"{expr} is not a constant integer")
    return value


def get_const_float(expr: Any) -> float:
    if not isinstance(value := _number(expr), int | float):
        raise ValueError(f"{expr} is not a constant number")
    return float(value)


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Python's integers for the sizes that are fixed; the others stay as they are."""
    return tuple(map(_number, in_tuple))


def equal_const_int(expr: Size, value: int) -> bool:
    return same(expr, value)


def traverse_inline(s: Schedule, final_op: Tensor, callback: Callable[[Tensor], object]) -> None:
    """Inline the injective stages that lead to `final_op`, and show each op to `callback`."""
    seen: set[Tensor] = set()

    def visit(op: Tensor) -> None:
        if op in seen:
            return
        seen.add(op)
        if isinstance(op, Computed) and tag.is_injective(op.tag):
            if not s[op].is_output:
                s[op].compute_inline()
            for source in op.input_tensors:
                if isinstance(source.op, Computed):
                    visit(source.op)
        callback(op)

    visit(final_op)
