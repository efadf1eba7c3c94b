"""Operators that steer a run instead of computing something."""

from __future__ import annotations

from tvm.error import ShapeError
from tvm.ir.guards import require as require_of_sizes
from tvm.ir.scalar import Size
from tvm.ir.type import scalar_type
from tvm.relay.expr import Call, Expr, Let, Var
from tvm.relay.op.registry import Op, OpPattern, register_op
from tvm.te.tensor import Tensor
from tvm.topi.creation import filled


def _require(holds: Size, expected: str, got: str) -> Tensor:
    require_of_sizes(holds != 0, "{}", expected, got=got)
    return filled([], True, "bool")


_REQUIRE = register_op(Op("require", _require, OpPattern.OPAQUE, values_from=0, is_pure=False))


def _require_between(value: Size, low: Size, high: Size) -> Tensor:
    require_of_sizes(
        (value >= low) & (value <= high), "a number from {} to {}", low, high, got=value
    )
    return filled([], True, "bool")


_REQUIRE_BETWEEN = register_op(
    Op("require_between", _require_between, OpPattern.OPAQUE, values_from=0, is_pure=False)
)


def provided_between(value: Expr, low: Expr, high: Expr, result: Expr) -> Expr:
    """`result`, but the run ends in an error that quotes the three unless low <= value <= high."""
    check = Call(_REQUIRE_BETWEEN, [value, low, high])
    return Let(Var("holds", scalar_type("bool")), check, result)


def provided(condition: Expr, error: ShapeError, result: Expr) -> Expr:
    """`result`, but the run ends in `error` unless `condition`, a boolean scalar, holds."""
    got = f"{error.got} ({error.where})" if error.where else error.got
    check = Call(_REQUIRE, [condition], {"expected": error.expected, "got": got})
    return Let(Var("holds", check.checked_type), check, result)
