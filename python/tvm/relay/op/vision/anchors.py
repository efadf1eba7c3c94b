"""Detectors' anchor boxes, and the predictions that move them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.ir.guards import require
from tvm.relay.expr import Expr, const
from tvm.relay.op import reduction
from tvm.relay.op.creation import arange, ones_like, zeros_like
from tvm.relay.op.elementwise import BUILDERS, cast_like, clip, where
from tvm.relay.op.indexing import take
from tvm.relay.op.registry import OpPattern, operator
from tvm.relay.op.shape import concatenate, expand_dims, reshape, strided_slice, transpose
from tvm.relay.op.sorting import argsort
from tvm.relay.op.vision.suppression import get_valid_counts, positions_along, select_boxes
from tvm.topi import anchors, layouts
from tvm.topi.checks import require_rank

__all__ = ["multibox_prior", "multibox_transform_loc", "proposal", "region_anchors", "yolo_reorg"]
_exp, _either, _clip = BUILDERS["exp"], BUILDERS["logical_or"], clip
_END = 1 << 62


@operator(layouts.yolo_reorg, OpPattern.INJECTIVE, prefix="vision.")
def yolo_reorg(data: Expr, stride: int) -> Expr:
    """Trade pixels for channels, in Darknet's order."""


@operator(anchors.multibox_prior, OpPattern.INJECTIVE, prefix="vision.")
def multibox_prior(
    data: Expr,
    sizes: Sequence[float] = (1.0,),
    ratios: Sequence[float] = (1.0,),
    steps: Sequence[float] = (-1.0, -1.0),
    offsets: Sequence[float] = (0.5, 0.5),
    clip: bool = False,
) -> Expr:
    """SSD's boxes [1, N, 4] for an NCHW map: a square of each size, then the other ratios."""


@operator(anchors.region_anchors, OpPattern.INJECTIVE, prefix="vision.")
def region_anchors(
    data: Expr, scales: Sequence[float], ratios: Sequence[float], feature_stride: int
) -> Expr:
    """Faster R-CNN's boxes [N, 4] for an NCHW map, in pixels of the image."""


def _part(data: Expr, start: int, stop: int, axis: int = -1) -> Expr:
    return strided_slice(data, [start], [stop], [1], [axis])


def _moved(low: Expr, high: Expr, deltas: Expr) -> Expr:
    """Boxes whose centres are shifted, and whose sides are scaled, by (dx, dy, dw, dh)."""
    half, sides = const(0.5, low.dtype), high - low
    centre = (low + high) * half + _part(deltas, 0, 2) * sides
    reach = _exp(_part(deltas, 2, 4)) * sides * half
    return concatenate([centre - reach, centre + reach], -1)


@operator(prefix="vision.", results=lambda _: 2)
def multibox_transform_loc(
    cls_prob: Expr,
    loc_pred: Expr,
    anchor: Expr,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    keep_background: bool = False,
) -> Any:
    """Rows of (class, score, box) for the anchors that found an object, then -1; and how many.

    Class 0 of cls_prob[batch, classes, anchors] is the background.
    """
    require_rank(cls_prob, 3)
    require_rank(anchor, 3)
    dtype, skipped = cls_prob.dtype, int(not keep_background)
    odds = _part(cls_prob, skipped, _END, 1)
    scores, best = reduction.max(odds, 1), reduction.argmax(odds, 1).astype(dtype)
    labels = where(scores < const(threshold, dtype), const(-skipped, dtype), best)
    deltas = reshape(loc_pred, [0, -4, -1, 4]) * const(list(variances), dtype)
    boxes = _moved(_part(anchor, 0, 2), _part(anchor, 2, 4), deltas)
    columns = [
        expand_dims(labels, 2),
        expand_dims(scores, 2),
        _clip(boxes, 0, 1) if clip else boxes,
    ]
    counts, rows, _ = get_valid_counts(concatenate(columns, 2), -1, id_index=-1, score_index=0)
    return [rows, counts]


def _by_anchor(maps: Expr, fields: int) -> Expr:
    """[batch, anchors * fields, H, W] as [batch, H * W * anchors, fields]."""
    return reshape(transpose(maps, [0, 2, 3, 1]), [0, -1, fields])


@operator(prefix="vision.")
def proposal(
    cls_prob: Expr,
    bbox_pred: Expr,
    im_info: Expr,
    scales: Sequence[float],
    ratios: Sequence[float],
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: int,
    iou_loss: bool,
) -> Expr:
    """Faster R-CNN's regions, as rows of (image, x1, y1, x2, y2). Too few are repeated.

    A row of `im_info` is a height, a width and a scale. Boxes include their last pixel.
    """
    require(rpn_post_nms_top_n > 0, "rpn_post_nms_top_n above zero", got=rpn_post_nms_top_n)
    dtype, count = cls_prob.dtype, len(scales) * len(ratios)
    last, one = const([0, 0, 1, 1], dtype), const(1, dtype)
    start, deltas = (
        region_anchors(cls_prob, scales, ratios, feature_stride),
        _by_anchor(bbox_pred, 4),
    )
    moved = _moved(_part(start, 0, 2), _part(start, 2, 4) + one, deltas) - last
    info = expand_dims(im_info, 1)
    limits = take(info, const([1, 0, 1, 0]), 2) - one
    boxes = BUILDERS["minimum"](start + deltas if iou_loss else moved, limits)
    boxes = BUILDERS["maximum"](boxes, const(0, dtype))

    least = _part(info, 2, 3) * const(rpn_min_size, dtype)
    is_small = reduction.any(_part(boxes, 2, 4) - _part(boxes, 0, 2) + one < least, 2, True)
    boxes = where(is_small, boxes + least * const([-0.5, -0.5, 0.5, 0.5], dtype), boxes)
    real = (expand_dims(im_info, 2, 2) / const(feature_stride, dtype)).astype("int32")
    is_padding = _either(
        expand_dims(positions_along(cls_prob, 2), 1) >= _part(real, 0, 1, 1),
        positions_along(cls_prob, 3) >= _part(real, 1, 2, 1),
    )
    scores = _by_anchor(where(is_padding, -one, _part(cls_prob, count, 2 * count, 1)), 1)
    scores = take(where(is_small, -one, scores), const(0), 2)

    order = argsort(scores, 1, is_ascend=False)
    order = _part(order, 0, rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else order
    boxes, ranks = take(boxes, order, 1, batch_dims=1), zeros_like(order).astype(dtype)
    ties, eligible = expand_dims(ranks, 1), expand_dims(ones_like(order).astype("bool"), 1)
    limit = const(rpn_post_nms_top_n, "int64")
    chosen = select_boxes(boxes + last, ties, eligible, ranks, limit, const(threshold, dtype))
    chosen = take(chosen, const(0), 1)
    kept = reduction.sum((chosen >= const(0)).astype("int32"), 1, True)
    cycle = BUILDERS["floor_mod"](arange(const(rpn_post_nms_top_n), dtype="int32"), kept)
    regions = take(boxes, take(chosen, cycle, 1, batch_dims=1), 1, batch_dims=1)
    images = expand_dims(positions_along(cls_prob, 0), 1) + zeros_like(cycle)
    return reshape(concatenate([cast_like(expand_dims(images, 2), regions), regions], 2), [-3, 5])
