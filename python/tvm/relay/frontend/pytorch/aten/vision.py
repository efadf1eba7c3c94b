"""Converters for torchvision's operators."""

from __future__ import annotations

from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.pytorch.numbers import Scalar, as_expr, number
from tvm.relay.frontend.pytorch.operands import filled, reshaped, size, sliced
from tvm.relay.frontend.pytorch.registry import converter
from tvm.topi.slicing import BEYOND_ANY_SIZE


@converter("torchvision::nms")
def nms(boxes: Expr, scores: Expr, threshold: Scalar) -> Expr:
    """A box whose corners are the wrong way round overlaps nothing, as one with no area."""
    low, high = op.split(boxes, 2, 1)
    length = size(boxes, 0)
    chosen = op.vision.select_boxes(
        op.expand_dims(op.concatenate([low, op.maximum(low, high)], 1), 0),
        reshaped(scores, [1, 1, length]),
        filled([1, 1, length], True, "bool"),
        filled([1, length], 0, "int8"),
        as_expr(length),
        as_expr(threshold),
    )
    kept = number(op.sum((chosen >= const(0)).astype("int64")))
    return sliced(reshaped(chosen, [length]), 0, 0, kept).astype("int64")


@converter("torchvision::roi_align")
def roi_align(
    x: Expr, rois: Expr, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Expr:
    return op.vision.roi_align(x, rois, (height, width), scale, samples, aligned=aligned)


@converter("torchvision::deform_conv2d")
def deform_conv(x: Expr, weight: Expr, offset: Expr, mask: Expr, bias: Expr, *numbers: int) -> Expr:
    stride, padding, dilation = (numbers[n : n + 2] for n in (0, 2, 4))
    groups, offset_groups, has_mask = numbers[6:]
    if not has_mask:
        mask = op.ones_like(sliced(offset, 1, 0, BEYOND_ANY_SIZE, 2))
    y = op.nn.deformable_conv(
        x, offset, mask, weight, stride, padding, dilation, offset_groups, groups
    )
    return op.nn.bias_add(y, bias)
