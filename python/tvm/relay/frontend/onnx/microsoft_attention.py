"""Converters for ONNX Runtime's forms of attention, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tvm.error import ModelError, UnsupportedError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.onnx import layers
from tvm.relay.frontend.onnx.attention import (
    Heads,
    by_head,
    capped,
    hiding,
    in_window,
    joined_heads,
    length,
    per_sample,
    positions,
    rotated,
)
from tvm.relay.frontend.onnx.operands import (
    Static,
    integers,
    require_supported,
    reshaped,
    scalar,
    sizes_of,
    vector,
)
from tvm.relay.frontend.onnx.registry import MICROSOFT, converter
from tvm.relay.transform.shapes import ShapeAnalysis


def _refuse(**inputs: Expr | None) -> None:
    if names := [name for name, value in inputs.items() if value is not None]:
        raise UnsupportedError(f"the input {', '.join(names)} is not supported")


def _between(x: Expr, start: Expr, stop: Expr, axis: int) -> Expr:
    return op.strided_slice(x, start, stop, axes=[axis])


def _unpadded(mask: Expr, q: Expr, k: Expr) -> Expr:
    """Which keys count. A vector holds each sample's end, and then perhaps each one's start."""
    if mask.ndim > 3:
        raise UnsupportedError("a mask with 4 axes is not supported")
    if mask.ndim > 1:
        return op.expand_dims(mask, 1, 4 - mask.ndim) > const(0, mask.dtype)
    batch = sizes_of(q, 0, 1)
    rows = reshaped(mask, integers([-1]), batch)
    starts = op.take(op.nn.pad(rows, [(0, 1), (0, 0)]), integers(1), 0)
    starts = op.where(op.equal(sizes_of(rows, 0, 1), integers(2)), starts, const(0, mask.dtype))
    ends = op.take(rows, integers(0), 0)
    return op.logical_and(positions(k) >= per_sample(starts), positions(k) < per_sample(ends))


def _attend(
    heads: Heads,
    mask: Expr | None,
    bias: Expr | None,
    is_causal: bool,
    past: Expr,
    scale: float,
    hidden: float,
) -> tuple[Expr, Expr]:
    """The result and the scores. Padding only lowers a score, by `hidden`."""
    scores = heads.scores(scale or None)
    terms = hiding(in_window(heads.q, heads.k, past, -1, 0 if is_causal else -1), scores.dtype)
    terms += hiding(
        [] if mask is None else [_unpadded(mask, heads.q, heads.k)], scores.dtype, hidden
    )
    terms += [] if bias is None else [bias.astype(scores.dtype)]
    if terms:
        scores = scores + reduce(op.add, terms)
    return joined_heads(heads.mix(op.nn.softmax(scores))), scores


@converter("Attention", domain=MICROSOFT)
def attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    require_supported("do_rotary", do_rotary, 0)
    require_supported("past_present_share_buffer", past_present_share_buffer, 0)
    _refuse(past_sequence_length=past_sequence_length)
    cuts = [qkv_hidden_sizes[0], sum(qkv_hidden_sizes[:2])] if qkv_hidden_sizes else 3
    parts = [op.nn.matmul(x, each) for each in op.split(weights, cuts, 1)]
    if bias is not None:
        parts = list(map(op.add, parts, op.split(bias, cuts)))
    q, k, v = (by_head(part, num_heads) for part in parts)
    offset = integers(0)
    if past is not None:
        old = [op.squeeze(part, [0]) for part in op.split(past, 2)]
        k, v, offset = (
            op.concatenate([old[0], k], 2),
            op.concatenate([old[1], v], 2),
            length(old[0]),
        )
    options = bool(unidirectional), offset, scale, mask_filter_value
    y, _ = _attend(Heads(q, k, v), mask, attention_bias, *options)
    has_present = not qkv_hidden_sizes or len(set(qkv_hidden_sizes)) == 1
    return [y.astype(x.dtype), *([op.stack([k, v], 0)] if has_present else [])]


def _unpacked(packed: Expr, count: int) -> list[Expr]:
    """The parts of [batch, sequence, heads, count, size], each as [batch, sequence, features]."""
    require(packed.ndim == 5, "5 axes, where an input is left out", got=packed)
    return [op.reshape(op.squeeze(part, [3]), [0, 0, -3]) for part in op.split(packed, count, 3)]


@converter("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    parts = [query, key, value]
    if bias is not None:  # Keys and values that are split into heads have had theirs.
        width = sizes_of(query, 2)
        edges = [integers([0]), width, width + width, sizes_of(bias)]
        parts = [
            part if part.ndim == 4 else part + _between(bias, start, stop, 0)
            for part, start, stop in zip(parts, edges, edges[1:], strict=False)
        ]
    q, k, v = (by_head(part, num_heads) for part in parts)
    offset = integers(0)
    if past_key is not None and past_value is not None:
        k, v = op.concatenate([past_key, k], 2), op.concatenate([past_value, v], 2)
        offset = length(past_key)
    if unidirectional:  # As in ONNX Runtime, the last query sees every key, however many there are.
        is_last = op.equal(op.expand_dims(positions(q), 1), length(q) - integers(1))
        offset = op.where(is_last, length(k), offset)
    options = bool(unidirectional), offset, scale, mask_filter_value
    y, scores = _attend(Heads(q, k, v), mask, attention_bias, *options)
    return [y.astype(query.dtype), k, v, scores.astype(query.dtype)]


def _rotated(
    x: Expr, places: Expr, cos: Expr, sin: Expr, interleaved: int, analysis: ShapeAnalysis
) -> Expr:
    pairs, size = (analysis.resolve(each).shape[-1] for each in (cos, x))
    is_whole = isinstance(pairs, int) and isinstance(size, int) and 2 * pairs == size
    angles = (op.take(table, places, 0, mode="raise") for table in (cos, sin))
    return rotated(x, next(angles), next(angles), bool(interleaved), not is_whole)


@converter("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Expr,
    position_ids: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    analysis: ShapeAnalysis,
) -> Expr:
    require_supported("is_packed_batching", is_packed_batching, 0)
    require_supported("scale", scale, 1.0)
    heads = by_head(x, num_heads or sizes_of(x, -1) / (sizes_of(cos, 1) * integers(2)))
    if position_ids.ndim < 2:  # The position of the first token.
        position_ids = op.expand_dims(positions(heads) + scalar(position_ids), 0)
    if rotary_embedding_dim:
        cos, sin = (
            op.strided_slice(t, [0], [rotary_embedding_dim // 2], axes=[1]) for t in (cos, sin)
        )
    y = _rotated(heads, position_ids, cos, sin, interleaved, analysis)
    return joined_heads(y) if x.ndim == 3 else y


def _cached(past: Expr | None, new: Expr, starts: Expr, total: Expr) -> Expr:
    """`new` after each sample's own past, in a cache that holds at least `total` tokens."""
    past = op.strided_slice(new, [0], [0], axes=[2]) if past is None else past
    more = op.maximum(vector(total) - sizes_of(past, 2, 3), integers(0))
    widths = op.reshape(op.concatenate([integers([0] * 5), more, integers([0, 0])], 0), [4, 2])
    return op.overwrite(op.nn.pad(past, widths), new, starts, 2)


