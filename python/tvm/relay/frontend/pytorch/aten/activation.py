"""Converters for activations, softmax and dropout."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm.error import UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend import definitions
from tvm.relay.frontend.pytorch.aten.elementwise import arithmetic
from tvm.relay.frontend.pytorch.numbers import as_expr
from tvm.relay.frontend.pytorch.operands import (
    along,
    chosen_type,
    count,
    flat,
    like,
    reshaped,
    widened,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.relay.frontend.pytorch.tensors import keeps_order

TRAINING = "the model is in training mode, which changes its meaning; call eval() first"

arithmetic("relu")(op.nn.relu)
arithmetic("relu6")(lambda x: op.clip(x, 0, 6))
arithmetic("silu")(lambda x: x * op.sigmoid(x))
arithmetic("special_ndtr", to_float=True)(op.normal_cdf)
arithmetic("hardswish")(lambda x: x * hardsigmoid(x))
arithmetic("log_sigmoid")(lambda x: op.minimum(x, like(0, x)) - op.log1p(op.exp(-op.abs(x))))


@arithmetic("hardsigmoid")
def hardsigmoid(x: Expr) -> Expr:
    return op.clip(x + like(3, x), 0, 6) * like(1 / 6, x)


@converter("leaky_relu")
def leaky_relu(x: Expr, slope: float) -> Expr:
    return op.nn.leaky_relu(x, slope)


@converter("rrelu")
def randomized_relu(x: Expr, lower: float, upper: float, training: bool, generator: Any) -> Expr:
    if training:
        raise UnsupportedError(TRAINING)
    return leaky_relu(x, (lower + upper) / 2)


@converter("prelu")
def prelu(x: Expr, weight: Expr) -> Expr:
    slope = reshaped(weight, []) if count(weight) == 1 else along(weight, 1, x.ndim)
    return op.where(x < like(0, x), x * slope, x)


@converter("gelu")
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    return like(definitions.gelu(widened(x), approximate == "tanh"), x)


def _softmax(normalize: Callable[..., Expr], x: Expr, dim: int, dtype: Any = None) -> Expr:
    """The operators with an underscore have a flag in the place of `dtype`."""
    x = as_expr(x, "float32" if dtype is True else chosen_type(dtype or None, x.dtype))
    return normalize(x, dim) if x.ndim else reshaped(normalize(flat(x), 0), [])


converter("softmax", "_softmax")(partial(_softmax, op.nn.softmax))
converter("log_softmax", "_log_softmax")(partial(_softmax, op.nn.log_softmax))


@converter(
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
    is_view=True,
    inverse=keeps_order,
)
def dropout(x: Expr, p: float, train: bool) -> Expr:
    if train and p:
        raise UnsupportedError(TRAINING)
    return x
