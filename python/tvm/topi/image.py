"""Resizing of images in one, two and three dimensions, in any layout.

Each axis is sampled on its own: an output position maps to a fractional coordinate in the input,
and the method turns that into a few weighted taps. No tap depends on the channel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs

from tvm.ir.arith import same, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import function
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    all_of,
    cast,
    const,
    is_float,
    maximum,
    minimum,
    select,
)
from tvm.runtime.dtype import dtype_name
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import accumulator, replaced, require_choice
from tvm.topi.shape import to_layout
from tvm.topi.window import channels_last, per_axis

METHODS = ("nearest_neighbor", "linear", "cubic")
COORDINATE_MODES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("asymmetric", "align_corners", "tf_crop_and_resize"),
)
ROUNDINGS: dict[str, Callable[[PrimExpr], PrimExpr]] = {
    "round": lambda x: function("round", x),
    "round_prefer_floor": lambda x: function("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: function("floor", x + 0.5),
    "floor": lambda x: function("floor", x),
    "ceil": lambda x: function("ceil", x),
    "": lambda x: function("floor", x + 1e-5),  # Relay's default forgives a rounding error.
}


def _real(value: Operand) -> PrimExpr:
    """Coordinates are float32, as in ONNX Runtime and PyTorch, so near-ties fall the same way."""
    return cast(value, "float32")


@attrs.frozen
class _ResizedAxis:
    """`scale` is None for the ratio of the sizes. `start` and `stop` are fractions to crop to."""

    old: Size
    new: Size
    mode: str
    scale: float | None
    start: Operand
    stop: Operand

    def is_scaled_by(self, factor: int) -> bool:
        return self.scale in (None, factor) and same(self.new, self.old * factor)

    @property
    def is_unchanged(self) -> bool:
        is_whole = isinstance(self.start, int | float) and (self.start, self.stop) == (0, 1)
        return self.is_scaled_by(1) and is_whole

    def coordinate(self, output: Size) -> PrimExpr:
        x, old, new = _real(output), _real(self.old), _real(self.new)
        scale = new / old if self.scale is None else _real(self.scale)
        centered, steps = (x + 0.5) / scale - 0.5, _real(maximum(self.new - 1, 1))
        match self.mode:
            case "half_pixel":
                return centered
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + centered
            case "pytorch_half_pixel":
                return select(self.new > 1, centered, 0)
            case "tf_half_pixel_for_nn":
                return select(scale == 1, x, (x + 0.5) / scale)
            case "asymmetric":
                return x / scale
            case "align_corners":
                return x * (old - 1) / steps
        start, stop = _real(self.start), _real(self.stop)
        spread = start * (old - 1) + x * (stop - start) * (old - 1) / steps
        return select(self.new > 1, spread, (start + stop) * 0.5 * (old - 1))

    def clamped(self, position: Size) -> Size:
        return maximum(minimum(position, self.old - 1), 0)

    def nearest(self, output: Size, rounding: str) -> Size:
        factor = 0 if same(self.old, 0) else simplify(self.new // self.old)
        repeats = self.mode == "asymmetric" and rounding in ("", "floor")
        if repeats and isinstance(factor, int) and factor > 0 and self.is_scaled_by(factor):
            return output // factor
        return self.clamped(ROUNDINGS[rounding](self.coordinate(output)).astype(INDEX))

    def taps(
        self, output: Size, method: str, alpha: float, exclude_outside: bool
    ) -> list[tuple[Size, PrimExpr]]:
        """Positions and their weights. Taps outside the image repeat its edge."""
        x = self.coordinate(output)
        below = function("floor", x)
        t = x - below
        weights = [1 - t, t] if method == "linear" else _cubic_weights(t, alpha)
        first = below.astype(INDEX) - (len(weights) // 2 - 1)
        if method == "cubic" and exclude_outside:
            inside = ((first + n >= 0) & (first + n < self.old) for n in range(len(weights)))
            weights = [select(kept, w, 0) for kept, w in zip(inside, weights, strict=True)]
            weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
        # A point right on a pixel reads only that one, so a neighbour's NaN cannot reach it.
        places = (select(t == 0, below.astype(INDEX), first + n) for n in range(len(weights)))
        return list(zip(map(self.clamped, places), weights, strict=True))


def _cubic_weights(t: PrimExpr, a: float) -> list[PrimExpr]:
    """Keys' kernel at the four pixels around a point that lies `t` past the second."""

    def near(d: PrimExpr) -> PrimExpr:
        return ((a + 2) * d - (a + 3)) * d * d + 1

    def far(d: PrimExpr) -> PrimExpr:
        return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a

    return [far(1 + t), near(t), near(1 - t), far(2 - t)]


