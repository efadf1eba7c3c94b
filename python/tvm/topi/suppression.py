"""The greedy choice of boxes behind every form of non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.ir.intrinsics import reduce_lanes
from tvm.ir.scalar import INDEX, PrimExpr, Size, const, maximum, minimum, select, splat
from tvm.te.tensor import Extern, Tensor
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi import elementwise
from tvm.topi.checks import accumulator, require_float, require_rank, require_shape
from tvm.topi.loops import each_candidate, each_row
from tvm.topi.radix import Sorter, sort_key
from tvm.topi.shape import reshape

LANES = 8
FEATURES = 6  # Of a box: two lows, two highs, its area and its label.


def _overlap(a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> PrimExpr:
    """Intersection over union, for boxes as two lows, two highs and an area. It is never NaN."""
    height, width = (
        maximum(
            select(a[n + 2] < b[n + 2], a[n + 2], b[n + 2]) - select(a[n] > b[n], a[n], b[n]), 0
        )
        for n in range(2)
    )
    ratio = height * width / (a[4] + b[4] - height * width)
    return select(ratio > 0, ratio, 0)


def features(k: Builder, corners: Buffer, labels: Buffer, box: Size) -> list[PrimExpr]:
    dtype = accumulator(corners.dtype)
    y1, x1, y2, x2 = (corners[box * 4 + n].astype(dtype) for n in range(4))
    edges = [minimum(y1, y2), minimum(x1, x2), maximum(y1, y2), maximum(x1, x2)]
    area = (edges[2] - edges[0]) * (edges[3] - edges[1])
    return [k.let(x) for x in (*edges, area, labels[box].astype(dtype))]


@attrs.frozen
class Suppression:
    """Boxes are tried from the best on, and chosen unless they clash with one that was."""

    suppress_ties: bool

    def clash(self, box: Sequence[PrimExpr], chosen: Sequence[PrimExpr], bar: PrimExpr) -> PrimExpr:
        overlap = _overlap(box, chosen)
        return (overlap >= bar if self.suppress_ties else overlap > bar) & (chosen[5] == box[5])


def select_boxes(
    boxes: Tensor,
    scores: Tensor,
    eligible: Tensor,
    labels: Tensor,
    limit: Tensor,
    iou_threshold: Tensor,
    suppress_ties: bool,
) -> Tensor:
    require_rank(scores, 3)
    batch, rounds, length = scores.shape
    require_float(boxes)
    require_shape(boxes, [batch, length, 4])
    require_shape(eligible, scores.shape)
    require_shape(labels, [batch, length])
    dtype, room, rule = accumulator(boxes.dtype), length + LANES, Suppression(suppress_ties)

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        corners, values, mask, names, most, threshold = inputs
        with each_row(k, batch * rounds, length) as row:
            start, image = k.let(row * length), k.let(row // rounds * length)
            sorter, candidates = Sorter.allocate(k, scores.dtype, length), k.local(const(0))
            for box, flag in each_candidate(k, mask, start, length):
                sorter.put(candidates.value, sort_key(values[start + box], False), box)
                candidates.set(candidates.value + flag.astype(INDEX))
            sorter.sort(k.let(candidates.value))

            chosen = k.allocate(dtype, [FEATURES, room], "chosen")
            count, tried = k.local(const(0)), k.local(const(0))
            with k.while_((tried.value < candidates.value) & (count.value < most[0])):
                box = k.let(sorter.position(tried.value))
                mine = features(k, corners, names, image + box)
                first, is_free = k.local(const(0)), k.local(const(True))
                with k.while_(is_free.value & (first.value < count.value)):
                    others = [chosen.vector(n * room + first.value, LANES) for n in range(FEATURES)]
                    is_free.set(~reduce_lanes("or", rule.clash(mine, others, threshold[0])))
                    first.set(first.value + LANES)
                with k.if_(is_free.value):
                    for n, value in enumerate(mine):  # Copies fill up the last vector.
                        k.store(chosen, n * room + count.value, splat(value, LANES))
                    k.store(out, start + count.value, box)
                    count.set(count.value + 1)
                tried.set(tried.value + 1)
            with k.range(length, start=k.let(count.value)) as place:
                k.store(out, start + place, -1)

    scalars = (
        elementwise.cast(reshape(limit, []), INDEX),
        elementwise.cast(reshape(iou_threshold, []), dtype),
    )
    inputs = (boxes, scores, elementwise.cast(eligible, "bool"), labels, *scalars)
    return Extern(scores.shape, "int32", "select_boxes", inputs, write, structure=rule)
