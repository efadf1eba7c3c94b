"""Converters that choose elements by their values, so that a result's size depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay import op
from tvm.relay.expr import Expr, const
from tvm.relay.frontend.onnx.operands import (
    Static,
    given,
    integers,
    like,
    require_supported,
    scalar,
    sizes_of,
    vector,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.op.vision.suppression import selected_rows
from tvm.topi.checks import normalize_axis, require_rank


@converter("TopK", since=10)
def top_k_by_input(
    x: Expr, k: Static, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Sequence[Expr]:
    order = op.argtopk(x, k, axis, is_ascend=not largest)
    return op.gather(x, axis, order), order


@converter("TopK")
def top_k_by_attribute(x: Expr, *, k: int, axis: int = -1) -> Sequence[Expr]:
    return top_k_by_input(x, integers(k), axis=axis)


@converter("NonZero")
def nonzero(x: Expr) -> Expr:
    return op.nonzero(x)


def _along(x: Expr, axis: int | None) -> tuple[Expr, int]:
    """With no axis, the tensor is taken flat."""
    return (vector(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


@converter("Compress")
def compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    require_rank(condition, 1)
    x, axis = _along(x, axis)
    return op.take(x, op.squeeze(op.nonzero(condition), [0]), axis, mode="raise")


@converter("Unique")
def unique(x: Expr, *, axis: int | None = None, sorted: int = 1) -> Sequence[Expr]:
    x, axis = _along(x, axis)
    slices = op.transpose(x, [axis, *(other for other in range(x.ndim) if other != axis)])
    table = op.group_rows(op.nn.batch_flatten(slices), bool(sorted))
    firsts, groups, counts = (op.take(table, integers(n), 0) for n in range(3))
    number = op.sum((counts > integers(0)).astype("int64"), keepdims=True)
    firsts, counts = (op.strided_slice(each, [0], number) for each in (firsts, counts))
    return op.take(x, firsts, axis), firsts, groups, counts


@converter("NonMaxSuppression")
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    limit: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    require_supported("center_point_box", center_point_box, 0, 1)
    require_rank(boxes, 3)
    if center_point_box:
        centers, sides = op.split(boxes, 2, 2)
        half = sides * like(0.5, boxes)
        boxes = op.concatenate([centers - half, centers + half], 2)
    floor, limit = given(score_threshold), given(limit) or integers(0)
    eligible = op.equal(scores, scores) if floor is None else scores > scalar(floor)
    labels = op.zeros(sizes_of(boxes, 0, 2), "int8")
    overlap = given(iou_threshold) or const(0.0)
    chosen = op.vision.select_boxes(boxes, scores, eligible, labels, limit, overlap)
    chosen = op.strided_slice(chosen, [0], op.maximum(vector(limit), integers(0)), axes=[2])
    return selected_rows(chosen, op.nonzero(chosen >= const(0)))
