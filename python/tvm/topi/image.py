"""Resizing of images in one, two and three dimensions, in any layout.

Each axis is sampled on its own: an output position maps to a fractional coordinate in the input,
and the method turns that into a few weighted taps. No tap depends on the channel.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from tvm._lazy import lazy_names
from tvm.ir.arith import proves, same, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute, function, max_value, min_value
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
from tvm.te.tensor import Tensor, compute, reduce, reduce_axis
from tvm.topi.checks import (
    MAX_ELEMENTS,
    accumulator,
    as_list,
    checked_sizes,
    normalize_axis,
    replaced,
    require_choice,
    require_rank,
    single,
)
from tvm.topi.elementwise import clip
from tvm.topi.reduction import combine
from tvm.topi.window import per_axis, spatial_letters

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
    scale: Operand | None
    start: Operand
    stop: Operand

    def is_scaled_by(self, factor: int) -> bool:
        return self.scale in (None, factor) and same(self.new, self.old * factor)

    @property
    def is_unchanged(self) -> bool:
        return self.is_scaled_by(1) and (self.start, self.stop) == (0, 1)

    @property
    def shrinks(self) -> bool:
        return proves(self.new < self.old if self.scale is None else self.scale < 1)

    @property
    def ratio(self) -> PrimExpr:
        return _real(self.new) / _real(self.old) if self.scale is None else _real(self.scale)

    def contains(self, output: Size) -> PrimExpr:
        """Whether there is image to sample. Only a crop can reach outside it."""
        if self.mode != "tf_crop_and_resize":
            return const(True)
        x = self.coordinate(output)
        return (x >= 0) & (x <= _real(self.old - 1))

    def coordinate(self, output: Size) -> PrimExpr:
        x, old, new, scale = _real(output), _real(self.old), _real(self.new), self.ratio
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
                return select(self.new == self.old, x, x * (old - 1) / steps)
        start, stop = _real(self.start), _real(self.stop)
        spread = start * (old - 1) + x * (stop - start) * (old - 1) / steps
        spread = select((self.new == self.old) & (start == 0) & (stop == 1), x, spread)
        return select(self.new > 1, spread, (start + stop) * 0.5 * (old - 1))

    def clamped(self, position: Size) -> Size:
        return maximum(minimum(position, self.old - 1), 0)

    def nearest(self, output: Size, rounding: str) -> Size:
        rounding = rounding or ("round" if self.mode == "align_corners" else "")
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
        weights = [1 - t, t] if method == "linear" else cubic_weights(t, alpha)
        first = below.astype(INDEX) - (len(weights) // 2 - 1)
        if method == "cubic" and exclude_outside:
            inside = ((first + n >= 0) & (first + n < self.old) for n in range(len(weights)))
            weights = [select(kept, w, 0) for kept, w in zip(inside, weights, strict=True)]
            weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
        # A point right on a pixel reads only that one, so a neighbour's NaN cannot reach it.
        places = (select(t == 0, below.astype(INDEX), first + n) for n in range(len(weights)))
        return list(zip(map(self.clamped, places), weights, strict=True))


def _cubic_near(distance: PrimExpr, a: float) -> PrimExpr:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _cubic_far(distance: PrimExpr, a: float) -> PrimExpr:
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def cubic_weights(t: PrimExpr, a: float) -> list[PrimExpr]:
    """Keys' kernel at the four pixels around a point that lies `t` past the second."""
    return [_cubic_far(1 + t, a), _cubic_near(t, a), _cubic_near(1 - t, a), _cubic_far(2 - t, a)]


def _require_scale(scale: Operand) -> None:
    got = "another" if isinstance(scale, PrimExpr) else scale
    require((scale > 0) & (scale < math.inf), "finite scales above zero", got=got)


def _resized_axis(
    data: Tensor, axis: int, size: Size, mode: str, scale: Operand | None, *crop: Operand
) -> _ResizedAxis:
    if scale is not None:
        _require_scale(scale)
    require((data.shape[axis] > 0) | (size <= 0), "pixels to sample", got=data)
    start, stop = crop if mode == "tf_crop_and_resize" else (0, 1)
    return _ResizedAxis(data.shape[axis], checked_sizes(size)[0], mode, scale, start, stop)


