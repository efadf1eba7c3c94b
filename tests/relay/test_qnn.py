"""`relay.qnn` against its definitions, written in NumPy and in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from graph_helpers import active_device

import tvm
from tvm import relay
from tvm.error import DTypeError, ShapeError
from tvm.relay import qnn

fixed_and_unknown = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "unknown"])
SCALES, ZEROS = np.array([0.5, 0.125, 0.3], "float32"), np.array([3, -2, 0], "int32")


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


def run(build, inputs, *constants, dynamic=False, **attributes):
    """With `dynamic`, the first size of each input is unknown."""
    shapes = [[relay.Any() if dynamic else x.shape[0], *x.shape[1:]] for x in inputs]
    names = [f"x{n}" for n in range(len(inputs))]
    params = map(lambda n, s, x: relay.var(n, shape=s, dtype=x.dtype.name), names, shapes, inputs)
    result = build(*params, *map(relay.const, constants), **attributes)
    module = relay.build(tvm.IRModule.from_expr(result))["default"](active_device())
    module.run(**dict(zip(names, inputs, strict=True)))
    return module.get_output(0).numpy()


def assert_equal(actual, expected, dtype):
    np.testing.assert_array_equal(actual, np.asarray(expected).astype(dtype), strict=True)


def saturate(values, dtype):
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max)


def away(x):
    return np.copysign(np.floor(abs(x.astype(float)) + 0.5), x)


@fixed_and_unknown
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize(
    ("scale", "zero"), [(SCALES[0], ZEROS[0]), (SCALES, ZEROS)], ids=["tensor", "channel"]
)
def test_quantize_and_dequantize(scale, zero, dtype, dynamic):
    x = np.append(np.arange(-300, 297) / 4, [1e12, -np.inf, 0]).astype("float32").reshape(-1, 3, 2)
    step, offset = np.reshape(scale, (-1, 1)), np.reshape(zero, (-1, 1))
    q = run(qnn.quantize, [x], scale, zero, axis=1, out_dtype=dtype, dynamic=dynamic)
    assert_equal(q, saturate(away(x / step) + offset, dtype), dtype)
    real = run(qnn.dequantize, [q[:-1]], scale, zero, axis=-2, dynamic=dynamic)
    assert_equal(real, (q[:-1] - offset).astype("float32") * step, "float32")


def test_simulated_quantization():
    x = (np.arange(-300, 300) / 4).astype("float32").reshape(-1, 3)
    q = run(qnn.simulated_quantize, [x], SCALES, ZEROS, out_dtype="uint8")
    assert_equal(q, saturate(away(x / SCALES) + ZEROS, "uint8"), "float32")
    assert_equal(run(qnn.simulated_dequantize, [q], SCALES, ZEROS), (q - ZEROS) * SCALES, "float32")
    assert_equal(run(qnn.simulated_quantize, [x], SCALES, ZEROS, out_dtype="disable"), x, "float32")


@np.vectorize
def rescale(value, scale, new_scale, rounding="UPWARD"):
    exact = int(value) * Fraction(float(scale)) / Fraction(float(new_scale))
    sign = -1 if exact < 0 and rounding == "TONEAREST" else 1
    return sign * math.floor(sign * exact + Fraction(1, 2))


@pytest.mark.parametrize("compute_dtype", ["int64", "float64"])
@pytest.mark.parametrize("rounding", ["UPWARD", "TONEAREST"])
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(SCALES, "int8"), (0.25, "uint8"), (48.0, "int32"), (1e-20, "int8"), (1e20, "int16")],
    ids=str,
)
def test_requantize(scale, dtype, rounding, compute_dtype):
    x, scale = (
        np.append(np.arange(-300, 297), [2**30, -(2**30), 0]).astype("int32").reshape(-1, 3),
        np.float32(scale),
    )
    with qnn.requantize_config(rounding=rounding, compute_dtype=compute_dtype):
        result = run(qnn.requantize, [x], scale, ZEROS, 2.0, 5, out_dtype=dtype, dynamic=True)
    steps = rescale(x - ZEROS, np.minimum(scale, 1e6), 2.0, rounding)
    assert_equal(result, saturate(steps + 5, dtype), dtype)
    assert qnn.op.current_requantize_config().rounding == "UPWARD"


@pytest.mark.parametrize("dtype", ["uint32", "int64"])
def test_integers_that_int32_cannot_hold(dtype):
    x = np.array([2**32 - 9, 2**31 + 515, 515, 0], dtype)
    result = run(qnn.requantize, [x], 2.0**-10, 3, 1.0, 0, out_dtype="int32")
    assert_equal(result, rescale(x.astype(int) - 3, 2.0**-10, 1.0), "int32")
    assert_equal(run(qnn.dequantize, [x], 0.5, 3), (x.astype(int) - 3) / 2, "float32")


def test_a_product_that_int32_cannot_hold():
    x = np.int16([32767, -32768, 5])
    result = run(qnn.mul, [x, x], 2.0**-9, -30000, 2.0**-9, -30000, 1.0, 0)
    assert_equal(result, rescale((x.astype(int) + 30000) ** 2, 2.0**-18, 1.0), "int16")


OPERANDS = pytest.mark.parametrize(
    ("types", "zero", "weight_zero"),
    [
        (("uint8", "int8"), 0, 0),
        (("int8", "int8"), -7, ZEROS),
        (("uint8", "uint8"), 131, 128),
        (("int8", "uint8"), 5, 99),
        (("int8", "int8"), 200, 0),
        (("int16", "int8"), 300, ZEROS),
    ],
    ids=str,
)


@fixed_and_unknown
@OPERANDS
def test_dense(types, zero, weight_zero, dynamic):
    x, w = integers(types[0], 5, 37), integers(types[1], 3, 37)
    result = run(qnn.dense, [x], w, zero, weight_zero, 1.0, 1.0, units=3, dynamic=dynamic)
    assert_equal(result, (x.astype(int) - zero) @ (w.T.astype(int) - weight_zero), "int32")


@fixed_and_unknown
def test_batch_matmul(dynamic):
    x, y = integers("int8", 2, 5, 11), integers("uint8", 2, 7, 11)
    result = run(qnn.batch_matmul, [x, y], -3, 77, 1.0, 1.0, dynamic=dynamic)
    assert_equal(result, (x.astype(int) + 3) @ (y.astype(int) - 77).mT, "int32")


def correlate(x, w, padding):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


@pytest.mark.parametrize(
    ("layouts", "dynamic"), [(("NCHW", "OIHW"), False), (("NHWC", "HWIO"), True)]
)
@OPERANDS
def test_conv2d(types, zero, weight_zero, layouts, dynamic):
    x, w = integers(types[0], 2, 5, 6, 7), integers(types[1], 3, 5, 3, 3)
    order, weight_order = [*map("NCHW".index, layouts[0])], [*map("OIHW".index, layouts[1])]
    result = run(
        *(qnn.conv2d, [x.transpose(order)], w.transpose(weight_order), zero, weight_zero, 1.0, 1.0),
        **{"kernel_size": (3, 3), "channels": 3, "padding": 1, "dynamic": dynamic},
        **{"data_layout": layouts[0], "kernel_layout": layouts[1]},
    )
    expected = correlate(x.astype(int) - zero, w - np.reshape(weight_zero, (-1, 1, 1, 1)), 1)
    assert_equal(result, expected.transpose(order), "int32")


@pytest.mark.parametrize(("zero", "weight_zero"), [(200, 0), (0, 40_000), (-20_000, 20_000)])
def test_a_float_convolution_with_zero_points_beyond_a_byte(zero, weight_zero):
    def build(x, w, scale, *zeros):
        reals = (qnn.dequantize(each, scale, z) for each, z in zip((x, w), zeros, strict=True))
        return relay.nn.conv2d(*reals, padding=1)

    x, w = integers("int8", 1, 3, 5, 5), integers("int8", 2, 3, 2, 2)
    expected = correlate(x.astype(int) - zero, w.astype(int) - weight_zero, 1)
    result = run(build, [x], w, 1.0, zero, weight_zero)
    np.testing.assert_allclose(result, expected, 0, 1e-4 * abs(expected).max())


def test_depthwise_weights_with_a_row_of_multipliers():
    x, w = integers("uint8", 1, 3, 5, 5), integers("int8", 3, 2, 2, 2)
    result = run(qnn.conv2d, [x], w, 9, 0, 1.0, 1.0, kernel_size=(2, 2), channels=6, groups=3)
    parts = [correlate(x[:, [c]].astype(int) - 9, w[c, :, None], 0) for c in range(3)]
    assert_equal(result, np.concatenate(parts, 1), "int32")


@fixed_and_unknown
def test_conv2d_transpose(dynamic):
    x, w = integers("uint8", 2, 5, 4, 4), integers("int8", 5, 3, 3, 3)
    result = run(qnn.conv2d_transpose, [x], w, 100, ZEROS, 1.0, 1.0, strides=2, dynamic=dynamic)
    spread = np.zeros((2, 5, 7, 7), int)
    spread[..., ::2, ::2] = x.astype(int) - 100
    mirrored = (w - ZEROS[:, None, None]).swapaxes(0, 1)[..., ::-1, ::-1]
    assert_equal(result, correlate(spread, mirrored, 2), "int32")


@fixed_and_unknown
@pytest.mark.parametrize("name", ["add", "subtract", "mul"])
def test_arithmetic(name, dynamic):
    a, b = integers("int8", 40, 3), integers("int8", 40, 1)
    result = run(getattr(qnn, name), [a, b], SCALES, ZEROS, 0.25, -9, 2.0, 4, dynamic=dynamic)
    left, right = a - ZEROS, b.astype(int) + 9
    if name == "mul":
        steps = rescale(left * right, SCALES * 0.25, 2.0)
    else:
        steps = getattr(np, name)(rescale(left, SCALES, 2.0), rescale(right, 0.25, 2.0))
    assert_equal(result, saturate(steps + 4, "int8"), "int8")


@fixed_and_unknown
def test_concatenate(dynamic):
    def build(a, b, *values):
        return qnn.concatenate([a, b], values[:2], values[2:4], *values[4:], axis=0)

    a, b = integers("uint8", 4, 9), integers("uint8", 3, 9)
    result = run(build, [a, b], 0.5, 0.75, 10, 128, 0.5, 10, dynamic=dynamic)
    expected = np.concatenate([a, saturate(rescale(b.astype(int) - 128, 0.75, 0.5) + 10, "uint8")])
    assert_equal(result, expected, "uint8")


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh")},
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "leaky_relu": lambda x: np.where(x < 0, x * 0.3, x),
    "avg_pool2d": lambda x: (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3,
}
BUILDERS = {
    "leaky_relu": lambda x, *rest: qnn.leaky_relu(x, 0.3, *rest),
    "avg_pool2d": lambda *args: qnn.avg_pool2d(*args, (3, 1), (1, 1), (0, 0), (1, 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_the_real_values(name):
    x = np.arange(256, dtype="uint8").reshape(2, 8, 4, 4)
    zero, scale = -1 if name in ("log", "sqrt", "rsqrt") else 120, np.float32(0.0371)
    build = BUILDERS.get(name) or getattr(qnn, name)
    result = run(build, [x], 1 / 32, zero, scale, 100, dynamic=len(name) % 2)
    steps = FUNCTIONS[name]((x.astype(int) - zero) / 32) / scale
    assert_equal(result, saturate(away(steps) + 100, "uint8"), "uint8")


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x, s, z: qnn.quantize(x, s, z, out_dtype="float32"), DTypeError, "integer type"),
        (lambda x, s, z: qnn.dequantize(x, relay.const(SCALES), z), ShapeError, "broadcast"),
        (lambda x, s, z: qnn.requantize(x, s, z, s, z, rounding="DOWN"), ShapeError, "UPWARD"),
        (lambda x, s, z: qnn.dense(x, x, z, z, s, s, units=9), ShapeError, "9 units"),
        (lambda x, s, z: qnn.dense(x.astype("float32"), x, z, z, s, s, 2), DTypeError, "integer"),
        (lambda x, s, z: qnn.dense(x, x, s, s, z, z, 2), DTypeError, "integer"),
        (lambda x, s, z: qnn.requantize(x, z, s, z, s), DTypeError, "floating-point"),
        (
            lambda x, s, z: qnn.dequantize(relay.expand_dims(x, 2), relay.const(SCALES), z),
            ShapeError,
            "one value for axis -1",
        ),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        run(build, [integers("int8", 2, 4)], 1.0, 0)
