"""Each scalar operation on each element type: compiled code and the evaluator against NumPy."""

import math
import operator
from functools import partial

import numpy as np
import pytest
from te_helpers import call, compiled, elementwise

import tvm
from tvm import te
from tvm.error import DTypeError, ShapeError
from tvm.ir import intrinsics, scalar
from tvm.runtime import dtype as dtypes
from tvm.te.evaluate import NotEvaluable, evaluate

DTYPES = [dtype for dtype in dtypes.DTYPES if dtype not in dtypes.NARROW]
FLOATS = [dtype for dtype in DTYPES if "float" in dtype]
INTEGERS = [dtype for dtype in DTYPES if "int" in dtype]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, 0.25, 0.5, 1, 1.5, 2.5, 3, 7.75, 100, info.max, info.smallest_subnormal, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    return np.array(values + [-1, -2, -7, info.min + 1, info.min] * (info.min < 0), dtype)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype))]


def assert_all_agree(table, arrays, lanes, rtol=0):
    """`table` maps a name to our rule and NumPy's."""
    rules = [rule for rule, _ in table.values()]
    inputs, outputs = elementwise(rules, arrays)
    for name, output, result in zip(table, outputs, compiled(rules, arrays, lanes), strict=True):
        expected = np.asarray(table[name][1](*arrays)).astype(output.dtype)
        evaluated = evaluate(output, dict(zip(inputs, arrays, strict=True)))
        for source, got in (("compiled", result), ("evaluated", evaluated)):
            if rtol:
                tiny = np.finfo(got.dtype).smallest_normal
                np.testing.assert_allclose(got, expected, rtol, tiny, err_msg=f"{name} {source}")
            else:
                np.testing.assert_array_equal(got, expected, f"{name} {source}", strict=True)


def both(*names):
    return {name: (getattr(operator, name),) * 2 for name in names}


