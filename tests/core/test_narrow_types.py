"""Types that are emulated in bit arithmetic, against ml_dtypes and NumPy."""

import operator
import platform

import numpy as np
import pytest
from te_helpers import compiled, elementwise

import tvm
from tvm import relay
from tvm.error import DTypeError
from tvm.ir import intrinsics, scalar
from tvm.runtime.dtype import NARROW, bit_width, convert, widened
from tvm.te.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [(dtype, "llvm") for dtype in NARROW]
if platform.machine() == "x86_64":
    CASES.append(("float16", "llvm -mcpu=x86-64-v2"))
every_type = pytest.mark.parametrize(("dtype", "target"), CASES)


def every_value(dtype):
    return np.arange(1 << bit_width(dtype)).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same(rules, arrays, expected, target, lanes=8):
    """The sign of a zero counts, and the payload of a NaN does not."""
    inputs, outputs = elementwise(rules, arrays)
    evaluated = [evaluate(output, dict(zip(inputs, arrays, strict=True))) for output in outputs]
    for results in (compiled(rules, arrays, lanes, target), evaluated):
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype == wanted.dtype
            a, b = (widened(each).astype("float64") for each in (result, wanted))
            np.testing.assert_array_equal(a, b)
            np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[b == 0]))


@pytest.mark.parametrize("lanes", [1, 8])
@every_type
def test_every_code_widens(dtype, target, lanes):
    values, goals = every_value(dtype), ["float32", "float64", "bool", "bfloat16"]
    rules = [lambda x, goal=goal: x.astype(goal) for goal in goals]
    assert_same(rules, [values], [widened(values).astype(goal) for goal in goals], target, lanes)


@every_type
def test_rounding_at_and_beside_every_tie(dtype, target):
    exact = np.unique(every_value(dtype).astype("float32"))
    ties = exact[1:] / 2 + exact[:-1] / 2
    x = np.concatenate([exact, ties, exact * 1.04, exact * 1.3, exact * 2, [np.inf, np.nan, 0]])
    x = np.concatenate([x, -x]).astype("float32")
    x = np.concatenate([x, np.nextafter(x, np.float32(0)), np.nextafter(x, x * 2)])
    assert_same([lambda x: x.astype(dtype)], [x], [x.astype(dtype)], target)


@every_type
def test_arithmetic_widens_and_rounds(dtype, target):
    a, b = np.random.default_rng(0).choice(every_value(dtype), (2, 1003))
    table = {each: each for each in (operator.add, operator.mul, operator.lt, operator.eq)}
    table[lambda a, b: intrinsics.absolute(a)] = lambda a, b: abs(a)
    table[lambda a, b: scalar.select(a < b, a, 1)] = lambda a, b: np.where(a < b, a, 1)
    results = [rule(widened(a), widened(b)) for rule in table.values()]
    expected = [each if each.dtype == bool else each.astype(dtype) for each in results]
    assert_same(list(table), [a, b], expected, target)


def test_float64_is_rounded_once():
    ties = 1 + np.arange(1, 40, 2) * 2.0**-8
    (up,) = compiled([lambda x: x.astype("bfloat16")], [ties + 1e-12])
    np.testing.assert_array_equal(up.astype("float64"), ties + 2.0**-8)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4"])
def test_a_saved_model_takes_returns_and_holds_them(dtype, tmp_path):
    x, w = np.random.default_rng(0).integers(-3, 4, (2, 5, 7)).astype(dtype)
    data, weight = (
        relay.var("x", shape=[relay.Any(), 7], dtype=dtype),
        relay.var("w", shape=[5, 7], dtype=dtype),
    )
    result = relay.max(relay.concatenate([data, weight], 0), axis=0)
    relay.build(tvm.IRModule.from_expr(result), params={"w": w}).export_library(tmp_path / "m.tar")
    module = tvm.runtime.load_module(tmp_path / "m.tar")["default"](tvm.cpu())
    module.run(x=x)
    assert module.get_output(0).dtype == dtype
    expected = widened(np.concatenate([x, w])).max(0)
    np.testing.assert_array_equal(widened(module.get_output(0).numpy()), expected)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (8, "int4"),
        (-1, "uint2"),
        (1e3, "float8_e4m3fn"),
        (1e6, "float8_e5m2"),
        (50.0, "float4_e2m1fn"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(value, dtype):
    assert convert(np.array([1]), dtype, "x").dtype == dtype
    with pytest.raises(DTypeError, match="cannot hold"):
        convert(np.array([value]), dtype, "x")
