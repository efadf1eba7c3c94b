"""ResNet with pre-activation, from He et al., "Identity Mappings in Deep Residual Networks"."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm.relay.expr import Expr, Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

EPSILON = 2e-5
UNITS: dict[int, Sequence[int]] = {
    **{18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)},
    **{152: (3, 8, 36, 3), 200: (3, 24, 36, 3), 269: (3, 30, 48, 8)},
}


def residual_unit(
    data: Expr,
    num_filter: int,
    stride: Any,
    dim_match: bool,
    name: str,
    bottle_neck: bool = True,
    data_layout: str = "NCHW",
) -> Expr:
    """Without `dim_match`, the shortcut is a convolution."""
    convolve = partial(layers.convolution, layout=data_layout)
    narrow = [(num_filter // 4, 1), (num_filter // 4, 3), (num_filter, 1)]
    y = shortcut = data
    for n, (channels, kernel) in enumerate(narrow if bottle_neck else [(num_filter, 3)] * 2, 1):
        y = layers.normalized(y, f"{name}_bn{n}", data_layout, epsilon=EPSILON)
        if n == 1 and not dim_match:
            shortcut = convolve(y, f"{name}_sc", num_filter, 1, stride)
        y = convolve(y, f"{name}_conv{n}", channels, kernel, stride if n == 1 else 1, kernel // 2)
    return y + shortcut


def _plan(num_layers: int, height: int) -> tuple[Sequence[int], list[int], bool]:
    """The units in each stage, the channels of the stem and of each stage, and the kind of unit."""
    if height > 28 and num_layers in UNITS:
        is_narrow, first, units = num_layers >= 50, 64, UNITS[num_layers]
    elif height <= 28 and (num_layers - 2) % (per_unit := 9 if num_layers >= 164 else 6) == 0:
        is_narrow, first, units = num_layers >= 164, 16, ((num_layers - 2) // per_unit,) * 3
    else:
        raise ValueError(f"no ResNet has {num_layers} layers for images of height {height}")
    return units, [first, *(first << n + 2 * is_narrow for n in range(len(units)))], is_narrow


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Function:
    units, channels, is_narrow = _plan(num_layers, height := image_shape[1])
    y: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    y = layers.batch_norm_infer(
        y, name="bn_data", axis=layout.index("C"), epsilon=EPSILON, scale=False
    )
    if height <= 32:
        y = layers.convolution(y, "conv0", channels[0], 3, 1, 1, layout)
    else:
        y = layers.convolution(y, "conv0", channels[0], 7, 2, 3, layout)
        y = layers.normalized(y, "bn0", layout, epsilon=EPSILON)
        y = nn.max_pool2d(y, 3, 2, padding=1, layout=layout)
    for stage, count in enumerate(units, 1):
        for unit in range(1, count + 1):
            stride, name = 2 if stage > 1 and unit == 1 else 1, f"stage{stage}_unit{unit}"
            y = residual_unit(y, channels[stage], stride, unit > 1, name, is_narrow, layout)
    y = nn.global_avg_pool2d(layers.normalized(y, "bn1", layout, epsilon=EPSILON), layout)
    y = layers.dense_add_bias(nn.batch_flatten(y), units=num_classes, name="fc1")
    return nn.softmax(y).as_function()


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
