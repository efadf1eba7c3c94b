"""One-node ONNX models, each at a small and a large size.

In a shape, a pair is (small, large), and is unknown to the compiler in the symbolic variant. A
plain number is always known, as the channels of a convolution are.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

Size = int | tuple[int, int]


@dataclass(frozen=True)
class Operand:
    """Random values: integers below `bound` if there is one."""

    shape: tuple[Size, ...]
    dtype: str = "float32"
    bound: Size | None = None
    is_constant: bool = False


@dataclass(frozen=True)
class Fed:
    """Values that the model only learns at run time."""

    values: list[int]


@dataclass(frozen=True)
class Row:
    op: str
    inputs: tuple[Any, ...]  # An Operand, a Fed, a constant array or list, or None.
    attributes: dict[str, Any]
    outputs: int


def node(op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Row:
    return Row(op, inputs, attributes, outputs)


def x(*shape: Size, dtype: str = "float32") -> Operand:
    return Operand(shape, dtype)


def w(*shape: Size) -> Operand:
    return Operand(shape, is_constant=True)


def below(bound: Size, *shape: Size) -> Operand:
    return Operand(shape, "int64", bound)


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def conv(data: Operand, *weight: int, op: str = "Conv", **attributes: Any) -> Row:
    attributes.setdefault("pads", [(size - 1) // 2 for size in weight[2:]] * 2)
    return node(op, data, w(*weight), **attributes)


def up(data: Operand, *weight: int, **attributes: Any) -> Row:
    return conv(data, *weight, op="ConvTranspose", strides=[2] * len(weight[2:]), **attributes)


def pool(op: str, data: Operand, size: int, stride: int, pad: int, **more: Any) -> Row:
    rank = len(data.shape) - 2
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    return node(op, data, **window, **more)


def resize(data: Operand, scale: float, mode: str, **attributes: Any) -> Row:
    return node("Resize", data, None, floats(1, 1, scale, scale), mode=mode, **attributes)


def image(channels: int, side: int) -> Operand:
    return x(1, channels, (8, side), (8, side))


B, T, D, MANY, LONG = (1, 4), (8, 256), (32, 768), (20, 100_000), (100, 32_003)
TOKENS, HEADS = x(B, T, D), x(B, (2, 12), T, (8, 64))
SCORES, LOGITS, CUBE = x(1, (2, 12), T, T), x((1, 16), LONG), x((5, 67), (6, 101), (7, 131))
MATRIX, MASK = x((16, 1024), (16, 1024)), x(B, T, D, dtype="bool")
IMAGE, ODD, RGB, DEEP = image(64, 112), image(19, 151), image(3, 512), image(960, 14)
VOLUME, SOUND = x(1, 16, (4, 16), (4, 56), (4, 56)), x(1, 128, (16, 4000))
POINTS, CLASSES = x(MANY, (3, 3)), x((8, 30_000), (21, 21))
BORDER, END = [0, 0, 1, 1, 0, 0, 1, 1], 1 << 40
UNARY = (
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Log", "Sqrt", "Sin"),
    *("Softplus", "Mish", "Elu", "HardSwish", "Reciprocal", "Round", "Atan"),
)

ROWS = {
    **{op: node(op, TOKENS) for op in UNARY},
    "Clip": node("Clip", TOKENS, np.float32(0), np.float32(6)),
    "Add": node("Add", TOKENS, TOKENS),
    "Add bias": node("Add", x(B, T, 768), w(768)),
    "Add, 3 columns": node("Add", POINTS, x((3, 3))),
    "Add int64": node("Add", below(99, T, D), below(99, T, D)),
    "Mul by channel": node("Mul", ODD, x(1, 19, 1, 1)),
    "Div by row": node("Div", CLASSES, x((8, 30_000), 1)),
    "Pow 2": node("Pow", TOKENS, np.float32(2)),
    "Pow 0.3": node("Pow", TOKENS, np.float32(0.3)),
    "PRelu": node("PRelu", IMAGE, w(64, 1, 1)),
    "Greater": node("Greater", TOKENS, TOKENS),
    "And": node("And", MASK, MASK),
    "Where": node("Where", MASK, TOKENS, TOKENS),
    "Where, broadcast": node("Where", x(1, 1, T, T, dtype="bool"), SCORES, np.float32(-9)),
    "Cast to float16": node("Cast", TOKENS, to=10),
    "Cast from uint8": node("Cast", x(B, T, D, dtype="uint8"), to=1),
    "QuantizeLinear": node("QuantizeLinear", TOKENS, np.float32(0.05), np.uint8(128)),
    "DequantizeLinear": node("DequantizeLinear", x(B, T, D, dtype="int8"), np.float32(0.05)),
    "DynamicQuantizeLinear": node("DynamicQuantizeLinear", TOKENS, outputs=3),
    "Transpose matrix": node("Transpose", MATRIX),
    "Transpose heads": node("Transpose", HEADS, perm=[0, 2, 1, 3]),
    "Transpose keys": node("Transpose", HEADS, perm=[0, 1, 3, 2]),
    "Transpose odd": node("Transpose", CUBE, perm=[2, 0, 1]),
    "Transpose to NHWC": node("Transpose", RGB, perm=[0, 2, 3, 1]),
    "Transpose to NCHW": node("Transpose", x(1, (8, 512), (8, 512), 3), perm=[0, 3, 1, 2]),
    "Transpose uint8": node("Transpose", x((16, 1024), (16, 1024), dtype="uint8")),
    "DepthToSpace": node("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    "SpaceToDepth": node("SpaceToDepth", RGB, blocksize=2),
    "Concat channels": node("Concat", IMAGE, IMAGE, axis=1),
    "Concat last": node("Concat", HEADS, HEADS, axis=3),
    "Concat cache": node("Concat", HEADS, x(B, (2, 12), 1, (8, 64)), axis=2),
    "Concat columns": node("Concat", POINTS, x(MANY, 1), axis=1),
    "Split last": node("Split", x(B, T, (48, 768)), axis=2, num_outputs=3, outputs=3),
    "Split channels": node("Split", IMAGE, axis=1, num_outputs=2, outputs=2),
    "Slice rows": node("Slice", TOKENS, [1], [END], [1]),
    "Slice every other": node("Slice", IMAGE, [0, 1], [END, END], [2, 3], [2, 2]),
    "Slice reversed": node("Slice", TOKENS, [-1], [-END], [2], [-1]),
    "Slice, run-time steps": node("Slice", TOKENS, Fed([1]), Fed([END]), [2], Fed([2])),
    "Expand heads": node("Expand", x(B, 1, T, (8, 64)), [1, 12, 1, 1]),
    "Expand last": node("Expand", x(MANY, 1), [1, 5]),
    "Tile": node("Tile", CUBE, [1, 1, 2]),
    **{
        f"Pad {mode}": node("Pad", IMAGE, BORDER, mode=mode)
        for mode in ("constant", "reflect", "edge")
    },
    "Trilu": node("Trilu", MATRIX),
    "OneHot": node("OneHot", below(100, (8, 5000)), np.int64(100), floats(0, 1)),
    "Gather rows": node("Gather", w(5000, 768), below(5000, B, T)),
    "Gather columns": node("Gather", MATRIX, below((16, 1024), (8, 500)), axis=1),
    "Gather points": node("Gather", POINTS, below(MANY, MANY)),
    "GatherElements": node("GatherElements", MATRIX, below((16, 1024), (16, 1024), T), axis=1),
    "GatherND": node("GatherND", CUBE, below((5, 67), (8, 4000), 2)),
    "ScatterND": node("ScatterND", TOKENS, [[0, 1], [0, 5]], x(2, D)),
    "ScatterElements": node(
        "ScatterElements", MATRIX, below(16, (16, 1024), 8), x((16, 1024), 8), reduction="add"
    ),
    "NonZero": node("NonZero", MASK),
    "Compress": node("Compress", MATRIX, x((16, 1024), dtype="bool"), axis=0),
    **{f"ReduceSum axis {axis}": node("ReduceSum", CUBE, [axis]) for axis in range(3)},
    "ReduceSum all": node("ReduceSum", CUBE),
    "ReduceSum, 3 columns": node("ReduceSum", POINTS, [1]),
    "ReduceSum of points": node("ReduceSum", POINTS, [0]),
    "ReduceSum, run-time axes": node("ReduceSum", CUBE, Fed([1])),
    "ReduceMean last": node("ReduceMean", TOKENS, [2]),
    "ReduceMean tokens": node("ReduceMean", TOKENS, [1]),
    "ReduceMax last": node("ReduceMax", TOKENS, [2]),
    "ReduceMax classes": node("ReduceMax", CLASSES, [1]),
    "ReduceMax channels": node("ReduceMax", IMAGE, [1]),
    "ReduceL2": node("ReduceL2", TOKENS, [2]),
    "ReduceLogSumExp": node("ReduceLogSumExp", TOKENS, [2]),
    "ArgMax logits": node("ArgMax", LOGITS, axis=1),
    "ArgMax classes": node("ArgMax", CLASSES, axis=1),
    "ArgMax channels": node("ArgMax", ODD, axis=1),
    "CumSum last": node("CumSum", TOKENS, np.int64(2)),
    "CumSum tokens": node("CumSum", TOKENS, np.int64(1)),
    "TopK 5": node("TopK", LOGITS, [5], outputs=2),
    "TopK all": node("TopK", x((2, 64), 1000), [1000], outputs=2),
    "Softmax scores": node("Softmax", SCORES),
    "Softmax logits": node("Softmax", LOGITS),
    "Softmax classes": node("Softmax", CLASSES),
    "Softmax, 3 columns": node("Softmax", POINTS),
    "Softmax channels": node("Softmax", ODD, axis=1),
    "LogSoftmax logits": node("LogSoftmax", LOGITS),
    "LogSoftmax classes": node("LogSoftmax", CLASSES),
    "LayerNormalization": node("LayerNormalization", x(B, T, 768), w(768), w(768)),
    "RMSNormalization": node("RMSNormalization", x(B, T, 768), w(768)),
    "InstanceNormalization": node("InstanceNormalization", IMAGE, w(64), w(64)),
    "GroupNormalization": node("GroupNormalization", IMAGE, w(64), w(64), num_groups=8),
    "BatchNormalization": node("BatchNormalization", IMAGE, *[w(64)] * 3, floats(*[2] * 64)),
    "LRN": node("LRN", image(64, 56), size=5),
    "MaxPool 3, stride 2": pool("MaxPool", IMAGE, 3, 2, 1),
    "MaxPool 2, stride 2": pool("MaxPool", IMAGE, 2, 2, 0),
    "MaxPool 5": pool("MaxPool", image(256, 20), 5, 1, 2),
    "MaxPool 3-D": pool("MaxPool", VOLUME, 2, 2, 0),
    "AveragePool 3": pool("AveragePool", ODD, 3, 1, 1),
    "AveragePool 2, stride 2": pool("AveragePool", IMAGE, 2, 2, 0),
    "AveragePool 1-D": pool("AveragePool", SOUND, 4, 4, 0),
    "GlobalAveragePool": node("GlobalAveragePool", image(2048, 7)),
    "GlobalMaxPool": node("GlobalMaxPool", IMAGE),
    "Resize nearest": resize(image(64, 56), 2, "nearest"),
    "Resize nearest, floor": resize(
        image(64, 56),
        2,
        "nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    "Resize linear": resize(image(64, 56), 2, "linear"),
    "Resize linear, down": resize(RGB, 0.4375, "linear"),
    "Resize cubic": resize(image(3, 224), 1.5, "cubic"),
    "GridSample": node("GridSample", image(32, 64), x(1, (8, 64), (8, 64), 2)),
    "Col2Im": node("Col2Im", x(1, (18, 288), 3136), [56, 56], [3, 3], pads=[1] * 4),
    "Conv 3x3": conv(image(64, 56), 64, 64, 3, 3),
    "Conv 1x1": conv(image(64, 56), 256, 64, 1, 1),
    "Conv 7x7, stride 2": conv(image(3, 224), 64, 3, 7, 7, strides=[2, 2]),
    "Conv odd channels": conv(image(19, 75), 37, 19, 3, 3),
    "Conv to 3 channels": conv(IMAGE, 3, 64, 3, 3),
    "Conv dilated": conv(image(64, 56), 64, 64, 3, 3, dilations=[4, 4], pads=[4] * 4),
    "Conv 32 groups": conv(image(128, 56), 128, 4, 3, 3, group=32),
    "Conv 4 groups": conv(image(128, 28), 128, 32, 3, 3, group=4),
    "Conv depthwise": conv(IMAGE, 64, 1, 3, 3, group=64),
    "Conv depthwise 7x7": conv(DEEP, 960, 1, 7, 7, group=960),
    "Conv depthwise, doubling": conv(image(32, 56), 64, 1, 3, 3, group=32),
    "Conv depthwise 1-D": conv(SOUND, 128, 1, 31, group=128),
    "Conv 1-D": conv(SOUND, 128, 128, 5),
    "Conv 3-D": conv(VOLUME, 16, 16, 3, 3, 3),
    "ConvTranspose": up(image(64, 28), 64, 64, 4, 4),
    "ConvTranspose to 3 channels": up(image(64, 64), 64, 3, 4, 4),
    "ConvTranspose 1-D": up(SOUND, 128, 64, 4),
    "MatMul": node("MatMul", x(T, 768), w(768, 768)),
    "MatMul, one row": node("MatMul", x(1, (32, 1024)), x((32, 1024), (32, 1024))),
    "MatMul heads": node("MatMul", HEADS, x(B, (2, 12), (8, 64), T)),
    "MatMul odd": node("MatMul", CUBE, x((7, 131), (5, 37))),
    "MatMul, 3 columns": node("MatMul", POINTS, x((3, 3), (3, 3))),
    "Einsum": node("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij"),
}
