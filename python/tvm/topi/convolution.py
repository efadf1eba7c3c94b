"""Convolutions in one, two and three dimensions, in any layout."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.error import UnsupportedError
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, all_of, if_then_else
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
)


@attrs.frozen
class Convolution:
    """data[N, ..., C] with weight[..., C / groups, O]. `padded` is `data` with its zero border."""

    data: Tensor
    padded: Tensor
    weight: Tensor
    window: Sequence[WindowAxis]
    groups: int


def _convolve(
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
    weight: Tensor, groups: int, channels: int | None, kernel_size: Sizes | None
) -> None:
    require(groups > 0, "at least one group", got=groups)
    sizes = weight.shape[:-2]
    require(
        channels is None or weight.shape[-1] == channels,
        "{} output channels",
        channels,
        got=weight.shape[-1],
    )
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
    _check_declared(weight, groups, channels, kernel_size)
    window = make_window(weight.shape[:-2], strides, dilation, padding)
    result = _convolve(data, weight, window, groups, out_dtype)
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
    """A convolution, with mirrored weights, of the input spread out by its strides."""
    data = to_layout(data, data_layout, channels_last(rank))
    weight = to_layout(weight, kernel_layout, f"{spatial_letters(rank)}IO")
    *sizes, inputs, outputs = weight.shape
    require(groups > 0 and inputs % groups == 0, "input channels in {} groups", groups, got=inputs)
    window = make_window(sizes, strides, dilation, padding)

    def spread(n: Size, *i: Size) -> PrimExpr:
        pairs = list(zip(i, window, strict=False))
        on_grid = all_of(*(x % axis.stride == 0 for x, axis in pairs))
        return if_then_else(on_grid, data[n, *(x // axis.stride for x, axis in pairs), i[-1]], 0)

    def mirrored(*i: Size) -> PrimExpr:
        taps = (size - 1 - tap for size, tap in zip(sizes, i, strict=False))
        return weight[*taps, i[-1] // outputs * (inputs // groups) + i[-2], i[-1] % outputs]

    extents = [
        (size - 1) * axis.stride + 1 for size, axis in zip(data.shape[1:], window, strict=False)
    ]
    kernel = compute([*sizes, inputs // groups, outputs * groups], mirrored, "mirrored")
    _check_declared(kernel, groups, channels, kernel_size)
    full = []
    for axis, extra in zip(window, per_axis(output_padding, rank, "output_padding"), strict=True):
        if not isinstance(span := axis.span, int):
            raise UnsupportedError("a transposed convolution needs a kernel of fixed size")
        before, after = span - 1 - axis.before, span - 1 - axis.after + extra
        full.append(WindowAxis(axis.size, 1, axis.dilation, before, after))
    image = compute([data.shape[0], *extents, data.shape[-1]], spread, "spread")
    return to_layout(
        _convolve(image, kernel, full, groups, out_dtype),
        channels_last(rank),
        out_layout or data_layout,
    )
