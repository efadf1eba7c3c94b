"""Rows for sorting, for sizes that depend on data, and for non-maximum suppression."""

import numpy as np
from operator_rows import Value, bools, floats, ints, row

X, EMPTY = floats(3, 70, 5), floats(2, 0, 3)
ODD = np.resize(np.float32([np.nan, 1, -np.inf, -0.0, 0, -np.nan, np.inf, 1, -2]), (2, 61))
EXTREME = np.int64([0, 2**63 - 1, -1, -(2**63), 2**40, 5] * 10)


def _order(x, axis=-1, is_ascend=True, dtype="int32"):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(ranks if is_ascend else -ranks, axis, kind="stable").astype(dtype)


def _sort(x, axis=-1, is_ascend=True):
    return np.take_along_axis(x, _order(x, axis, is_ascend), axis)


def _topk(x, k, axis=-1, ret_type="both", is_ascend=False, dtype="int32"):
    order = _order(x, axis, is_ascend, dtype).take(range(k if k > 0 else x.shape[axis]), axis)
    values = np.take_along_axis(x, order, axis)
    return {"values": values, "indices": order, "both": [values, order]}[ret_type]


def _search(sequence, values, right=False):
    if sequence.ndim > 1:
        return np.stack([_search(s, v, right) for s, v in zip(sequence, values, strict=True)])
    return np.searchsorted(sequence, values, "right" if right else "left").astype("int32")


def _filled(x, length, value=0):
    return np.pad(x, [(0, length - len(x)), *[(0, 0)] * (x.ndim - 1)], constant_values=value)


def _groups(x, is_sorted=True):
    _, firsts, groups, counts = np.unique(x, True, True, True, axis=0 if x.ndim > 1 else None)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    lines = firsts[order], np.argsort(order)[groups.ravel()], counts[order]
    return np.stack([_filled(line, len(x)) for line in lines])


def _unique(x, is_sorted=True, return_counts=False):
    firsts, groups, counts = _groups(x, is_sorted).astype("int32")
    number = np.int32([np.count_nonzero(counts)])
    return [x[firsts], firsts, groups, number, counts][: 4 + return_counts]


def _boxes(*shape):
    """Opposite corners in any order, close enough to overlap often."""
    centers, sides = floats(*shape, 2, seed=3), floats(*shape, 2, seed=4) * 0.2 + 1
    sides[..., ::3, 0] *= -1
    return np.concatenate([centers - sides, centers + sides], -1)


def _greedy(boxes, candidates, threshold, limit, labels=None):
    low, high = np.sort(boxes.reshape(-1, 2, 2), 1).transpose(1, 0, 2)
    area, kept = (high - low).prod(1), []
    for i in candidates:
        shared = (np.minimum(high[i], high[kept]) - np.maximum(low[i], low[kept])).clip(0).prod(1)
        clashes = shared / (area[i] + area[kept] - shared) > threshold
        if (
            len(kept) != limit
            and not (clashes & (labels is None or labels[kept] == labels[i])).any()
        ):
            kept.append(i)
    return np.array(kept, "int32")


def _by_class(boxes, scores, limit, threshold, floor):
    """Rows of (image, class, box)."""
    found = []
    for image, label in np.ndindex(scores.shape[:2]):
        line = scores[image, label]
        candidates = [i for i in _order(line, 0, False) if line[i] > floor]
        found += [(image, label, i) for i in _greedy(boxes[image], candidates, threshold, limit)]
    return np.array(found, "int64").reshape(-1, 3)


def _all_classes(boxes, scores, *limits, output_format="onnx"):
    found = _by_class(boxes, scores, *limits)
    if output_format == "onnx":  # Spare rows repeat the very first entry.
        spare = [[0, 0, found[0, 2]]] * (scores.size - len(found)) if len(found) else found
        return [np.concatenate([found, spare]), np.int64([len(found)])]
    images = [found[found[:, 0] == image] for image in range(len(scores))]
    return [
        np.stack([_filled(rows[:, 1:], scores[0].size) for rows in images]),
        np.stack([_filled(scores[tuple(rows.T)], scores[0].size) for rows in images]),
        np.int64(list(map(len, images))),
    ]


def _regular(boxes, scores, per_class, most, classes, threshold, floor):
    scores = scores[..., -classes:].transpose(0, 2, 1)
    found, results = _by_class(boxes, scores, per_class, threshold, floor), []
    for image in range(len(boxes)):
        rows = found[found[:, 0] == image]
        rows = rows[_order(scores[tuple(rows.T)], 0, False)[:most]]
        parts = boxes[image, rows[:, 2]], np.float32(rows[:, 1]), scores[tuple(rows.T)]
        results.append([*(_filled(part, most) for part in parts), np.int32(len(rows))])
    return list(map(np.stack, zip(*results, strict=True)))


def _valid_counts(data, floor, id_index=0):
    passes = (data[..., 1] > floor) & ((data[..., 0] >= 0) | (id_index < 0))
    places = np.stack([_filled(np.int32(np.flatnonzero(p)), len(p), -1) for p in passes])
    return [passes.sum(1, "int32"), _rows_at(data, places), places]


def _rows_at(data, places):
    return np.where(places[..., None] < 0, -1, np.take_along_axis(data, places[..., None], 1))


