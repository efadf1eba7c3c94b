"""Converters for convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvm.error import UnsupportedError
from tvm.ir.intrinsics import min_value
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.onnx.operands import (
    fixed,
    integers,
    known,
    like,
    require_supported,
    sizes_of,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.window import WindowAxis, make_window

Ints = Sequence[int] | None


def _builder(pattern: str, x: Expr) -> Callable[..., Expr]:
    if not 3 <= x.ndim <= 5:
        raise UnsupportedError(
            f"1 to 3 spatial axes are supported, and the input has shape {list(x.shape)}"
        )
    build: Callable[..., Expr] = getattr(op.nn, pattern.format(x.ndim - 2))
    return build


def _is_same(auto_pad: str) -> bool:
    require_supported("auto_pad", auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    return auto_pad.startswith("SAME")


def _given_padding(rank: int, auto_pad: str, pads: Ints) -> Sequence[int]:
    return pads if pads and auto_pad != "VALID" else [0] * 2 * rank


def _split_padding(totals: Expr, auto_pad: str) -> Expr:
    """All the befores and then all the afters. An odd element goes first, except for SAME_UPPER."""
    totals = op.maximum(totals, integers(0))
    befores = (totals + integers(auto_pad != "SAME_UPPER")) / integers(2)
    return op.concatenate([befores, totals - befores], 0)


def _padded(
    x: Expr,
    window: Sequence[WindowAxis],
    auto_pad: str,
    pads: Ints,
    fill: Expr | None,
    analysis: ShapeAnalysis,
) -> tuple[Expr, Sequence[int]]:
    """The input and its padding. Padding that depends on unknown sizes is added now, as `fill`."""
    if not _is_same(auto_pad):
        return x, _given_padding(len(window), auto_pad, pads)
    spans, strides = integers([a.span for a in window]), integers([a.stride for a in window])
    leftover = op.floor_mod(sizes_of(x, 2) - integers(1), strides)
    padding = _split_padding(spans - integers(1) - leftover, auto_pad)
    if isinstance(resolved := analysis.resolve(padding), Constant):
        return x, resolved.array.tolist()
    if fill is None:
        raise UnsupportedError("auto_pad with strides needs sizes that are known at compile time")
    widths = op.nn.pad(op.transpose(op.reshape(padding, [2, -1])), [(2, 0), (0, 0)])
    return op.nn.pad(x, widths, fill), [0] * 2 * len(window)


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
    analysis: ShapeAnalysis,
) -> Expr:
    build = _builder("conv{}d", x)
    sizes = kernel_shape or [fixed(size, "the kernel") for size in w.shape[2:]]
    window = make_window(sizes, strides or 1, dilations or 1, 0)
    x, padding = _padded(x, window, auto_pad, pads, like(0, x), analysis)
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
    analysis: ShapeAnalysis,
) -> Expr:
    build = _builder("conv{}d_transpose", x)
    sizes = kernel_shape or [fixed(size, "the kernel") for size in w.shape[2:]]
    window = make_window(sizes, strides or 1, dilations or 1, 0)
    extra = output_padding or [0] * len(sizes)
    if _is_same(auto_pad) or output_shape:
        # How far the natural output exceeds size * stride, or else the shape that is asked for.
        totals = [
            fixed(axis.span, "the kernel") + more - axis.stride
            for axis, more in zip(window, extra, strict=True)
        ]
        for n, wanted in enumerate((output_shape or [])[-len(sizes) :]):
            totals[n] += fixed(x.shape[2 + n], "output_shape") * window[n].stride - wanted
        if output_shape:  # An output larger than the natural one grows at its end.
            extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
        pads = known(analysis.resolve(_split_padding(integers(totals), auto_pad)), "pads")
    else:
        pads = _given_padding(len(sizes), auto_pad, pads)
    y = build(x, w, strides or 1, pads, dilations or 1, group, None, sizes, output_padding=extra)
    return y if b is None else op.nn.bias_add(y, b)


def pool(
    kind: str,
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    analysis: ShapeAnalysis,
) -> Expr:
    """`storage_order` concerns only MaxPool's second output, which is refused."""
    build, steps, gaps = _builder(kind + "_pool{}d", x), strides or 1, dilations or 1
    options = {"ceil_mode": bool(ceil_mode) and not _is_same(auto_pad)}
    if kind == "max":
        fill: Expr | None = like(min_value(x.dtype).value, x)
    else:
        options["count_include_pad"] = bool(count_include_pad)
        fill = like(0, x) if count_include_pad else None
    x, padding = _padded(
        x, make_window(kernel_shape, steps, gaps, 0), auto_pad, pads, fill, analysis
    )
    y = build(x, kernel_shape, steps, gaps, padding, **options)
    window = make_window(kernel_shape, steps, gaps, padding)
    if options["ceil_mode"] and any(axis.after + axis.stride > axis.span for axis in window):
        # Relay keeps a last window that starts in the padding; ONNX drops it.
        reach = sizes_of(x, 2) + integers([axis.before + axis.stride - 1 for axis in window])
        ends = reach / integers([axis.stride for axis in window])
        return op.strided_slice(y, [0] * len(window), ends, axes=range(2, x.ndim))
    return y


converter("MaxPool")(partial(pool, "max"))
converter("AveragePool")(partial(pool, "avg"))


@converter("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return _builder("global_avg_pool{}d", x)(x)


@converter("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return _builder("global_max_pool{}d", x)(x)
