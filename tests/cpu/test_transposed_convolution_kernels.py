"""Transposed convolutions by phases, against the definition in NumPy."""

import itertools

import numpy as np
import pytest
from cpu_models import MACHINES, assert_close, build, normal, relu, run, variable

from tvm import relay


def spread(x, w, strides, padding, dilation, groups, extra):
    """In float64, on x[N, C, ...] and w[C, O / groups, ...]."""
    strides, dilation, sizes = np.array(strides), np.array(dilation), np.array(x.shape[2:])
    full = (sizes - 1) * strides + (np.array(w.shape[2:]) - 1) * dilation + 1 + extra
    total = np.zeros((len(x), groups, w.shape[1], *full))
    x = x.reshape(len(x), groups, -1, *sizes).astype(float)
    w = w.reshape(groups, -1, *w.shape[1:])
    for tap in itertools.product(*map(range, w.shape[3:])):
        window = map(slice, tap * dilation, tap * dilation + (sizes - 1) * strides + 1, strides)
        total[..., *window] += np.einsum("ngc...,gco->ngo...", x, w[..., *tap])
    befores, afters = np.reshape(padding, (2, -1))
    return total.reshape(len(x), -1, *full)[..., *map(slice, befores, full - afters)]


def check(x, w, strides, padding, dilation, groups, extra, name, unknown):
    layer = getattr(relay.nn, f"conv{x.ndim - 2}d_transpose")
    data = variable("x", x, unknown)
    y = layer(data, relay.const(w), strides, padding, dilation, groups, output_padding=extra)
    expected = spread(x, w, strides, padding, dilation, groups, extra)
    shift = normal(np.random.default_rng(1), *expected.shape[1:])
    assert_close(run(build(relu(y + relay.const(shift)), name), x=x), relu(expected + shift))


CASES = {
    "vocoder": ((1, 32, 21), (32, 16, 16), [8], [4, 4], [1], 1, [0]),
    "overlap-add": ((2, 22, 30), (22, 1, 20), [5], [0, 0], [1], 1, [0]),
    "depthwise": ((1, 20, 9), (20, 1, 3), [2], [1, 1], [1], 20, [1]),
    "decoder": ((1, 48, 12, 12), (48, 32, 4, 4), [2, 2], [1, 1, 1, 1], [1, 1], 1, [0, 0]),
    "to-colours": ((1, 16, 5, 6), (16, 3, 3, 3), [2, 2], [1, 1, 1, 1], [1, 1], 1, [1, 1]),
    "gaps": ((1, 4, 3, 5), (4, 3, 2, 1), [3, 2], [0, 0, 0, 0], [1, 1], 2, [2, 0]),
    "one-pixel": ((2, 5, 1, 1), (5, 7, 3, 2), [4, 4], [1, 0, 1, 0], [1, 1], 1, [0, 0]),
    "volume": ((1, 3, 2, 3, 4), (3, 5, 2, 2, 3), [2, 2, 1], [0] * 6, [1, 1, 2], 1, [0] * 3),
}


@pytest.mark.parametrize("unknown", [(), (0, 2)], ids=["fixed", "unknown"])
@pytest.mark.parametrize(
    ("case", "name"), list(zip(CASES.values(), itertools.cycle(MACHINES))), ids=list(CASES)
)
def test_layer(case, name, unknown):
    rng = np.random.default_rng(0)
    check(normal(rng, *case[0]), normal(rng, *case[1]), *case[2:], name, unknown)


@pytest.mark.parametrize("seed", range(12))
def test_any_geometry(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation, groups = map(int, rng.integers(1, [8, 6, 4, 3]))
    padding, extra = rng.integers(0, 3, 2).tolist(), int(rng.integers(stride))
    x, w = normal(rng, 2, 4, 6), normal(rng, 4, 3, size)
    check(x, w, [stride], padding, [dilation], groups, [extra], "avx2", [2][: seed % 2])
