"""Converters that draw random numbers. Every run draws new ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tvm.error import DTypeError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend.onnx.operands import (
    Static,
    element_type,
    integers,
    like,
    scalar,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import accumulator, require_rank


def _draw(shape: Expr, dtype: str, seed: float | None, distribution: str = "uniform") -> Expr:
    """In at least float32."""
    if not is_float(dtype):
        raise DTypeError("a floating-point type", dtype)
    key = op.random.next_key(None if seed is None else int(np.float64(seed).view("int64")))
    return op.random.draw(key, shape, distribution, accumulator(dtype))


def _uniform(
    shape: Expr, dtype: str, seed: float | None, low: float = 0.0, high: float = 1.0
) -> Expr:
    x = _draw(shape, dtype, seed)
    return (x * like(high - low, x) + like(low, x)).astype(dtype)


def _normal(
    shape: Expr, dtype: str, seed: float | None, mean: float = 0.0, scale: float = 1.0
) -> Expr:
    x = _draw(shape, dtype, seed, "normal")
    return (x * like(scale, x) + like(mean, x)).astype(dtype)


@converter("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Expr:
    return _uniform(integers(shape), element_type(dtype), seed, low, high)


@converter("RandomUniformLike")
def random_uniform_like(
    x: Expr, *, dtype: int = 0, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Expr:
    return _uniform(sizes_of(x), element_type(dtype) if dtype else x.dtype, seed, low, high)


@converter("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Expr:
    return _normal(integers(shape), element_type(dtype), seed, mean, scale)


@converter("RandomNormalLike")
def random_normal_like(
    x: Expr, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Expr:
    return _normal(sizes_of(x), element_type(dtype) if dtype else x.dtype, seed, mean, scale)


@converter("Bernoulli")
def bernoulli(p: Expr, *, dtype: int = 0, seed: float | None = None) -> Expr:
    succeeds = _draw(sizes_of(p), p.dtype, seed) < widened(p)
    return succeeds.astype(element_type(dtype) if dtype else p.dtype)


@converter("Multinomial")
def multinomial(
    logits: Expr, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Expr:
    """Each class wins as often as it should once Gumbel noise is added to the logits."""
    require_rank(logits, 2)
    sizes = [sizes_of(logits, 0, 1), integers([sample_size]), sizes_of(logits, 1)]
    noise = op.log(-op.log(_draw(op.concatenate(sizes, 0), logits.dtype, seed)))
    return op.argmax(op.expand_dims(widened(logits), 1) - noise, 2).astype(element_type(dtype))


@converter("Dropout", since=7)
def dropout_with_numeric_mask(x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    return [x, op.ones_like(x)]


@converter("Dropout", since=10)  # The mask became boolean.
def dropout_at_inference(x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    return [x, op.ones_like(x).astype("bool")]


@converter("Dropout", since=12)  # An input can ask for training.
def dropout(
    x: Expr, ratio: Expr | None = None, training: Static | None = None, *, seed: int | None = None
) -> list[Expr]:
    if training is None or (isinstance(training, Constant) and not training.array.any()):
        return dropout_at_inference(x)
    wide = widened(x)
    rate = (const(0.5) if ratio is None else scalar(ratio)).astype(wide.dtype)
    rate = op.where(scalar(training), rate, like(0, rate))
    kept = _draw(sizes_of(x), x.dtype, seed) >= rate
    return [(wide * kept.astype(wide.dtype) / (like(1, rate) - rate)).astype(x.dtype), kept]
