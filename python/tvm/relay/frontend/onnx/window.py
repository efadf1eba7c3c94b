"""Converters for convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.error import UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    fixed,
    integers,
    require_supported,
    sizes_of,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.window import WindowAxis, make_window

Ints = Sequence[int] | None


def _builder(pattern: str, x: Expr) -> Callable[..., Expr]:
    if not 3 <= x.ndim <= 5:
        raise UnsupportedError(
            f"1 to 3 spatial axes are supported, and the input has shape {list(x.shape)}"
        )
    build: Callable[..., Expr] = getattr(op.nn, pattern.format(x.ndim - 2))
    return build


def _split_padding(totals: Sequence[int], extra_goes_last: bool) -> Sequence[int]:
    befores = [total // 2 if extra_goes_last else total - total // 2 for total in totals]
    return [*befores, *(total - before for total, before in zip(totals, befores, strict=True))]


def _padding(x: Expr, window: Sequence[WindowAxis], auto_pad: str, pads: Ints) -> Sequence[int]:
    require_supported("auto_pad", auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if not auto_pad.startswith("SAME"):
        return pads if pads and auto_pad != "VALID" else [0] * 2 * len(window)
    totals = []
    for size, axis in zip(x.shape[2:], window, strict=True):
        last_step = 1
        if axis.stride > 1:
            last_step += (fixed(size, "auto_pad with strides") - 1) % axis.stride
        totals.append(max(fixed(axis.span, "auto_pad") - last_step, 0))
    return _split_padding(totals, auto_pad == "SAME_UPPER")


@converter("Conv")
def conv(
    x: Expr,
    w: Expr,
    b: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    build = _builder("conv{}d", x)
    sizes = kernel_shape or [fixed(size, "the kernel") for size in w.shape[2:]]
    padding = _padding(x, make_window(sizes, strides or 1, dilations or 1, 0), auto_pad, pads)
    channels = fixed(w.shape[0], "the kernel")
    y = build(x, w, strides or 1, padding, dilations or 1, group, channels, sizes)
    return y if b is None else op.nn.bias_add(y, b)


@converter("ConvTranspose")
def conv_transpose(
    x: Expr,
    w: Expr,
    b: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    build = _builder("conv{}d_transpose", x)
    sizes = kernel_shape or [fixed(size, "the kernel") for size in w.shape[2:]]
    window = make_window(sizes, strides or 1, dilations or 1, 0)
    extra = output_padding or [0] * len(sizes)
    if output_shape or auto_pad.startswith("SAME"):
        # How far the natural output exceeds size * stride, or else the shape that is asked for.
        totals = [
            fixed(axis.span, "the kernel") + more - axis.stride
            for axis, more in zip(window, extra, strict=True)
        ]
        for n, wanted in enumerate((output_shape or [])[-len(sizes) :]):
            totals[n] += fixed(x.shape[2 + n], "output_shape") * window[n].stride - wanted
        if output_shape:  # An output larger than the natural one grows at its end.
            extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
        padding = _split_padding([max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
    else:
        padding = _padding(x, window, auto_pad, pads)
    y = build(x, w, strides or 1, padding, dilations or 1, group, None, sizes, output_padding=extra)
    return y if b is None else op.nn.bias_add(y, b)


def _pool(
    kind: str,
    x: Expr,
    sizes: Sequence[int],
    auto_pad: str,
    ceil_mode: int,
    dilations: Ints,
    pads: Ints,
    strides: Ints,
    **options: bool,
) -> Expr:
    build = _builder(kind + "_pool{}d", x)
    padding = _padding(x, make_window(sizes, strides or 1, dilations or 1, 0), auto_pad, pads)
    rounds_up = bool(ceil_mode) and not auto_pad.startswith("SAME")
    y = build(x, sizes, strides or 1, dilations or 1, padding, ceil_mode=rounds_up, **options)
    window = make_window(sizes, strides or 1, dilations or 1, padding)
    if rounds_up and any(axis.after + axis.stride > axis.span for axis in window):
        # Relay keeps a last window that starts in the padding; ONNX drops it.
        reach = sizes_of(x, 2) + integers([axis.before + axis.stride - 1 for axis in window])
        ends = reach / integers([axis.stride for axis in window])
        return op.strided_slice(y, [0] * len(window), ends, axes=range(2, x.ndim))
    return y


@converter("MaxPool")
def max_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Expr:
    """`storage_order` concerns only the second output, which is refused."""
    return _pool("max", x, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)


@converter("AveragePool")
def average_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    return _pool(
        "avg",
        x,
        kernel_shape,
        auto_pad,
        ceil_mode,
        dilations,
        pads,
        strides,
        count_include_pad=bool(count_include_pad),
    )


@converter("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return _builder("global_avg_pool{}d", x)(x)


@converter("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return _builder("global_max_pool{}d", x)(x)
