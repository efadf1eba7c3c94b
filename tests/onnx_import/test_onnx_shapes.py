"""Operators that make, rearrange or cut tensors."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper
from onnx_models import (
    Graph,
    Node,
    assert_close,
    assert_matches_onnxruntime,
    bools,
    compile_model,
    fixed_and_unknown,
    floats,
    ints,
    node,
    table,
    weight,
)

X = floats(2, 3, 4)
FAR = 2**63 - 1

ROWS = {
    "shape": node("Shape", X, opset=11),
    "shape-part": node("Shape", X, start=-2, end=9),
    "shape-of-scalar": node("Shape", floats()),
    "size": node("Size", X),
    "reshape-inferred": node("Reshape", X, [4, -1], opset=7),
    "reshape-copies": node("Reshape", X, [0, -1, 2]),
    "reshape-to-scalar": node("Reshape", floats(1, 1), []),
    "reshape-allowzero": node("Reshape", floats(0, 3), [3, 0], allowzero=1),
    "flatten": node("Flatten", X),
    "flatten-all": node("Flatten", X, axis=0),
    "flatten-negative": node("Flatten", X, axis=-1),
    "flatten-past-the-end": node("Flatten", X, axis=3),
    "squeeze-attribute": node("Squeeze", floats(1, 3, 1), axes=[-1], opset=11),
    "squeeze-to-scalar": node("Squeeze", floats(1), [0]),
    "squeeze-empty": node("Squeeze", floats(0, 1), [1]),
    "unsqueeze-attribute": node("Unsqueeze", X, axes=[3, 0], opset=11),
    "unsqueeze-scalar": node("Unsqueeze", floats(), [-1, 0]),
    "transpose-reverses": node("Transpose", X),
    "transpose": node("Transpose", ints(2, 9, 17), perm=[0, 2, 1]),
    "concat": node("Concat", X, floats(2, 3, 1), floats(2, 3, 9), axis=-1),
    "concat-empty": node("Concat", floats(0, 3), floats(2, 3), axis=0),
    "concat-one": node("Concat", bools(3), axis=0),
    "expand-both-ways": node("Expand", floats(3, 1), [2, 1, 4]),
    "expand-short-shape": node("Expand", floats(2, 3, 1), [4]),
    "expand-to-empty": node("Expand", floats(1, 3), [0, 1]),
    "tile": node("Tile", X, [2, 1, 3]),
    "tile-to-empty": node("Tile", floats(3), [0]),
    "slice-attributes": node("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
    "slice-leading-axes": node("Slice", X, [1, 0], [FAR, 2]),
    "slice-steps": node("Slice", floats(3, 11), [1], [FAR], [-1], [3]),
    "slice-backwards": node("Slice", floats(3, 11), [-1], [-FAR], [1], [-2]),
    "slice-empty": node("Slice", X, [2], [1], [1]),
    "split-attribute": node("Split", X, split=[1, 3], axis=-1, outputs=2, opset=11),
    "split-evenly": node("Split", X, axis=1, outputs=3, opset=13),
    "split-input": node("Split", X, [3, 0, 1], axis=2, outputs=3),
    "split-short-last": node("Split", floats(7, 2), num_outputs=3, outputs=3),
    "pad-attributes": node("Pad", X, pads=[0, 1, 2, 0, 0, 1], value=1.5, opset=10),
    "pad-value": node("Pad", ints(2, 3), [1, 0, 0, 2], 7),
    "pad-crops": node("Pad", X, [0, -1, 1, 0, 0, -2]),
    "pad-axes": node("Pad", X, [1, 2], None, [-1]),
    **{f"pad-{m}": node("Pad", X, [0, 2, 1, 0, 1, 3], mode=m) for m in ("edge", "reflect", "wrap")},
    "depth-to-space": node("DepthToSpace", floats(2, 8, 2, 3), blocksize=2),
    "depth-to-space-crd": node("DepthToSpace", floats(2, 8, 2, 3), blocksize=2, mode="CRD"),
    "space-to-depth": node("SpaceToDepth", floats(2, 3, 4, 6), blocksize=2),
    "gather": node("Gather", X, ints(2, 5, low=-3, high=3), axis=1),
    "gather-scalar": node("Gather", X, -1, axis=-1, opset=11),
    "gather-nothing": node("Gather", X, ints(0, dtype="int32")),
    "gather-elements": node("GatherElements", X, ints(2, 2, 5, low=-4, high=4), axis=-1),
    "gather-nd": node("GatherND", X, [[1, -1], [0, 2]]),
    "gather-nd-batch": node("GatherND", X, [[2], [0]], batch_dims=1),
    "scatter-nd": node("ScatterND", X, [[1, -1], [0, 1]], floats(2, 4)),
    **{
        f"scatter-nd-{how}": node(
            "ScatterND", X, [[1], [1]], floats(2, 3, 4, seed=1), reduction=how
        )
        for how in ("add", "mul", "min", "max")
    },
    "one-hot": node("OneHot", ints(2, 5, low=-6, high=6), 4, [0.5, 2.0], axis=1),
    "trilu-upper": node("Trilu", X),
    "trilu-lower": node("Trilu", X, np.array(-1), upper=0),
}
STATIC_ROWS = {
    "constant": node("Constant", value=numpy_helper.from_array(X)),
    "constant-float": node("Constant", value_float=1.5),
    "constant-ints": node("Constant", value_ints=[1, 2]),
    "zeros": node("ConstantOfShape", [2, 3]),
    "filled-scalar": node("ConstantOfShape", [], value=numpy_helper.from_array(np.array([7]))),
    "range-falling": node("Range", 10, 3, -3),
    "range-floats": node("Range", 0.5, 2.0, 0.4),
    "range-empty": node("Range", 3, 1, 1),
    "squeeze-all": node("Squeeze", floats(1, 3, 1)),
    "gather-nd-input": node("GatherND", X, ints(5, 3, low=-2, high=2)),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)


@table(STATIC_ROWS)
def test_node_with_fixed_sizes(row: Node) -> None:
    row.check()


def test_sizes_computed_from_an_unknown_shape() -> None:
    g = Graph(dynamic=True)
    x = g.input(floats(4, 6))
    shape = g("Shape", x)
    rows, columns = g("Shape", x, end=1), g("Shape", x, start=1)
    half = g("Div", columns, 2)
    model = g.model(
        g("Reshape", x, g("Concat", [2], [-1], half, axis=0)),
        g("Slice", x, [1], half, [1]),
        g("Range", 0, g("Gather", shape, 0), 1),
        g("ConstantOfShape", shape),
        g("Expand", weight(1), g("Concat", columns, rows, axis=0)),
        g("Tile", x, g("Concat", [1], rows, axis=0)),
        g("Pad", x, g("Concat", [0, 0], shape, axis=0)),
        *g.results("Split", 2, x, g("Concat", half, g("Sub", columns, half), axis=0), axis=1),
    )
    assert_matches_onnxruntime(model, g.feed, {x: floats(3, 10)})


def test_space_to_depth_in_crd_order_undoes_depth_to_space() -> None:
    g = Graph(opset=onnx.defs.onnx_opset_version())
    spread = g("DepthToSpace", floats(2, 12, 2, 3), blocksize=2, mode="CRD")
    module = compile_model(g.model(g("SpaceToDepth", spread, blocksize=2, mode="CRD")))
    module.run(**g.feed)
    assert_close(module.get_output(0).numpy(), g.feed["x0"])
