"""Converters for spectra. The windows, such as Hann's, are expanded from onnx's definitions."""

from __future__ import annotations

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.onnx.operands import (
    Static,
    element_type,
    integers,
    like,
    reshaped,
    scalar,
    sizes_of,
    vector,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.op.signal import along_last_axis
from tvm.topi.checks import normalize_axis, require_rank


@converter("DFT", since=20)  # The axis became an input, and its default the last.
def dft(
    x: Expr,
    length: Static | None = None,
    axis: Static | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Expr:
    axis = integers(-2) if axis is None else scalar(axis)
    if isinstance(axis, Constant):
        is_signal = normalize_axis(axis.array.item(), x.ndim) < x.ndim - 1
        require(is_signal, "an axis before the last", got=axis.array.item())
    axis = op.where(axis < integers(0), axis + integers(x.ndim), axis)
    places, sizes = integers(range(x.ndim - 1)), sizes_of(x, 0, x.ndim - 1)
    is_axis = op.equal(places, axis)
    outer, inner = (
        op.prod(op.where(side, sizes, integers(1)), keepdims=True)
        for side in (places < axis, places > axis)
    )
    points = op.sum(op.where(is_axis, sizes, integers(0)), keepdims=True)
    if length is None:
        length = (points - integers(1)) * integers(2) if inverse and onesided else points
    signals = reshaped(x, outer, points, inner, sizes_of(x, x.ndim - 1))
    y = op.fourier(signals, scalar(length), bool(inverse), bool(onesided))
    return reshaped(y, op.where(is_axis, sizes_of(y, 1, 2), sizes), sizes_of(y, 3))


@converter("DFT", since=17)
def dft_by_attribute(
    x: Expr, length: Static | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Expr:
    return dft(x, length, integers(axis), inverse=inverse, onesided=onesided)


@converter("STFT")
def stft(
    signal: Expr,
    step: Static,
    window: Expr | None = None,
    length: Static | None = None,
    *,
    onesided: int = 1,
) -> Expr:
    x = widened(op.expand_dims(signal, 2) if signal.ndim == 2 else signal)  # As PyTorch exports it.
    require_rank(x, 3)
    if length is None:
        length = sizes_of(x, 1, 2) if window is None else sizes_of(window)
    length = vector(length).astype("int64")
    shape = op.concatenate([length, sizes_of(x, 2)], 0)
    steps = op.concatenate([vector(step).astype("int64"), integers([1])], 0)
    frames = op.squeeze(op.sliding_window(x, 1, shape, steps), [2])
    if window is not None:
        frames = frames * reshaped(widened(window), length, integers([1]))
    return along_last_axis(frames, False, bool(onesided)).astype(signal.dtype)


@converter("MelWeightMatrix")
def mel_weight_matrix(
    bands: Static,
    length: Static,
    rate: Expr,
    lowest: Expr,
    highest: Expr,
    *,
    output_datatype: int = 1,
) -> Expr:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    count, length = (scalar(each).astype("int64") for each in (bands, length))
    low, high, rate, size = (scalar(x).astype("float64") for x in (lowest, highest, rate, length))
    corner, one = like(700, low), like(1, low)  # In hertz, where the mel scale bends.
    low, high = op.log1p(low / corner), op.log1p(high / corner)
    step = (high - low) / (count + integers(2)).astype("float64")
    band = op.arange(count, dtype="float64")
    left, middle, right = (
        op.floor(op.expm1(low + (band + like(n, low)) * step) * corner * (size + one) / rate)
        for n in range(3)
    )
    bins = op.expand_dims(op.arange(length / integers(2) + integers(1), dtype="float64"), 1)
    slope = op.where(
        bins < middle, (bins - left) / (middle - left), (right - bins) / (right - middle)
    )
    weights = op.where(op.equal(bins, middle), one, op.maximum(slope, like(0, one)))
    is_under = op.logical_and(bins >= left, bins <= right)
    return op.where(is_under, weights, like(0, one)).astype(element_type(output_datatype))
