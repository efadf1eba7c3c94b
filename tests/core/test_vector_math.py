"""Our float32 approximations, against float64."""

import math
import platform
from functools import partial

import numpy as np
import pytest
from te_helpers import compiled

from tvm.ir.intrinsics import function, power

TINY = np.finfo("float32").smallest_normal
# The reference, and the most error allowed in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 2),
    "log": (np.log, 3),
    "log1p": (np.log1p, 3),
    "sin": (np.sin, 3),
    "cos": (np.cos, 3),
    "atan": (np.arctan, 3),
    "tanh": (np.tanh, 7),
    "erf": (np.vectorize(math.erf), 7),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4),
}
# Without FMA, each step of a polynomial rounds twice.
TARGETS = ["llvm", *["llvm -mcpu=x86-64"] * (platform.machine() == "x86_64")]


def across_float32():
    """Every exponent and sign, and densely where the functions bend, saturate or overflow."""
    everywhere = np.arange(0, 2**32, 20011).astype("uint32").view("float32")
    edges = [0, np.inf, np.nan, 1, TINY, 1e-45, np.finfo("float32").max, 3.92, 9.02, 88.72283, 104]
    spans = [np.linspace(*ends, 100_001) for ends in [(-105, 105), (-10, 10), (0.5, 2)]]
    return np.concatenate([everywhere, np.hstack([*spans, edges, np.negative(edges)]).astype("f4")])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_error_in_ulp(name, target):
    x, (reference, bound) = across_float32(), FUNCTIONS[name]
    (result,) = compiled([partial(function, name)], [x], target=target)
    exact = reference(x.astype("float64"))
    rounded = exact.astype("float32")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    unit = np.spacing(np.minimum(abs(rounded), np.float32(3e38)))
    if name == "sigmoid":  # Its subnormal results may be zero.
        unit[rounded < TINY] = TINY
    errors = (abs(result - exact) / unit)[finite]
    assert errors.max() <= bound, x[finite][errors.argmax()]


@pytest.mark.parametrize("target", TARGETS)
@np.errstate(all="ignore")
def test_power(target):
    rng = np.random.default_rng(0)
    edges = [0, -0.0, 1, -1, 2, -3, 0.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]
    bases = np.exp(rng.standard_normal(1 << 16) * 10 ** rng.uniform(-6, 1.3, 1 << 16))
    x = np.float32([*bases, *np.repeat(edges, len(edges))])
    y = np.float32([*rng.uniform(-110, 95, len(bases)) / np.log(bases), *edges * len(edges)])
    (result,) = compiled([power], [x, y], target=target)
    exact = np.power(x.astype("float64"), y).astype("float32")
    np.testing.assert_allclose(result, exact, rtol=4e-7, atol=3e-45)


@pytest.mark.parametrize(("name", "x", "expected"), [
    ("exp", [0, -0.0, -np.inf, np.inf, 89, -105], [1, 1, 0, np.inf, np.inf, 0]),
    ("log", [1, 0, -0.0, np.inf], [0, -np.inf, -np.inf, np.inf]),
    ("tanh", [0, -0.0, np.inf, -np.inf, 1e30, -20], [0, -0.0, 1, -1, 1, -1]),
    ("erf", [0, -0.0, np.inf, -np.inf, 1e30, -5], [0, -0.0, 1, -1, 1, -1]),
    ("sigmoid", [0, np.inf, -np.inf, 100, -200], [0.5, 1, 0, 1, 0]),
])  # fmt: skip
@pytest.mark.parametrize("lanes", [1, 4])
def test_exact_values_and_signed_zeros(name, x, expected, lanes):
    (result,) = compiled([partial(function, name)], [np.float32(x)], lanes)
    assert result.tobytes() == np.float32(expected).tobytes()
