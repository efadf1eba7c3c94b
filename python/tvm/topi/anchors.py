"""The boxes that detectors start from: the same few around every pixel of a feature map."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm.ir.arith import unravel
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, cast, select
from tvm.te.tensor import Tensor, compute
from tvm.topi import elementwise
from tvm.topi.checks import require_rank
from tvm.topi.creation import tensor_of


def multibox_prior(
    data: Tensor,
    sizes: Sequence[float],
    ratios: Sequence[float],
    steps: Sequence[float],
    offsets: Sequence[float],
    clip: bool,
) -> Tensor:
    require_rank(data, 4)
    require(len(sizes) > 0 and min(ratios, default=0) > 0, "sizes, and ratios above 0", got=ratios)
    require(len(steps) == len(offsets) == 2, "steps and offsets for y and x", got=[steps, offsets])
    shapes = [(size, 1.0) for size in sizes] + [(sizes[0], math.sqrt(r)) for r in ratios[1:]]
    halves = [side / 2 for size, root in shapes for side in (size * root, size / root)]
    table, grid = tensor_of(halves, [len(shapes), 2], "float32"), [*data.shape[2:], len(shapes)]
    height, width = (cast(size, "float32") for size in grid[:2])

    def element(_: Size, box: Size, corner: Size) -> PrimExpr:
        *pixel, kind = unravel(box, grid)
        y, x = (
            (cast(i, "float32") + offset) * (step if step > 0 else 1 / size)
            for i, offset, step, size in zip(pixel, offsets, steps, (height, width), strict=True)
        )
        half = table[kind, corner % 2] * select(corner % 2 == 0, height / width, 1)
        return select(corner % 2 == 0, x, y) + select(corner < 2, -half, half)

    boxes = compute([1, math.prod(grid), 4], element, "multibox_prior")
    return elementwise.cast(elementwise.clip(boxes, 0, 1) if clip else boxes, data.dtype)


def region_anchors(
    data: Tensor, scales: Sequence[float], ratios: Sequence[float], feature_stride: int
) -> Tensor:
    require_rank(data, 4)
    is_valid = min([*scales[:1], feature_stride, *ratios]) > 0 and len(scales) * len(ratios) > 0
    require(is_valid, "scales, ratios and a stride above zero", got=[scales, ratios])
    corners: list[float] = []
    for ratio in ratios:
        width = math.floor(math.sqrt(math.floor(feature_stride**2 / ratio)) + 0.5)
        for scale in scales:
            reach = [side * scale - 1 for side in (width, math.floor(width * ratio + 0.5))]
            corners += [(feature_stride - 1 + sign * r) / 2 for sign in (-1, 1) for r in reach]
    table = tensor_of(corners, [len(corners) // 4, 4], data.dtype)
    grid = [*data.shape[2:], table.shape[0]]

    def element(box: Size, corner: Size) -> PrimExpr:
        y, x, kind = unravel(box, grid)
        return table[kind, corner] + cast(
            select(corner % 2 == 0, x, y) * feature_stride, data.dtype
        )

    return compute([math.prod(grid), 4], element, "anchors")
