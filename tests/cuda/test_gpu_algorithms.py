"""The GPU's scans, sorts, scatters, recurrences and transposes, at sizes that cross every path."""

import numpy as np
import pytest
from graph_helpers import instance, outputs
from onnx_models import (
    SPECIAL,
    Graph,
    Weight,
    assert_matches_onnxruntime,
    assert_matches_reference,
    fixed_and_unknown,
    floats,
    ints,
    node,
    table,
)

import tvm
from tvm import relay
from tvm.error import ShapeError

pytestmark = pytest.mark.usefixtures("gpu")


def compiled(build, arrays, dynamic):
    """A function from arrays like these to the list of results."""
    shapes = ([relay.Any()] * x.ndim if dynamic else x.shape for x in arrays)
    variables = (
        relay.var(f"x{n}", shape=shape, dtype=arrays[n].dtype.name)
        for n, shape in enumerate(shapes)
    )
    model = instance(build(*variables))
    return lambda *given: outputs(model, **{f"x{n}": x for n, x in enumerate(given)})


def check(build, reference, *feeds, dynamic=False):
    """Results have to be exact. With `dynamic`, one build takes all the feeds."""
    run = None
    for feed in feeds:
        run = run if run and dynamic else compiled(build, feed, dynamic)
        np.testing.assert_array_equal(run(*feed)[0], reference(*feed), strict=True)


