"""Non-maximum suppression. Each form prepares boxes for `select_boxes`, and arranges its choice.

Results have fixed sizes, and come with a count of the entries that are valid.
"""

from __future__ import annotations

import math
from typing import Any

from tvm import topi
from tvm.ir.guards import require
from tvm.relay.expr import Expr, const
from tvm.relay.op import reduction
from tvm.relay.op.coordinates import first_nonzero
from tvm.relay.op.creation import arange, ndarray_size, shape_of, zeros_like
from tvm.relay.op.elementwise import BUILDERS, where
from tvm.relay.op.indexing import gather, gather_nd, take
from tvm.relay.op.nn.layers import pad
from tvm.relay.op.registry import numbers_as_constants, operator
from tvm.relay.op.shape import expand_dims, reshape, stack, strided_slice, transpose
from tvm.relay.op.sorting import argsort, argtopk, searchsorted
from tvm.topi.checks import require_choice, require_rank

_both, _equal = BUILDERS["logical_and"], BUILDERS["equal"]


@operator(topi.suppression.select_boxes, prefix="vision.")
def select_boxes(
    boxes: Expr,
    scores: Expr,
    eligible: Expr,
    labels: Expr,
    limit: Expr,
    iou_threshold: Expr,
    suppress_ties: bool = False,
) -> Expr:
    """For each row of `scores`, the positions of up to `limit` boxes, best first, and then -1.

    `boxes` is [batch, N, 4], as opposite corners; `scores` and `eligible` are [batch, rows, N].
    A box is passed over if it overlaps a chosen one of its label by more than the threshold.
    """


def _field(data: Expr, index: int) -> Expr:
    return take(data, const(index), -1, mode="raise")


def _size(data: Expr, axis: int) -> Expr:
    return _field(shape_of(data), axis)


def positions_along(data: Expr, axis: int) -> Expr:
    return arange(_size(data, axis), dtype="int32")


def _count(mask: Expr, axis: int | None = 1, keepdims: bool = False) -> Expr:
    return reduction.sum(mask.astype("int32"), axis, keepdims)


def _picked(data: Expr, positions: Expr, otherwise: int) -> Expr:
    """data[b, positions[b, j]], or `otherwise` where the position is negative."""
    is_valid = expand_dims(positions >= const(0), 2, data.ndim - 2)
    return where(is_valid, take(data, positions, 1, batch_dims=1), const(otherwise, data.dtype))


def _true_positions(mask: Expr) -> Expr:
    """In each row, where the true elements are, and then -1."""
    order = argsort(mask, 1, is_ascend=False)
    return where(gather(mask, 1, order), order, const(-1))


def _scalar(value: Expr | float, dtype: str) -> Expr:
    return reshape(value, []).astype(dtype) if isinstance(value, Expr) else const(value, dtype)


def _if_positive(value: Expr | float, otherwise: Expr) -> Expr:
    value = _scalar(value, otherwise.dtype)
    return where(value > const(0, value.dtype), value, otherwise)


@operator(prefix="vision.", results=lambda _: 3, normalize=numbers_as_constants("score_threshold"))
def get_valid_counts(
    data: Expr, score_threshold: Expr | float, id_index: int = 0, score_index: int = 1
) -> Any:
    """How many rows of each image pass, those rows, and their positions; the rest is -1.

    A row passes if its score is above the threshold and its class, if it has one, is not negative.
    """
    require_rank(data, 3)
    passes = _field(data, score_index) > _scalar(score_threshold, data.dtype)
    if id_index >= 0:
        passes = _both(passes, _field(data, id_index) >= const(0, data.dtype))
    positions = _true_positions(passes)
    return [_count(passes), _picked(data, positions, -1), positions]


