"""Converters for convolution and pooling. Each also takes an image with no batch axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.numbers import Size, as_expr, fixed
from tvm.relay.frontend.pytorch.operands import (
    expanded,
    like,
    positions,
    reshaped,
    size,
    sizes,
    sliced,
    vector,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.relay.frontend.pytorch.tensors import mapped
from tvm.topi.window import make_window, per_axis, spatial_letters

Ints = Sequence[int]


def batched(rank: int, build: Callable[[Expr], Any], x: Expr) -> Any:
    if x.ndim == rank + 2:
        return build(x)
    return mapped(lambda y: op.squeeze(y, [0]), build(op.expand_dims(x, 0)))


@converter("convolution", "_convolution")
def convolution(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_: bool,
) -> Any:
    rank, is_static = weight.ndim - 2, weight.checked_type.is_static
    channels, kernel = (weight.shape[0], weight.shape[2:]) if is_static else (None, None)

    def build(image: Expr) -> Expr:
        given = image, weight, stride, padding, dilation, groups
        if transposed:
            spread = getattr(op.nn, f"conv{rank}d_transpose")
            y: Expr = spread(*given, None, kernel, output_padding=output_padding)
        else:
            y = getattr(op.nn, f"conv{rank}d")(*given, channels, kernel)
        return y if bias is None else op.nn.bias_add(y, bias)

    return batched(rank, build, x)


@converter("conv1d", "conv2d", "conv3d", "_convolution_mode")
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Any:
    if isinstance(padding, str):
        kernel = fixed(sizes(weight)[2:], "the size of the kernel")
        pairs = zip(kernel, per_axis(dilation, len(kernel), "dilation"), strict=True)
        totals = [(extent - 1) * gap * (padding == "same") for extent, gap in pairs]
        padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


@converter("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Any:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _pool(build: Callable[..., Expr], x: Expr, geometry: Sequence[Ints], ceil_mode: bool) -> Expr:
    """Relay keeps a last window that starts in the padding; PyTorch drops it."""
    y, window = build(x, *geometry, ceil_mode=ceil_mode), make_window(*geometry)
    for axis, each in enumerate(window, 2):
        if ceil_mode and each.after + each.stride > each.span:
            y = sliced(y, axis, 0, (size(x, axis) + each.before + each.stride - 1) // each.stride)
    return y


def _max_pool(
    rank: int,
    with_indices: bool,
    x: Expr,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Any:
    geometry = per_axis(kernel, rank, "kernel_size"), stride or kernel, dilation, padding

    def build(image: Expr) -> Any:
        y = _pool(getattr(op.nn, f"max_pool{rank}d"), image, geometry, ceil_mode)
        if not with_indices:
            return y
        places = op.nn.max_pool_indices(image, y, *geometry)
        return [y, op.mod(places, as_expr(math.prod(sizes(image)[2:])))]

    return batched(rank, build, x)


def _average_pool(
    rank: int,
    x: Expr,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Any:
    geometry = per_axis(kernel, rank, "kernel_size"), stride or kernel, [1], padding
    if divisor is None:
        build = partial(getattr(op.nn, f"avg_pool{rank}d"), count_include_pad=count_include_pad)
    else:
        build = partial(op.nn.sum_pool, layout=f"NC{spatial_letters(rank)}")
    y = batched(rank, lambda image: _pool(build, image, geometry, ceil_mode), x)
    return y if divisor is None else y / like(divisor, y)


def adaptive_average_pool(rank: int, x: Expr, shape: Sequence[Size]) -> Any:
    if all(extent == 1 for extent in shape):
        return batched(rank, getattr(op.nn, f"global_avg_pool{rank}d"), x)
    build = getattr(op.nn, f"adaptive_avg_pool{rank}d")
    return batched(rank, partial(build, output_size=vector(shape)), x)


def _adaptive_max_pool(rank: int, x: Expr, shape: Ints) -> Any:
    """The positions are found an axis at a time, from the last, so the first maximum wins."""
    shape, spatial = per_axis(shape, rank, "output_size"), sizes(x)[-rank:]
    best, places = x, expanded(reshaped(positions(math.prod(spatial)), spatial), sizes(x))
    for axis in range(x.ndim - 1, x.ndim - 1 - rank, -1):
        old, new = size(x, axis), shape[axis - x.ndim]
        bins = op.expand_dims(positions(new), 1) * as_expr(old)
        last = (bins + as_expr(old - 1)) / as_expr(new)
        taps = op.minimum(bins / as_expr(new) + positions(old // new + 2), last)
        best, places = (op.take(each, taps, axis) for each in (best, places))
        winner = op.argmax(best, axis + 1, True)
        best, places = (
            op.squeeze(op.gather(t, axis + 1, winner), axis + 1) for t in (best, places)
        )
    pool = partial(getattr(op.nn, f"adaptive_max_pool{rank}d"), output_size=shape)
    return [batched(rank, pool, x), places]


for _rank in (1, 2, 3):
    converter(f"max_pool{_rank}d")(partial(_max_pool, _rank, False))
    converter(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank, True))
    converter(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converter(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    converter(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(
        partial(adaptive_average_pool, _rank)
    )


@converter("col2im")
def col2im(
    x: Expr, shape: Sequence[Size], kernel: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Any:
    return batched(1, lambda y: op.nn.fold(y, vector(shape), kernel, stride, dilation, padding), x)
