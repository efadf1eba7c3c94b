"""Nodes whose axes, sizes and scales are inputs of the model, or whose sizes depend on data."""

from __future__ import annotations

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import (
    Graph,
    Node,
    Weight,
    assert_close,
    assert_matches_onnxruntime,
    bools,
    compile_model,
    fixed_and_unknown,
    floats,
    ints,
    node,
)

from tvm.error import ShapeError

X, THIN, IMAGE = floats(3, 4, 5), floats(1, 3, 1, 2), floats(2, 3, 9, 7)
BOXES, SCORES = floats(2, 40, 4), floats(2, 3, 40)
SIZED_BOXES = np.concatenate([BOXES[..., :2], abs(BOXES[..., 2:]) + 1], -1)


def whole(*values: int) -> np.ndarray:
    return np.array(values, "int64")


def real(*values: float) -> np.ndarray:
    return np.array(values, "float32")


ROWS = {
    "squeeze": node("Squeeze", THIN, whole(-2, 0), opset=13),
    "unsqueeze": node("Unsqueeze", X, whole(5, -2, 0), opset=13),
    "reshape": node("Reshape", X, whole(0, -1, 2), opset=7),
    "reshape-zero": node("Reshape", floats(2, 0), whole(0, 5), allowzero=1),
    "slice": node("Slice", X, whole(-1, 1), whole(-9, 99), whole(-1, 0), whole(-2, 1), opset=10),
    "slice-int32": node("Slice", X, *np.int32([[1], [3], [1]])),
    "pad": node("Pad", X, whole(1, -1, 2, 0), floats(), whole(-1, 0)),
    "pad-edge": node("Pad", X, whole(0, 1, 2, 3, 0, 1), mode="edge", opset=11),
    "center-crop-pad": node("CenterCropPad", X, whole(2, 6), axes=[-1, 0]),
    "split": node("Split", X, whole(3, 0, 2), axis=-1, outputs=3),
    "expand": node("Expand", THIN, whole(2, 4, 1, 5, 1), opset=8),
    "tile": node("Tile", X, whole(2, 1, 3), opset=7),
    "range": node("Range", *map(np.array, real(5, -1.2, -0.7))),
    "constant-of-shape": node("ConstantOfShape", whole(2, 3), opset=9),
    "one-hot": node("OneHot", ints(2, 3, low=-6, high=7), real(5), real(2, 3), axis=1),
    "one-hot-9": node("OneHot", ints(4, low=0), np.array(5), real(2, 3), opset=9),
    "sum": node("ReduceSum", X, whole(-1, 0), keepdims=0),
    "mean": node("ReduceMean", X, whole(1)),
    "l2-of-a-vector": node("ReduceL2", floats(9), whole(0)),
    "log-sum-exp": node("ReduceLogSumExp", X, whole(2, 1), keepdims=0),
    "max-of-nothing": node("ReduceMax", floats(2, 0, 3), whole(1)),
    "no-axes": node("ReduceL1", X, whole(), noop_with_empty_axes=1),
    "cumsum": node("CumSum", X, np.array(-2, "int32"), exclusive=1, reverse=1),
    "top-k": node("TopK", ints(3, 70), whole(5), largest=0, outputs=2),
    "top-0": node("TopK", X, whole(0), axis=1, outputs=2, opset=10),
    "top-k-attribute": node("TopK", X, k=2, axis=0, outputs=2, opset=7),
    "nonzero": node("NonZero", bools(3, 4, 50)),
    "compress": node("Compress", X, bools(3), axis=1),
    "compress-flat": node("Compress", X, bools(40), opset=9),
    "unique": node("Unique", ints(6, 20), outputs=4),
    "unique-slices": node("Unique", ints(2, 30, 2, low=0, high=2), axis=1, sorted=0, outputs=4),
    "nms": node("NonMaxSuppression", BOXES, SCORES, whole(9), real(0.1), real(-0.5)),
    "nms-centers": node("NonMaxSuppression", SIZED_BOXES, SCORES, whole(99), center_point_box=1),
    "nms-no-limit": node("NonMaxSuppression", BOXES, SCORES),
    "upsample": node("Upsample", IMAGE, real(1, 1, 2, 1.5), mode="linear", opset=9),
    "resize-10": node("Resize", IMAGE, real(1, 1, 0.6, 1.5), opset=10),
    "resize-scales": node("Resize", IMAGE, None, real(1, 1, 0.6, 2), mode="cubic"),
    "resize-sizes": node("Resize", IMAGE, None, None, whole(2, 3, 4, 11)),
    "resize-axes": node("Resize", IMAGE, None, real(1.5, 0.7), axes=[3, 2], mode="linear"),
    "antialias": node("Resize", IMAGE, None, real(1, 1, 0.3, 1.5), mode="linear", antialias=1),
    "aspect-ratio": node(
        "Resize",
        *(IMAGE, None, None, whole(5, 12)),
        axes=[2, 3],
        keep_aspect_ratio_policy="not_larger",
    ),
    "crop": node(
        "Resize",
        *(IMAGE, real(0, 0, 0.2, -0.1, 1, 1, 0.9, 1.3), None, whole(2, 3, 4, 6)),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
}
# ONNX Runtime lacks these, or departs from the onnx package's reference.
BY_REFERENCE = {
    "cumprod": node("CumProd", X, np.array(2), opset=26),
    "six-axes": node("Resize", floats(2, 1, 2, 2, 3, 2), None, real(2, 1, 1, 3, 0.7, 1)),
    "integers": node(
        "Resize",
        *(ints(1, 1, 4, 4, low=0, high=2, dtype="uint8") * 255, None, Weight(real(1, 1, 2, 2))),
        mode="cubic",
    ),
}


def _model(row: Node, dynamic: bool) -> tuple:
    """The lengths of short operands stay fixed: they decide ranks."""
    g = Graph(row.opset, dynamic)
    operands = [
        g.input(x, x.shape) if isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype != bool else x
        for x in row.operands
    ]
    return g.model(*g.results(row.op_type, row.outputs, *operands, **row.attributes)), g.feed


@fixed_and_unknown
@pytest.mark.parametrize("name", ROWS)
def test_node(name: str, dynamic: bool) -> None:
    assert_matches_onnxruntime(*_model(ROWS[name], dynamic))


@pytest.mark.parametrize("name", BY_REFERENCE)
def test_node_against_the_reference(name: str) -> None:
    model, feed = _model(BY_REFERENCE[name], dynamic=True)
    (module := compile_model(model)).run(**feed)
    assert_close(module.get_output(0).numpy(), *ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize(
    ("name", "position", "value", "pattern"),
    [
        ("squeeze", 1, whole(1, 0), r"size 1 on axis 1\s+got: +float32\[1, 3, 1, 2\]"),
        ("slice", 3, whole(2, -1), "each axis at most once"),
        ("mean", 1, whole(3), r"an axis from -3 to 2\s+got: +3"),
        ("split", 1, whole(3, 1, 2), r"parts that add up to 5\s+got: +\[3, 1, 2\]"),
        ("top-k", 1, whole(-1), "zero or more"),
        ("resize-scales", 2, real(1, 1, np.nan, 2), "finite scales above zero"),
    ],
)
def test_a_bad_value_names_the_node(
    name: str, position: int, value: np.ndarray, pattern: str
) -> None:
    row = ROWS[name]
    model, feed = _model(row, dynamic=False)
    with pytest.raises(ShapeError, match=f'(?s)node "{row.op_type}_0".*{pattern}'):
        compile_model(model).run(**feed | {model.graph.node[0].input[position]: value})


def test_later_nodes_use_a_size_that_depends_on_data() -> None:
    g = Graph(dynamic=True)
    x = g.input(floats(20, 6))
    kept = g("Compress", x, g("Greater", g("ReduceSum", x, [1], keepdims=0), 0.0), axis=0)
    shape = g("Concat", g("Shape", kept, end=1), [2, 3], axis=0)
    model = g.model(g("Softmax", g("Reshape", kept, shape, allowzero=1)))
    assert_matches_onnxruntime(model, g.feed, {x: floats(7, 6)}, {x: -abs(floats(3, 6))})
