import numpy as np
import pytest
from cpu_models import (
    MACHINES,
    assert_close,
    build,
    convolve,
    kernels,
    normal,
    relu,
    run,
    silu,
    variable,
)

from tvm import relay
from tvm.topi.cpu.cook_toom import most_outputs, transforms

CONVOLUTIONS = {1: relay.nn.conv1d, 2: relay.nn.conv2d, 3: relay.nn.conv3d}


def check(data, weight, options, name="avx2", unknown=(), activation=relu, constant=True):
    """A convolution with a bias, a residual and an activation. Returns its loops."""
    rng = np.random.default_rng(0)
    x, w = normal(rng, *data), normal(rng, *weight) / np.float32(np.sqrt(np.prod(weight[1:])))
    plain = convolve(x, w, **options)
    bias, skip = normal(rng, weight[0], *[1] * (x.ndim - 2)), normal(rng, *plain.shape)
    inputs = {"x": x, "skip": skip} | ({} if constant else {"w": w})
    y = CONVOLUTIONS[x.ndim - 2](
        variable("x", x, unknown), relay.const(w) if constant else variable("w", w), **options
    )
    lib = build(activation(y + relay.const(bias) + variable("skip", skip, unknown)), name)
    assert_close(run(lib, **inputs), activation(plain + bias + skip))
    return lib.get_source("tir")


@pytest.mark.parametrize("unknown", [(), (0, 2, 3)], ids=["fixed", "unknown"])
@pytest.mark.parametrize(("data", "weight", "options", "is_winograd"), [
    ((1, 32, 30, 27), (48, 32, 3, 3), {"padding": 1}, True),  # shared-patches
    ((2, 37, 45, 41), (43, 37, 3, 3), {"padding": (0, 2, 1, 0)}, True),  # private-patches
    ((1, 24, 21, 22), (32, 24, 5, 5), {"padding": 2}, True),  # 5x5
    ((1, 96, 47, 48), (96, 96, 3, 3), {"padding": 1, "strides": 2}, True),  # strided
    ((1, 3, 101, 96), (64, 3, 7, 7), {"padding": 3, "strides": 2}, True),  # stem
    ((1, 128, 17, 17), (128, 128, 1, 3), {"padding": (0, 1, 0, 1)}, True),  # 1x3
    ((2, 19, 9, 7), (21, 19, 1, 1), {}, False),  # pointwise
    ((1, 48, 31, 29), (48, 48, 3, 3), {"dilation": (2, 3), "padding": 2}, True),  # dilated
    ((1, 8, 15, 15), (16, 8, 3, 3), {"dilation": 2, "strides": 2}, False),
    ((2, 24, 9, 9), (1, 24, 3, 3), {"padding": 1}, False),  # one-column
    ((1, 3, 32, 32), (40, 3, 8, 8), {"strides": 8}, False),  # patches
    ((1, 24, 9, 9), (36, 4, 3, 3), {"groups": 6, "padding": 1}, False),  # grouped
    ((1, 5, 9, 9), (10, 1, 3, 3), {"groups": 5}, False),  # multiplier
    ((2, 43, 19, 23), (43, 1, 3, 3), {"groups": 43, "padding": 1}, False),  # depthwise
    ((1, 32, 70, 70), (32, 1, 5, 5), {"groups": 32, "padding": 2, "strides": 2}, False),
    ((1, 8, 5, 60), (8, 1, 3, 3), {"groups": 8, "padding": 30, "dilation": 30}, False),
])  # fmt: skip
def test_two_dimensions(data, weight, options, is_winograd, unknown):
    loops = check(data, weight, options, unknown=unknown)
    assert unknown or ("for patch in" in loops) == is_winograd


