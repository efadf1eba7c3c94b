"""What random graphs have found, each with its right value."""

import numpy as np
import pytest
from differential import Build, GraphTrial
from graph_helpers import instance
from graph_writer import graph_of

from tvm import relay

BUILDS = [Build("llvm", 3), Build("llvm", 3, is_checked=True, is_symbolic=True)]


@pytest.mark.parametrize("is_given", [False, True], ids=["constant", "at-run-time"])
def test_a_backward_slice_that_starts_before_the_axis_has_its_first_element(is_given):
    def write(w, x):
        starts, steps = map(w.input if is_given else w.constant, np.int64([[-9, -9], [2, -1]]))
        return w.Slice(x, starts, [3, -99], [0, -1], steps)

    graph = graph_of(write, np.arange(12, dtype="float32").reshape(3, 4))
    assert graph.values[graph.outputs[0]].tolist() == [[0], [8]]
    GraphTrial(graph, BUILDS).check()


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("storage_order", [0, 1])
def test_where_a_maximum_is_when_its_padding_depends_on_unknown_sizes(auto_pad, storage_order):
    def write(w, x):
        window = {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": auto_pad}
        return w.MaxPool(x, results=2, storage_order=storage_order, **window)[1]

    x = np.random.default_rng(0).standard_normal((2, 3, 7, 8)).astype("float32")
    GraphTrial(graph_of(write, x), BUILDS).check()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_sign_of_a_negative_zero_is_a_positive_one(dtype):
    graph = graph_of(lambda w, x: w.Reciprocal(w.Sign(x)), np.array([-0.0, 0.0, -2], dtype))
    assert graph.values[graph.outputs[0]].tolist() == [np.inf, np.inf, -1]
    GraphTrial(graph, BUILDS).check()


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 290_000), [1]), ((90_000, 3), [0]), ((3, 12, 33, 48), [1, 2, 3])]
)
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_the_mean_of_many_equal_numbers_is_that_number(shape, axes, is_symbolic):
    x = np.full(shape, 1.3968862, "float32")
    model = graph_of(lambda w, x: w.ReduceMean(x, axes), x).model(is_symbolic)
    (mean,) = instance(relay.frontend.from_onnx(model)[0]["main"], 3).call(x)
    np.testing.assert_allclose(mean, x.flat[0], 1e-5)
