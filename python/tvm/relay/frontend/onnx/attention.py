"""The converter for Attention, without a cache of keys and values."""

from __future__ import annotations

import math

from tvm.error import UnsupportedError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    element_type,
    integers,
    like,
    require_supported,
    reshaped,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import require_rank


def _by_head(x: Expr, heads: int) -> Expr:
    """[batch, sequence, heads * size] as [batch, heads, sequence, size]."""
    if x.ndim == 4:
        return x
    require_rank(x, 3)
    require(heads > 0, "q_num_heads and kv_num_heads for inputs with 3 axes", got=heads)
    parts = reshaped(x, sizes_of(x, 0, 2), integers([heads]), sizes_of(x, 2) / integers(heads))
    return op.transpose(parts, [0, 2, 1, 3])


def _bias(scores: Expr, mask: Expr | None, is_causal: bool) -> Expr | None:
    """What is added to the scores: -inf hides a key. A short mask hides the keys past its end."""
    visible, hidden = like(0, scores), like(-math.inf, scores)
    bias = None
    if mask is not None:
        bias = op.where(mask, visible, hidden) if mask.dtype == "bool" else widened(mask)
        missing = op.maximum(sizes_of(scores, 3) - sizes_of(mask, -1), integers(0))
        widths = op.concatenate([integers([0] * (2 * mask.ndim - 1)), missing], 0)
        bias = op.nn.pad(bias, op.reshape(widths, [-1, 2]), hidden)
    if is_causal:
        future = op.trilu(op.full(hidden, sizes_of(scores, 2)), 1)
        bias = future if bias is None else bias + future
    return bias


@converter("Attention", since=23)
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    *cache: Expr | None,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> Expr:
    """`qk_matmul_output_mode` concerns only the last output, which is refused."""
    if cache:
        raise UnsupportedError("past_key, past_value and nonpad_kv_seqlen are not supported")
    require_supported("left_window_size", left_window_size, -1)
    require_supported("right_window_size", right_window_size, -1)
    heads = (query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads)
    q, k, v = (_by_head(widened(x), count) for x, count in heads)
    many, few, _ = (x.shape[1] if x.ndim == 4 else count for x, count in heads)
    if isinstance(many, int) and isinstance(few, int) and many != few:
        require(few > 0 and many % few == 0, "query heads in {} groups", few, got=many)
        k, v = (op.repeat(x, many // few, 1) for x in (k, v))

    factor = op.rsqrt(sizes_of(q, 3).astype(q.dtype)) if scale is None else like(scale, q)
    scores = op.nn.batch_matmul(q, k) * factor
    if softcap:
        scores = op.tanh(scores / like(softcap, q)) * like(softcap, q)
    if (bias := _bias(scores, mask, bool(is_causal))) is not None:
        scores = scores + bias
    if softmax_precision is not None:
        scores = scores.astype(element_type(softmax_precision))
    y = op.nn.batch_matmul(op.nn.softmax(scores).astype(v.dtype), v, transpose_b=False)
    if bias is not None and mask is not None:  # A query that sees no key gives zeros, not NaN.
        y = op.where(op.equal(op.max(bias, -1, True), like(-math.inf, y)), like(0, y), y)
    if query.ndim == 3:
        y = op.reshape(op.transpose(y, [0, 2, 1, 3]), [0, 0, -3])
    return y.astype(query.dtype)
