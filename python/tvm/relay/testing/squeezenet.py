"""SqueezeNet 1.0 and 1.1, from Iandola et al., 2016."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay import op
from tvm.relay.expr import Expr, Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

# The stem's channels and kernel, and the modules that a pool comes before.
VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}
SQUEEZED = (16, 16, 32, 32, 48, 48, 64, 64)


def _layer(x: Expr, name: str, channels: int, kernel: int, stride: int = 1) -> Expr:
    y = layers.convolution(x, name, channels, kernel, stride, kernel // 2)
    return nn.relu(layers.biased(y, name))


def get_net(
    batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str
) -> Function:
    if version not in VERSIONS:
        raise ValueError(f"SqueezeNet has the versions {' and '.join(VERSIONS)}, not {version!r}")
    channels, kernel, pooled = VERSIONS[version]
    y = _layer(
        var("data", shape=(batch_size, *image_shape), dtype=dtype), "conv1", channels, kernel, 2
    )
    for n, channels in enumerate(SQUEEZED, 1):
        y = _layer(nn.max_pool2d(y, 3, 2) if n in pooled else y, f"fire{n}_input", channels, 1)
        sides = (("left", 1), ("right", 3))
        y = op.concatenate([_layer(y, f"fire{n}_{side}", 4 * channels, k) for side, k in sides], 1)
    y = nn.global_avg_pool2d(_layer(nn.dropout(y), "conv_final", num_classes, 1))
    return nn.softmax(nn.batch_flatten(y)).as_function()


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
