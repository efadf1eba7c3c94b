"""Converters for Resize and its forerunner, Upsample."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tvm.error import UnsupportedError
from tvm.ir.arith import same
from tvm.ir.guards import require
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.onnx.operands import (
    Static,
    fixed,
    integers,
    known,
    require_supported,
    sizes_of,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.semantics import attribute_value
from tvm.relay.transform.shapes import ShapeAnalysis
from tvm.topi.checks import normalize_axes
from tvm.topi.image import COORDINATE_MODES, ROUNDINGS
from tvm.topi.window import spatial_letters

METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
BUILDERS = {1: op.image.resize1d, 2: op.image.resize2d, 3: op.image.resize3d}


def _resize_axes(
    x: Expr,
    sizes: Mapping[int, Expr],
    scales: Mapping[int, float],
    crops: Mapping[int, Sequence[float]],
    *,
    mode: str,
    **options: Any,
) -> Expr:
    """Resize the axes in `sizes`. Two others, added if need be, serve as batch and channels."""
    require_supported("mode", mode, *METHODS)
    if not sizes:
        return x
    if mode != "nearest" and not is_float(x.dtype):
        raise UnsupportedError(f"mode={mode!r} is not supported for {x.dtype}")
    preferred = dict.fromkeys([0, 1, *reversed(range(x.ndim))])
    kept = sorted([axis for axis in preferred if axis < x.ndim and axis not in sizes][:2])
    spatial, added = [axis for axis in range(x.ndim) if axis not in kept], 2 - len(kept)
    if len(spatial) not in BUILDERS and len(sizes) > 2:  # Axes are independent: take two turns.
        for axes in (sorted(sizes)[:2], sorted(sizes)[2:]):
            parts: list[Any] = [{a: m[a] for a in axes if a in m} for m in (sizes, scales, crops)]
            x = _resize_axes(x, *parts, mode=mode, **options)
        return x
    if len(spatial) not in BUILDERS:
        raise UnsupportedError(f"resizing axes {list(sizes)} of {x.ndim} is not supported")
    letters = dict(zip(kept + spatial, "NC"[added:] + spatial_letters(len(spatial)), strict=True))
    y = BUILDERS[len(spatial)](
        op.expand_dims(x, 0, added) if added else x,
        op.concatenate([sizes.get(axis, sizes_of(x, axis, axis + 1)) for axis in spatial], 0),
        [crops.get(axis, (0, 1))[side] for side in (0, 1) for axis in spatial] if crops else None,
        "NC"[:added] + "".join(letters[axis] for axis in range(x.ndim)),
        METHODS[mode],
        scales=[scales.get(axis, 1.0) for axis in spatial] if scales else None,
        **options,
    )
    return op.squeeze(y, list(range(added))) if added else y


def _scaled_sizes(x: Expr, scales: Mapping[int, float]) -> dict[int, Expr]:
    """floor(size * scale), for each scale other than 1. Whole scales keep sizes easy to compare."""

    def scaled(size: Expr, scale: float) -> Expr:
        require(0 < scale < math.inf, "scales above zero", got=list(scales.values()))
        if scale == int(scale):
            return size * integers(int(scale))
        return (size.astype("float32") * const(scale, "float32")).astype("int64")

    return {a: scaled(sizes_of(x, a, a + 1), scale) for a, scale in scales.items() if scale != 1}


def _per_axis(axes: Sequence[int], values: Sequence[Any], name: str) -> dict[int, Any]:
    require(len(values) == len(axes), "{} {}", len(axes), name, got=len(values))
    return dict(zip(axes, values, strict=True))


def _asymmetric(x: Expr, factors: Sequence[float], mode: str) -> Expr:
    """Before opset 11 there is one way to map coordinates, and shrinking rounds them up."""
    scales = _per_axis(range(x.ndim), factors, "scales")
    for rounding, grows in (("ceil", False), ("floor", True)):
        part = {axis: scale for axis, scale in scales.items() if (scale > 1) == grows}
        options = {"coordinate_transformation_mode": "asymmetric", "rounding_method": rounding}
        x = _resize_axes(x, _scaled_sizes(x, part), part, {}, mode=mode, **options)
    return x


@converter("Upsample", since=7)
def upsample_by_attribute(x: Expr, *, scales: Sequence[float], mode: str = "nearest") -> Expr:
    return _asymmetric(x, scales, mode)


@converter("Upsample", since=9)
@converter("Resize", since=10)
def upsample_by_input(x: Expr, scales: Static, *, mode: str = "nearest") -> Expr:
    return _asymmetric(x, known(scales, "scales"), mode)


def _changed_sizes(
    x: Expr, sizes: Expr, axes: Sequence[int], analysis: ShapeAnalysis
) -> dict[int, Expr]:
    """The entries of `sizes` that may differ from the input's own."""
    if (wanted := attribute_value(analysis.resolve(sizes))) is None:
        raise UnsupportedError("its input `sizes` must not depend on the data in a tensor")
    own = analysis.resolve(x).shape
    return {
        axis: op.strided_slice(sizes, [n], [n + 1])
        for n, (axis, size) in enumerate(_per_axis(axes, wanted, "sizes").items())
        if not same(size, own[axis])
    }


def _fit(
    x: Expr, bounds: Mapping[int, int], policy: str
) -> tuple[dict[int, Expr], dict[int, float]]:
    """The sizes and the one scale with which the image just fits in, or just covers, `bounds`."""
    old = {axis: fixed(x.shape[axis], "keep_aspect_ratio_policy") for axis in bounds}
    ratios = [bounds[axis] / max(size, 1) for axis, size in old.items()]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    sizes = {axis: integers([math.floor(size * scale + 0.5)]) for axis, size in old.items()}
    return sizes, dict.fromkeys(bounds, scale)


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
    require_supported("antialias", antialias, 0)
    require_supported("coordinate_transformation_mode", coordinates, *COORDINATE_MODES)
    require_supported("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    require_supported("nearest_mode", nearest_mode, *ROUNDINGS)
    axes = normalize_axes(axes or range(x.ndim), x.ndim)
    roi, scales, sizes = (None if v is None or v.shape == (0,) else v for v in (roi, scales, sizes))

    factors: dict[int, float] = {}
    if scales is not None and sizes is None:
        factors = _per_axis(axes, known(scales, "scales"), "scales")
        new = _scaled_sizes(x, factors)
    elif sizes is None or scales is not None:
        raise ValueError("exactly one of scales and sizes must be given")
    elif policy == "stretch":
        new = _changed_sizes(x, sizes, axes, analysis)
    else:
        new, factors = _fit(x, _per_axis(axes, known(sizes, "sizes"), "sizes"), policy)

    crops = {}
    if coordinates == "tf_crop_and_resize" and roi is not None:
        if scales is not None:
            raise UnsupportedError("tf_crop_and_resize is supported with sizes, not with scales")
        pairs = np.reshape(known(roi, "roi"), (2, -1)).T.tolist()
        crops = {a: pair for a, pair in _per_axis(axes, pairs, "ranges").items() if pair != [0, 1]}
        new = {axis: sizes_of(x, axis, axis + 1) for axis in crops} | new
    return _resize_axes(
        x,
        new,
        factors,
        crops,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        rounding_method=nearest_mode,
        cubic_alpha=cubic_coeff_a,
        cubic_exclude=exclude_outside,
        extrapolation_value=extrapolation_value,
    )
