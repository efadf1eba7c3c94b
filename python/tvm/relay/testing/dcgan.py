"""The generator of DCGAN, from Radford et al., 2015."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.relay import op
from tvm.relay.expr import Var, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload


def get_workload(
    batch_size: int,
    oshape: Sequence[int] = (3, 64, 64),
    ngf: int = 128,
    random_len: int = 100,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> Workload:
    """`ngf` is the number of channels before the last layer."""
    if tuple(oshape[1:]) != (64, 64):
        raise ValueError(f"the generator makes images of 64 x 64, not {oshape}")
    noise = var("data", shape=(batch_size, random_len), dtype=dtype)
    y = nn.relu(nn.dense(noise, Var("dense_weight"), 16 * 8 * ngf))
    y = op.reshape(y, [{"N": -1, "C": 8 * ngf}.get(letter, 4) for letter in layout])
    attrs: dict[str, Any] = {"kernel_size": 4, "strides": 2, "padding": 1, "data_layout": layout}
    for n, factor in enumerate((4, 2, 1), 2):
        y = layers.conv2d_transpose(y, name=f"g{n}_deconv", channels=factor * ngf, **attrs)
        y = layers.normalized(y, f"g{n}_batch_norm", layout)
    y = layers.conv2d_transpose(y, name="g5_deconv", channels=oshape[0], **attrs)
    return create_workload(op.tanh(y))