def _require_options(method: str, mode: str, rounding: str) -> None:
    require_choice("method", method, *METHODS)
    require_choice("coordinate_transformation_mode", mode, *COORDINATE_MODES)
    require_choice("rounding_method", rounding, *ROUNDINGS)


def _spatial_axes(data: Tensor, layout: str, rank: int) -> list[int]:
    """Where the depth, height and width are. Other axes may be packed, as in NCHW4c."""
    names, letters = re.findall(r"\d+[a-z]|.", layout), spatial_letters(rank)
    is_valid = sorted(name for name in names if name[-1] not in "nc") == sorted(f"NC{letters}")
    require(is_valid, "a layout with the axes NC{}", letters, got=layout)
    require_rank(data, len(names))
    return [names.index(letter) for letter in letters]


def _working_type(data: Tensor) -> str:
    return accumulator(data.dtype) if is_float(data.dtype) else "float32"


def resize(
    rank: int,
    data: Tensor,
    size: Sequence[Size] | Size,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    roi: Sequence[Operand] | None = None,
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    scales: Sequence[Operand] | None = None,
) -> Tensor:
    mode = coordinate_transformation_mode
    _require_options(method, mode, rounding_method)
    box = roi if mode == "tf_crop_and_resize" and roi is not None else [0] * rank + [1] * rank
    require(len(box) == 2 * rank, "{} starts and as many ends in roi", rank, got=box)
    sizes = per_axis(as_list(size), rank, "size")
    factors = per_axis(scales, rank, "scales") if scales else [None] * rank
    axes = {
        place: _resized_axis(data, place, sizes[n], mode, factors[n], box[n], box[rank + n])
        for n, place in enumerate(_spatial_axes(data, layout, rank))
    }
    dtype, working = dtype_name(out_dtype or data.dtype), _working_type(data)

    changed = {place: axis for place, axis in axes.items() if not axis.is_unchanged}

    def along(source: Tensor, place: int) -> Tensor:
        """A stage for each axis lets a schedule keep blended rows that several outputs share."""
        axis = changed[place]

        def element(*i: Size) -> PrimExpr:
            if method == "nearest_neighbor":
                return source[replaced(i, place, axis.nearest(i[place], rounding_method))]
            taps = axis.taps(i[place], method, cubic_alpha, bool(cubic_exclude))
            first, *rest = (
                source[replaced(i, place, x)].astype(working) * weight.astype(working)
                for x, weight in taps
            )
            return sum(rest, first)

        return compute(checked_sizes(replaced(source.shape, place, axis.new)), element, "resize")

    # Inner axes need gathers, so they come when there are the fewest rows.
    order = sorted(changed, key=lambda place: (0, place) if changed[place].shrinks else (1, -place))
    sampled = _limited(functools.reduce(along, order, data), method, dtype)
    return _extrapolated(sampled, changed, const(extrapolation_value, dtype))


def _limited(sampled: Tensor, method: str, dtype: str) -> Tensor:
    """The cubic kernel overshoots at an edge, where integers of `dtype` would wrap around."""
    if method != "cubic" or "int" not in dtype or not is_float(sampled.dtype):
        return sampled
    low, high = int(min_value(dtype).value), int(max_value(dtype).value)
    return clip(sampled, float(low), float(high - (high >> 24)))  # What float32 holds exactly.


def _extrapolated(sampled: Tensor, axes: Mapping[int, _ResizedAxis], value: PrimExpr) -> Tensor:
    """`sampled` in the type of `value`, which stands for all that lies outside the image."""

    def element(*i: Size) -> PrimExpr:
        inside = all_of(*(axis.contains(i[place]) for place, axis in axes.items()))
        return select(inside, sampled[i].astype(value.dtype), value)

    return compute(sampled.shape, element, "resize")


