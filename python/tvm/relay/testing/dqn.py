"""The Q-network of Mnih et al., 2015."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Expr, Var, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Workload:
    y: Expr = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for n, (channels, kernel, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1):
        y = layers.convolution(y, f"conv{n}", channels, kernel, stride, 0, layout)
        y = nn.relu(nn.bias_add(y, Var(f"conv{n}_bias"), layout.index("C")))
    y = nn.relu(layers.dense_add_bias(nn.batch_flatten(y), units=512, name="dense1"))
    return create_workload(layers.dense_add_bias(y, units=num_actions, name="dense2"))
