"""A compiled script gives what Python gives when it runs the same function on NumPy arrays."""

import numpy as np
import pytest
from te_helpers import call

import tvm
from tvm import te
from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.te.hybrid import functions, script
from tvm.tir.op import FUNCTIONS

X = np.random.default_rng(0).uniform(-2, 2, (5, 8)).astype("float32")
COUNTS = np.int32([6, 27, 1, 9])
GAIN = 3


@script
def outer_sums(x):
    rows, columns = output_tensor((x.shape[0],), x.dtype), output_tensor((8,), "float32")
    for i in parallel(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total += sigmoid(x[i, j]) * GAIN
        rows[i] = total
    for i in range(len(x) - 1, -1, -2):
        for j in vectorize(8):
            columns[j] = max(columns[j], x[i, j], -1.0)
    return rows, columns


@script
def classify(x):
    out = output_tensor(x.shape, "int32")
    for i in range(x.shape[0]):
        for j in unroll(8):
            if j > 0 and x[i, j - 1] > x[i, j]:
                kind = 1
            elif not -1 < x[i, j] < 1 or i == 3:
                kind = 2 if j % 2 == 0 else 3
            else:
                kind = int64(x[i, j] * 10)
            out[i, j] = kind
    return out


@script
def collatz(starts):
    out = output_tensor(starts.shape, "int64")
    for i in bind("threadIdx.x", starts.shape[0]):
        n, steps = starts[i], 0
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        out[i] = steps
    return out


@script
def doubled(vector):
    out = output_tensor(vector.shape, vector.dtype)
    for i in range(vector.shape[0]):
        out[i] = vector[i] * 2
    return out


@script
def fibonacci(seeds):
    out, pair, weights = (
        output_tensor((4,), "int32"),
        allocate((2,), "int32", "local"),
        (5, 7, 1, 2),
    )
    twice = doubled(seeds)
    pair[0], pair[1] = twice[0], twice[1]
    for i in range(4):
        pair[0], pair[1] = pair[1], pair[0] + pair[1]
        out[i] = pair[0] * weights[i]
    for i in const_range(1, 3):
        out[i] -= i
    return out


@script
def multiply(value, *, by=2):
    """It hides the scalar function of this name."""
    return value * by


@script
def calls_in_conditions(x):
    out, n = output_tensor((8,), "int32"), 0
    while multiply(x[n]) > 3:
        n += 1
    for i in range(6):
        if i < 4 and multiply(x[i], by=5) > 4:
            out[i] = multiply(x[i + 1]) if i < 3 else n
    out[6], out[7] = x[0] or 7, x[0] - 6 or max(out.shape)
    return out


@script
def reuses_names(x):
    out, twice = output_tensor((4,), "int32"), 0
    for i in const_range(2):
        out[i] = 1
    for j in vectorize(4):
        twice = x[j] * 2
        out[j] += twice
    for j in range(4):
        for i in const_range(2):
            out[i] += 1
        if x[j] > 5:
            for i in range(3):
                out[j] += x[i]
    return out


@script
def fractions(x):
    out = output_tensor((4,), "float32")
    for i in range(4):
        out[i] = x[i] * (1 / 2) + i / 4 + x[i] / 5 + 10**-1
    return out


@script
def scalar_functions(x):
    out, n, v = output_tensor((6,), "float32"), x[1], float32(x[0]) / 8
    out[0], out[1] = sin(v) + erf(v) + log2(v), exp10(v) + nearbyint(v * 6)
    out[2], out[3] = truncdiv(-n, 4) * truncmod(-n, 4), floordiv(-n, 4) * floormod(-n, 4)
    out[4], out[5] = (
        clz(n) + shift_left(n, 2),
        if_then_else(any(n < 0, v > 0), max_value("int8"), 0),
    )
    return out


def compiled(function, data, symbolic=False, shapes=None):
    x = te.placeholder((te.var("n"), *data.shape[1:]) if symbolic else data.shape, data.dtype)
    outputs = result if isinstance(result := function(x), list) else [result]
    built = tvm.build(te.create_schedule(outputs[0].op), [x, *outputs])
    return call(built, [data], *(shapes or ((y.shape, y.dtype) for y in outputs)))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("function", "data"), [
    (outer_sums, X), (classify, X), (collatz, COUNTS), (fibonacci, COUNTS), (fractions, COUNTS),
    (calls_in_conditions, COUNTS), (reuses_names, COUNTS), (scalar_functions, COUNTS),
])  # fmt: skip
def test_script(function, data, symbolic):
    expected = result if isinstance(result := function(data), tuple) else [result]
    results = compiled(function, data, symbolic, [(y.shape, y.dtype) for y in expected])
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True)


def test_a_tensor_may_be_passed_by_name():
    (result,) = compiled(lambda x: doubled(vector=x), COUNTS)
    np.testing.assert_array_equal([result, doubled(vector=COUNTS)], [2 * COUNTS] * 2)


def test_python_has_every_scalar_function():
    assert FUNCTIONS.keys() <= functions._IN_NUMPY.keys()


@script
def asserts(x):
    out = output_tensor((1,), "int32")
    assert x[0] < 5, "a {small} first element"
    return out


@script
def writes_outside(x):
    out = output_tensor((4,), "int32")
    out[x[1]] = 1
    return out


@script
def reads_outside(x):
    out = output_tensor((1,), "int32")
    out[0] = x[-x[0]]
    return out


@script
def sized_by_data(x):
    length = x[0]
    return output_tensor((length,), "int32")


@script
def returns_early(x):
    out = output_tensor((1,), "int32")
    if x[0] > 0:
        return out
    return out


@script
def changes_type(x):
    total = 0
    for i in range(4):
        total += x[i] * 0.5


@pytest.mark.parametrize(("function", "error", "message"), [
    (asserts, ShapeError, "a {small} first element"),
    (writes_outside, ShapeError, r"within shape \[4\]\n.*\[27\]"),
    (reads_outside, ShapeError, r"\[-6\]"),
    (sized_by_data, UnsupportedError, "does not follow from shapes"),
    (returns_early, UnsupportedError, r"return out\n.*test_hybrid_script.py:\d+"),
    (changes_type, DTypeError, "an integer, as total was"),
    (script(lambda x: x), UnsupportedError, "defined by def"),
])  # fmt: skip
def test_a_bad_script_raises(function, error, message):
    with pytest.raises(error, match=message):
        compiled(function, COUNTS)
