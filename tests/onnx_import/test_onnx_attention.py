"""Attention, and the fused layers of the domain com.microsoft, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx_models import (
    MICROSOFT,
    Graph,
    Weight,
    assert_close,
    assert_matches_onnxruntime,
    assert_matches_reference,
    bools,
    fixed_and_unknown,
    floats,
    ints,
    node,
    onnxruntime_results,
    results,
    table,
    weight,
)

vendor = partial(node, domain=MICROSOFT)
X, Y, LONG = floats(2, 3, 16), floats(2, 3, 16, seed=1), floats(2, 5, 16)
PAST, OLD = floats(2, 2, 4, 8), floats(2, 2, 4, 8, seed=1)
QKV = Weight(floats(16, 48) / 4), weight(48)
ANGLES = Weight(np.cos(floats(12, 8))), Weight(np.sin(floats(12, 8)))
HALF_ANGLES = [Weight(each.array[:, :2]) for each in ANGLES]
MASK = np.int32([[1, 1, 0], [0, 1, 1]])
IDS, TABLES = ints(2, 3, low=0, high=7, dtype="int32"), (weight(7, 16), weight(5, 16))
NORM = weight(16), weight(16, seed=2)


def grouped(tokens: int, last: np.ndarray, total: int, *others, **attributes):
    """GroupQueryAttention with a cache of four tokens."""
    q, k, v = (floats(len(last), tokens, size, seed=n) for n, size in enumerate([64, 32, 32]))
    caches = (floats(len(last), 2, 4, 16, seed=seed) for seed in (1, 2))
    operands = q, k, v, *caches, last, np.array(total, "int32"), *others
    return vendor(
        "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, **attributes
    )


ROWS = {
    "past-and-groups": node(
        "Attention",
        floats(2, 3, 32),
        X,
        Y,
        bools(3, 7) | np.eye(3, 7, 4, bool),
        PAST,
        OLD,
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
        softcap=2.0,
        opset=23,
        outputs=3,
    ),
    "rotary": node("RotaryEmbedding", X, *ANGLES, ints(2, 3, low=0), num_heads=1, opset=23),
    "bert": vendor("Attention", X, *QKV, MASK, num_heads=2),
    "bert-lengths": vendor("Attention", X, *QKV, np.int32([3, 1]), num_heads=4, scale=0.3),
    "bert-left-padding": vendor("Attention", X, *QKV, np.int32([3, 3, 1, 0]), num_heads=2),
    "bert-narrow-values": vendor(
        "Attention",
        X,
        *QKV,
        None,
        None,
        floats(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[20, 20, 8],
    ),
    "gpt": vendor(
        "Attention", X, *QKV, None, np.stack([PAST, OLD]), num_heads=2, unidirectional=1, outputs=2
    ),
    "cross": vendor(
        "MultiHeadAttention",
        X,
        LONG,
        -LONG,
        QKV[1],
        np.int32([5, 2]),
        floats(2, 1, 3, 5),
        num_heads=2,
    ),
    "cross-by-head": vendor("MultiHeadAttention", X, PAST, OLD, QKV[1], num_heads=2),
    "decoder": vendor(
        "MultiHeadAttention",
        X,
        Y,
        X,
        None,
        None,
        None,
        PAST,
        OLD,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    "causal-cross": vendor("MultiHeadAttention", X, LONG, LONG, num_heads=2, unidirectional=1),
    "one-query": vendor("MultiHeadAttention", X[:, :1], Y, Y, num_heads=2, unidirectional=1),
    "masked": vendor(
        "MultiHeadAttention", X, Y, X, None, MASK, num_heads=4, mask_filter_value=-2.0
    ),
    "rotary-from-offset": vendor("RotaryEmbedding", floats(2, 3, 32), np.int64([4]), *ANGLES),
    "rotary-partial": vendor(
        "RotaryEmbedding",
        PAST,
        ints(2, 4, low=0),
        *HALF_ANGLES,
        interleaved=1,
        rotary_embedding_dim=4,
        num_heads=2,
    ),
    "skip": vendor("SkipLayerNormalization", X, Y[0], *NORM, weight(16, seed=3), epsilon=0.1),
    "skip-rms": vendor("SkipSimplifiedLayerNormalization", X, Y, NORM[0]),
    "rms": node("SimplifiedLayerNormalization", X, NORM[0], epsilon=0.01, outputs=2),
    "embed": vendor(
        "EmbedLayerNormalization", IDS, IDS % 2, *TABLES, weight(2, 16), *NORM, MASK, outputs=3
    ),
    "embed-positions": vendor(
        "EmbedLayerNormalization", IDS, None, *TABLES, None, *NORM, None, IDS[:1] % 5, outputs=2
    ),
    "gelu": vendor("Gelu", X * 3),
    "bias-gelu": vendor("BiasGelu", X, NORM[0]),
    "fast-gelu": vendor("FastGelu", X, NORM[0]),
    "quick-gelu": vendor("QuickGelu", X),
    "matmul": vendor("FusedMatMul", X, LONG, transB=1, alpha=0.5),
    "matmul-batch": vendor("FusedMatMul", floats(3, 2, 4), X, transA=1, transBatchA=1),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row, dynamic: bool) -> None:
    row.check(dynamic)


@table(
    {
        "step-positions": grouped(
            1, np.int32([4, 4]), 5, *ANGLES, np.array([[7], [1]]), do_rotary=1
        ),
        "prompt-positions": grouped(
            4, np.int32([3]), 4, *ANGLES, np.array([[7, 1, 2, 3]]), do_rotary=1
        ),
        "sink-and-bias": grouped(
            2, np.int32([5]), 6, None, None, None, floats(1, 4, 2, 6), weight(4)
        ),
        "both-ways": grouped(2, np.int32([5]), 6, causal=0),
    }
)
def test_group_query_attention(row) -> None:
    row.check()


def test_group_query_attention_normalizes_heads() -> None:
    """ONNX Runtime does that only on GPUs, so it gets heads that are normalized already."""
    model, feed = grouped(1, np.int32([4]), 5).build()
    for name, scale in zip(("x0", "x1"), NORM, strict=True):
        heads = feed[name].reshape(-1, 16)
        heads = heads / np.sqrt(np.mean(heads**2, 1, keepdims=True)) * scale.array
        feed[name] = heads.reshape(feed[name].shape)
    actual = results(*grouped(1, np.int32([4]), 5, *[None] * 7, *NORM).build())
    assert_close(actual[0], onnxruntime_results(model, feed)[0])


def test_samples_have_their_own_lengths_in_a_cache() -> None:
    model, feed = grouped(1, np.int32([4, 2]), 5, *ANGLES, do_rotary=1).build()
    del model.graph.output[1:]  # What a cache holds past a sample's length is not specified.
    assert_matches_onnxruntime(model, feed)


def test_multi_head_attention_gives_its_scores() -> None:
    operands = X, Y, X, None, None, floats(1, 1, 3, 7), PAST, OLD
    model, feed = vendor("MultiHeadAttention", *operands, num_heads=2, outputs=4).build()
    model.graph.output[3].type.tensor_type.elem_type = 1  # ONNX Runtime cannot infer it.
    assert_matches_onnxruntime(model, feed)


def test_skip_layer_norm_gives_its_sum() -> None:
    g = Graph()
    y, _, _, total = g.results("SkipLayerNormalization", 4, X, Y, *NORM, domain=MICROSOFT)
    g.proto.node[0].output[1:3] = ["", ""]
    assert_matches_onnxruntime(g.model(y, total), g.feed)


def test_bias_split_gelu() -> None:
    """ONNX Runtime has it only for GPUs, so compare with its definition."""
    g = Graph()
    left, right = g.results("Split", 2, g("Add", X, NORM[0]), axis=-1, num_outputs=2)
    plain = g("Mul", left, g("Gelu", right))
    (expected,) = onnxruntime_results(g.model(plain), g.feed)
    assert_close(results(*vendor("BiasSplitGelu", X, NORM[0]).build())[0], expected)


GROUPED = {
    "plain": {},
    "rotary-window": {"do_rotary": 1, "local_window_size": 2, "softcap": 3.0},
    "packed-smooth": {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1, "scale": 0.2},
}


@pytest.mark.parametrize("name", GROUPED)
def test_group_query_attention_from_prompt_to_steps(name: str) -> None:
    """As exporters write it: the total length is the size of the mask."""

    def feed(batch: int, tokens: int, past: int) -> list[np.ndarray]:
        caches = [floats(batch, 2, past, 16, seed=seed) for seed in (1, 2)]
        return [floats(batch, tokens, 128), np.ones((batch, past + tokens), "int32"), *caches]

    g = Graph(dynamic=True)
    x, mask, *caches = map(g.input, feed(1, 1, 1))
    last = g("Sub", g("ReduceSum", mask, [1], keepdims=0), Weight(np.array(1, "int32")))
    total = g("Cast", g("Gather", g("Shape", mask), 1), to=6)
    qkv = [x, None, None] if "packed" in name else g.results("Split", 3, x, [64, 32, 32], axis=2)
    angles = ANGLES if "do_rotary" in GROUPED[name] else ()
    heads = {"num_heads": 4, "kv_num_heads": 2, "domain": MICROSOFT, **GROUPED[name]}
    outputs = g.results("GroupQueryAttention", 3, *qkv, *caches, last, total, *angles, **heads)
    sizes = (2, 5, 0), (2, 1, 5), (1, 3, 4)
    feeds = [dict(zip(g.feed, feed(*each), strict=True)) for each in sizes]
    assert_matches_onnxruntime(g.model(*outputs), *feeds)


@fixed_and_unknown
def test_windows_over_a_cache_that_is_partly_filled(dynamic: bool) -> None:
    row = node(
        "Attention",
        floats(2, 4, 3, 8),
        PAST,
        OLD,
        None,
        None,
        None,
        np.array([4, 2]),
        left_window_size=1,
        right_window_size=0,
        opset=25,
    )
    assert_matches_reference(*row.build(dynamic))
