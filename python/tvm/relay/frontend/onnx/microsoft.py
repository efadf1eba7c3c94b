"""Converters for the layers that ONNX Runtime's optimizer fuses, in the domain com.microsoft."""

from __future__ import annotations

from functools import partial, reduce

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import matmul
from tvm.relay.frontend.onnx import elementwise, layers
from tvm.relay.frontend.onnx.operands import like, scalar, sizes_of, widened
from tvm.relay.frontend.onnx.registry import MICROSOFT, converter
from tvm.topi.checks import require_rank

microsoft = partial(converter, domain=MICROSOFT)


def _total(*terms: Expr | None) -> Expr:
    return reduce(op.add, (widened(term) for term in terms if term is not None))


@microsoft("BiasGelu")
def bias_gelu(x: Expr, bias: Expr) -> Expr:
    return elementwise.gelu(x + bias)


@microsoft("FastGelu")
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return elementwise.gelu(x if bias is None else x + bias, approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return elementwise.swish(x, alpha=alpha)


@microsoft("BiasSplitGelu")
def bias_split_gelu(x: Expr, bias: Expr) -> Expr:
    left, right = op.split(x + bias, 2, -1)
    y: Expr = left * elementwise.gelu(right)
    return y


def _matrices(x: Expr, is_flipped: int, has_rows_first: int) -> Expr:
    order = list(range(x.ndim))
    if has_rows_first:
        require(x.ndim > 2, "batch axes to transpose", got=x)
        order = [*order[1:-1], 0, order[-1]]
    if is_flipped:
        order[-2:] = order[:-3:-1]
    return x if order == sorted(order) else op.transpose(x, order)


@microsoft("FusedMatMul")
def fused_matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    y = matmul(_matrices(a, transA, transBatchA), _matrices(b, transB, transBatchB))
    return y * like(alpha, y)


def _layer_norm(total: Expr, gamma: Expr, beta: Expr | None, epsilon: float) -> Expr:
    shift = gamma if beta is None else beta
    y = op.nn.layer_norm(total, widened(gamma), widened(shift), -1, epsilon, beta is not None)
    return y.astype(gamma.dtype)


@microsoft("SkipLayerNormalization")
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    total = _total(x, bias, skip)
    inverse = op.rsqrt(op.variance(total, -1, True) + like(epsilon, total))
    y = _layer_norm(total, gamma, beta, epsilon)
    return [y, op.mean(total, -1, True), inverse, total.astype(x.dtype)]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr]:
    total = _total(x, bias, skip)
    y, inverse = layers.rms_norm(total, gamma, epsilon=epsilon)
    return [y, op.zeros_like(inverse), inverse, total.astype(x.dtype)]


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Expr,
    segment_ids: Expr | None = None,
    words: Expr | None = None,
    positions: Expr | None = None,
    segments: Expr | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Expr]:
    """`mask_index_type` only tells shape inference whether there is a second output."""
    if words is None or positions is None or gamma is None:
        raise ValueError("the word and position embeddings and gamma are required")
    require_rank(ids, 2)
    if position_ids is None:
        position_ids = op.arange(scalar(sizes_of(ids, 1)), dtype="int64")
    pairs = (words, ids), (positions, position_ids), (segments, segment_ids)
    total = _total(
        *(
            op.take(table, rows, 0, mode="raise")
            for table, rows in pairs
            if table is not None and rows is not None
        )
    )
    counts = op.zeros(sizes_of(ids, 0, 1), "int32")
    if mask is not None:
        counts = op.sum(op.equal(mask, like(1, mask)).astype("int32"), 1)
    return [_layer_norm(total, gamma, beta, epsilon), counts, total.astype(words.dtype)]
