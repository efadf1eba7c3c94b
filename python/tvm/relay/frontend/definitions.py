"""Operators that frameworks agree on, in terms of Relay's."""

from __future__ import annotations

import math

from tvm.relay import op
from tvm.relay.expr import Expr, const


def matmul(a: Expr, b: Expr) -> Expr:
    """As NumPy's."""
    if b.ndim == 1:
        return op.squeeze(matmul(a, op.expand_dims(b, 1)), [-1])
    if b.ndim == 2:
        return op.nn.matmul(a, b)
    if a.ndim == 1:
        return op.squeeze(matmul(op.expand_dims(a, 0), b), [-2])
    return op.nn.batch_matmul(a, b, transpose_b=False)


def gelu(x: Expr, is_approximate: bool) -> Expr:
    if not is_approximate:
        return x * op.normal_cdf(x)
    cubic = x + x * x * x * const(0.044715, x.dtype)  # (1 + tanh(u)) / 2 is sigmoid(2u).
    return x * op.sigmoid(cubic * const(math.sqrt(8 / math.pi), x.dtype))
