"""Converters for convolution and pooling."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

import attrs

from tvm.error import UnsupportedError
from tvm.ir.guards import require
from tvm.ir.intrinsics import min_value
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.onnx.operands import (
    Static,
    fixed,
    integers,
    known,
    like,
    require_supported,
    reshaped,
    scalar,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.window import Sizes, WindowAxis, make_window, per_axis, spatial_letters

Ints = Sequence[int] | None


def channels_first(x: Expr) -> str:
    """The layout of an ONNX image."""
    if not 3 <= x.ndim <= 5:
        raise UnsupportedError(
            f"1 to 3 spatial axes are supported, and the input has shape {list(x.shape)}"
        )
    return f"NC{spatial_letters(x.ndim - 2)}"


def _builder(pattern: str, x: Expr) -> Callable[..., Expr]:
    build: Callable[..., Expr] = getattr(op.nn, pattern.format(len(channels_first(x)) - 2))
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


def with_padding(
    x: Expr,
    window: Sequence[WindowAxis],
    auto_pad: str,
    pads: Ints,
    fill: Expr,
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
    widths = op.nn.pad(op.transpose(op.reshape(padding, [2, -1])), [(2, 0), (0, 0)])
    return op.nn.pad(x, widths, fill), [0] * 2 * len(window)


def kernel_window(
    w: Expr, kernel_shape: Ints, strides: Ints, dilations: Ints
) -> tuple[Sequence[int], Sequence[WindowAxis]]:
    """The sizes of a convolution's kernel, and its window before any padding."""
    sizes = kernel_shape or [fixed(size, "the kernel") for size in w.shape[2:]]
    return sizes, make_window(sizes, strides or 1, dilations or 1, 0)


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
    sizes, window = kernel_window(w, kernel_shape, strides, dilations)
    x, padding = with_padding(x, window, auto_pad, pads, like(0, x), analysis)
    channels = w.shape[0] if isinstance(w.shape[0], int) else None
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
    sizes, window = kernel_window(w, kernel_shape, strides, dilations)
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


@attrs.frozen
class _Pool:
    """The attributes that all pools have."""

    sizes: Sequence[int]
    strides: Sizes
    dilations: Sizes
    auto_pad: str
    pads: Ints
    ceil_mode: bool
    analysis: ShapeAnalysis

    def padded(self, x: Expr, fill: Expr) -> tuple[Expr, Sequence[int]]:
        window = make_window(self.sizes, self.strides, self.dilations, 0)
        return with_padding(x, window, self.auto_pad, self.pads, fill, self.analysis)

    def apply(self, build: Callable[..., Expr], x: Expr, padding: Sequence[int]) -> Expr:
        geometry = self.sizes, self.strides, self.dilations, padding
        y, window = build(x, *geometry, ceil_mode=self.ceil_mode), make_window(*geometry)
        if self.ceil_mode and any(axis.after + axis.stride > axis.span for axis in window):
            # Relay keeps a last window that starts in the padding; ONNX drops it.
            reach = sizes_of(x, 2) + integers([axis.before + axis.stride - 1 for axis in window])
            ends = reach / integers([axis.stride for axis in window])
            return op.strided_slice(y, [0] * len(window), ends, axes=range(2, x.ndim))
        return y


def _pool(
    sizes: Sequence[int],
    strides: Ints,
    dilations: Ints,
    auto_pad: str,
    pads: Ints,
    ceil_mode: int,
    analysis: ShapeAnalysis,
) -> _Pool:
    """With `auto_pad=SAME_*`, the formulas for the output size agree whatever `ceil_mode` is."""
    rounds_up = bool(ceil_mode) and not _is_same(auto_pad)
    return _Pool(sizes, strides or 1, dilations or 1, auto_pad, pads, rounds_up, analysis)


def _column_major(indices: Expr, x: Expr) -> Expr:
    """Positions in `x`, counted with its spatial axes in the opposite order."""
    rest, position, area = indices, integers(0), integers(1)
    for axis in reversed(range(2, x.ndim)):
        size = scalar(sizes_of(x, axis, axis + 1))
        rest, position, area = rest / size, position * size + op.mod(rest, size), area * size
    return rest * area + position


