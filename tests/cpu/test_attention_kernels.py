"""Fused attention and transposing copies, against NumPy."""

import numpy as np
import pytest
from cpu_models import MACHINES, assert_close, build, kernels, normal, run, variable

from tvm import relay
from tvm.relay import const, nn


def softmax(x):
    with np.errstate(invalid="ignore"):
        terms = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
        return terms / terms.sum(-1, keepdims=True)


def inputs(batch, heads, rows, length, depth, columns, mask_rows=1):
    rng = np.random.default_rng(length)
    return {
        "q": normal(rng, batch, rows, heads, depth),
        "k": normal(rng, batch, length, heads, depth),
        "v": normal(rng, batch, length, heads, columns),
        "mask": normal(rng, batch, 1, mask_rows, length),
    }


def expected(q, k, v, mask):
    weights = softmax(np.einsum("blhd,bshd->bhls", q, k) / 2 + mask)
    return np.einsum("bhls,bshd->blhd", np.nan_to_num(weights), v)


def attention(feed, unknown=(), merged=False):
    """As exporters write it. With `merged`, the products have one axis for batch and heads."""
    q, k, v = (relay.transpose(variable(n, feed[n], unknown), [0, 2, 1, 3]) for n in "qkv")
    mask = variable("mask", feed["mask"], unknown and (0, 2, 3))

    def product(a, b, transpose_b):
        if not merged:
            return nn.batch_matmul(a, b, transpose_b=transpose_b)
        flat = (relay.reshape(each, [-3, -2]) for each in (a, b))
        return relay.reshape(
            nn.batch_matmul(*flat, transpose_b=transpose_b), [-4, -1, feed["q"].shape[2], -2]
        )

    weights = nn.softmax(product(q, k, True) / const(2.0) + mask)
    weights = relay.where(relay.isnan(weights), const(0.0), weights)
    return relay.transpose(product(weights, v, False), [0, 2, 1, 3])


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize(
    ("sizes", "merged"),
    [
        ((2, 3, 37, 53, 20, 44, 37), False),
        ((1, 2, 1, 130, 64, 64), False),
        ((2, 2, 150, 5, 3, 2), True),
    ],
)
def test_fixed_sizes(sizes, merged, name):
    feed = inputs(*sizes)
    lib = build(attention(feed, merged=merged), name)
    assert len(kernels(lib)) == 1
    assert_close(run(lib, **feed), expected(**feed))


def test_unknown_sizes_that_broadcast_or_are_empty():
    lib = build(attention(inputs(1, 2, 1, 1, 24, 16), unknown=(0, 1)))
    assert len(kernels(lib)) == 1
    feeds = [
        inputs(*each)
        for each in ((3, 2, 70, 33, 24, 16, 70), (1, 2, 4, 0, 24, 16), (0, 2, 4, 4, 24, 16))
    ]
    whole = inputs(2, 2, 9, 40, 24, 16, 9)
    feeds += [whole | {name: whole[name][:1]} for name in whole]
    feeds += [whole | {name: whole[name][:, :1]} for name in "qk"]
    feeds.append(whole | {"mask": whole["mask"][..., :1]})
    for feed in feeds:
        assert_close(run(lib, **feed), expected(**feed))


def test_hidden_rows_and_nan_stay_in_their_rows():
    feed = inputs(1, 2, 11, 19, 8, 8, 11)
    mask = feed["mask"]
    mask[..., 2, :], mask[..., 3, 1:], mask[..., 5, 18] = -np.inf, -np.inf, np.nan
    assert_close(run(build(attention(feed)), **feed), expected(**feed))


def test_weights_that_are_needed_elsewhere_are_stored():
    x = normal(np.random.default_rng(0), 2, 9, 9)
    data = variable("x", x)
    weights = nn.softmax(nn.batch_matmul(data, data))
    lib = build(nn.batch_matmul(weights, data, transpose_b=False) + weights)
    wanted = softmax(x @ x.mT)
    assert_close(run(lib, x=x), wanted @ x + wanted)


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("unknown", [(), (0, 1, 2)], ids=["fixed", "unknown"])
@pytest.mark.parametrize(("shape", "axes"), [((3, 37, 50), (0, 2, 1)), ((5, 2, 9), (2, 1, 0))])
def test_transposing_copies(shape, axes, unknown, name):
    x = normal(np.random.default_rng(0), *shape)
    lib = build(relay.transpose(-variable("x", x, unknown), axes), name)
    assert "pick" in lib.get_source("tir") or unknown
    np.testing.assert_array_equal(run(lib, x=x), -x.transpose(axes))
