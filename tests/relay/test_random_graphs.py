"""Random graphs through the whole pipeline, against NumPy."""

from random import Random

import numpy as np
import pytest
from graph_helpers import assert_close, instance, outputs, random

from tvm import relay
from tvm.relay import const, nn


def convolve(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwab,ocab->nohw", windows, w)


def random_step(rng, values):
    """One more (expression, array), computed from `values`. All have four axes."""
    x, a = rng.choice(values[-3:])
    axis, order = rng.randrange(4), rng.sample(range(4), 4)
    y, b = rng.choice(
        [v for v in values if all(map(lambda n, m: m in (1, n), a.shape, v[1].shape))]
    )
    z, c = rng.choice([v for v in values if v[1].shape == a.shape])
    vector = random(a.shape[axis], *[1] * (3 - axis))
    kernel, matrix = random(rng.randint(1, 9), a.shape[1], 3, 3) / 4, random(5, a.shape[3]) / 2
    width = [(rng.randrange(2), rng.randrange(2)) for _ in range(4)]
    begin, step = rng.randrange(a.shape[axis]), rng.choice([1, 2])
    cut = (slice(None),) * axis + (slice(begin, None, step),)
    return rng.choice([
        *[lambda: (nn.conv2d(x, const(kernel), padding=1), convolve(a, kernel))] * 3,
        lambda: (nn.dense(x, const(matrix)), a @ matrix.T),
        lambda: (nn.relu(x), np.maximum(a, 0)),
        lambda: (relay.tanh(x), np.tanh(a)),
        lambda: (y - x, b - a),
        lambda: (x * relay.tanh(y), a * np.tanh(b)),
        lambda: (x * const(vector), a * vector),
        lambda: (const(vector) + x, vector + a),
        lambda: (relay.transpose(x, order), a.transpose(order)),
        lambda: (relay.reshape(x, [0, -3, -4, 1, -1]), a.reshape(len(a), -1, 1, a.shape[3])),
        lambda: (relay.mean(x, axis, True), a.mean(axis, keepdims=True)),
        lambda: (relay.expand_dims(relay.max(x, axis), 1), np.expand_dims(a.max(axis), 1)),
        lambda: (nn.log_softmax(x, axis), a - np.logaddexp.reduce(a, axis, keepdims=True)),
        lambda: (relay.concatenate([x, z], axis), np.concatenate([a, c], axis)),
        lambda: (relay.split(x, [begin], axis)[1], np.split(a, [begin], axis)[1]),
        lambda: (relay.strided_slice(x, [begin], [2**31], [step], [axis]), a[cut]),
        lambda: (relay.reverse(x, axis), np.flip(a, axis)),
        lambda: (nn.pad(x, width), np.pad(a, width)),
    ])()  # fmt: skip


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    rng = Random(seed)
    data = random(*(rng.randint(1, 7) for _ in range(4)))
    shape = [relay.Any() if seed % 2 and rng.random() < 0.5 else size for size in data.shape]
    values = [(relay.var("x", shape=shape), data)]
    for _ in range(12):
        values.append(random_step(rng, values))
    graphs, expected = zip(values[-1], values[-2], rng.choice(values), strict=True)
    assert_close(outputs(instance(relay.Tuple(graphs)), x=data), expected)