@operator(
    prefix="vision.",
    results=lambda given: 2 * bool(given["return_indices"]),
    normalize=numbers_as_constants("max_output_size", "iou_threshold"),
)
def non_max_suppression(
    data: Expr,
    valid_count: Expr,
    indices: Expr,
    max_output_size: Expr | int = -1,
    iou_threshold: Expr | float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Any:
    """Sort what `get_valid_counts` gave, and drop each box that overlaps a better one of its class.

    The result is the survivors' `indices` and their count, or else the sorted rows, with -1 for
    those dropped. A threshold of 0 or less leaves all valid rows as they are.
    """
    require_rank(data, 3)
    zero, lowest, length = const(0, data.dtype), const(-math.inf, data.dtype), _size(data, 1)
    places, is_active = positions_along(data, 1), _scalar(iou_threshold, data.dtype) > zero
    is_valid = places < expand_dims(valid_count.astype("int32"), 1)
    scores = where(is_active, _field(data, score_index), zero)
    order = argsort(where(_both(is_valid, scores > lowest), scores, lowest), 1, is_ascend=False)
    rows = _picked(data, order, -1)

    labels = _field(rows, id_index) if id_index >= 0 else zeros_like(scores)
    # A box with no score or no class is left alone: without an area, it overlaps nothing.
    competes = _both(_field(rows, score_index) > zero, labels >= zero)
    boxes = strided_slice(rows, [coord_start], [coord_start + 4], axes=[2])
    if top_k > 0:
        is_valid = _both(is_valid, places < where(is_active, const(top_k), length))
    limit = _scalar(max_output_size, "int64")
    chosen = select_boxes(
        where(expand_dims(competes, 2), boxes, zero),
        expand_dims(zeros_like(scores), 1),
        expand_dims(is_valid, 1),
        zeros_like(labels) if force_suppress else labels,
        where(_both(is_active, limit >= const(0, "int64")), limit, length.astype("int64")),
        _if_positive(iou_threshold, const(math.inf)),
        suppress_ties=True,
    )
    chosen = take(chosen, const(0), 1)
    is_used = chosen >= const(0)
    if return_indices:
        survivors = _picked(indices.astype("int32"), _picked(order, chosen, -1), -1)
        return [survivors, _count(is_used, keepdims=True)]
    if not invalid_to_bottom:  # The chosen positions rise, so each can find its own place.
        found = searchsorted(where(is_used, chosen, length), places + zeros_like(chosen))
        chosen = where(_equal(_picked(chosen, found, -1), places), places, const(-1))
    return _picked(rows, chosen, -1)


def _by_image(scores: Expr, chosen: Expr) -> list[Expr]:
    """The classes, boxes and scores of a choice, with one row for each image."""
    classes = expand_dims(positions_along(chosen, 1), 1) + zeros_like(chosen)
    values = take(scores, chosen, 2, batch_dims=2)
    return [reshape(each, [0, -3]) for each in (classes, chosen, values)]


@operator(
    prefix="vision.",
    results=lambda given: 2 if given["output_format"] == "onnx" else 3,
    normalize=numbers_as_constants(
        "max_output_boxes_per_class", "iou_threshold", "score_threshold"
    ),
)
def all_class_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_output_boxes_per_class: Expr | int = -1,
    iou_threshold: Expr | float = -1.0,
    score_threshold: Expr | float = -1.0,
    output_format: str = "onnx",
) -> Any:
    """Suppress within each class, for boxes [batch, N, 4] and scores [batch, classes, N].

    "onnx" gives rows of (image, class, box) and their count. "tensorflow" gives, for each image,
    rows of (class, box), their scores and their count. A limit or an `iou_threshold` of 0 or less
    does not apply.
    """
    require_choice("output_format", output_format, "onnx", "tensorflow")
    require_rank(scores, 3)
    chosen = select_boxes(
        boxes,
        scores,
        scores > _scalar(score_threshold, scores.dtype),
        zeros_like(_field(boxes, 0)),
        _if_positive(max_output_boxes_per_class, _size(scores, 2).astype("int64")),
        _if_positive(iou_threshold, const(math.inf)),
        suppress_ties=True,
    )
    is_used = chosen >= const(0)
    if output_format == "onnx":
        places = first_nonzero(is_used, ndarray_size(chosen, "int64"))
        count = reshape(_count(is_used, None), [1]).astype("int64")
        return [selected_rows(chosen, places), count]
    classes, picks, values = _by_image(scores, chosen)
    positions = _true_positions(picks >= const(0))
    rows = _picked(stack([classes, picks], 2), positions, 0).astype("int64")
    return [rows, _picked(values, positions, 0), _count(picks >= const(0)).astype("int64")]


def selected_rows(chosen: Expr, places: Expr) -> Expr:
    """Rows of (image, class, box), for the entries of `chosen` at the columns of `places`."""
    images, classes = (take(places, const(n), 0) for n in range(2))
    return stack([images, classes, gather_nd(chosen, places).astype("int64")], 1)


@operator(prefix="vision.", results=lambda _: 4)
def regular_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    max_detections_per_class: int,
    max_detections: int,
    num_classes: int,
    iou_threshold: float,
    score_threshold: float,
) -> Any:
    """TFLite's form: each image's best boxes, their classes and scores, and their count.

    `scores` is [batch, N, columns], whose last `num_classes` columns count. The rest is zeros.
    """
    require_rank(scores, 3)
    has_classes = not isinstance(scores.shape[2], int) or num_classes <= scores.shape[2]
    require(num_classes > 0 and has_classes, "scores for {} classes", num_classes, got=scores)
    columns = arange(const(-num_classes), const(0), dtype="int32")
    scores = transpose(take(scores, columns, 2, mode="raise"), [0, 2, 1])
    chosen = select_boxes(
        boxes,
        scores,
        scores >= const(score_threshold, scores.dtype),
        zeros_like(_field(boxes, 0)),
        const(max_detections_per_class),
        const(iou_threshold),
    )
    spare = [(0, 0), (0, max_detections)]
    classes, picks, values = (pad(each, spare, -1) for each in _by_image(scores, chosen))
    ranks = where(picks >= const(0), values, const(-math.inf, values.dtype))
    best = argtopk(ranks, max_detections, 1).astype("int32")
    picks = gather(picks, 1, best)
    best = where(picks >= const(0), best, const(-1))
    return [
        _picked(pad(boxes, [(0, 0), (0, 1), (0, 0)]), picks, 0),
        _picked(classes, best, 0).astype(scores.dtype),
        _picked(values, best, 0),
        _count(picks >= const(0)),
    ]
