"""Converters for attention and rotary embedding, and the parts that vendors' forms share.

Queries, keys and values are [batch, heads, sequence, size] throughout.
"""

from __future__ import annotations

import math
from functools import reduce

import attrs

from tvm.error import ModelError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr, const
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
from tvm.topi.checks import require_rank


def by_head(x: Expr, heads: int | Expr) -> Expr:
    """[batch, sequence, heads * size] as [batch, heads, sequence, size]."""
    if x.ndim == 4:
        return x
    require_rank(x, 3)
    if isinstance(heads, int):
        require(heads > 0, "a number of heads for inputs with 3 axes", got=heads)
        heads = integers([heads])
    return op.transpose(reshaped(x, sizes_of(x, 0, 2), heads, sizes_of(x, 2) / heads), [0, 2, 1, 3])


def joined_heads(x: Expr) -> Expr:
    return op.reshape(op.transpose(x, [0, 2, 1, 3]), [0, 0, -3])


def length(x: Expr) -> Expr:
    return scalar(sizes_of(x, 2, 3))


def positions(x: Expr) -> Expr:
    return op.arange(length(x), dtype="int64")


def per_sample(values: Expr) -> Expr:
    """A vector of integers, shaped to broadcast over the scores."""
    return op.reshape(values.astype("int64"), [-1, 1, 1, 1])


def in_window(q: Expr, k: Expr, offset: Expr, left: int, right: int) -> list[Expr]:
    """Tests that a key is near enough to a query, which is at `offset` on. -1 is no bound."""
    query, key = op.expand_dims(positions(q), 1) + offset, positions(k)
    bounds = (key >= query - integers(left), left), (key <= query + integers(right), right)
    return [test for test, size in bounds if size >= 0]


def hiding(tests: list[Expr], dtype: str, hidden: float = -math.inf) -> list[Expr]:
    """What to add to the scores to hide the keys that fail a test."""
    if not tests:
        return []
    return [op.where(reduce(op.logical_and, tests), const(0, dtype), const(hidden, dtype))]


@attrs.frozen
class Heads:
    """With `is_grouped`, neighbouring query heads may share a head of keys and values."""

    q: Expr = attrs.field(converter=widened)
    k: Expr = attrs.field(converter=widened)
    v: Expr = attrs.field(converter=widened)
    is_grouped: bool = False

    def _product(self, a: Expr, b: Expr, transpose_b: bool) -> Expr:
        """The queries that share a head are more rows, so that nothing is repeated."""
        if not self.is_grouped:
            return op.nn.batch_matmul(a, b, transpose_b=transpose_b)
        rows = sizes_of(a, 1, 2) / sizes_of(b, 1, 2) * sizes_of(a, 2, 3)
        stacked = reshaped(a, sizes_of(a, 0, 1), sizes_of(b, 1, 2), rows, sizes_of(a, 3))
        y = op.nn.batch_matmul(stacked, b, transpose_b=transpose_b)
        return reshaped(y, sizes_of(a, 0, 3), sizes_of(y, 3))

    def scores(self, scale: float | None) -> Expr:
        q = self.q
        factor = op.rsqrt(sizes_of(q, 3).astype(q.dtype)) if scale is None else like(scale, q)
        return self._product(q, self.k, True) * factor

    def mix(self, weights: Expr) -> Expr:
        return self._product(weights.astype(self.v.dtype), self.v, False)


def capped(scores: Expr, softcap: float) -> Expr:
    return (
        op.tanh(scores / like(softcap, scores)) * like(softcap, scores) if softcap > 0 else scores
    )


@converter("Attention", since=23)
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Expr]:
    require_supported("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if (past_key is None) != (past_value is None) or None not in (past_key, lengths):
        raise ModelError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    q, k, v = by_head(query, q_num_heads), by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    many, few = (q.shape[1], k.shape[1]) if query.ndim == 4 else (q_num_heads, kv_num_heads)
    offset, tests = integers(0), []
    if past_key is not None and past_value is not None:
        k, v = op.concatenate([past_key, k], 2), op.concatenate([past_value, v], 2)
        offset = length(past_key)
    if lengths is not None:
        offset, tests = per_sample(lengths) - length(q), [positions(k) < per_sample(lengths)]
    tests += in_window(q, k, offset, left_window_size, 0 if is_causal else right_window_size)

    heads = Heads(q, k, v, not isinstance(many, int) or many != few)
    stages = [heads.scores(scale)]
    stages.append(scores := capped(stages[0], softcap))
    biases = hiding(tests, scores.dtype)
    if mask is not None:  # A short one hides the keys past its end.
        bias = (
            hiding([mask], scores.dtype)[0] if mask.dtype == "bool" else mask.astype(scores.dtype)
        )
        missing = op.maximum(sizes_of(k, 2, 3) - sizes_of(mask, -1), integers(0))
        widths = op.concatenate([integers([0] * (2 * mask.ndim - 1)), missing], 0)
        biases.append(op.nn.pad(bias, op.reshape(widths, [-1, 2]), like(-math.inf, bias)))
    if biases:
        scores = scores + (bias := reduce(op.add, biases))
    weights = op.nn.softmax(
        scores.astype(element_type(softmax_precision)) if softmax_precision else scores
    )
    y = heads.mix(weights)
    if mask is not None or lengths is not None or left_window_size >= 0:
        is_blind = op.equal(op.max(bias, -1, True), like(-math.inf, bias))  # Zeros, not NaN.
        y, weights = (op.where(is_blind, like(0, each), each) for each in (y, weights))
    shown = [*stages, scores, weights][qk_matmul_output_mode]
    y = joined_heads(y) if query.ndim == 3 else y
    return [y.astype(query.dtype), k, v, shown.astype(query.dtype)]


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: bool, is_partial: bool = True) -> Expr:
    """Turn pairs of features by angles [batch, sequence, pairs]. Features past those stay."""
    pairs, wide, axis = sizes_of(cos, 2), widened(x), 4 if interleaved else 3
    width = pairs * integers(2)
    head = op.strided_slice(wide, [0], width, axes=[3]) if is_partial else wide
    split = (pairs, integers([2])) if interleaved else (integers([2]), pairs)
    halves = reshaped(head, sizes_of(x, 0, 3), *split)
    cos, sin = (op.expand_dims(op.expand_dims(t.astype(wide.dtype), 1), axis) for t in (cos, sin))
    signs = const([-1, 1] if interleaved else [[-1], [1]], wide.dtype)
    turned = halves * cos + op.reverse(halves, axis) * (sin * signs)
    y = reshaped(turned, sizes_of(x, 0, 3), width).astype(x.dtype)
    if not is_partial:
        return y
    return op.concatenate([y, op.strided_slice(x, width, sizes_of(x, 3), axes=[3])], 3)


@converter("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Expr,
    cos: Expr,
    sin: Expr,
    position_ids: Expr | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    if position_ids is not None:
        cos, sin = (op.take(table, position_ids, 0, mode="raise") for table in (cos, sin))
    if rotary_embedding_dim:
        pairs = integers([rotary_embedding_dim // 2])
        cos, sin = (reshaped(table, sizes_of(table, 0, 2), pairs) for table in (cos, sin))
    y = rotated(by_head(x, num_heads), cos, sin, bool(interleaved), bool(rotary_embedding_dim))
    return joined_heads(y) if x.ndim == 3 else y
