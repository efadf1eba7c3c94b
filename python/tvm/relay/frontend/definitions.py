"""Operators that frameworks agree on, in terms of Relay's."""

from __future__ import annotations

import math

from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.topi.checks import normalize_axis


def matmul(a: Expr, b: Expr) -> Expr:
    """As NumPy's."""
    if b.ndim == 1:
        return op.squeeze(matmul(a, op.expand_dims(b, 1)), [-1])
    if b.ndim == 2:
        return op.nn.matmul(a, b)
    if a.ndim == 1:
        return op.squeeze(matmul(op.expand_dims(a, 0), b), [-2])
    return op.nn.batch_matmul(a, b, transpose_b=False)


def moved(x: Expr, source: int, destination: int) -> Expr:
    """As NumPy's `moveaxis`."""
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return x if order == sorted(order) else op.transpose(x, order)


def gelu(x: Expr, is_approximate: bool) -> Expr:
    if not is_approximate:
        return x * op.normal_cdf(x)
    cubic = x + x * x * x * const(0.044715, x.dtype)  # (1 + tanh(u)) / 2 is sigmoid(2u).
    return x * op.sigmoid(cubic * const(math.sqrt(8 / math.pi), x.dtype))
