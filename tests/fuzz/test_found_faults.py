"""What random graphs have found, each with its right value."""

import numpy as np
import pytest
from differential import Build, GraphTrial
from graph_writer import graph_of

BUILDS = [Build("llvm", 3), Build("llvm", 3, is_checked=True, is_symbolic=True)]


@pytest.mark.parametrize("is_given", [False, True], ids=["constant", "at-run-time"])
def test_a_backward_slice_that_starts_before_the_axis_has_its_first_element(is_given):
    def write(w, x):
        starts, steps = map(w.input if is_given else w.constant, np.int64([[-9, -9], [2, -1]]))
        return w.Slice(x, starts, [3, -99], [0, -1], steps)

    graph = graph_of(write, np.arange(12, dtype="float32").reshape(3, 4))
    assert graph.values[graph.outputs[0]].tolist() == [[0], [8]]
    GraphTrial(graph, BUILDS).check()