def resize(
    rank: int,
    data: Tensor,
    size: Sequence[Size] | int,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    roi: Sequence[Operand] | None = None,
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    scales: Sequence[float] | None = None,
) -> Tensor:
    mode = coordinate_transformation_mode
    require_choice("method", method, *METHODS)
    require_choice("coordinate_transformation_mode", mode, *COORDINATE_MODES)
    require_choice("rounding_method", rounding_method, *ROUNDINGS)
    rounding = rounding_method or ("round" if mode == "align_corners" else "")
    crops = mode == "tf_crop_and_resize"
    box = roi if crops and roi is not None else [0] * rank + [1] * rank
    require(len(box) == 2 * rank, "{} starts and as many ends in roi", rank, got=box)

    data = to_layout(data, layout, channels_last(rank))
    sizes = per_axis(size, rank, "size")
    factors = per_axis(scales, rank, "scales") if scales else [None] * rank
    axes = [
        _ResizedAxis(data.shape[1 + n], sizes[n], mode, factors[n], box[n], box[rank + n])
        for n in range(rank)
    ]
    for axis in axes:
        require(axis.new >= 0, "sizes of zero or more", got=sizes)
        require((axis.old > 0) | (axis.new == 0), "pixels to sample", got=data)
    dtype = dtype_name(out_dtype or data.dtype)
    working = accumulator(data.dtype) if is_float(data.dtype) else "float32"

    def sample(point: list[Size], n: int) -> PrimExpr:
        """The value at `point`, whose axes from `n` on are still positions in the output."""
        if n == rank:
            return data[point]
        axis, output = axes[n], point[1 + n]

        def at(position: Size) -> PrimExpr:
            return sample(replaced(point, 1 + n, position), n + 1)

        if axis.is_unchanged:
            return at(output)
        if method == "nearest_neighbor":
            return at(axis.nearest(output, rounding))
        taps = axis.taps(output, method, cubic_alpha, bool(cubic_exclude))
        first, *rest = (at(x).astype(working) * weight.astype(working) for x, weight in taps)
        return sum(rest, first)

    def element(*i: Size) -> PrimExpr:
        value = sample(list(i), 0).astype(dtype)
        if not crops:
            return value
        places = [(axis.coordinate(x), axis.old) for axis, x in zip(axes, i[1:], strict=False)]
        inside = all_of(*((x >= 0) & (x <= _real(old - 1)) for x, old in places))
        return select(inside, value, const(extrapolation_value, dtype))

    result = compute([data.shape[0], *sizes, data.shape[-1]], element, "resize")
    return to_layout(result, channels_last(rank), layout)


def _scaled_size(size: Size, scale: Operand) -> Size:
    """Ties round away from zero."""
    if not isinstance(scale, PrimExpr):
        require(0 < scale < math.inf, "a scale above zero", got=scale)
        if scale == int(scale):
            return size * int(scale)
        if isinstance(size, int):
            return math.floor(size * scale + 0.5)
    return function("floor", cast(size, "float64") * cast(scale, "float64") + 0.5).astype(INDEX)


def _upsample(
    data: Tensor, scales: Sequence[Operand], layout: str, method: str, mode: str
) -> Tensor:
    old = to_layout(data, layout, channels_last(len(scales))).shape[1:-1]
    sizes = list(map(_scaled_size, old, scales))
    method = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}.get(method, method)
    return resize(len(scales), data, sizes, layout, method, mode)


def upsampling(
    data: Tensor, scale_h: Operand, scale_w: Operand, layout: str, method: str, align_corners: bool
) -> Tensor:
    mode = "align_corners" if align_corners else "asymmetric"
    return _upsample(data, [scale_h, scale_w], layout, method, mode)


def upsampling3d(
    data: Tensor,
    scale_d: Operand,
    scale_h: Operand,
    scale_w: Operand,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
) -> Tensor:
    scales = [scale_d, scale_h, scale_w]
    return _upsample(data, scales, layout, method, coordinate_transformation_mode)
