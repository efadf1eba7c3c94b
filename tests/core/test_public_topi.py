"""TOPI under TVM's names: each compute against NumPy, plain and with the generic schedule."""

from functools import partial

import numpy as np
import pytest
from te_helpers import call

import tvm
from tvm import te, topi
from tvm.error import ShapeError
from tvm.topi.utils import get_const_tuple


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def windows(x, size, stride, before, after, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    return view[:, :, ::stride, ::stride]


def convolved(x, w, *geometry):
    return np.einsum("ncyxij,ocij->noyx", windows(x, w.shape[-1], *geometry), w)


X, ROW, IMAGE, FILTERS = floats(6, 20), floats(20), floats(2, 3, 7, 7), floats(4, 3, 2, 2)
COMPUTES = {
    "operators": (
        lambda x, r: -(x + r) * 2 / (3 - x * r),
        lambda x, r: -(x + r) * 2 / (3 - x * r),
        X,
        ROW,
    ),
    "comparison": (lambda x: (x > 0).astype("int8"), lambda x: np.int8(x > 0), X),
    "exp": (topi.exp, np.exp, X),
    "identity": (topi.identity, np.copy, X),
    "clip": (lambda x: topi.clip(x, -1, 0.5), lambda x: x.clip(-1, 0.5), X),
    "sum": (partial(topi.sum, axis=1), partial(np.sum, axis=1), X),
    "numpy integers": (
        lambda x: topi.sum(topi.split(x, np.int64(2))[1], np.int64(1)),
        lambda x: x[3:].sum(1),
        X,
    ),
    "packed resize": (
        lambda x: topi.image.resize1d(x, None, [14], "NCW7c", "nearest_neighbor", "asymmetric"),
        lambda x: x.repeat(2, 2),
        IMAGE,
    ),
    "max": (partial(topi.max, keepdims=True), partial(np.max, keepdims=True), X),
    "argmax": (partial(topi.argmax, axis=0), lambda x: np.int32(x.argmax(0)), X),
    "cumsum": (partial(topi.cumsum, axis=1), partial(np.cumsum, axis=1), X),
    "sort": (topi.sort, np.sort, X),
    "topk": (partial(topi.topk, k=3, ret_type="indices"), lambda x: np.argsort(-x)[:, :3], X),
    "shape": (topi.shape, lambda x: np.int32(x.shape), X),
    "moves": (
        lambda x: topi.reshape(
            topi.concatenate([topi.flip(x), topi.split(x, 2, 1)[1]], 1), (30, 6)
        ),
        lambda x: np.concatenate([x[::-1], x[:, 10:]], 1).reshape(30, 6),
        X,
    ),
    "full": (
        lambda x: topi.full_like(x, 2) + topi.arange(20),
        lambda x: 0 * x + np.r_[2:22].astype("f"),
        X,
    ),
    "matmul": (lambda x: topi.matmul(x, x, transp_b=True), lambda x: x @ x.T, X),
    "tensordot": (
        partial(topi.tensordot, axes=(1, 1)),
        partial(np.tensordot, axes=(1, 1)),
        IMAGE,
        FILTERS,
    ),
    "relu": (topi.nn.relu, lambda x: x.clip(0), X),
    "softmax": (topi.nn.softmax, lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), X),
    "dense": (topi.nn.dense, lambda x, w, b: x @ w.T + b, X, floats(5, 20), floats(5)),
    "pad": (lambda x: topi.nn.pad(x, [1, 0], [0, 2]), lambda x: np.pad(x, [(1, 0), (0, 2)]), X),
    "conv2d": (
        lambda x, w: topi.nn.conv2d(x, w, 2, 1, 1),
        lambda x, w: convolved(x, w, 2, 1, 1),
        IMAGE,
        FILTERS,
    ),
    "same": (
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, "SAME", 1),
        lambda *_: convolved(IMAGE, FILTERS, 1, 1, 0).transpose(0, 2, 3, 1),
        IMAGE.transpose(0, 2, 3, 1),
        FILTERS.transpose(2, 3, 1, 0),
    ),
    "depthwise": (
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, "VALID", 1),
        lambda x, w: np.einsum("ncyxij,cmij->ncmyx", windows(x, 3, 1, 0, 0), w).reshape(2, 6, 5, 5),
        IMAGE,
        floats(3, 2, 3, 3),
    ),
    "pool2d": (
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg"),
        lambda x: windows(x, 3, 2, 1, 1).mean((4, 5)),
        IMAGE,
    ),
    "resize2d": (
        lambda x: topi.image.resize2d(
            x,
            [0.0] * 4,
            (14, 14),
            method="nearest_neighbor",
            coordinate_transformation_mode="asymmetric",
        ),
        lambda x: x.repeat(2, 2).repeat(2, 3),
        IMAGE,
    ),
}


@pytest.mark.parametrize("schedule", [te.create_schedule, topi.x86.schedule_reduce])
@pytest.mark.parametrize("name", COMPUTES)
def test_compute(name, schedule):
    compute, reference, *arrays = COMPUTES[name]
    inputs = [te.placeholder(x.shape) for x in arrays]
    output = compute(*inputs)
    with tvm.target.Target("llvm"):
        function = tvm.build(schedule([output]), [*inputs, output])
    (result,) = call(function, arrays, (get_const_tuple(output.shape), output.dtype))
    np.testing.assert_allclose(result, reference(*arrays), rtol=1e-4, atol=1e-5, strict=True)


def test_a_result_has_the_loops_of_its_operator():
    x, w = te.placeholder(IMAGE.shape), te.placeholder(FILTERS.shape)
    conv = topi.nn.conv2d_nchw(x, w, 1, 1, 1)
    y = topi.sum(topi.nn.relu(conv), axis=(1, 2))
    assert [len(t.op.reduce_axis) for t in (conv, y)] == [3, 2]
    s, seen = te.create_schedule(y.op), []
    topi.utils.traverse_inline(s, y.op.input_tensors[0].op, lambda op: seen.append(op.tag))
    assert seen == ["conv2d_nchw", "elemwise"]
    s[conv].compute_at(s[y], y.op.axis[0])
    (result,) = call(tvm.build(s, [x, w, y]), [IMAGE, FILTERS], (y.shape, "float32"))
    np.testing.assert_allclose(result, convolved(IMAGE, FILTERS, 1, 1, 1).clip(0).sum((1, 2)), 1e-5)


@pytest.mark.parametrize(("compute", "message"), [
    (lambda x: topi.topk(x, ret_type="all"), "ret_type to be one of"),
    (lambda x: topi.tensordot(x, x, ([0, 1], [0])), "as many axes"),
    (lambda x: topi.nn.pad(x, [1] * 4, [1]), "1 axes"),
    (lambda x: topi.nn.conv2d_nchw(x, x, 1, "same", 1), "SAME, VALID"),
    (lambda x: topi.nn.conv2d(x, x, 1, 0, 1, "NCHW", "oihw"), "a layout with the axes OIHW"),
])  # fmt: skip
def test_a_bad_argument_is_named(compute, message):
    with pytest.raises(ShapeError, match=message):
        compute(te.placeholder(IMAGE.shape))


def test_a_built_function_checks_the_conditions_on_sizes():
    a, b = (te.placeholder((2, te.var())) for _ in range(2))
    y = topi.nn.dense(a, b)
    function = tvm.build(te.create_schedule(y.op), [a, b, y])
    with pytest.raises(ShapeError, match="equal sizes on the axes that are summed"):
        call(function, [floats(2, 3), floats(2, 4)], ((2, 2), "float32"))
