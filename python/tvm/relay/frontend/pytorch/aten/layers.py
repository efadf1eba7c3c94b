"""Converters for matrix products, attention and the norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tvm.error import UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import matmul, moved
from tvm.relay.frontend.pytorch.aten.activation import TRAINING
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import Scalar, Size, apply
from tvm.relay.frontend.pytorch.operands import (
    filled,
    flat,
    like,
    positions,
    reshaped,
    size,
    sizes,
    widened,
)
from tvm.relay.frontend.pytorch.registry import converter

converter("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")(matmul)
converter("linalg_det")(op.nn.determinant)


@converter("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    y = op.nn.dense(x, weight) if weight.ndim == 2 else matmul(x, weight)
    return y if bias is None else y + bias


@converter("addmm.default", "baddbmm.default", "addmv")
def add_product(x: Expr, a: Expr, b: Expr, *, beta: Scalar = 1, alpha: Scalar = 1) -> Expr:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    y = matmul(a, b)
    y = y if alpha == 1 else y * like(alpha, y)
    return y if beta == 0 else y + (x if beta == 1 else x * like(beta, x))


@converter("addbmm")
def add_summed_products(x: Expr, a: Expr, b: Expr, *, beta: Scalar, alpha: Scalar) -> Expr:
    depth = size(a, 0) * size(a, 2)
    rows, columns = reshaped(moved(a, 0, 1), [size(a, 1), depth]), reshaped(b, [depth, size(b, 2)])
    return add_product(x, rows, columns, beta=beta, alpha=alpha)


@converter("scaled_dot_product_attention")
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Expr:
    if dropout:
        raise UnsupportedError(TRAINING)
    q, k, v = map(widened, (query, key, value))

    def product(a: Expr, b: Expr, transpose_b: bool) -> Expr:
        """The queries that share a head are more rows, so that nothing is repeated."""
        if not enable_gqa:
            return op.nn.batch_matmul(a, b, transpose_b=transpose_b)
        *batch, heads, rows, depth = sizes(a := refined(a))
        stacked = reshaped(a, [*batch, size(b, -3), heads // size(b, -3) * rows, depth])
        y = refined(op.nn.batch_matmul(stacked, b, transpose_b=transpose_b))
        return reshaped(y, [*sizes(y)[:-3], heads, rows, size(y, -1)])

    factor = 1 / apply("sqrt", apply("maximum", size(q, -1), 1)) if scale is None else scale
    scores, hidden, biases = product(q, k, True) * like(factor, q), like(-math.inf, q), []
    if is_causal:
        is_past = positions(size(k, -2)) <= op.expand_dims(positions(size(q, -2)), 1)
        biases.append(op.where(is_past, like(0, q), hidden))
    if mask is not None:
        biases.append(op.where(mask, like(0, q), hidden) if mask.dtype == "bool" else like(mask, q))
    if biases:
        scores = scores + (bias := reduce(op.add, biases))
    y = product(op.nn.softmax(scores), v, False)
    if mask is not None:  # A query that sees no key gets zeros, not NaN.
        y = op.where(op.equal(op.max(bias, -1, True), hidden), like(0, y), y)
    return like(y, query)


def _kernel_attention(count: int, *arguments: Any, scale: Scalar | None) -> list[Expr | None]:
    """One of PyTorch's CUDA kernels. Its `count` other results are only for the backward pass."""
    is_grouped = arguments[0].shape[1] != arguments[1].shape[1]
    return [attention(*arguments, scale=scale, enable_gqa=is_grouped), *[None] * count]


@converter("_scaled_dot_product_flash_attention.default")
def flash_attention(
    q: Expr, k: Expr, v: Expr, dropout: float, causal: bool, _: bool, *, scale: Scalar | None = None
) -> Any:
    if causal and q.shape[2] != k.shape[2] and q.checked_type.is_static:
        raise UnsupportedError("a causal mask that is aligned with the last key is not supported")
    return _kernel_attention(8, q, k, v, None, dropout, causal, scale=scale)


@converter("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def masked_kernel_attention(
    q: Expr,
    k: Expr,
    v: Expr,
    mask: Expr | None,
    _: bool,
    dropout: float,
    causal: bool,
    *cudnn_only: bool,
    scale: Scalar | None = None,
) -> Any:
    return _kernel_attention(8 if cudnn_only else 3, q, k, v, mask, dropout, causal, scale=scale)


