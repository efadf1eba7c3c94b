"""Converters that read an image at coordinates given by another tensor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import Static, fixed, require_supported, widened
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.frontend.onnx.window import Ints, channels_first

METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


@converter("GridSample")
def grid_sample(
    x: Expr,
    grid: Expr,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Expr:
    """Before opset 20, the modes had Relay's names."""
    require_supported("mode", mode, *METHODS, *METHODS.values())
    require_supported("padding_mode", padding_mode, "zeros", "border", "reflection")
    points = op.transpose(grid, [0, -1, *range(1, grid.ndim - 1)])
    method, layout = METHODS.get(mode, mode), channels_first(x)
    return op.image.grid_sample(x, points, method, layout, padding_mode, bool(align_corners))


@converter("AffineGrid")
def affine_grid(theta: Expr, size: Static, *, align_corners: int = 0) -> Expr:
    rank = fixed(size.shape[0], "the rank of the grid")
    grid = op.image.affine_grid(theta, op.strided_slice(size, [2], [rank]), bool(align_corners))
    return op.transpose(grid, [0, *range(2, rank), 1])


def roi_align(
    usual_mode: str,
    x: Expr,
    rois: Expr,
    batch_indices: Expr,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    coordinates = coordinate_transformation_mode or usual_mode
    require_supported(
        "coordinate_transformation_mode", coordinates, "half_pixel", "output_half_pixel"
    )
    require_supported("mode", mode, "avg", "max")
    boxes = widened(rois)
    return op.vision.roi_align(
        x,
        op.concatenate([op.expand_dims(batch_indices.astype(boxes.dtype), 1), boxes], 1),
        (output_height, output_width),
        spatial_scale,
        sampling_ratio,
        mode="avg" if mode == "avg" else "max_term",
        aligned=coordinates == "half_pixel",
    )


converter("RoiAlign")(partial(roi_align, "output_half_pixel"))
converter("RoiAlign", since=16)(partial(roi_align, "half_pixel"))


@converter("MaxRoiPool")
def max_roi_pool(
    x: Expr, rois: Expr, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Expr:
    return op.vision.roi_pool(x, rois, pooled_shape, spatial_scale)


@converter("DeformConv")
def deform_conv(
    x: Expr,
    w: Expr,
    offset: Expr,
    b: Expr | None = None,
    mask: Expr | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Expr:
    layout = channels_first(x)
    for size, declared in zip(w.shape[2:], kernel_shape or (), strict=False):
        require(
            size == declared or not isinstance(size, int), "a kernel of {}", kernel_shape, got=w
        )
    if mask is None:
        mask = op.ones_like(op.strided_slice(offset, [0], [1 << 62], [x.ndim - 2], [1]))
    geometry = strides or 1, pads or 0, dilations or 1
    y = op.nn.deformable_conv(x, offset, mask, w, *geometry, offset_group, group, layout)
    return y if b is None else op.nn.bias_add(y, b)
