"""One build of a `dyn.*` operator, given many values: good ones, and ones that break its rules."""

import itertools

import numpy as np
import pytest
from graph_helpers import instance, outputs
from operator_rows import Value, assert_same, floats, ints, row

from tvm import relay
from tvm.error import ShapeError

X, THIN, IMAGE = floats(3, 4), floats(1, 3, 1), floats(1, 2, 3, 3)
ONE, HUGE = np.array(1, "float32"), 1 << 62


def _arange(*bounds, dtype):
    return row("arange", None, *(np.array(x, dtype) for x in bounds), dtype=dtype)


# A good call, the input to replace, and for each bad value a part of the error.
FAULTS = [
    (
        row("squeeze", None, THIN, Value([0, 2])),
        "x1",
        [
            ([0, 1], r"size 1 on axis 1\s+got: +float32\[1, 3, 1\]"),
            ([2, -1], r"each axis at most once\s+got: +\[2, -1\]"),
            ([0, 3], r"an axis from -3 to 2\s+got: +3"),
        ],
    ),
    (row("expand_dims", None, X, Value(0), 2), "x1", [(-4, r"an axis from -3 to 2\s+got: +-4")]),
    (row("unsqueeze", None, X, Value([0, 1])), "x1", [([3, -1], "each axis at most once")]),
    (
        row("reshape", None, X, Value([2, 3, -1])),
        "x1",
        [
            ([5, 1, -1], r"as many elements as in shape \[5, 1, -1\]\s+got: +float32\[3, 4\]"),
            ([2, -1, -1], "at most one size of -1"),
            ([-3, 1, 1], "-2, -3 and -4 must be constants"),
            ([3, 4, 0], "an axis for 0 to copy"),
            ([HUGE + 3, 4, 1], "sizes that fit in memory"),
        ],
    ),
    (
        row("reshape", None, X, Value([2, -1]), allowzero=True),
        "x1",
        [([0, -1], "no size of 0 beside a size of -1")],
    ),
    (
        row("strided_slice", None, X, Value([0]), Value([2]), Value([1])),
        "x3",
        [([0], r"strides other than 0\s+got: +\[0\]")],
    ),
    (
        row("zeros", None, Value([2, 3]), "float32"),
        "x0",
        [([2, -3], r"sizes of zero or more\s+got: +\[2, -3\]"), ([HUGE, 4], "fit in memory")],
    ),
    (
        row("tile", None, X, Value([1, 2])),
        "x1",
        [([-1, 1], "counts of zero or more"), ([1 << 22, 1 << 22], "fits in memory")],
    ),
    (
        row("broadcast_to", None, X, Value([3, 4])),
        "x1",
        [([3, 8], r"broadcasts to \[3, 8\]\s+got: +float32\[3, 4\]")],
    ),
    (
        row("nn.pad", None, X, Value([[0, 1], [1, 0]]), pad_mode="reflect"),
        "x1",
        [
            ([[-2, -2], [0, 0]], "to crop no more than there is"),
            ([[-3, 1], [0, 0]], "elements for reflect padding to repeat"),
            ([[HUGE, -HUGE], [0, 0]], "padding that fits in memory"),
        ],
    ),
    (
        row("split_part", None, X, Value([1, 3]), 1, 0),
        "x1",
        [([1, 2], r"parts that add up to 4\s+got: +\[1, 2\]"), ([5, -1], "zero or more")],
    ),
    (
        row("one_hot", None, ints(3), ONE, ONE, Value(2), 0, "float32"),
        "x3",
        [(-1, "depths of zero or more")],
    ),
    (
        row("sparse_to_dense", None, np.int32([4]), Value([5]), ONE),
        "x1",
        [([4], r"an index within a size of 4\s+got: +4")],
    ),
    (
        row("topk", None, X, Value(2)),
        "x1",
        [(5, r"at least 5 elements on axis 1\s+got: +float32\[3, 4\]")],
    ),
    (
        row("nn.upsampling", None, IMAGE, Value(2.0), 2, method="bilinear"),
        "x1",
        [*((s, "finite scales above zero") for s in (0, -1, np.nan, np.inf)), (1e30, "memory")],
    ),
    (
        row("image.resize2d", None, IMAGE, Value([2, 2])),
        "x1",
        [([-1, 2], "sizes of zero or more"), ([0, HUGE], "fit in memory")],
    ),
    (_arange(0, 5, 1, dtype="int64"), "x2", [(0, "a step other than 0")]),
    (_arange(-HUGE, 5 - HUGE, 1, dtype="int64"), "x1", [(x, "fits in memory") for x in (-9, HUGE)]),
    (
        _arange(0, 5, 1, dtype="float32"),
        "x1",
        [(x, "finite bounds") for x in (np.nan, np.inf, -np.inf, 1e30)],
    ),
]


@pytest.mark.parametrize(("call", "name", "faults"), FAULTS, ids=[c.name for c, *_ in FAULTS])
def test_a_bad_value_is_an_error_that_leaves_the_module_usable(call, name, faults):
    function, feed = call.build("values")
    model = instance(function)
    before = outputs(model, **feed)
    for value, pattern in faults:
        with pytest.raises(ShapeError, match=pattern) as caught:
            model.run(**feed | {name: np.array(value, feed[name].dtype)})
        assert call.name in caught.value.where
        assert_same(outputs(model, **feed), before)


def _built(name, *args):
    model = instance(row(name, None, *args).build("values")[0])
    return lambda *arrays: outputs(model, **{f"x{n}": np.asarray(x) for n, x in enumerate(arrays)})


def test_every_choice_of_new_axes_and_its_removal():
    grow = _built("unsqueeze", X, Value([0, 1, 2]))
    shrink = _built("squeeze", floats(1, 1, 1, 1, 1), Value([0, 1, 2]))
    for a, b, c in itertools.permutations(range(5), 3):
        wide = np.expand_dims(X, (a, b - 5, c))
        assert_same(grow(X, [a, b - 5, c]), [wide])
        assert_same(shrink(wide, [a - 5, b, c]), [X])


def test_every_slice_of_a_short_vector():
    cut = _built("strided_slice", floats(4), Value([0]), Value([0]), Value([1]))
    for size, begin, end, step in itertools.product([0, 4], *[range(-6, 6)] * 2, [-3, -1, 1, 2]):
        x = floats(size)
        assert_same(cut(x, [begin], [end], [step]), [x[begin:end:step]])


def test_top_k_on_both_sides_of_each_change_of_method():
    choose = _built("topk", ints(2, 2), Value(1))
    for size, k in itertools.product([23, 48, 49, 64, 333], [1, 9, 22, 23]):
        x = ints(2, size, low=-40, high=40)
        order = np.argsort(-x, kind="stable")[:, :k].astype("int32")
        assert_same(choose(x, k), [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize(
    "reshaping",
    [
        row("reshape", None, THIN, Value([-1])),
        row("squeeze", None, THIN, Value([0])),
        row("expand_dims", None, THIN, Value(1), 2),
        row("unsqueeze", None, THIN, Value([0, 2])),
    ],
    ids=lambda each: each.name,
)
def test_a_change_of_shape_needs_no_kernel(reshaping):
    function, _ = reshaping.build("values")
    assert "tvmgen" not in relay.build(function, "llvm").bytecode


def test_a_constant_argument_gives_the_static_operator():
    x = relay.var("x", shape=THIN.shape)
    assert relay.squeeze(x, relay.const([0])).name == "squeeze"
    assert relay.squeeze(x, relay.var("axes", shape=[2], dtype="int32")).name == "dyn.squeeze"
