"""MobileNet, from Howard et al., 2017."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

CHANNELS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
STRIDED_BLOCKS = (2, 4, 6, 12)


def mobile_net(
    num_classes: int = 1000,
    data_shape: Sequence[int] = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    layout: str = "NCHW",
) -> Function:
    """`alpha` scales the number of channels."""
    width, y = int(32 * alpha), var("data", shape=data_shape, dtype=dtype)
    x = layers.convolution(y, "conv_block_1_conv", width, 3, 2, 1, layout)
    x = layers.normalized(x, "conv_block_1_bn", layout)
    for n, channels in enumerate(CHANNELS, 1):
        name, stride = f"separable_conv_block_{n}", 2 if n in STRIDED_BLOCKS else 1
        x = layers.convolution(x, name, width, 3, stride, 1, layout, groups=width)
        x = layers.normalized(x, f"{name}_bn1", layout)
        x = layers.convolution(x, f"{name}_conv2", width := int(channels * alpha), 1, layout=layout)
        x = layers.normalized(x, f"{name}_bn2", layout)
    x = nn.batch_flatten(nn.global_avg_pool2d(x, layout))
    return nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc")).as_function()


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    return create_workload(mobile_net(num_classes, (batch_size, *image_shape), dtype, 1.0, layout))
