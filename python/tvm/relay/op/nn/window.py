"""Convolution and pooling: operators that slide a window over an image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm.relay.expr import Expr
from tvm.relay.op.registry import Builder, OpPattern, operator
from tvm.topi import convolution, pooling
from tvm.topi.window import Sizes, both_sides, per_axis

_PER_AXIS = {"strides", "dilation", "kernel_size", "pool_size", "output_padding", "output_size"}


def _windowed(compute: Callable[..., Any], rank: int, *kind: str) -> Callable[[Builder], Builder]:
    """Sizes are stored for each axis, and padding as all the befores and then all the afters."""

    def normalize(given: dict[str, Any]) -> None:
        for name in _PER_AXIS & given.keys():
            if name == "output_size" and given[name] == ():  # TVM's way to keep the size.
                given[name] = None
            elif not isinstance(given[name], Expr | None):
                given[name] = per_axis(given[name], rank, name)
        if "padding" in given:
            given["padding"] = both_sides(given["padding"], rank)

    pattern = OpPattern.COMM_REDUCE if kind else OpPattern.OUT_ELEMWISE_FUSABLE
    return operator(partial(compute, rank, *kind), pattern, prefix="nn.", normalize=normalize)


@_windowed(convolution.conv, 1)
def conv1d(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1,),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCW",
    kernel_layout: str = "OIW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    """Cross-correlation with `weight`, over zero padding."""


@_windowed(convolution.conv_transpose, 1)
def conv1d_transpose(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1,),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCW",
    kernel_layout: str = "IOW",
    out_layout: str = "",
    output_padding: Sizes = (0,),
    out_dtype: str = "",
) -> Expr:
    """The gradient of `conv1d` with respect to its input."""


@_windowed(convolution.conv, 2)
def conv2d(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    """Cross-correlation with `weight`, over zero padding."""


@_windowed(convolution.conv_transpose, 2)
def conv2d_transpose(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Sizes = (0, 0),
    out_dtype: str = "",
) -> Expr:
    """The gradient of `conv2d` with respect to its input."""


@_windowed(convolution.conv, 3)
def conv3d(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    dilation: Sizes = (1, 1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCDHW",
    kernel_layout: str = "OIDHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    """Cross-correlation with `weight`, over zero padding."""


@_windowed(convolution.conv_transpose, 3)
def conv3d_transpose(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    dilation: Sizes = (1, 1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCDHW",
    kernel_layout: str = "IODHW",
    out_layout: str = "",
    output_padding: Sizes = (0, 0, 0),
    out_dtype: str = "",
) -> Expr:
    """The gradient of `conv3d` with respect to its input."""


@_windowed(pooling.pool, 1, "max")
def max_pool1d(
    data: Expr,
    pool_size: Sizes = (1,),
    strides: Sizes = (1,),
    dilation: Sizes = (1,),
    padding: Sizes = (0,),
    layout: str = "NCW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    """The maximum of each window."""


@_windowed(pooling.global_pool, 1, "max")
def global_max_pool1d(data: Expr, layout: str = "NCW", out_layout: str = "") -> Expr:
    """The maximum of each channel."""


@_windowed(pooling.pool, 2, "max")
def max_pool2d(
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    """The maximum of each window."""


@_windowed(pooling.global_pool, 2, "max")
def global_max_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Expr:
    """The maximum of each channel."""


@_windowed(pooling.pool, 3, "max")
def max_pool3d(
    data: Expr,
    pool_size: Sizes = (1, 1, 1),
    strides: Sizes = (1, 1, 1),
    dilation: Sizes = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    layout: str = "NCDHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    """The maximum of each window."""


@_windowed(pooling.global_pool, 3, "max")
def global_max_pool3d(data: Expr, layout: str = "NCDHW", out_layout: str = "") -> Expr:
    """The maximum of each channel."""


@_windowed(pooling.pool, 1, "avg")
def avg_pool1d(
    data: Expr,
    pool_size: Sizes = (1,),
    strides: Sizes = (1,),
    dilation: Sizes = (1,),
    padding: Sizes = (0,),
    layout: str = "NCW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    """The average of each window."""


@_windowed(pooling.global_pool, 1, "avg")
def global_avg_pool1d(data: Expr, layout: str = "NCW", out_layout: str = "") -> Expr:
    """The average of each channel."""


@_windowed(pooling.pool, 2, "avg")
def avg_pool2d(
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    dilation: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    """The average of each window."""


@_windowed(pooling.global_pool, 2, "avg")
def global_avg_pool2d(data: Expr, layout: str = "NCHW", out_layout: str = "") -> Expr:
    """The average of each channel."""


@_windowed(pooling.pool, 3, "avg")
def avg_pool3d(
    data: Expr,
    pool_size: Sizes = (1, 1, 1),
    strides: Sizes = (1, 1, 1),
    dilation: Sizes = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    layout: str = "NCDHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    """The average of each window."""


@_windowed(pooling.global_pool, 3, "avg")
def global_avg_pool3d(data: Expr, layout: str = "NCDHW", out_layout: str = "") -> Expr:
    """The average of each channel."""


@_windowed(pooling.adaptive_pool, 1, "max")
def adaptive_max_pool1d(
    data: Expr, output_size: Sizes | None = None, layout: str = "NCW", out_layout: str = ""
) -> Expr:
    """The maximum of each of `output_size` windows that cover the input evenly."""


@_windowed(pooling.adaptive_pool, 2, "max")
def adaptive_max_pool2d(
    data: Expr, output_size: Sizes | None = None, layout: str = "NCHW", out_layout: str = ""
) -> Expr:
    """The maximum of each of `output_size` windows that cover the input evenly."""


@_windowed(pooling.adaptive_pool, 3, "max")
def adaptive_max_pool3d(
    data: Expr, output_size: Sizes | None = None, layout: str = "NCDHW", out_layout: str = ""
) -> Expr:
    """The maximum of each of `output_size` windows that cover the input evenly."""


@_windowed(pooling.adaptive_pool, 1, "avg")
def adaptive_avg_pool1d(
    data: Expr, output_size: Sizes | Expr | None = None, layout: str = "NCW", out_layout: str = ""
) -> Expr:
    """The average of each of `output_size` windows that cover the input evenly."""


@_windowed(pooling.adaptive_pool, 2, "avg")
def adaptive_avg_pool2d(
    data: Expr, output_size: Sizes | Expr | None = None, layout: str = "NCHW", out_layout: str = ""
) -> Expr:
    """The average of each of `output_size` windows that cover the input evenly."""


@_windowed(pooling.adaptive_pool, 3, "avg")
def adaptive_avg_pool3d(
    data: Expr, output_size: Sizes | Expr | None = None, layout: str = "NCDHW", out_layout: str = ""
) -> Expr:
    """The average of each of `output_size` windows that cover the input evenly."""


@operator(pooling.sum_pool, OpPattern.COMM_REDUCE, prefix="nn.")
def sum_pool(
    data: Expr,
    pool_size: Sizes,
    strides: Sizes = 1,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    """The sum of each window, in as many dimensions as `layout` has."""


@operator(pooling.max_pool_indices, OpPattern.COMM_REDUCE, prefix="nn.")
def max_pool_indices(
    data: Expr,
    pooled: Expr,
    pool_size: Sizes,
    strides: Sizes = 1,
    dilation: Sizes = 1,
    padding: Sizes = 0,
) -> Expr:
    """Where in all of data[N, C, ...] each window's maximum, given in `pooled`, first occurs."""


@operator(pooling.fold, OpPattern.COMM_REDUCE, prefix="nn.")
def fold(
    data: Expr,
    output_size: Sequence[int] | Expr,
    kernel_size: Sequence[int] | Expr,
    strides: Sizes = 1,
    dilation: Sizes = 1,
    padding: Sizes = 0,
) -> Expr:
    """Add the windows in data[N, C * taps, windows] up into an image [N, C, ...]."""