def _filter(
    axis: _ResizedAxis, method: str, alpha: float, exclude_outside: bool, antialias: bool
) -> tuple[Tensor, Tensor]:
    """The positions and the weights of each output's taps. Antialiasing widens the kernel."""
    radius = 1 if method == "linear" else 2
    squeeze = minimum(axis.ratio, 1) if antialias else _real(1)
    reach: Size = radius
    if antialias:
        reach = function("ceil", radius / squeeze).astype(INDEX)
        reach = maximum(minimum(reach, 4 * radius * axis.old), 1)  # It binds only with no output.

    def position(tap: Size, output: Size) -> PrimExpr:
        return function("floor", axis.coordinate(output)).astype(INDEX) - reach + 1 + tap

    def weight(tap: Size, output: Size) -> PrimExpr:
        place = position(tap, output)
        d = absolute(_real(place) - axis.coordinate(output)) * squeeze
        value = 1 - d if radius == 1 else select(d < 1, _cubic_near(d, alpha), _cubic_far(d, alpha))
        counts = (place >= 0) & (place < axis.old) if exclude_outside else True
        return select((d < radius) & (d != 1) & counts, value, 0)

    raw = compute([2 * reach, axis.new], weight, "kernel")
    totals = combine("add", raw, [0])
    return (
        compute(raw.shape, lambda tap, output: axis.clamped(position(tap, output)), "places"),
        compute(raw.shape, lambda tap, output: raw[tap, output] / totals[0, output], "weights"),
    )


def resample(
    data: Tensor,
    axis: int,
    size: Size,
    scale: Operand | None,
    roi: Sequence[Operand] | None,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str,
    cubic_alpha: float,
    cubic_exclude: int,
    extrapolation_value: float,
    antialias: bool,
) -> Tensor:
    mode, crop = coordinate_transformation_mode, roi or (0, 1)
    axis = normalize_axis(axis, data.ndim)
    _require_options(method, mode, rounding_method)
    require(len(crop) == 2, "a start and an end in roi", got=crop)
    line = _resized_axis(data, axis, single(size, "size"), mode, single(scale, "scale"), *crop)
    shape = replaced(data.shape, axis, line.new)
    if method == "nearest_neighbor":
        sampled: Tensor = compute(
            shape, lambda *i: data[replaced(i, axis, line.nearest(i[axis], rounding_method))]
        )
    else:
        places, weights = _filter(line, method, cubic_alpha, bool(cubic_exclude), antialias)
        tap, working = reduce_axis((0, weights.shape[0]), "tap"), _working_type(data)

        def weighted(*i: Size) -> PrimExpr:
            weight = weights[tap, i[axis]].astype(working)
            x = data[replaced(i, axis, places[tap, i[axis]])].astype(working)
            return reduce("add", select(weight == 0, 0, x * weight), tap)  # Even beside a NaN.

        sampled = _limited(compute(shape, weighted, "resample"), method, data.dtype)

    return _extrapolated(sampled, {axis: line}, const(extrapolation_value, data.dtype))


def _scaled_size(size: Size, scale: Operand) -> Size:
    """Ties round away from zero. The product is float32, whether or not the scale is constant."""
    _require_scale(scale := single(scale, "a scale"))
    if not isinstance(scale, PrimExpr):
        if scale == int(scale):
            return size * int(scale)
        if isinstance(size, int):
            return math.floor(float(np.float32(size) * np.float32(scale)) + 0.5)
    extent = function("round", _real(size) * _real(scale))
    return maximum(minimum(extent, MAX_ELEMENTS).astype(INDEX), 0)


def _upsample(
    data: Tensor, scales: Sequence[Operand], layout: str, method: str, mode: str
) -> Tensor:
    old = [data.shape[axis] for axis in _spatial_axes(data, layout, len(scales))]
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


# The same under TVM's names and signatures.
__getattr__ = lazy_names(
    __name__, {f"resize{rank}d": f"tvm.topi.functions:resize{rank}d" for rank in (1, 2, 3)}
)