def truncating_division(a, b):
    """A zero divisor gives 0, and the lowest integer over -1 wraps."""
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    quotients = [y and abs(x) // abs(y) * (1 if x * y > 0 else -1) for x, y in pairs]
    return np.array([q % 2**64 for q in quotients], "uint64")


EVERY_TYPE = {
    **both("add", "mul", "lt", "le", "gt", "ge", "eq", "ne"),
    "min": (scalar.minimum, np.minimum),
    "max": (scalar.maximum, np.maximum),
    "abs": (lambda a, b: intrinsics.absolute(a), lambda a, b: abs(a)),
    "select": (lambda a, b: scalar.select(a, b, a), lambda a, b: np.where(a, b, a)),
    "branch": (lambda a, b: te.if_then_else(a, b, a), lambda a, b: np.where(a, b, a)),
}
BITS = {**both("and_", "or_", "xor"), "invert": (lambda a, b: ~a,) * 2}
NUMBERS = {
    **both("sub", "mod"),
    "negate": (lambda a, b: -a,) * 2,
    "remainder": (partial(scalar.binary, "mod"), np.fmod),
    "at most 2": (lambda a, b: scalar.minimum(2, a), lambda a, b: np.minimum(2, a)),
    "at least 0": (lambda a, b: scalar.maximum(a, 0), lambda a, b: np.maximum(a, 0)),
}
INTEGER = {
    **both("floordiv", "lshift", "rshift"),
    "div": (operator.truediv, truncating_division),
    "by 3": (lambda a, b: a // 3 + a % 3,) * 2,
    "by 0": (lambda a, b: a // 0 + a % 0,) * 2,
    "out of range": (lambda a, b: (a < 300) ^ (b > -1),) * 2,
}
FLOAT = {
    **both("truediv"),
    "floordiv": (operator.floordiv, lambda a, b: np.floor(a / b)),  # As in TVM 0.19.
    "nan bound": (lambda a, b: scalar.maximum(a, math.nan), lambda a, b: a + np.nan),
}


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic(dtype, lanes):
    table = EVERY_TYPE | (FLOAT if dtype in FLOATS else BITS)
    table |= (NUMBERS if dtype != "bool" else {}) | (INTEGER if dtype in INTEGERS else {})
    assert_all_agree(table, pairs(dtype), lanes)


def castable(source, goal):
    """A float outside an integer type's range has no defined value there."""
    values = samples(source)
    if source in FLOATS and goal in INTEGERS:
        whole, info = np.trunc(values.astype("float64")), np.iinfo(goal)
        values = np.where((whole >= info.min) & (whole <= info.max), values, 0)
    return values


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("source", DTYPES)
def test_casts(source, lanes):
    table = {
        goal: (lambda *x, i=i, goal=goal: x[i].astype(goal),) * 2 for i, goal in enumerate(DTYPES)
    }
    assert_all_agree(table, [castable(source, goal) for goal in DTYPES], lanes)


def test_float64_rounds_to_float16_once():
    ties = 1 + np.arange(1, 40, 2) * 2.0**-11
    x = np.concatenate([ties, ties + 1e-12, ties - 1e-12, -ties - 1e-12, [65519.99999, 1e300]])
    assert_all_agree({"cast": (lambda a: a.astype("float16"),) * 2}, [x], 4)


def reference(name):
    special = {
        "erf": np.vectorize(math.erf),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "nearbyint": np.rint,
        "round": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
    }
    return lambda x: (special.get(name) or getattr(np, name))(x.astype("float64"))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(dtype, lanes):
    names = (*intrinsics.FUNCTIONS, *intrinsics.ROUNDINGS)
    table = {name: (partial(intrinsics.function, name), reference(name)) for name in names}
    rtol = 8 * np.finfo(dtype).eps
    assert_all_agree(table, [samples(dtype)], lanes, rtol)
    assert_all_agree({"pow": (te.power, np.power)}, pairs(dtype), lanes, rtol)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_power(dtype):
    cases = [(2, 6, 64), (-3, 3, -27), (0, 0, 1), (0, 64, 0), (1, 100, 1), (-1, 127, -1)]
    cases += [(2, -1, 0), (-1, -3, -1), (-1, -2, 1), (1, -5, 1)]
    cases += [(n, m, np.power(np.array(n, dtype), m)) for n in (2, 3, -5) for m in (63, 64, 101)]
    base, exponent, expected = np.array(cases, dtype).T.copy()
    assert_all_agree({"pow": (te.power, lambda *_: expected)}, [base, exponent], 4)


@pytest.mark.parametrize(("rule", "dtype"), [(te.exp, "int32"), (lambda x: x & x, "float32")])
def test_an_operation_refuses_the_wrong_type(rule, dtype):
    with pytest.raises(DTypeError, match=dtype):
        elementwise([rule], [samples(dtype)])


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("combiner", "numpy", "dtype"), [
    ("add", np.add, "int8"), ("add", np.add, "bool"), ("mul", np.multiply, "int64"),
    ("min", np.minimum, "uint8"), ("max", np.maximum, "int16"), ("max", np.maximum, "uint64"),
    ("min", np.minimum, "float32"), ("max", np.maximum, "float64"), ("max", np.maximum, "float16"),
    ("and", np.bitwise_and, "bool"), ("or", np.bitwise_or, "bool"),
    ("and", np.bitwise_and, "int32"),
])  # fmt: skip
def test_reductions(combiner, numpy, dtype, vectorized):
    data = np.random.default_rng(0).choice(samples(dtype), (40, 7))
    x, k = te.placeholder(data.shape, dtype), te.reduce_axis((0, 7))
    y = te.compute(40, lambda i: te.reduce(combiner, x[i, k], k))
    schedule = te.create_schedule(y)
    if vectorized:
        schedule[y].vectorize(schedule[y].split(k, 4)[1])
    expected = numpy.reduce(data, 1, dtype)
    np.testing.assert_array_equal(
        call(tvm.build(schedule, [x, y]), [data], (40, dtype))[0], expected
    )
    np.testing.assert_array_equal(evaluate(y, {x: data}), expected)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_failed_check_quotes_the_value(lanes):
    def rule(x):
        return intrinsics.checked(x, x < 5, "below 5", "{0}", x)

    data = np.array([1, 2, 3, 4, 0, 9])
    (x,), (y,) = elementwise([rule], [data])
    for run in (lambda: compiled([rule], [data], lanes), lambda: evaluate(y, {x: data})):
        with pytest.raises(ShapeError, match="expected: below 5\n  got:      9"):
            run()


def test_an_integer_condition_guards_a_read():
    x = te.placeholder(4)
    y = te.compute(4, lambda i: te.if_then_else(i, x[i - 1], 0.0))
    assert y.body.op == "if_then_else"


def test_the_evaluator_declines_sizes_that_it_does_not_know():
    x, n = te.placeholder(8), te.var()
    k = te.reduce_axis((0, n))
    for y in (te.compute((), lambda: te.sum(x[k], k)), te.compute(4, lambda i: x[i + n % 4])):
        with pytest.raises(NotEvaluable):
            evaluate(y, {x: np.zeros(8, "float32")})
