"""DenseNet, from Huang et al., 2016."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay import op
from tvm.relay.expr import Expr, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

# The stem's channels, the channels that each layer adds, and the layers in each block.
SIZES = {
    **{121: (64, 32, (6, 12, 24, 16)), 161: (96, 48, (6, 12, 36, 24))},
    **{169: (64, 32, (6, 12, 32, 32)), 201: (64, 32, (6, 12, 48, 32))},
}


def _layer(x: Expr, name: str, channels: int, kernel: int) -> Expr:
    x = layers.normalized(x, f"{name}_bn")
    return layers.convolution(x, f"{name}_conv", channels, kernel, 1, kernel // 2)


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    if densenet_size not in SIZES:
        raise ValueError(f"DenseNet has {', '.join(map(str, SIZES))} layers, not {densenet_size}")
    channels, growth, blocks = SIZES[densenet_size]
    y: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    y = layers.normalized(layers.convolution(y, "conv1", channels, 7, 2, 3), "batch1")
    y = nn.max_pool2d(y, 3, 2, padding=1)
    for block, count in enumerate(blocks):
        if block:
            y = nn.avg_pool2d(_layer(y, f"transition{block}", channels := channels // 2, 1), 2, 2)
        for n in range(count):
            wide = _layer(y, f"block{block}_{n}_1", 4 * growth, 1)
            y = op.concatenate([y, _layer(wide, f"block{block}_{n}_2", growth, 3)], 1)
        channels += count * growth
    y = nn.batch_flatten(nn.avg_pool2d(layers.normalized(y, "batch2"), 7))
    return create_workload(layers.dense_add_bias(y, units=classes, name="dense"))
