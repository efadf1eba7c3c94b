"""Converters for Resize and its forerunner, Upsample."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from tvm.ir.arith import same
from tvm.ir.guards import require
from tvm.ir.scalar import is_float, itemsize
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.onnx.operands import (
    Static,
    entry,
    fixed,
    given,
    integers,
    like,
    require_supported,
    sizes_of,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.semantics import attribute_value
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.checks import normalize_axes, require_rank
from tvm.topi.image import COORDINATE_MODES, ROUNDINGS
from tvm.topi.window import channels_last, spatial_letters

METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
BUILDERS = {3: op.image.resize1d, 4: op.image.resize2d, 5: op.image.resize3d}


@attrs.define
class _Plan:
    """By axis: the size of each that may change, and any scale or (start, end) that it has."""

    sizes: dict[int, Expr]
    scales: dict[int, Expr] = attrs.field(factory=dict)
    crops: dict[int, Expr] = attrs.field(factory=dict)


def _image_layout(rank: int, axes: Mapping[int, Expr]) -> str | None:
    """A layout in which `axes` are all spatial, if there is one."""
    layouts = (
        (f"NC{spatial_letters(rank - 2)}", channels_last(rank - 2)) if rank in BUILDERS else ()
    )
    return next((each for each in layouts if all(each[axis] not in "NC" for axis in axes)), None)


def _sample(x: Expr, plan: _Plan, antialias: bool, **options: Any) -> Expr:
    """An image takes one operator, which fuses well. Anything else goes axis by axis."""
    if antialias or not (layout := _image_layout(x.ndim, plan.sizes)):
        for axis, size in plan.sizes.items():
            scale, crop = plan.scales.get(axis), plan.crops.get(axis)
            x = op.image.resample(x, axis, size, scale, crop, antialias=antialias, **options)
        return x
    spatial = [axis for axis, letter in enumerate(layout) if letter not in "NC"]
    sizes = [plan.sizes.get(axis, sizes_of(x, axis, axis + 1)) for axis in spatial]
    if plan.scales:
        options["scales"] = op.concatenate([plan.scales.get(a, const([1.0])) for a in spatial], 0)
    if plan.crops:
        pairs = [plan.crops.get(axis, const([0.0, 1.0])) for axis in spatial]
        options["roi"] = op.reshape(op.stack(pairs, 1), [-1])
    return BUILDERS[x.ndim](x, op.concatenate(sizes, 0), layout=layout, **options)


def _apply(x: Expr, plan: _Plan, mode: str, antialias: bool = False, **options: Any) -> Expr:
    """Blended integers are rounded, and limited to their type."""
    require_supported("mode", mode, *METHODS)
    if not plan.sizes:
        return x
    if mode == "nearest" or is_float(x.dtype):
        return _sample(x, plan, antialias and mode != "nearest", method=METHODS[mode], **options)
    wide = x.astype("float32" if itemsize(x.dtype) < 4 else "float64")
    y, limits = op.nearbyint(_apply(wide, plan, mode, antialias, **options)), np.iinfo(x.dtype)
    highest = limits.max if itemsize(x.dtype) < 8 else math.nextafter(limits.max, 0)
    return op.clip(y, float(limits.min), float(highest)).astype(x.dtype)


def _entries(values: Expr, count: int, name: str, analysis: ShapeAnalysis) -> Sequence[Any]:
    """What is known of each entry of an input: a number, an expression over sizes, or None."""
    require_rank(values, 1)
    length = fixed(values.shape[0], f"the input `{name}`")
    require(length == count, "{} {}", count, name, got=length)
    return attribute_value(analysis.resolve(values)) or [None] * count


def _by_scales(x: Expr, scales: Expr, axes: Sequence[int], analysis: ShapeAnalysis) -> _Plan:
    """Each size becomes floor(size * scale). Whole scales keep sizes easy to compare."""
    plan, factors = _Plan({}), _entries(scales, len(axes), "scales", analysis)
    for n, (axis, factor) in enumerate(zip(axes, factors, strict=True)):
        size, scale = sizes_of(x, axis, axis + 1), entry(scales, n).astype("float32")
        is_number = isinstance(factor, float)
        require(not is_number or 0 < factor < math.inf, "finite scales above zero", got=factors)
        if not (is_number and factor.is_integer()):
            plan.sizes[axis] = (size.astype("float32") * scale).astype("int64")
        elif factor != 1:
            plan.sizes[axis] = size * integers(int(factor))
        plan.scales[axis] = scale
    return plan


def _by_sizes(x: Expr, sizes: Expr, axes: Sequence[int], analysis: ShapeAnalysis) -> _Plan:
    wanted, own = _entries(sizes, len(axes), "sizes", analysis), analysis.resolve(x).shape
    changed = (n for n, size in enumerate(wanted) if size is None or not same(size, own[axes[n]]))
    return _Plan({axes[n]: entry(sizes, n) for n in changed})


def _by_bounds(x: Expr, bounds: Expr, axes: Sequence[int], policy: str) -> _Plan:
    """The one scale with which the image just fits in, or just covers, `bounds`."""
    require(bounds.shape == (len(axes),), "{} sizes", len(axes), got=bounds)
    old = op.take(sizes_of(x), integers(axes), 0).astype("float64")
    ratios = bounds.astype("float64") / op.maximum(old, like(1, old))
    scale = (op.min if policy == "not_larger" else op.max)(ratios, keepdims=True)
    new = (old * scale + like(0.5, old)).astype("int64")
    sizes = {axis: entry(new, n) for n, axis in enumerate(axes)}
    return _Plan(sizes, dict.fromkeys(axes, scale.astype("float32")))


@converter("Upsample", since=9)
@converter("Resize", since=10)
def upsample_by_input(
    x: Expr, scales: Static, *, mode: str = "nearest", analysis: ShapeAnalysis
) -> Expr:
    """Before opset 11 there is one way to map coordinates, and shrinking rounds them up."""
    turns = {"floor": scales}
    if mode == "nearest":
        one = like(1, scales)
        turns = {"ceil": op.minimum(scales, one), "floor": op.maximum(scales, one)}
    for rounding, factors in turns.items():
        plan = _by_scales(x, factors, range(x.ndim), analysis)
        x = _apply(
            x, plan, mode, coordinate_transformation_mode="asymmetric", rounding_method=rounding
        )
    return x


@converter("Upsample", since=7)
def upsample_by_attribute(
    x: Expr, *, scales: Sequence[float], mode: str = "nearest", analysis: ShapeAnalysis
) -> Expr:
    return upsample_by_input(x, const(scales, "float32"), mode=mode, analysis=analysis)


@converter("Resize", since=11)
def resize(
    x: Expr,
    roi: Static | None = None,
    scales: Static | None = None,
    sizes: Static | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    analysis: ShapeAnalysis,
) -> Expr:
    coordinates, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    require_supported("coordinate_transformation_mode", coordinates, *COORDINATE_MODES)
    require_supported("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    require_supported("nearest_mode", nearest_mode, *ROUNDINGS)
    axes = normalize_axes(axes or range(x.ndim), x.ndim)
    roi, scales, sizes = map(given, (roi, scales, sizes))

    if scales is not None and sizes is None:
        plan = _by_scales(x, scales, axes, analysis)
    elif sizes is None or scales is not None:
        raise ValueError("exactly one of scales and sizes must be given")
    elif policy == "stretch":
        plan = _by_sizes(x, sizes, axes, analysis)
    else:
        plan = _by_bounds(x, sizes, axes, policy)

    if coordinates == "tf_crop_and_resize" and roi is not None:
        ends = _entries(roi, 2 * len(axes), "starts and ends", analysis)
        for n, axis in enumerate(axes):
            if (ends[n], ends[len(axes) + n]) != (0, 1):
                plan.crops[axis] = op.take(roi, integers([n, len(axes) + n]), 0).astype("float32")
                plan.sizes.setdefault(axis, sizes_of(x, axis, axis + 1))
    return _apply(
        x,
        plan,
        mode,
        bool(antialias),
        coordinate_transformation_mode=coordinates,
        rounding_method=nearest_mode,
        cubic_alpha=cubic_coeff_a,
        cubic_exclude=exclude_outside,
        extrapolation_value=extrapolation_value,
    )
