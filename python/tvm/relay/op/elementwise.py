"""Elementwise operators. The binary ones broadcast as NumPy does, and never promote types."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvm import topi
from tvm.relay.expr import Call, Expr
from tvm.relay.op.registry import Op, OpPattern, operator, register_op


def _unary(name: str) -> Callable[[Expr], Expr]:
    op = register_op(
        Op(name, partial(topi.elementwise.unary, name), OpPattern.ELEMWISE, num_inputs=1)
    )
    return lambda data: Call(op, [data])


def _binary(name: str) -> Callable[[Expr, Expr], Expr]:
    op = register_op(
        Op(name, partial(topi.elementwise.binary, name), OpPattern.BROADCAST, num_inputs=2)
    )
    return lambda lhs, rhs: Call(op, [lhs, rhs])


# A builder for each of TOPI's scalar functions. `tvm.relay.op` exports them by these names.
BUILDERS: dict[str, Callable[..., Expr]] = {
    **{name: _unary(name) for name in topi.elementwise.UNARY},
    **{name: _binary(name) for name in topi.elementwise.BINARY},
}


@operator(topi.elementwise.cast, OpPattern.ELEMWISE)
def cast(data: Expr, dtype: str) -> Expr:
    """Convert each element. Floats become integers by truncation."""


@operator(lambda data, like: topi.elementwise.cast(data, like.dtype), OpPattern.INJECTIVE)
def cast_like(data: Expr, dtype_like: Expr) -> Expr:
    """Convert to the element type of another tensor."""


@operator(topi.elementwise.reinterpret, OpPattern.ELEMWISE)
def reinterpret(data: Expr, dtype: str) -> Expr:
    """Read each element's bits as another type of the same width."""


@operator(topi.elementwise.clip, OpPattern.ELEMWISE)
def clip(a: Expr, a_min: float, a_max: float) -> Expr:
    """Limit to [a_min, a_max]. NaN stays NaN."""


@operator(topi.elementwise.where, OpPattern.BROADCAST)
def where(condition: Expr, x: Expr, y: Expr) -> Expr:
    """`x` where `condition` holds and `y` elsewhere, with all three broadcast."""


@operator(lambda data: data, OpPattern.ELEMWISE, is_reshape=True)
def copy(data: Expr) -> Expr:
    """The same values."""
