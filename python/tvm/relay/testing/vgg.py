"""VGG, from Simonyan and Zisserman, 2014."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Expr, Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Function:
    if num_layers not in DEPTHS:
        raise ValueError(f"VGG has {', '.join(map(str, DEPTHS))} layers, not {num_layers}")
    y: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for stage, depth in enumerate(DEPTHS[num_layers], 1):
        for n in range(1, depth + 1):
            name = f"conv{stage}_{n}"
            y = layers.biased(layers.convolution(y, name, min(32 << stage, 512), 3, 1, 1), name)
            y = layers.normalized(y, f"bn{stage}_{n}") if batch_norm else nn.relu(y)
        y = nn.max_pool2d(y, 2, 2)
    y = nn.batch_flatten(y)
    for name in ("fc6", "fc7"):
        y = nn.dropout(nn.relu(layers.dense_add_bias(y, units=4096, name=name)))
    return nn.softmax(layers.dense_add_bias(y, units=num_classes, name="fc8")).as_function()


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Workload:
    net = get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm)
    return create_workload(net)