def rows(**cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


def layer(kind, hidden, batch, steps=4, dtype="float32", is_full=False, **attributes):
    """With `is_full` it has lengths, initial states and peepholes."""
    directions = 1 + (attributes.get("direction") == "bidirectional")
    width, is_lstm = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * hidden, kind == "LSTM"

    def small(*shape):
        return Weight(floats(directions, *shape, dtype=dtype) * shape[-1] ** -0.5)

    lengths = (np.arange(batch, dtype="int32") * 3 + steps) % (steps + 1)
    states = [floats(directions, batch, hidden, seed=n) for n in range(1 + is_lstm)]
    rest = [lengths, *states, *[small(3 * hidden)] * is_lstm] if is_full else []
    weights = small(width, 3), small(width, hidden), small(2 * width)
    x = floats(steps, batch, 3, dtype=dtype)
    return node(kind, x, *weights, *rest, hidden_size=hidden, outputs=2 + is_lstm, **attributes)


BOTH = {"direction": "bidirectional", "is_full": True}
LAYERS = {
    "rnn-activations": (layer("RNN", 7, 3, activations=["Relu", "Softsign"], **BOTH), False),
    "gru-unknown": (layer("GRU", 37, 6, direction="reverse", is_full=True), True),
    "gru-reset-after": (layer("GRU", 136, 1, linear_before_reset=1, clip=0.7), False),
    "lstm-everything": (layer("LSTM", 18, 5, steps=5, clip=0.9, **BOTH), False),
    "small-teams": (layer("RNN", 36, 1001, steps=2), False),
}


@rows(**LAYERS)
def test_recurrence(case):
    row, dynamic = case
    row.check(dynamic)


def test_recurrence_in_float64():
    assert_matches_reference(*layer("LSTM", 70, 2, dtype="float64").build())


@rows(
    one_warp=((5, 29), 1, "float32"),
    one_block=((3, 700), 1, "int64"),
    pieces=((2, 9001), 1, "float32"),
    strided=((2, 300, 3), 1, "int8"),
    columns=((2, 19, 4300), 1, "float64"),
    short=((300, 3), 1, "float16"),
    empty=((3, 0), 1, "int32"),
)
def test_cumsum(case):
    shape, axis, dtype = case
    x = ints(*shape, dtype=dtype)
    check(lambda x: relay.cumsum(x, axis), lambda x: x.cumsum(axis, dtype), [x])


def test_a_scan_in_more_pieces_than_a_block_has_threads():
    with tvm.target.Target("cuda -multiprocessors=132"):
        check(relay.cumsum, np.cumsum, [ints(540_000)])


def test_exclusive_cumprod_of_unknown_sizes():
    def reference(x):
        return np.concatenate([np.ones_like(x[:, :1]), x.cumprod(1, "int32")[:, :-1]], 1)

    shapes = (
        (1, 1, 1),
        (2, 17, 1),
        (1, 70_000, 1),
        (3, 4100, 2),
        (2, 20, 4300),
        (0, 40, 1),
        (2, 0, 2),
    )
    feeds = ([ints(*shape, dtype="int32") | 1] for shape in shapes)
    check(lambda x: relay.cumprod(x, 1, exclusive=True), reference, *feeds, dynamic=True)


def stable_order(x, axis=-1, is_ascend=True):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(ranks if is_ascend else -ranks, axis, kind="stable")


def with_ties(*shape, dtype="float32"):
    values = ints(*shape, low=-200, high=200).astype(dtype)
    if values.dtype.kind == "f":
        values.flat[::3] = np.resize(SPECIAL, values.flat[::3].shape)
    else:
        values.flat[::5], values.flat[1::7] = np.iinfo(dtype).max, np.iinfo(dtype).min
    return values


@rows(
    lone=((3, 1), 1, True, "float32"),
    short_rows=((150, 11), 1, False, "float16"),
    whole_tile=((2, 1024), 1, True, "int64"),
    one_merge=((2, 1025), 1, False, "int32"),
    two_merges=((5000,), 0, True, "float64"),
    columns=((70, 40), 0, True, "uint8"),
    empty=((2, 0), 1, True, "float32"),
)
def test_argsort(case):
    shape, axis, is_ascend, dtype = case
    check(
        lambda x: relay.argsort(x, axis, is_ascend, "int64"),
        lambda x: stable_order(x, axis, is_ascend),
        [with_ties(*shape, dtype=dtype)],
    )


def test_argsort_of_unknown_sizes():
    shapes = (1, 1), (700, 2), (9, 100), (2, 1024), (3, 2049), (1, 17_000), (0, 5), (5, 0)
    feeds = ([with_ties(*shape)] for shape in shapes)
    check(lambda x: relay.argsort(x, dtype="int64"), stable_order, *feeds, dynamic=True)


@fixed_and_unknown
@pytest.mark.parametrize("count", [5, 1500])
def test_topk(count, dynamic):
    check(
        lambda x: relay.topk(x, count, ret_type="indices", dtype="int64"),
        lambda x: stable_order(x, is_ascend=False)[:, :count],
        [floats(2, 5200).round(1)],
        dynamic=dynamic,
    )


@rows(
    sorted=(node("Unique", ints(4500, high=900), outputs=4), False),
    rows=(node("Unique", ints(1300, 3, low=0, high=5), axis=0, sorted=0, outputs=4), True),
)
def test_unique(case):
    row, dynamic = case
    row.check(dynamic)


def scattered(mode, data, places, updates):
    result = data.copy()
    if mode == "update":
        for i in np.ndindex(places[0].shape):
            result[tuple(index[i] for index in places)] = updates[i]
    else:
        ufunc = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[mode]
        ufunc.at(result, tuple(places), updates)
    return result


@rows(
    update=("update", "float32", False),
    update_unknown=("update", "int8", True),
    floats_in_order=("add", "float32", False),
    floats_unknown=("add", "float16", True),
    atomic_add=("add", "int64", False),
    atomic_min=("min", "int32", True),
    product=("mul", "int32", False),
)
def test_scatter_nd(case):
    mode, dtype, dynamic = case

    def feed(points, run):
        values = (np.asarray(floats(*s) * 9).astype(dtype) for s in [(9, 7, run), (points, run)])
        return next(values), ints(2, points, low=-7, high=7), next(values)

    def build(data, indices, updates):
        return relay.scatter_nd(data, relay.reshape(indices, [2, -1]), updates, mode)

    feeds = [feed(1500, 3), feed(1, 40), feed(0, 2), feed(4, 0)][: 4 if dynamic else 1]
    check(build, lambda *x: scattered(mode, *x), *feeds, dynamic=dynamic)


@fixed_and_unknown
@pytest.mark.parametrize("mode", ["update", "max"])
def test_scatter_elements(mode, dynamic):
    check(
        lambda *x: relay.scatter_elements(*x, axis=0, reduction=mode),
        lambda x, i, new: scattered(mode, x, [i, np.indices(i.shape)[1]], new),
        [floats(6, 50), ints(30, 45, low=-6, high=6), floats(30, 45)],
        dynamic=dynamic,
    )


def test_a_scatter_outside_its_data_is_an_error():
    feed = floats(4), np.array([1, 4]), floats(2)
    with pytest.raises(ShapeError, match="an index within a size of 4"):
        compiled(relay.scatter_elements, feed, False)(*feed)


@fixed_and_unknown
def test_argwhere(dynamic):
    arrays = [ints(3, 50, 61, high=2, low=0), ints(2, 0, 3), ints(1, 2, 3) * 0, ints(2, 3, 4)]
    feeds = ([x.astype("float32")] for x in arrays[: 4 if dynamic else 2])
    check(lambda x: relay.argwhere(x).astype("int64"), np.argwhere, *feeds, dynamic=dynamic)


def boxes_and_scores(batch, classes, count):
    corners = floats(batch, count, 2) * 3
    boxes = np.concatenate([corners, corners + floats(batch, count, 2, seed=1) + 2], -1)
    return boxes, floats(batch, classes, count)


@table(
    {
        "to-the-end": node(
            "NonMaxSuppression", *boxes_and_scores(1, 1, 1100), [2000], [0.4], [0.3]
        ),
        "limited": node("NonMaxSuppression", *boxes_and_scores(2, 2, 100), [37], [0.5]),
    }
)
def test_suppression(row):
    row.check()


def test_suppression_of_unknown_sizes():
    g, sizes = Graph(dynamic=True), [(1, 2, 70), (2, 1, 1), (1, 1, 32), (1, 1, 0)]
    result = g("NonMaxSuppression", *boxes_and_scores(*sizes[0]), [50], [0.2], [-1.0])
    feeds = (dict(zip(g.feed, boxes_and_scores(*each), strict=True)) for each in sizes)
    assert_matches_onnxruntime(g.model(result), *feeds)


@rows(
    matrix=((70, 45), (1, 0), "float32"),
    to_channels_last=((2, 40, 7, 9), (0, 2, 3, 1), "float16"),
    to_channels_first=((2, 7, 9, 40), (0, 3, 1, 2), "int8"),
    few_columns=((2, 3, 20, 19), (0, 2, 3, 1), "float64"),
    few_rows=((2, 20, 19, 3), (0, 3, 1, 2), "bool"),
    reversed=((33, 5, 34), (2, 1, 0), "int32"),
)
def test_transpose(case):
    shape, axes, dtype = case
    x = ints(*shape, low=-99, high=99).astype(dtype) if dtype != "bool" else floats(*shape) > 0
    check(lambda x: relay.transpose(x, axes), lambda x: x.transpose(axes), [x])


@pytest.mark.parametrize("axes", [(0, 2, 3, 1), (0, 3, 1, 2)])
def test_transpose_of_unknown_sizes(axes):
    feeds = ([floats(*shape)] for shape in [(2, 35, 5, 41), (1, 2, 3, 2), (0, 40, 2, 40)])
    check(lambda x: relay.transpose(x, axes), lambda x: x.transpose(axes), *feeds, dynamic=True)


@fixed_and_unknown
def test_transposes_among_other_work(dynamic):
    def build(x, y, skip):
        x, y = (relay.transpose(each, (0, 3, 1, 2)) for each in (x, y))
        return relay.nn.relu(x - y.astype("float32")) + skip

    def feed(n, h, w, c):
        return floats(n, h, w, c), ints(n, h, w, c, dtype="int8"), floats(n, c, h, w)

    def reference(x, y, skip):
        return np.maximum(x - y, 0).transpose(0, 3, 1, 2) + skip

    feeds = [feed(2, 5, 9, 35), feed(1, 2, 2, 3), feed(0, 6, 6, 40)][: 3 if dynamic else 1]
    check(build, reference, *feeds, dynamic=dynamic)