def _without_padding(indices: Expr, padded: Expr, x: Expr, pool: _Pool) -> Expr:
    """Positions in `padded` as positions in `x`.

    Padding wins only a tie of its whole window, which then goes to the first tap inside `x`.
    """
    befores = _split_padding(sizes_of(padded, 2) - sizes_of(x, 2), pool.auto_pad)
    rest, position, area = indices, integers(0), integers(1)
    for n, gap in reversed(list(enumerate(per_axis(pool.dilations, x.ndim - 2, "dilations")))):
        whole, size = (scalar(sizes_of(each, n + 2, n + 3)) for each in (padded, x))
        place = op.mod(rest, whole) - op.take(befores, scalar(integers(n)))
        place = op.maximum(place, op.floor_mod(place, integers(gap)))
        rest, position, area = rest / whole, position + place * area, area * size
    return rest * area + position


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
    analysis: ShapeAnalysis,
    outputs: int,
) -> list[Expr]:
    build = _builder("max_pool{}d", x)
    pool = _pool(kernel_shape, strides, dilations, auto_pad, pads, ceil_mode, analysis)
    padded, padding = pool.padded(x, like(min_value(x.dtype).value, x))
    y = pool.apply(build, padded, padding)
    if outputs < 2:
        return [y]
    indices = op.nn.max_pool_indices(padded, y, kernel_shape, pool.strides, pool.dilations, padding)
    if padded is not x:
        indices = _without_padding(indices, padded, x, pool)
    return [y, _column_major(indices, x) if storage_order else indices]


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
    analysis: ShapeAnalysis,
) -> Expr:
    build = partial(_builder("avg_pool{}d", x), count_include_pad=bool(count_include_pad))
    pool = _pool(kernel_shape, strides, dilations, auto_pad, pads, ceil_mode, analysis)
    padded, padding = pool.padded(x, like(0, x))
    y = pool.apply(build, padded, padding)
    if pool.ceil_mode and count_include_pad and max(dilations or [1]) > 1:
        # Without dilations, what PyTorch exports settles this in ONNX Runtime's favour.
        window = make_window(kernel_shape, pool.strides, pool.dilations, padding)
        reaches = (axis.covered(n) for axis, n in zip(window, y.shape[2:], strict=True))
        if not x.checked_type.is_static or any(map(operator.gt, reaches, x.shape[2:])):
            raise UnsupportedError(
                "ONNX does not say whether count_include_pad counts a dilated window's taps "
                "beyond the padding, and its runtimes disagree"
            )
    if padded is x or count_include_pad:
        return y
    return y / pool.apply(build, pool.padded(op.ones_like(x), like(0, x))[0], padding)


def _lp_norm(total: Callable[[Expr], Expr], x: Expr, p: float) -> Expr:
    require(p > 0, "a p above zero", got=p)
    wide = widened(x)
    powers = total(op.power(op.abs(wide), like(p, wide)))
    return (op.sqrt(powers) if p == 2 else op.power(powers, like(1 / p, wide))).astype(x.dtype)


@converter("LpPool")
def lp_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
    analysis: ShapeAnalysis,
) -> Expr:
    build = partial(op.nn.sum_pool, layout=channels_first(x))
    pool = _pool(kernel_shape, strides, dilations, auto_pad, pads, ceil_mode, analysis)
    return _lp_norm(lambda terms: pool.apply(build, *pool.padded(terms, like(0, terms))), x, p)


@converter("GlobalLpPool")
def global_lp_pool(x: Expr, *, p: int = 2) -> Expr:
    return _lp_norm(lambda terms: op.sum(terms, [0, 1], True, exclude=True), x, p)


@converter("MaxUnpool")
def max_unpool(
    x: Expr,
    indices: Expr,
    shape: Static | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    if shape is None:
        window = make_window(kernel_shape, strides or 1, 1, pads or 0)
        steps, margins = [axis.stride for axis in window], [axis.covered(0) for axis in window]
        shape = sizes_of(x) * integers([1, 1, *steps]) + integers([0, 0, *margins])
    places, values = op.reshape(reshaped(indices, sizes_of(x)), [-1]), op.reshape(x, [-1])
    zeros = op.reshape(op.zeros(shape, x.dtype), [-1])
    return reshaped(op.scatter_elements(zeros, places, values), shape)


@converter("Col2Im")
def col2im(
    x: Expr,
    image_shape: Static,
    block_shape: Static,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    return op.nn.fold(x, image_shape, block_shape, strides or 1, dilations or 1, pads or 0)


@converter("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return _builder("global_avg_pool{}d", x)(x)


@converter("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return _builder("global_max_pool{}d", x)(x)
