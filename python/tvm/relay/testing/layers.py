"""Layers that make their own weights, as variables named after the layer and without a type."""

from __future__ import annotations

from typing import Any

from tvm.relay.expr import Expr, Var
from tvm.relay.op import nn


def batch_norm_infer(
    data: Expr,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    moving_mean: Expr | None = None,
    moving_var: Expr | None = None,
    *,
    name: str,
    **attrs: Any,
) -> Expr:
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    vectors: dict[str, Any] = {key: x or Var(f"{name}_{key}") for key, x in given.items()}
    result: Expr = nn.batch_norm(data, **vectors, **attrs)[0]
    return result


def conv2d(data: Expr, weight: Expr | None = None, *, name: str, **attrs: Any) -> Expr:
    return nn.conv2d(data, weight or Var(f"{name}_weight"), **attrs)


def conv3d(data: Expr, weight: Expr | None = None, *, name: str, **attrs: Any) -> Expr:
    return nn.conv3d(data, weight or Var(f"{name}_weight"), **attrs)


def conv2d_transpose(data: Expr, weight: Expr | None = None, *, name: str, **attrs: Any) -> Expr:
    return nn.conv2d_transpose(data, weight or Var(f"{name}_weight"), **attrs)


def dense_add_bias(
    data: Expr,
    weight: Expr | None = None,
    bias: Expr | None = None,
    units: int | None = None,
    *,
    name: str,
    **attrs: Any,
) -> Expr:
    product = nn.dense(data, weight or Var(f"{name}_weight"), units, **attrs)
    return nn.bias_add(product, bias or Var(f"{name}_bias"), axis=-1)


def conv_kernel_layout(data_layout: str, is_depthwise: bool = False) -> str:
    layouts = {"NCHW": "OIHW", "NCDHW": "OIDHW", "NDHWC": "DHWIO"}
    layouts["NHWC"] = "HWOI" if is_depthwise else "HWIO"
    if data_layout not in layouts:
        raise ValueError(f'the layout "{data_layout}" is not one of {", ".join(layouts)}')
    return layouts[data_layout]


def convolution(
    data: Expr,
    name: str,
    channels: int,
    kernel: Any,
    stride: int = 1,
    padding: Any = 0,
    layout: str = "NCHW",
    groups: int = 1,
) -> Expr:
    """`conv2d` in short."""
    sizes = {"channels": channels, "kernel_size": kernel, "strides": stride, "padding": padding}
    layouts = {"data_layout": layout, "kernel_layout": conv_kernel_layout(layout, groups > 1)}
    return conv2d(data, None, name=name, groups=groups, **sizes | layouts)


def biased(data: Expr, name: str) -> Expr:
    return nn.bias_add(data, Var(f"{name}_bias"))


def normalized(data: Expr, name: str, layout: str = "NCHW", **attrs: Any) -> Expr:
    """Batch norm, then ReLU."""
    return nn.relu(batch_norm_infer(data, name=name, axis=layout.index("C"), **attrs))
