"""Converters for matrix products, softmax and the norms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvm.error import OpAttributeUnImplemented
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.registry import converter, element_type, like, sizes_of
from tvm.relay.frontend.onnx.shape import flatten
from tvm.topi.checks import normalize_axis, require_rank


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
    require_rank(a, 2)  # type: ignore[arg-type]
    a = op.transpose(a) if transA else a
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
    if training_mode or not spatial:
        raise OpAttributeUnImplemented("training_mode=1 and spatial=0 are not supported")
    statistics = (each.astype(x.dtype) for each in (scale, bias, mean, variance))
    return op.nn.batch_norm(x, *statistics, axis=min(1, x.ndim - 1), epsilon=epsilon)[0]  # type: ignore[misc,no-any-return]


@converter("InstanceNormalization")
def instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    return op.nn.instance_norm(x, scale, bias, epsilon=epsilon)


@converter("GroupNormalization", since=21)
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    return op.nn.group_norm(x, scale, bias, num_groups, epsilon=epsilon)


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
    if outputs == len(axes) == 1 and all(
        v is None or v.shape == x.shape[-1:] for v in (scale, bias)
    ):
        return [
            op.nn.layer_norm(
                x, scale, scale if bias is None else bias, -1, epsilon, center=bias is not None
            )
        ]
    wide = x if x.dtype == "float64" else x.astype(element_type(stash_type))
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
    wide = x if x.dtype == "float64" else x.astype(element_type(stash_type))
    return (wide * op.rsqrt(op.mean(wide * wide, axes, True) + like(epsilon, wide))).astype(
        scale.dtype
    ) * scale


@converter("LpNormalization")
def lp_norm(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    if p not in (1, 2):
        raise OpAttributeUnImplemented(f"p={p} is not supported")
    norm = op.sum(op.abs(x), axis, True) if p == 1 else op.sqrt(op.sum(x * x, axis, True))
    return op.where(op.equal(norm, like(0, x)), like(0, x), x / norm)


@converter("LRN")
def lrn(x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    return op.nn.lrn(x, size, 1, bias, alpha, beta)
