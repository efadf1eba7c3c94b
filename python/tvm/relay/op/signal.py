"""Fourier transforms, and the frames that short-time ones are taken of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm.ir.guards import require
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.op.creation import shape_of
from tvm.relay.op.indexing import take
from tvm.relay.op.nn.layers import pad
from tvm.relay.op.reduction import prod
from tvm.relay.op.registry import OpPattern, operator
from tvm.relay.op.shape import concatenate, reshape, stack, strided_slice, transpose
from tvm.topi.checks import require_rank
from tvm.topi.fourier import fourier as _fourier
from tvm.topi.window import sliding_window as _sliding_window


@operator(_sliding_window, OpPattern.INJECTIVE)
def sliding_window(
    data: Expr, axis: int, window_shape: Sequence[int] | Expr, strides: Sequence[int] | Expr
) -> Expr:
    """The axes from `axis` on become the positions of a window, and then the window itself."""


@operator(_fourier)
def fourier(data: Expr, length: int | Expr, inverse: bool = False, onesided: bool = False) -> Expr:
    """Transform data[outer, points, inner, parts] along its points, cut or padded to `length`.

    The parts are real and, if there are two, imaginary. `onesided` leaves out the frequencies past
    the middle: of the result, or of the input to an inverse transform, whose result is then real.
    """


def along_last_axis(signal: Expr, inverse: bool, onesided: bool) -> Expr:
    """`fourier` of signal[..., points, parts]."""
    sizes = shape_of(signal, "int64")
    leading = strided_slice(sizes, [0], [-2])
    points, parts = (take(sizes, const([signal.ndim - n])) for n in (2, 1))
    rows = concatenate([prod(leading, keepdims=True), points, const([1], "int64"), parts], 0)
    result = fourier(reshape(signal, rows, allowzero=True), points, inverse, onesided)
    shape = [leading, take(shape_of(result, "int64"), const([1, 3]))]
    return reshape(result, concatenate(shape, 0), allowzero=True)


@operator(results=lambda _: 2)
def dft(re_data: Expr, im_data: Expr, inverse: bool = False) -> Any:
    """The real and imaginary parts of the transform along the last axis."""
    result = along_last_axis(stack([re_data, im_data], -1), inverse, False)
    return [take(result, const(part), -1) for part in (0, 1)]


def _frame_defaults(given: dict[str, Any]) -> None:
    given["hop_length"] = given["hop_length"] or given["n_fft"] // 4
    given["win_length"] = given["win_length"] or given["n_fft"]
    lengths = [given["n_fft"], given["win_length"]]
    require(min(lengths) > 0, "n_fft and win_length above zero", got=lengths)
    if given["window"] is None:
        given["window"] = Constant(np.ones(given["win_length"], "float32"))


@operator(normalize=_frame_defaults)
def stft(
    data: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool = True,
) -> Expr:
    """The transforms of frames of data[batch, samples], as [batch, frequencies, frames, 2].

    A window that is shorter than a frame lies in its middle.
    """
    assert hop_length is not None and win_length is not None and window is not None  # noqa: PT018
    require_rank(data, 2)
    require(win_length <= n_fft, "a window of at most {}", n_fft, got=win_length)
    before = (n_fft - win_length) // 2
    weights = reshape(window.astype(data.dtype), [win_length])
    weights = pad(weights, [(before, n_fft - win_length - before)])
    if normalized:
        weights = weights * const(n_fft**-0.5, data.dtype)
    frames = sliding_window(data, 1, [n_fft], [hop_length]) * weights
    return transpose(along_last_axis(reshape(frames, [0, 0, 0, 1]), False, onesided), [0, 2, 1, 3])
