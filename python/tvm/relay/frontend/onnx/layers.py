"""Converters for matrix products, softmax, the norms and losses."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tvm.error import OpAttributeUnImplemented
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import matmul
from tvm.relay.frontend.onnx.operands import (
    element_type,
    integers,
    like,
    require_supported,
    reshaped,
    scalar,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.frontend.onnx.shape import flatten
from tvm.relay.op.contraction import contracted
from tvm.topi.checks import normalize_axis

converter("MatMul")(matmul)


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


@converter("GroupedMatMul")
def grouped_matmul(
    x: Expr, weights: Expr, groups: Expr, bias: Expr | None = None, *, transB: int = 0
) -> Expr:
    if bias is None:
        return op.nn.grouped_matmul(x, weights, groups, bool(transB))
    y = op.nn.grouped_matmul(widened(x), widened(weights), groups, bool(transB))
    return (y + widened(op.take(bias, groups, 0, mode="raise"))).astype(x.dtype)


@converter("Einsum")
def einsum(*inputs: Expr, equation: str) -> Expr:
    return contracted(inputs, equation)


@converter("Det")
def determinant(x: Expr) -> Expr:
    return op.nn.determinant(x)


def _hardmax(x: Expr, axis: int) -> Expr:
    axis = normalize_axis(axis, x.ndim)
    depth = scalar(sizes_of(x, axis, axis + 1))
    widths = [(0, int(n == axis)) for n in range(x.ndim)]  # So that an empty axis has a maximum.
    best = op.argmax(op.nn.pad(x, widths, -math.inf), axis)
    return op.one_hot(best, like(1, x), like(0, x), depth, axis, x.dtype)


def softmax_of_rows(normalize: Callable[..., Expr], x: Expr, *, axis: int = 1) -> Expr:
    """Before opset 13, all axes from `axis` on count as one."""
    if normalize_axis(axis, x.ndim) == x.ndim - 1:
        return normalize(x, -1)
    return op.reshape(normalize(flatten(x, axis=axis), -1), sizes_of(x), allowzero=True)


def softmax_of_axis(normalize: Callable[..., Expr], x: Expr, *, axis: int = -1) -> Expr:
    return normalize(x, axis)


NORMALIZERS: dict[str, Callable[..., Expr]] = {
    "Softmax": op.nn.softmax,
    "LogSoftmax": op.nn.log_softmax,
    "Hardmax": _hardmax,
}
for _name, _normalize in NORMALIZERS.items():
    converter(_name)(partial(softmax_of_rows, _normalize))
    converter(_name, since=13)(partial(softmax_of_axis, _normalize))


@converter("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Expr,
    target: Expr,
    weight: Expr | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Expr:
    weight = op.ones(sizes_of(x, 1, 2), x.dtype) if weight is None else weight
    return op.nn.nll_loss(x, target, weight, reduction, ignore_index)


@converter("SoftmaxCrossEntropyLoss")
def cross_entropy(
    x: Expr,
    target: Expr,
    weight: Expr | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Expr]:
    logs = op.nn.log_softmax(widened(x), 1)
    loss = negative_log_likelihood(
        logs, target, weight, ignore_index=ignore_index, reduction=reduction
    )
    return [loss.astype(x.dtype), logs.astype(x.dtype)]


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
    outputs: int,
) -> list[Expr]:
    """Before opset 14, asking for the running statistics is what selects training."""
    wide, axis = widened(x), min(1, x.ndim - 1)
    running = [mean, variance]
    scale, bias, mean, variance = (v.astype(wide.dtype) for v in (scale, bias, mean, variance))
    if training_mode or outputs > 1:
        require_supported("spatial", spatial, 1)
        mean, variance = op.mean(wide, axis, exclude=True), op.variance(wide, axis, exclude=True)
        running = [
            (old.astype(new.dtype) * like(momentum, new) + new * like(1 - momentum, new)).astype(
                old.dtype
            )
            for old, new in zip(running, (mean, variance), strict=True)
        ]
    if spatial:
        y = op.nn.batch_norm(wide, scale, bias, mean, variance, axis, epsilon)[0]
    else:  # Each position has statistics of its own.
        y = (wide - mean) * op.rsqrt(variance + like(epsilon, wide)) * scale + bias
    return [y.astype(x.dtype), *running]


@converter("InstanceNormalization")
def instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return op.nn.instance_norm(x, scale, bias, epsilon=epsilon)


@converter("GroupNormalization", since=18)  # With one scale for each group, not each channel.
def group_norm_by_group(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    groups = reshaped(x, sizes_of(x, 0, 1), integers([num_groups, -1]))
    return reshaped(op.nn.instance_norm(groups, scale, bias, epsilon=epsilon), sizes_of(x))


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


@converter("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr]:
    """The second output is ONNX Runtime's, under the second name."""
    axes = list(range(normalize_axis(axis, x.ndim), x.ndim))
    wide = _stashed(x, stash_type)
    inverse = op.rsqrt(op.mean(wide * wide, axes, True) + like(epsilon, wide))
    return [(wide * inverse).astype(scale.dtype) * scale, inverse]


@converter("LpNormalization")
def lp_norm(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    require_supported("p", p, 1, 2)
    wide = widened(x)
    norm = op.sum(op.abs(wide), axis, True) if p == 1 else op.sqrt(op.sum(wide * wide, axis, True))
    return op.where(op.equal(norm, like(0, norm)), norm, wide / norm).astype(x.dtype)


@converter("LRN")
def lrn(x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    return op.nn.lrn(x, size, 1, bias, alpha, beta)
