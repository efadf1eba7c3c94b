"""The computes that TVM offers in `topi.nn`, with its signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm._lazy import also_known_as
from tvm.ir.scalar import Operand, Size
from tvm.te.tensor import Tensor
from tvm.topi import (
    convolution,
    elementwise,
    image,
    layouts,
    normalization,
    pooling,
    shape,
    slicing,
    tag,
)
from tvm.topi.checks import require_choice, require_rank
from tvm.topi.matmul import batch_matmul as _product
from tvm.topi.public import public
from tvm.topi.window import Sizes, both_sides, per_axis, spatial_letters

Compute = Callable[..., Tensor]
also_known_as(__name__, "utils")


def _padding(padding: Any, kernel: Sequence[Size]) -> Sequence[Any]:
    """All the befores, and then all the afters. "SAME" puts an odd pixel before."""
    if not isinstance(padding, str):
        return both_sides(padding, len(kernel))
    require_choice("padding", padding, "SAME", "VALID")
    if padding == "VALID":
        return both_sides(0, len(kernel))
    return [*(size // 2 for size in kernel), *((size - 1) // 2 for size in kernel)]


def get_pad_tuple(padding: Any, kernel: Sequence[Size]) -> tuple[Any, ...]:
    """(top, left, bottom, right)."""
    return tuple(_padding(padding, kernel))


def _convolve(
    data: Tensor,
    weight: Tensor,
    strides: Sizes,
    padding: Any,
    dilation: Sizes,
    groups: Any,
    layout: str,
    kernel_layout: str,
    out_dtype: str | None,
    channels: Any = None,
) -> Tensor:
    rank = len(layout) - 2
    require_rank(weight, len(layout))
    letters = spatial_letters(rank)
    kernel_layout = kernel_layout or (f"OI{letters}" if layout[1] == "C" else f"{letters}IO")
    sizes = shape.to_layout(weight, kernel_layout, f"OI{letters}").shape[2:]
    gaps = per_axis(dilation, rank, "dilation")
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True)]
    return convolution.conv(
        *(rank, data, weight, strides, _padding(padding, spans), dilation, groups, channels),
        *(None, layout, kernel_layout, "", out_dtype or ""),
    )


def _conv(layout: str) -> Compute:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: Sizes,
        padding: Any,
        dilation: Sizes,
        out_dtype: str | None = None,
    ) -> Tensor:
        return _convolve(Input, Filter, stride, padding, dilation, 1, layout, "", out_dtype)

    return public(f"conv{len(layout) - 2}d_{layout.lower()}")(conv)


def _grouped(layout: str, name: str) -> Compute:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: Sizes,
        padding: Any,
        dilation: Sizes,
        groups: int,
        out_dtype: str | None = None,
    ) -> Tensor:
        return _convolve(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    return public(name)(conv)


def _depthwise(layout: str, kernel_layout: str) -> Compute:
    def conv(
        Input: Tensor,
        Filter: Tensor,
        stride: Sizes,
        padding: Any,
        dilation: Sizes,
        out_dtype: str | None = None,
    ) -> Tensor:
        groups, count = (Filter.shape[kernel_layout.index(letter)] for letter in "OI")
        geometry = stride, padding, dilation, groups, layout, kernel_layout
        return _convolve(Input, Filter, *geometry, out_dtype, groups * count)

    return public(f"depthwise_conv2d_{layout.lower()}")(conv)


conv2d_nchw, conv2d_nhwc, conv2d_hwcn = _conv("NCHW"), _conv("NHWC"), _conv("HWCN")
group_conv2d_nchw = _grouped("NCHW", "group_conv2d_nchw")
group_conv2d_nhwc = _grouped("NHWC", "group_conv2d_nhwc")
conv3d_ncdhw, conv3d_ndhwc = _grouped("NCDHW", "conv3d_ncdhw"), _grouped("NDHWC", "conv3d_ndhwc")
depthwise_conv2d_nchw, depthwise_conv2d_nhwc = (
    _depthwise("NCHW", "OIHW"),
    _depthwise("NHWC", "HWOI"),
)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Sizes,
    padding: Any,
    dilation: Sizes,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Any:
    tagged = public(f"conv2d_{data_layout.lower()}")(_convolve)
    return tagged(
        input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype
    )


@public("conv1d")
def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: Any = "VALID",
    dilation: Sizes = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    return _convolve(
        data, kernel, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype
    )


@public("conv2d_transpose_nchw")
def conv2d_transpose_nchw(
    Input: Tensor,
    Filter: Tensor,
    strides: Sizes,
    padding: Any,
    out_dtype: str,
    output_padding: Sizes,
) -> Tensor:
    return convolution.conv_transpose(
        *(2, Input, Filter, strides, _padding(padding, Filter.shape[2:]), 1, 1, None, None),
        *("NCHW", "IOHW", "", output_padding, out_dtype),
    )


@public("matmul")
def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    result = _product(tensor_a, tensor_b, out_dtype or "", transpose_a, transpose_b)
    if bias is None:
        return result
    return elementwise.bias_add(result, elementwise.cast(bias, result.dtype), -1)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Any:
    return public("dense")(matmul)(data, weight, bias, out_dtype, False, True)


@public("batch_matmul")
def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Sequence[Size] | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    result = _product(tensor_a, tensor_b, out_dtype or "", transpose_a, transpose_b)
    return result if oshape is None else shape.broadcast_to(result, oshape)


def _pool(layout: str) -> Compute:
    rank = len(layout) - 2

    def pool(
        data: Tensor,
        kernel: Sizes,
        stride: Sizes,
        dilation: Sizes,
        padding: Sizes,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        window = kernel, stride, dilation, padding, layout, "", ceil_mode, count_include_pad
        return pooling.pool(rank, _kind(pool_type), data, *window)

    return public("pool")(pool)


def _kind(pool_type: str) -> str:
    require_choice("pool_type", pool_type, "max", "avg")
    return pool_type


pool1d, pool2d, pool3d = _pool("NCW"), _pool("NCHW"), _pool("NCDHW")


@public("global_pool")
def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    return pooling.global_pool(2, _kind(pool_type), data, layout, "")


@public("adaptive_pool")
def adaptive_pool(data: Tensor, output_size: Sizes, pool_type: str, layout: str = "NCHW") -> Tensor:
    return pooling.adaptive_pool(len(layout) - 2, _kind(pool_type), data, output_size, layout, "")


@public(f"{tag.INJECTIVE},pad")
def pad(
    data: Tensor,
    pad_before: Sequence[Size],
    pad_after: Sequence[Size] | None = None,
    pad_value: Operand = 0.0,
    name: str = "PadInput",
    attrs: Any = None,
) -> Tensor:
    sides = pad_before, pad_after or pad_before
    for widths in sides:
        require_rank(data, len(widths))
    return slicing.pad_constant(data, list(zip(*sides, strict=True)), pad_value)


@public(tag.INJECTIVE)
def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Tensor:
    return image.upsampling(data, scale_h, scale_w, layout, method, align_corners)


@public("batch_norm")
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> list[Tensor]:
    statistics = gamma, beta, moving_mean, moving_var
    return normalization.batch_norm(data, *statistics, axis, epsilon, center, scale)


_each, _moving = public(tag.ELEMWISE), public(tag.INJECTIVE)
relu = _each(lambda x: elementwise.relu(x))
leaky_relu = _each(lambda x, alpha: elementwise.leaky_relu(x, alpha))
prelu = public(tag.BROADCAST)(lambda x, slope, axis=1: elementwise.prelu(x, slope, axis))
softmax = fast_softmax = public("softmax_output")(lambda x, axis=-1: normalization.softmax(x, axis))
log_softmax = public("log_softmax_output")(lambda x, axis=-1: normalization.log_softmax(x, axis))
lrn = public("lrn")(
    lambda data, size, axis=1, alpha=0.0001, beta=0.75, bias=2: normalization.lrn(
        data, size, axis, bias, alpha, beta
    )
)
flatten = _moving(shape.batch_flatten)
dilate = _moving(
    lambda data, strides, dilation_value=0.0, name="": layouts.dilate(data, strides, dilation_value)
)
depth_to_space = _moving(
    lambda data, block_size, layout="NCHW", mode="DCR": shape.depth_to_space(
        data, block_size, layout, mode
    )
)
space_to_depth = _moving(
    lambda data, block_size, layout="NCHW": shape.space_to_depth(data, block_size, layout)
)
