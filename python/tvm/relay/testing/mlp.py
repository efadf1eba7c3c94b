"""A perceptron with two hidden layers."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Function:
    y = nn.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    y = nn.relu(layers.dense_add_bias(y, units=128, name="fc1"))
    y = nn.relu(layers.dense_add_bias(y, units=64, name="fc2"))
    return nn.softmax(layers.dense_add_bias(y, units=num_classes, name="fc3")).as_function()


def get_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