def _suppress(data, counts, indices, limit, threshold, force=False, top_k=None, **form):
    places = []
    for rows, count in zip(data, counts, strict=True):
        order = kept = np.arange(count, dtype="int32")
        if threshold > 0:
            order = _order(rows[:count, 1], 0, False)[:top_k]
            kept = _greedy(rows[:, 2:], order, threshold, limit, None if force else rows[:, 0])
        if form == {"return_indices": False}:
            kept = np.where(np.isin(order, kept), order, -1)
        places.append(_filled(kept, len(rows), -1))
    places = np.stack(places)
    if form:
        return _rows_at(data, places)
    return [_rows_at(indices[..., None], places)[..., 0], (places >= 0).sum(1, "int32", None, True)]


def _selected(boxes, scores, eligible, labels, limit, threshold):
    candidates = [i for i in _order(scores[0, 0], 0, False) if eligible[0, 0, i]]
    kept = _greedy(boxes[0], candidates, threshold, limit, labels[0])
    return _filled(kept, scores.size, -1).reshape(scores.shape)


BOXES, SCORES = _boxes(2, 90), floats(2, 3, 90)
DETECTIONS = np.dstack([ints(2, 90, low=-1, high=3, dtype="float32"), SCORES[:, 0], BOXES])
COUNTS, VALID, PLACES = _valid_counts(DETECTIONS, 0.1)
NMS, ALL_CLASSES = "vision.non_max_suppression", "vision.all_class_non_max_suppression"

ROWS = [
    *(row("sort", _sort, X, axis) for axis in (0, 1)),
    row("sort", _sort, ODD, is_ascend=False),
    row("sort", _sort, EMPTY, 1),
    row("argsort", _order, ODD),
    row("argsort", _order, ODD[:, :20].astype("float64"), is_ascend=False),
    row("argsort", _order, ODD.astype("float16"), dtype="float32"),
    row("argsort", _order, EXTREME, dtype="int64"),
    row("argsort", _order, EXTREME.view("uint64"), is_ascend=False),
    row("argsort", _order, ints(9, 1000, dtype="int8")),
    row("argsort", _order, bools(100)),
    row("argsort", _order, floats(2, 99, dtype="bfloat16")),
    row("topk", _topk, X, Value(3), 1),
    row("topk", _topk, ODD, Value(0), ret_type="values"),
    row("topk", _topk, ODD, Value(20), ret_type="indices", dtype="int64"),
    row("topk", _topk, ints(5, 3000), Value(1), is_ascend=True),
    row("topk", _topk, floats(2, 5000), Value(100)),
    row("topk", _topk, np.arange(999), Value(7)),
    row("topk", _topk, EMPTY, Value(2)),
    row("argtopk", lambda x, _: np.empty((3, 70, 0), "int64"), X, Value(0)),
    row("searchsorted", _search, np.sort(ints(37)), ints(3, 11, low=-12, high=12)),
    row("searchsorted", _search, np.sort(ODD), ODD[:, :9], right=True),
    row("searchsorted", _search, floats(0), floats(3)),
    row("searchsorted", _search, floats(1), floats(0)),
    row("unique", _unique, ints(200), return_counts=True),
    row("unique", _unique, ODD[0], is_sorted=False),
    row("unique", _unique, ints(0)),
    row("group_rows", _groups, ints(90, 3, low=0, high=3)),
    row("group_rows", _groups, ints(9, 2, low=0, high=2), is_sorted=False),
    row("argwhere", lambda x: np.argwhere(x).astype("int32"), ints(3, 4, 5, low=-1, high=2)),
    *(
        row("nonzero", lambda x: np.argwhere(x).T, x)
        for x in (ODD, floats(3, 500) > 2.5, np.zeros(70, "int8"), EMPTY, floats())
    ),
    row("first_nonzero", lambda *_: np.int64([[1, 2]]), np.int32([0, 1, 1, 1]), Value(2)),
    row("first_nonzero", lambda *_: np.int64([[1, 0, 0]]), np.int32([0, 1]), Value(3)),
    row("vision.get_valid_counts", _valid_counts, DETECTIONS, 0.1),
    row("vision.get_valid_counts", _valid_counts, DETECTIONS, np.array(9, "float32"), -1),
    row(NMS, _suppress, VALID, COUNTS, PLACES, -1, 0.3),
    row(NMS, _suppress, VALID, COUNTS, PLACES, np.array(4), np.array(0.5, "float32"), True),
    row(NMS, _suppress, VALID, COUNTS, PLACES, -1, 0.0),
    row(NMS, _suppress, VALID, COUNTS, PLACES, -1, 0.3, False, 20, return_indices=False),
    row(NMS, _suppress, VALID, COUNTS, PLACES, 9, 0.3, return_indices=False, invalid_to_bottom=1),
    row(NMS, _suppress, VALID[:, :0], COUNTS * 0, PLACES[:, :0], -1, 0.3),
    row(ALL_CLASSES, _all_classes, BOXES, SCORES, 12, 0.4, 0.0),
    row(ALL_CLASSES, _all_classes, BOXES[:, :0], SCORES[..., :0], 12, 0.4, 0.0),
    row(ALL_CLASSES, _all_classes, BOXES, SCORES, -1, 0.4, -1.0, output_format="tensorflow"),
    row("vision.regular_non_max_suppression", _regular, BOXES, floats(2, 90, 4), 3, 7, 3, 0.4, 0.0),
    row("vision.regular_non_max_suppression", _regular, BOXES, floats(2, 90, 2), 5, 9, 2, 0.4, 2.0),
    row(
        "vision.select_boxes",
        _selected,
        *(BOXES[:1], SCORES[:1, :1], bools(1, 1, 90), ints(1, 90, low=0, high=2)),
        *(np.array(30), np.array(0.2)),
    ),
]
