"""Kernels that depend on the values of their weights, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from cpu_models import assert_close, build, convolve, normal, relu, run, silu, variable

from tvm import relay

RNG = np.random.default_rng(0)


def product(x, w, unknown=(), name="avx512"):
    """x @ w, and whether the kernel pairs its terms."""
    lib = build(relay.nn.matmul(variable("x", x, unknown), relay.const(w)), name)
    return run(lib, x=x), "states" in lib.get_source("tir")


def assert_accurate(actual, x, w):
    """As a plain sum is: each element, beside the sizes of its own terms."""
    x, w = x.astype(float), w.astype(float)
    assert (abs(actual - x @ w) <= 2e-6 * (abs(x) @ abs(w))).all()


@pytest.mark.parametrize("unknown", [(), (0,)], ids=["fixed", "unknown"])
@pytest.mark.parametrize("sizes", [(30, 301, 250), (999, 96, 192), (45, 2500, 200)])
def test_paired_products(sizes, unknown):
    x, w = normal(RNG, *sizes[:2]), normal(RNG, *sizes[1:])
    actual, is_paired = product(x, w, unknown)
    assert is_paired
    assert_accurate(actual, x, w)


def scales(count, digits):
    return np.float32(10 ** RNG.uniform(-digits, digits, count))


def test_pairing_is_accurate_at_every_scale():
    x, w, features = normal(RNG, 60, 1024), normal(RNG, 1024, 240), scales(1024, 5)
    x[:20], w[:, :100] = abs(x[:20]) + 3, abs(w[:, :100])
    x[20:30] *= RNG.random((10, 1024)) < 0.05
    x[30], w[:, 7], w[11] = 0, 0, 0
    x, w = x * features * scales(60, 20)[:, None], w / features[:, None] * scales(240, 4)
    actual, is_paired = product(x, w)
    assert is_paired
    assert_accurate(actual, x, w)


def test_a_row_that_is_not_finite_disturbs_no_other():
    x, w = normal(RNG, 40, 256), normal(RNG, 256, 240)
    clean, _ = product(x, w)
    x[3, 5], x[4, 255], x[20, 0] = np.inf, np.nan, -np.inf
    actual, _ = product(x, w)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual[[3, 4, 20]], (x @ w)[[3, 4, 20]])
    np.testing.assert_array_equal(*(np.delete(each, [3, 4, 20], 0) for each in (actual, clean)))


@pytest.mark.parametrize("kind", ["banded", "identity", "infinite"])
def test_uneven_weights_are_multiplied_plainly(kind):
    x, w = abs(normal(RNG, 40, 256)) * scales(256, 6), abs(normal(RNG, 256, 240))
    if kind == "infinite":
        w[101, 33] = np.inf
    else:
        w *= abs(np.subtract.outer(range(256), range(240))) < (9 if kind == "banded" else 1)
    actual, is_paired = product(x, w)
    assert not is_paired
    np.testing.assert_allclose(actual, x.astype(float) @ w, rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "activation"),
    [
        ((288, 72, 1, 1), {"strides": 2}, silu),
        ((240, 32, 2, 3), {"padding": 1, "strides": 3}, relu),
    ],
)
def test_paired_convolutions(shape, options, activation):
    x, w = normal(RNG, 2, shape[1], 17, 19), normal(RNG, *shape)
    y = relay.nn.conv2d(variable("x", x, (0, 3)), relay.const(w), **options)
    lib = build(activation(y), "avx512")
    assert "states" in lib.get_source("tir")
    assert_close(run(lib, x=x), activation(convolve(x, w, **options)))


@pytest.mark.parametrize("name", ["avx2", "avx512"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_weights_born_in_16_bits_are_stored_so_and_lose_nothing(dtype, name):
    x, w = normal(RNG, 3, 200), normal(RNG, 200, 256).astype(dtype).astype("float32")
    sizes = []
    for change in (0, 2.0**-20):
        w[123, 45] += change
        lib = build(relay.nn.matmul(variable("x", x, (0,)), relay.const(w.copy())), name)
        sizes.append(lib.constants.nbytes)
        assert_accurate(run(lib, x=x), x, w)
    assert sizes[0] < 0.55 * sizes[1]


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_a_long_sum_in_pieces(name):
    x, w = normal(RNG, 31, 5003), normal(RNG, 5003, 70)
    assert_accurate(product(x, w, name=name)[0], x, w)
