"""Converters for matrix products, softmax and the norms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvm.error import OpAttributeUnImplemented
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    element_type,
    like,
    require_supported,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.frontend.onnx.shape import flatten
from tvm.topi.checks import normalize_axis


@converter("MatMul")
def matmul(a: Expr, b: Expr) -> Expr:
    if b.ndim == 1:
        return op.squeeze(matmul(a, op.expand_dims(b, 1)), [-1])
    if b.ndim == 2:
        return op.nn.matmul(a, b)
    if a.ndim == 1:
        return op.squeeze(matmul(op.expand_dims(a, 0), b), [-2])
    return op.nn.batch_matmul(a, b, transpose_b=False)


@converter("Gemm", since=7)
def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    if not is_float(a.dtype) and (alpha % 1 or beta % 1):
        raise OpAttributeUnImplemented(f"a fractional alpha or beta is not supported for {a.dtype}")
    if transA and a.ndim > 1:
        a = op.transpose(a, [*range(a.ndim - 2), -1, -2])
    y = op.nn.dense(a, b) if transB else op.nn.matmul(a, b)
    y = y if alpha == 1 else y * like(alpha, y)
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * like(beta, c))


def softmax_of_rows(normalize: Callable[..., Expr], x: Expr, *, axis: int = 1) -> Expr:
    """Before opset 13, all axes from `axis` on count as one."""
    if normalize_axis(axis, x.ndim) == x.ndim - 1:
        return normalize(x, -1)
    return op.reshape(normalize(flatten(x, axis=axis), -1), sizes_of(x), allowzero=True)


def softmax_of_axis(normalize: Callable[..., Expr], x: Expr, *, axis: int = -1) -> Expr:
    return normalize(x, axis)


for _name, _normalize in {"Softmax": op.nn.softmax, "LogSoftmax": op.nn.log_softmax}.items():
    converter(_name)(partial(softmax_of_rows, _normalize))
    converter(_name, since=13)(partial(softmax_of_axis, _normalize))


@converter("BatchNormalization", since=7)
def batch_norm(
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Expr:
    require_supported("training_mode", training_mode, 0)
    require_supported("spatial", spatial, 1)
    wide = widened(x)
    scale, bias, mean, variance = (v.astype(wide.dtype) for v in (scale, bias, mean, variance))
    y: Expr = op.nn.batch_norm(wide, scale, bias, mean, variance, min(1, x.ndim - 1), epsilon)[0]
    return y.astype(x.dtype)


@converter("InstanceNormalization")
def instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return op.nn.instance_norm(x, scale, bias, epsilon=epsilon)


@converter("GroupNormalization", since=21)
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    return op.nn.group_norm(x, scale, bias, num_groups, epsilon=epsilon)


def _stashed(x: Expr, stash_type: int) -> Expr:
    """`x` in the type that statistics are computed in."""
    return x if x.dtype == "float64" else x.astype(element_type(stash_type))


@converter("LayerNormalization")
def layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Expr]:
    axes = list(range(normalize_axis(axis, x.ndim), x.ndim))
    has_vectors = all(v is None or v.shape == x.shape[-1:] for v in (scale, bias))
    if outputs == len(axes) == 1 and has_vectors:
        shift = scale if bias is None else bias
        return [op.nn.layer_norm(x, scale, shift, -1, epsilon, center=bias is not None)]
    wide = _stashed(x, stash_type)
    mean = op.mean(wide, axes, True)
    inverse = op.rsqrt(op.variance(wide, axes, True) + like(epsilon, wide))
    y = ((wide - mean) * inverse).astype(x.dtype) * scale
    return [
        y if bias is None else y + bias,
        *(each.astype(element_type(stash_type)) for each in (mean, inverse)),
    ]


@converter("RMSNormalization")
def rms_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    axes = list(range(normalize_axis(axis, x.ndim), x.ndim))
    wide = _stashed(x, stash_type)
    inverse = op.rsqrt(op.mean(wide * wide, axes, True) + like(epsilon, wide))
    return (wide * inverse).astype(scale.dtype) * scale


@converter("LpNormalization")
def lp_norm(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    require_supported("p", p, 1, 2)
    wide = widened(x)
    norm = op.sum(op.abs(wide), axis, True) if p == 1 else op.sqrt(op.sum(wide * wide, axis, True))
    return op.where(op.equal(norm, like(0, norm)), norm, wide / norm).astype(x.dtype)


@converter("LRN")
def lrn(x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    return op.nn.lrn(x, size, 1, bias, alpha, beta)
