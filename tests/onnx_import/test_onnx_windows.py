"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pytest
from onnx_models import (
    Node,
    Weight,
    assert_close,
    fixed_and_unknown,
    floats,
    ints,
    load,
    node,
    table,
    weight,
)

from tvm import relay

LINE, IMAGE, VOLUME = floats(2, 4, 11), floats(2, 4, 9, 8), floats(1, 4, 5, 6, 4)
KERNEL = Weight(floats(6, 4, 3, 3) / 6)
SPREAD = weight(4, 3, 3, 2)
SAME = ("SAME_UPPER", "SAME_LOWER")

ROWS = {
    "conv": node("Conv", IMAGE, KERNEL, weight(6), pads=[1, 1, 1, 1], opset=7),
    "conv-pointwise": node("Conv", IMAGE, weight(17, 4, 1, 1)),
    "conv-uneven": node("Conv", IMAGE, KERNEL, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 0]),
    "conv-groups": node("Conv", IMAGE, weight(6, 2, 3, 3), group=2),
    "conv-depthwise": node("Conv", IMAGE, weight(4, 1, 3, 3), group=4, strides=[2, 2]),
    "conv-multiplier": node("Conv", IMAGE, weight(8, 1, 3, 3), group=4),
    "conv-valid": node("Conv", IMAGE, KERNEL, auto_pad="VALID"),
    **{f"conv-{p}": node("Conv", IMAGE, weight(3, 4, 2, 3), auto_pad=p) for p in SAME},
    **{f"conv-strided-{p}": node("Conv", IMAGE, KERNEL, auto_pad=p, strides=[2, 2]) for p in SAME},
    "conv-1d": node("Conv", LINE, weight(5, 4, 3), pads=[2, 0]),
    "conv-3d": node("Conv", VOLUME, weight(3, 4, 2, 3, 1), strides=[1, 2, 1]),
    "transposed": node("ConvTranspose", IMAGE, SPREAD, weight(3), strides=[2, 2]),
    "transposed-uneven": node(
        "ConvTranspose", IMAGE, SPREAD, strides=[3, 2], pads=[1, 0, 2, 1], output_padding=[2, 1]
    ),
    "transposed-groups": node("ConvTranspose", LINE, weight(4, 3, 3), group=2, dilations=[2]),
    "transposed-same": node("ConvTranspose", IMAGE, SPREAD, strides=[2, 2], auto_pad="SAME_LOWER"),
    "max": node("MaxPool", IMAGE - 9, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    "max-ceil": node("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "max-ceil-drops": node(
        "MaxPool", LINE, kernel_shape=[2], strides=[3], pads=[1, 1], ceil_mode=1
    ),
    "max-dilated": node("MaxPool", VOLUME, kernel_shape=[2, 2, 2], dilations=[2, 1, 2]),
    "max-integers": node("MaxPool", ints(1, 2, 5, 5, dtype="int8"), kernel_shape=[2, 2]),
    "max-same": node(
        "MaxPool", IMAGE - 9, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "average": node("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1, 0, 2, 1], opset=7),
    "average-counts-padding": node(
        "AveragePool", LINE, kernel_shape=[3], pads=[2, 1], count_include_pad=1
    ),
    "average-ceil": node("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "average-ceil-counts-padding": node(
        "AveragePool",
        LINE,
        kernel_shape=[4],
        strides=[4],
        pads=[1, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "average-dilated-ceil": node(
        "AveragePool",
        LINE,
        kernel_shape=[3],
        strides=[4],
        dilations=[2],
        ceil_mode=1,
    ),
    "average-same": node("AveragePool", IMAGE, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
    "global-average": node("GlobalAveragePool", IMAGE),
    "global-average-1d": node("GlobalAveragePool", LINE),
    "global-max": node("GlobalMaxPool", VOLUME),
}
STATIC_ROWS = {
    "conv-computed-weights": node("Conv", IMAGE, KERNEL.array, floats(6)),
    "average-strided-same": node(
        "AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "transposed-shape": node("ConvTranspose", IMAGE, SPREAD, strides=[2, 2], output_shape=[18, 16]),
    "transposed-larger": node(
        "ConvTranspose", IMAGE, SPREAD, strides=[3, 2], output_shape=[28, 17]
    ),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)


@table(STATIC_ROWS)
def test_node_with_fixed_sizes(row: Node) -> None:
    row.check()


@fixed_and_unknown
@pytest.mark.parametrize(("kind", "reduce"), [("max", np.max), ("avg", np.mean)])
@pytest.mark.parametrize(
    ("data", "size"), [(LINE, [4]), (IMAGE, [3, 4]), (IMAGE, [11, 1]), (VOLUME, [2, 4, 3])]
)
def test_adaptive_pool(
    data: np.ndarray, size: list[int], kind: str, reduce: Callable[..., np.ndarray], dynamic: bool
) -> None:
    """ONNX has no such operator, so NumPy pools one axis after another."""
    expected = data
    for axis, count in enumerate(size, 2):
        old = data.shape[axis]
        bins = [range(i * old // count, -(-(i + 1) * old // count)) for i in range(count)]
        expected = np.stack([reduce(expected.take(each, axis), axis) for each in bins], axis)
    x = relay.var("x", shape=[relay.Any()] * data.ndim if dynamic else data.shape)
    y = getattr(relay.nn, f"adaptive_{kind}_pool{len(size)}d")(x, size)
    module = load(relay.Function([x], y))
    module.run(x=data)
    assert_close(module.get_output(0).numpy(), expected)
