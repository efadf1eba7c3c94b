"""Inception v3, from Szegedy et al., 2015."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.relay import op
from tvm.relay.expr import Expr, Function, var
from tvm.relay.op import nn
from tvm.relay.testing import layers
from tvm.relay.testing.init import Workload, create_workload

# A step is (channels, kernel), which keeps the size; (channels, kernel, stride), which pads
# nothing; the name of a pool; or a list of branches, each a list of steps, to concatenate.
ROW, COLUMN = (1, 7), (7, 1)
_STEM = [(32, 3, 2), (32, 3, 1), (64, 3), "reduce", (80, 1), (192, 3, 1), "reduce"]
_TO_17 = [[(384, 3, 2)], [(64, 1), (96, 3), (96, 3, 2)], ["reduce"]]
_TO_8 = [[(192, 1), (320, 3, 2)], [(192, 1), (192, ROW), (192, COLUMN), (192, 3, 2)], ["reduce"]]
_FORK = [[(384, (1, 3))], [(384, (3, 1))]]


def _at_35(pooled: int) -> list[Any]:
    return [[(64, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)], ["avg", (pooled, 1)]]


def _at_17(n: int) -> list[Any]:
    twice = [(n, 1), (n, COLUMN), (n, ROW), (n, COLUMN), (192, ROW)]
    return [[(192, 1)], [(n, 1), (n, ROW), (192, COLUMN)], twice, ["avg", (192, 1)]]


def _at_8(pool: str) -> list[Any]:
    return [[(320, 1)], [(384, 1), _FORK], [(448, 1), (384, 3), _FORK], [pool, (192, 1)]]


def _apply(y: Expr, steps: Sequence[Any], prefix: str) -> Expr:
    for position, step in enumerate(steps):
        name = f"{prefix}_{position}"
        match step:
            case "reduce":
                y = nn.max_pool2d(y, 3, 2)
            case "max":
                y = nn.max_pool2d(y, 3, padding=1)
            case "avg":
                y = nn.avg_pool2d(y, 3, padding=1, count_include_pad=True)
            case list():
                y = op.concatenate(
                    [_apply(y, part, f"{name}_{n}") for n, part in enumerate(step)], 1
                )
            case (channels, kernel, *stride):
                sizes = (kernel, kernel) if isinstance(kernel, int) else kernel
                padding = [0 if stride else size // 2 for size in sizes]
                y = layers.convolution(
                    y, f"{name}_conv", channels, sizes, max([1, *stride]), padding
                )
                y = layers.normalized(y, f"{name}_bn", epsilon=2e-5, scale=False)
    return y


def get_net(batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str) -> Function:
    steps = [*_STEM, *map(_at_35, (32, 64, 64)), _TO_17, *map(_at_17, (128, 160, 160, 192))]
    steps += [_TO_8, _at_8("avg"), _at_8("max")]
    y = _apply(var("data", shape=(batch_size, *image_shape), dtype=dtype), steps, "layer")
    y = nn.batch_flatten(nn.avg_pool2d(y, 8, count_include_pad=True))
    return nn.softmax(layers.dense_add_bias(y, units=num_classes, name="fc1")).as_function()


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 299, 299),
    dtype: str = "float32",
) -> Workload:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
