"""Mistaken arguments and attributes are refused, whether sizes are fixed or unknown."""

import numpy as np
import pytest
from graph_helpers import instance, outputs
from operator_rows import Value, floats, row

from tvm import relay
from tvm.error import DTypeError, ShapeError

X, IMAGE, BOX = floats(4, 6), floats(2, 4, 6, 6), np.float32([[0, 0, 1, 1]])


def bad(message, name, *args, **options):
    return pytest.param(row(name, None, *args, **options), message, id=name)


@pytest.mark.parametrize("mode", ["fixed", "unknown"])
@pytest.mark.parametrize(("case", "message"), [
    bad("a shape that", "collapse_sum_like", X, floats(3)),
    bad("as many elements", "reshape_like", X, floats(5, 5)),
    bad("room for", "slice_like", X, floats(5, 6)),
    bad("the layout NC4c", "layout_transform", floats(2, 3, 5), "NC4c", "NC"),
    bad("a layout such as", "layout_transform", X, "NC", "NC0c"),
    bad(r"shape \[2, 6\]", "strided_set", X, floats(1, 6), Value([0]), Value([2])),
    bad(r"shape \[4\]", "matrix_set_diag", X, floats(3)),
    bad(r"shape \[6\]", "sequence_mask", X, np.int32([1, 2])),
    bad("an index within", "adv_index", [X, np.int32([4])]),
    bad("an index within", "invert_permutation", np.int32([0, 7])),
    bad("an index within", "segment_sum", X, np.int32([0, 1, 2, 3]), 2),
    bad("elements to mirror", "nn.mirror_pad", X, [[4, 0], [0, 0]], "REFLECT"),
    bad("sizes that divide", "nn.space_to_batch_nd", X, [4], [[0, 0]]),
    bad("a batch that divides", "nn.batch_to_space_nd", X, [3], [[0, 0]]),
    bad("no more new elements", "nn.fifo_buffer", X, floats(3, 6), 0),
    bad("room for displacements", "nn.correlation", IMAGE, IMAGE, 1, 4, 1, 1, 0, True, "NCHW"),
    bad(r"shape \[2, 4, 3, 3\]", "nn.max_pool2d_grad", IMAGE, IMAGE, 2, 2),
    bad("an index within", "nn.sparse_dense", X, [floats(2), np.int32([0, 6]), np.int32([-5, 99])]),
    bad("an index within", "image.crop_and_resize", IMAGE, BOX, np.int32([2]), 3, "NCHW"),
    bad("divide by the stride", "vision.yolo_reorg", IMAGE, 3),
    bad(r"shape \[10\]", "random.threefry_split", np.uint64([1, 2])),
    bad("beside the -1 of a split", "reshape", X, [-4, -1, 0, 6]),
    bad("an axis for each bound", "strided_slice", X, [0, 1], [2, 3], axes=[1]),
    bad("at least one tensor", "concatenate", [], 0),
    bad("at least one index", "adv_index", [X]),
    bad("0 axes", "one_hot", np.int32([0]), floats(1), floats(), 3, 0, "float32"),
    bad("data, indices and indptr", "nn.sparse_add", X, [floats(2)]),
    bad("2 axes", "nn.cross_entropy", abs(X), floats(6)),
    bad("other than NaN", "clip", np.int32([1]), np.nan, 3),
    bad("above zero", "stft", X, -1),
])  # fmt: skip
def test_a_bad_argument_raises(case, message, mode):
    with pytest.raises(ShapeError, match=message):  # noqa: PT012
        function, feed = case.build(mode)
        outputs(instance(function), **feed)


@pytest.mark.parametrize(("case", "message"), [
    bad("a whole number for axis of nn.softmax\n  got: +None", "nn.softmax", X, None),
    bad(r"a whole number for axis of concatenate\n  got: +\[0\]", "concatenate", [X, X], [0]),
    bad("or a list of whole numbers for padding", "nn.conv2d", IMAGE, IMAGE, padding="SAME"),
    bad("whole numbers for strides", "nn.max_pool2d", IMAGE, strides=(1, 1.5)),
    bad("a list of lists of whole numbers for pad_width", "nn.mirror_pad", X, [1, 1]),
    bad("a number for a_min of clip\n  got: +a Relay expression", "clip", X, relay.const(0.0), 1),
    bad("for newshape", "reshape", X, [relay.const(24)]),
    bad("a floating-point type", "nn.leaky_relu", np.int32([1])),
])  # fmt: skip
def test_a_value_of_the_wrong_type_raises(case, message):
    with pytest.raises(DTypeError, match=message):
        instance(case.build("fixed")[0])