def _softmax_with_sink(scores: Expr, sink: Expr) -> Expr:
    """Each head has one more score, whose weight goes to no value."""
    shape = op.concatenate([sizes_of(scores, 0, 3), integers([1])], 0)
    column = op.broadcast_to(op.reshape(sink.astype(scores.dtype), [-1, 1, 1]), shape)
    return op.strided_slice(op.nn.softmax(op.concatenate([scores, column], 3)), [0], [-1], axes=[3])


@converter("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    last_positions: Expr | None = None,
    total: Static | None = None,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    attention_bias: Expr | None = None,
    sink: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm: Expr | None = None,
    k_norm: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    analysis: ShapeAnalysis,
) -> list[Expr]:
    _refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    require_supported("k_quant_type", k_quant_type, "NONE")
    require_supported("v_quant_type", v_quant_type, "NONE")
    require_supported("qk_output", qk_output, 0)
    if last_positions is None or total is None or (do_rotary and (cos is None or sin is None)):
        raise ModelError("seqlens_k, total_sequence_length or a rotary cache is missing")
    if key is None or value is None:
        packed = by_head(query, num_heads + 2 * kv_num_heads)
        q, k, v = op.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = (
            by_head(query, num_heads),
            by_head(key, kv_num_heads),
            by_head(value, kv_num_heads),
        )
    if q_norm is not None and k_norm is not None:
        q, k = (
            layers.rms_norm(x, g, epsilon=qk_norm_epsilon)[0] for x, g in ((q, q_norm), (k, k_norm))
        )
    total, ends = (
        scalar(total).astype("int64"),
        vector(last_positions).astype("int64") + integers(1),
    )
    is_prompt = op.equal(total, length(q))  # Then shorter samples are padded at their ends.
    starts = op.where(is_prompt, integers(0), ends - length(q))
    if do_rotary and cos is not None and sin is not None:
        places = op.expand_dims(starts, 1) + positions(q)
        if position_ids is not None:  # A prompt counts on from the first of them.
            places = op.where(is_prompt, op.take(position_ids, integers(0)) + places, position_ids)
        q, k = (_rotated(x, places, cos, sin, rotary_interleaved, analysis) for x in (q, k))
    present = [_cached(past_key, k, starts, total), _cached(past_value, v, starts, total)]

    k, v = (_between(cache, integers([0]), vector(total), 2) for cache in present)
    heads = Heads(q, k, v, num_heads != kv_num_heads)
    left = local_window_size - 1 if local_window_size > 0 else -1
    tests = in_window(q, k, per_sample(starts), left, 0 if causal else -1)
    # A query in the padding keeps its own key, so that its weights are not NaN.
    own = in_window(q, k, per_sample(starts), 0, 0)
    tests.append(op.logical_or(positions(k) < per_sample(ends), op.logical_and(*own)))
    scores = capped(heads.scores(scale or None), softcap)
    if attention_bias is not None:
        scores += _between(attention_bias, integers([0]), vector(total), 3).astype(scores.dtype)
    scores += hiding(tests, scores.dtype)[0]
    if sink is None and smooth_softmax == 1:
        sink = const([0.0])
    weights = op.nn.softmax(scores) if sink is None else _softmax_with_sink(scores, sink)
    return [joined_heads(heads.mix(weights)).astype(query.dtype), *present]