@pytest.mark.parametrize("unknown", [(), (0, 2)], ids=["fixed", "unknown"])
@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (5, 2), (7, 1), (7, 12), (11, 5)])
def test_long_signals_are_folded(taps, dilation, unknown):
    options = {"dilation": dilation, "padding": (taps // 2 * dilation, 1)}
    assert "for patch in" in check((2, 64, 701), (72, 64, taps), options, unknown=unknown)


def test_the_algorithm_follows_the_size_at_run_time():
    rng = np.random.default_rng(0)
    w, x = normal(rng, 256, 256, 3, 3), relay.var("x", shape=(relay.Any(), 256, relay.Any(), 64))
    pooled = relay.nn.max_pool2d(x, strides=(32, 32))
    lib = build(relay.nn.conv2d(pooled, relay.const(w), padding=1))
    assert "cost = " in lib.get_source("tir")
    for batch, height in ((1, 1), (1, 400), (5, 450), (0, 5)):
        data = normal(rng, batch, 256, height, 64)
        assert_close(run(lib, x=data), convolve(data[..., ::32, ::32], w, padding=1))


@pytest.mark.parametrize("seed", range(24))
def test_random_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.choice([1, 2, 2, 2, 3]), int(rng.choice([1, 1, 1, 3, 21]))
    depth, outputs = (1, 1) if groups == 21 else rng.integers(1, 70, 2).tolist()
    taps = rng.integers(1, 5, rank)
    options = {
        "strides": rng.choice([1, 1, 2, 3], rank).tolist(),
        "dilation": rng.choice([1, 1, 1, 2], rank).tolist(),
        "padding": rng.integers(0, 3, 2 * rank).tolist(),
        "groups": groups,
    }
    data = [rng.integers(1, 3), depth * groups, *2 * taps + rng.integers(0, 60 // rank, rank)]
    check(
        data,
        [outputs * groups, depth, *taps],
        options,
        name=list(MACHINES)[seed % 3],
        unknown=(0, *range(2, 2 + rank)) if rng.random() < 0.3 else (),
        activation=[relu, silu][seed % 2],
        constant=rng.random() < 0.8,
    )


@pytest.mark.parametrize("name", MACHINES)
def test_winograd_with_a_costly_epilogue(name):
    loops = check((1, 64, 26, 23), (72, 64, 3, 3), {"padding": 1}, name, activation=silu)
    assert "for patch in" in loops


@pytest.mark.parametrize(("name", "data", "wide", "taps", "stride", "activation"), [
    ("avx2", (1, 16, 45, 47), 96, 3, 2, relu),
    ("avx2", (2, 11, 52, 40), 67, 5, 1, silu),
    ("avx512", (1, 24, 33, 35), 144, 3, 1, relu),
    ("neon", (3, 8, 64, 50), 50, 3, 2, silu),
])  # fmt: skip
def test_expansion_and_depthwise_are_one_kernel(name, data, wide, taps, stride, activation):
    rng = np.random.default_rng(0)
    x, bias = normal(rng, *data), normal(rng, wide, 1, 1)
    first, second = normal(rng, wide, data[1], 1, 1), normal(rng, wide, 1, taps, taps)
    options = {"strides": stride, "padding": taps // 2, "groups": wide}
    images = variable("x", x, unknown=[0] * (len(x) > 1))
    y = activation(relay.nn.conv2d(images, relay.const(first)) + relay.const(bias))
    lib = build(activation(relay.nn.conv2d(y, relay.const(second), **options)), name)
    expected = activation(convolve(activation(convolve(x, first) + bias), second, **options))
    assert_close(run(lib, x=x), expected)
    assert sum("conv2d" in kernel for kernel in kernels(lib)) == 1


@pytest.mark.parametrize("groups", [1, 32])
def test_one_build_takes_any_size_and_keeps_samples_apart(groups):
    rng = np.random.default_rng(0)
    w = normal(rng, 32, 32 // groups, 3, 3)
    x = relay.var("x", shape=[relay.Any(), 32, relay.Any(), relay.Any()])
    lib = build(relay.nn.conv2d(x, relay.const(w), padding=1, groups=groups))
    for batch, height, width in [(0, 4, 4), (1, 1, 1), (2, 3, 9), (3, 13, 5), (2, 50, 61)]:
        data = normal(rng, batch, 32, height, width)
        expected = convolve(data, w, padding=1, groups=groups)
        data[:1, 0, 0, 0] = np.nan
        actual = run(lib, x=data)
        assert np.isnan(actual[:1, 0, 0, 0]).all()
        assert_close(actual[1:], expected[1:])


@pytest.mark.parametrize(
    ("taps", "stride"), [(2, 1), (3, 1), (4, 1), (5, 1), (3, 2), (7, 2), (4, 3)]
)
def test_transforms_compute_a_correlation(taps, stride):
    rng = np.random.default_rng(0)
    for outputs in range(2, most_outputs(taps, stride) + 1):
        t = transforms(outputs, taps, stride)
        data, weight = rng.standard_normal(t.inputs), rng.standard_normal(taps)
        actual = t.result @ ((t.weight @ weight) * (t.data @ data))
        np.testing.assert_allclose(actual, np.correlate(data, weight)[::stride], atol=1e-12)


@pytest.mark.parametrize("unknown", [(), (0, 2, 3)], ids=["fixed", "unknown"])
def test_a_spelled_out_group_norm_stays_channels_last(unknown):
    rng = np.random.default_rng(0)
    x, w, gamma, beta = (normal(rng, *s) for s in ((2, 8, 9, 11), (20, 8, 1, 1), (5,), (5,)))
    y = relay.nn.conv2d(variable("x", x, unknown), relay.const(w))
    rows = relay.nn.instance_norm(relay.reshape(y, [0, 5, -1]), *map(relay.const, (gamma, beta)))
    lib = build(relay.reshape(rows, relay.shape_of(y)))
    assert any(name.startswith("tvmgen_group_norm") for name in kernels(lib))
    groups = convolve(x, w).reshape(2, 5, -1)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2)[..., None] + 1e-5)
    assert_close(run(lib, x=x), (standard * gamma[:, None] + beta[:, None]).reshape(2, 20, 9, 11))