def _affine(x: Expr, length: Size, weight: Expr | None, bias: Expr | None) -> dict[str, Any]:
    """The arguments that Relay's norms share."""
    unused = filled([length], 0, x.dtype)
    gamma, beta = (unused if each is None else like(flat(each), x) for each in (weight, bias))
    return {"gamma": gamma, "beta": beta, "scale": weight is not None, "center": bias is not None}


def _statistics(x: Expr, axes: Sequence[int], epsilon: float) -> list[Expr]:
    """The mean and the reciprocal deviation, which the `native_*` operators also give."""
    x = widened(x)
    return [op.mean(x, axes, True), op.rsqrt(op.variance(x, axes, True) + like(epsilon, x))]


@converter("layer_norm")
def layer_norm(
    x: Expr, shape: Sequence[Size], weight: Expr | None, bias: Expr | None, eps: float, *_: bool
) -> Expr:
    rows = x if len(shape) == 1 else reshaped(x, [*sizes(x)[: -len(shape)], math.prod(shape)])
    y = op.nn.layer_norm(rows, epsilon=eps, **_affine(x, math.prod(shape), weight, bias))
    return y if len(shape) == 1 else reshaped(y, sizes(x))


@converter("native_layer_norm")
def native_layer_norm(
    x: Expr, shape: Sequence[Size], weight: Expr | None, bias: Expr | None, eps: float
) -> list[Expr]:
    axes = list(range(x.ndim - len(shape), x.ndim))
    return [layer_norm(x, shape, weight, bias, eps), *_statistics(x, axes, eps)]


@converter("rms_norm")
def rms_norm(x: Expr, shape: Sequence[Size], weight: Expr | None, eps: float | None) -> Expr:
    wide = widened(x)
    epsilon = like(float(np.finfo(wide.dtype).eps) if eps is None else eps, wide)
    y = wide * op.rsqrt(op.mean(wide * wide, list(range(-len(shape), 0)), True) + epsilon)
    return like(y if weight is None else y * like(weight, y), x)


@converter("group_norm")
def group_norm(
    x: Expr, groups: int, weight: Expr | None, bias: Expr | None, eps: float, *_: bool
) -> Expr:
    return op.nn.group_norm(
        x, num_groups=groups, epsilon=eps, **_affine(x, size(x, 1), weight, bias)
    )


@converter("batch_norm")
def batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr | None,
    variance: Expr | None,
    training: bool,
    momentum: Scalar,
    eps: float,
    *_: bool,
) -> Expr:
    """A layer that tracks no statistics uses the batch's own, in either mode."""
    if 0 in x.shape:
        return x
    wide = widened(x)
    if mean is None or variance is None:
        mean, variance = (f(wide, 1, exclude=True) for f in (op.mean, op.variance))
    elif training:
        raise UnsupportedError(TRAINING)
    given = _affine(wide, size(x, 1), weight, bias)
    given |= {"moving_mean": like(mean, wide), "moving_var": like(variance, wide)}
    return like(op.nn.batch_norm(wide, epsilon=eps, **given)[0], x)


@converter("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    x: Expr, w: Expr | None, b: Expr | None, mean: Expr, var: Expr, momentum: Scalar, eps: float
) -> list[Expr]:
    return [batch_norm(x, w, b, mean, var, False, momentum, eps), *[filled([0], 0, x.dtype)] * 2]


@converter("cudnn_batch_norm.default")
def cudnn_batch_norm(x: Expr, *rest: Any) -> list[Expr]:
    return [batch_norm(x, *rest), *[filled([0], 0, x.dtype)] * 3]


@converter("_native_batch_norm_legit_functional", "_batch_norm_with_update_functional")
def training_batch_norm(*_: Any) -> Expr:
    raise UnsupportedError(TRAINING)


@converter("instance_norm")
def instance_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr | None,
    variance: Expr | None,
    uses_own_statistics: bool,
    momentum: Scalar,
    eps: float,
    *_: bool,
) -> Expr:
    if mean is not None:
        return batch_norm(x, weight, bias, mean, variance, uses_own_statistics, momentum, eps)
    return op.nn.instance_norm(x, epsilon=eps, **_affine(x, size(x, 1), weight, bias))
