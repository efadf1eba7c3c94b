"""Converters for `interpolate`, and for sampling an image at given points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir.guards import require
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.pytorch.aten.window import adaptive_average_pool
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import (
    Number,
    Scalar,
    Size,
    apply,
    as_expr,
    choose,
    converted,
    fixed,
)
from tvm.relay.frontend.pytorch.operands import positions, size, sizes, vector
from tvm.relay.frontend.pytorch.registry import converter
from tvm.topi.window import per_axis, spatial_letters

SMALL_IMAGE = 128  # Its height plus its width.
Scales = Sequence[Scalar | None]


def _plan(x: Expr, shape: Sequence[Size] | None, given: Sequence[Any]) -> tuple[list[Any], Scales]:
    """An overload has either a scale for each axis, or one optional list of them."""
    rank = x.ndim - 2
    scales = given[0] if isinstance(given[0], list) else given
    scales = [None] * rank if all(each is None for each in scales) else scales
    if shape is not None:
        return list(per_axis(shape, rank, "size")), [
            s if s is None or fixed(s > 0, "a scale") else None for s in scales
        ]
    return [scaled(n, scale) for n, scale in zip(sizes(x)[2:], scales, strict=True)], scales


def scaled(extent: Size, scale: Any) -> Any:
    """floor(extent * scale). A whole scale keeps the size easy to compare."""
    if not isinstance(scale, Number) and scale == int(scale):
        return extent * int(scale)
    return converted(extent * scale, "int64")


def _resized(x: Expr, shape: Sequence[Size], **options: Any) -> Expr:
    result: Expr = getattr(op.image, f"resize{x.ndim - 2}d")(x, vector(shape), **options)
    return result


def _nearest(is_exact: bool, x: Expr, wanted: Sequence[Size] | None, *given: Any) -> Expr:
    """Positions are computed in float32 just as in PyTorch, since a tie picks another pixel."""
    shape, scales = _plan(x, wanted, given)
    factors = [new // old for new, old in zip(shape, sizes(x)[2:], strict=True)]
    if all(
        factor in (1, 2, 4, 8)
        and scale in (None, factor)
        and apply("equal", new, old * factor) is True
        for factor, scale, new, old in zip(factors, scales, shape, sizes(x)[2:], strict=True)
    ):
        options = {"coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}
        return _resized(x, shape, method="nearest_neighbor", **options)
    real = partial(as_expr, dtype="float32")
    for axis, (new, scale) in enumerate(zip(shape, scales, strict=True), 2):
        old, places = size(x, axis), real(positions(new))
        step = real(old) / real(new) if scale is None else real(1 / scale)
        if scale is not None and x.ndim == 4 and not is_exact:
            # For a small image, PyTorch disregards a scale that only keeps or doubles a size.
            is_plain = apply("equal", new, old) | apply("equal", new, old * 2)
            is_plain &= sum(shape) <= SMALL_IMAGE
            step = op.where(as_expr(is_plain), real(old) / real(new), step)
        source = (places + real(0.5) if is_exact else places) * step
        x = refined(op.take(x, source.astype("int64"), axis))
    return x


def _blend(
    method: str,
    antialias: bool,
    x: Expr,
    wanted: Sequence[Size] | None,
    align_corners: bool,
    *given: Any,
) -> Expr:
    if not is_float(x.dtype):
        raise UnsupportedError(f"interpolation between {x.dtype} pixels is not supported")
    shape, scales = _plan(x, wanted, given)
    ratios = []
    for old, new, scale in zip(sizes(x)[2:], shape, scales, strict=True):
        ratio = new / old if scale is None else scale
        if antialias and align_corners:
            ratio = (new - 1) / apply("maximum", old - 1, 1)
        keeps = method == "linear" or antialias  # These copy an axis whose size stays.
        ratios.append(choose(apply("equal", old, new), 1.0, ratio) if keeps else ratio)
    if antialias:
        for axis in range(x.ndim - 1, 1, -1):
            if align_corners and shape[axis - 2] == 1:
                raise UnsupportedError("antialias with align_corners needs sizes above 1")
            length, ratio = as_expr(shape[axis - 2]), as_expr(ratios[axis - 2], "float32")
            options = {"method": method, "cubic_exclude": 1, "antialias": True}
            x = op.image.resample(x, axis, length, ratio, **options)  # type: ignore[arg-type]
        return x
    return _resized(
        x,
        shape,
        method=method,
        cubic_alpha=-0.75,
        coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
        scales=None if align_corners or scales[0] is None else vector(ratios, "float32"),
    )


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    converter(f"upsample_nearest{_rank}d")(partial(_nearest, False))
    converter(f"_upsample_nearest_exact{_rank}d")(partial(_nearest, True))
    converter(f"upsample_{_linear}{_rank}d")(partial(_blend, "linear", False))
converter("upsample_bicubic2d")(partial(_blend, "cubic", False))
converter("_upsample_bilinear2d_aa")(partial(_blend, "linear", True))
converter("_upsample_bicubic2d_aa")(partial(_blend, "cubic", True))


def interpolate(
    x: Expr,
    shape: Any,
    factors: Any,
    mode: str,
    align_corners: bool | None,
    recomputes_scale: bool | None,
    antialias: bool,
) -> Any:
    """`torch.nn.functional.interpolate`, which is one operator in a scripted module."""
    rank = x.ndim - 2
    require((shape is None) != (factors is None), "a size or a scale", got="both or neither")
    given = [None] if factors is None else per_axis(factors, rank, "scale_factor")
    shape, scales = _plan(x, shape, given)
    scales = [None] * rank if recomputes_scale else scales
    if mode == "area":
        return adaptive_average_pool(rank, x, shape)
    if mode in ("nearest", "nearest-exact"):
        return _nearest(mode != "nearest", x, shape, *scales)
    ranks = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
    if ranks.get(mode) != rank:
        raise UnsupportedError(f'the mode "{mode}" is not supported for {rank} spatial axes')
    method = "cubic" if mode == "bicubic" else "linear"
    return _blend(method, antialias, x, shape, bool(align_corners), *scales)


@converter("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Expr, grid: Expr, mode: int, padding: int, align_corners: bool) -> Expr:
    return op.image.grid_sample(
        x,
        moved(grid, -1, 1),
        ("bilinear", "nearest", "bicubic")[mode],
        f"NC{spatial_letters(x.ndim - 2)}",
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )
