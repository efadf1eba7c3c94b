"""Convolutions in one, two and three dimensions, in any layout."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import accumulator, require_same_dtype
from tvm.topi.elementwise import cast
from tvm.topi.shape import to_layout
from tvm.topi.slicing import pad_constant
from tvm.topi.window import (
    Sizes,
    WindowAxis,
    channels_last,
    make_window,
    output_sizes,
    per_axis,
    spatial_letters,
    window_over,
)


@attrs.frozen
class Convolution:
    """data[N, ..., C] with weight[..., C / groups, O]. `padded` is `data` with its zero border."""

    data: Tensor
    padded: Tensor
    weight: Tensor
    window: Sequence[WindowAxis]
    groups: int


@attrs.frozen
class TransposedConvolution:
    """data[N, ..., C] with weight[..., C, O / groups]. `window` slides over the output."""

    data: Tensor
    weight: Tensor
    window: Sequence[WindowAxis]
    output_padding: Sequence[int]
    groups: int


def convolve(
    data: Tensor, weight: Tensor, window: Sequence[WindowAxis], groups: int, out_dtype: str
) -> Tensor:
    if not out_dtype:
        require_same_dtype(data, weight)
    depth, outputs = weight.shape[-2:]
    require(
        data.shape[-1] == depth * groups, "{} input channels", depth * groups, got=data.shape[-1]
    )
    require(
        outputs % groups == 0, "output channels that divide into {} groups", groups, got=outputs
    )
    sizes = output_sizes(data, window)
    padded = pad_constant(data, [(0, 0), *((axis.before, axis.after) for axis in window), (0, 0)])
    taps = [te.reduce_axis((0, axis.size), "tap") for axis in window]
    c, dtype = te.reduce_axis((0, depth), "c"), accumulator(out_dtype or data.dtype)

    def element(n: Size, *i: Size) -> PrimExpr:
        point = [
            axis.source(x, tap) + axis.before for axis, x, tap in zip(window, i, taps, strict=False)
        ]
        x = padded[n, *point, i[-1] // (outputs // groups) * depth + c]
        return te.reduce("add", x.astype(dtype) * weight[*taps, c, i[-1]].astype(dtype), [*taps, c])

    structure = Convolution(data, padded, weight, window, groups)
    result = compute([data.shape[0], *sizes, outputs], element, "conv", structure=structure)
    return cast(result, out_dtype or data.dtype)


def _check_declared(
    sizes: Sequence[Size],
    outputs: Size,
    groups: int,
    channels: int | None,
    kernel_size: Sizes | None,
) -> None:
    require(groups > 0, "at least one group", got=groups)
    require(channels is None or outputs == channels, "{} output channels", channels, got=outputs)
    for size, declared in zip(
        sizes, per_axis(kernel_size, len(sizes), "kernel_size") if kernel_size else (), strict=False
    ):
        require(size == declared, "a kernel of size {}", kernel_size, got=sizes)


def conv(
    rank: int,
    data: Tensor,
    weight: Tensor,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels: int | None,
    kernel_size: Sizes | None,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    out_dtype: str,
) -> Tensor:
    data = to_layout(data, data_layout, channels_last(rank))
    weight = to_layout(weight, kernel_layout, f"{spatial_letters(rank)}IO")
    if (
        groups > 1
        and weight.shape[-1] == groups
        and channels == groups * weight.shape[-2] != groups
    ):
        # Relay's other spelling of depthwise weights: one row of multipliers for each channel.
        given, count = weight, weight.shape[-2]
        weight = compute(
            [*given.shape[:-2], 1, groups * count],
            lambda *i: given[*i[:-2], i[-1] % count, i[-1] // count],
        )
    _check_declared(weight.shape[:-2], weight.shape[-1], groups, channels, kernel_size)
    window = make_window(weight.shape[:-2], strides, dilation, padding)
    result = convolve(data, weight, window, groups, out_dtype)
    return to_layout(result, channels_last(rank), out_layout or data_layout)


def conv_transpose(
    rank: int,
    data: Tensor,
    weight: Tensor,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels: int | None,
    kernel_size: Sizes | None,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    output_padding: Sizes,
    out_dtype: str,
) -> Tensor:
    """Each input pixel adds its weights to the window of the output that it would come from."""
    data = to_layout(data, data_layout, channels_last(rank))
    weight = to_layout(weight, kernel_layout, f"{spatial_letters(rank)}IO")
    *sizes, inputs, columns = weight.shape
    if not out_dtype:
        require_same_dtype(data, weight)
    require(groups > 0 and inputs % groups == 0, "input channels in {} groups", groups, got=inputs)
    require(data.shape[-1] == inputs, "{} input channels", inputs, got=data.shape[-1])
    _check_declared(sizes, columns * groups, groups, channels, kernel_size)
    window = make_window(sizes, strides, dilation, padding)
    extras = per_axis(output_padding, rank, "output_padding")
    extents = list(map(WindowAxis.covered, window, data.shape[1:-1], extras))
    for extent in extents:
        require(extent >= 0, "padding that leaves an output", got=extents)
    taps = [te.reduce_axis((0, size), "tap") for size in sizes]
    c, dtype = te.reduce_axis((0, inputs // groups), "c"), accumulator(out_dtype or data.dtype)

    def element(n: Size, *i: Size) -> PrimExpr:
        point, exists = window_over(window, i[:-1], taps, data.shape[1:-1])
        channel = i[-1] // columns * (inputs // groups) + c
        x, w = data[n, *point, channel], weight[*taps, channel, i[-1] % columns]
        return te.reduce("add", x.astype(dtype) * w.astype(dtype), [*taps, c], exists)

    is_fixed = all(isinstance(size, int) for size in sizes)
    structure = TransposedConvolution(data, weight, window, extras, groups) if is_fixed else None
    shape = [data.shape[0], *extents, columns * groups]
    totals = compute(shape, element, "conv_transpose", structure=structure)
    result = cast(totals, out_dtype or data.dtype)
    return to_layout(result, channels_last(rank), out_layout or data_layout)
