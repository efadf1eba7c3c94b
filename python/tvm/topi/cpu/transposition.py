"""Read a tensor along its last axis when its memory runs along another: a square at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from tvm.ir.arith import canonical, ceil_div, linear_in, product, same
from tvm.ir.intrinsics import ramp
from tvm.ir.scalar import PrimExpr, Size, all_of, applications, apply, minimum
from tvm.te.tensor import Axis, Tensor
from tvm.tir.stmt import Buffer
from tvm.topi.checks import replaced
from tvm.topi.estimates import TYPICAL, Guess, estimate
from tvm.topi.shape import view

if TYPE_CHECKING:
    from tvm.topi.cpu.kernel import Kernel

HALF = 4  # Lanes. Every machine shuffles cheaply inside 128 bits, and whole groups of 128 bits.
STRIP = 16  # Squares.
ANY_BATCH = Guess(TYPICAL.length, TYPICAL.length)


def _exchanged(vectors: Sequence[PrimExpr], distance: int, grain: int) -> list[PrimExpr]:
    """Interleave the vectors that are `distance` apart, in pieces of `grain` lanes."""
    lanes, result = vectors[0].lanes, list(vectors)
    span = HALF if grain < HALF else lanes
    for first in (i for i in range(lanes) if not i & distance):
        for side in (0, 1):
            order = tuple(
                base + side * span // 2 + piece + source * lanes + lane
                for base in range(0, lanes, span)
                for piece in range(0, span // 2, grain)
                for source in (0, 1)
                for lane in range(grain)
            )
            pair = vectors[first], vectors[first + distance]
            result[first + side * distance] = apply("pick", pair, pair[0].dtype, lanes, order)
    return result


def transposed(vectors: Sequence[PrimExpr]) -> list[PrimExpr]:
    """As many vectors as each has lanes, which is a power of two from 4 up."""
    result = _exchanged(_exchanged(vectors, 2, 1), 1, 1)
    distance = len(vectors) // 2
    while distance >= HALF:
        result, distance = _exchanged(result, distance, HALF), distance // 2
    return result


def streaming_axis(k: Kernel, tensor: Tensor) -> int | None:
    """An axis other than the last along which all reads are contiguous or stay in place."""
    if tensor.ndim < 2 or not k.is_map(tensor):
        return None
    axes = [Axis("i", size) for size in tensor.shape]
    loads = [node for node in applications(k.element(tensor, axes)) if node.op == "load"]

    def strides(axis: Axis) -> set[Size | None]:
        lines = (linear_in(load.args[1], axis) for load in loads)
        return {line and line[1] for line in lines} - {0}

    if tensor.dtype == "bool" or strides(axes[-1]) <= {1}:
        return None
    return next((n for n, axis in enumerate(axes[:-1]) if strides(axis) == {1}), None)


def square(
    k: Kernel, tensor: Tensor, corner: Sequence[Size], axis: int, lanes: int, mask: PrimExpr | None
) -> list[PrimExpr]:
    """The vectors at `lanes` positions of `axis` from `corner` on. `mask` says which exist.

    Past the end of the last axis, lanes repeat its last element.
    """

    def column(offset: int) -> PrimExpr:
        index = k.clamped(corner[-1] + offset, tensor.shape[-1])
        return k.let(k.vector(tensor, replaced(corner, len(corner) - 1, index), lanes, mask, axis))

    return transposed([column(offset) for offset in range(lanes)])


def _merged(k: Kernel, tensor: Tensor, axis: int) -> tuple[Tensor, int]:
    """The same elements with longer sides: rows of pixels that follow each other become one."""
    for first in (tensor.ndim - 2, axis - 1):
        if first >= 0 and first != axis:
            sizes = tensor.shape
            wide = view(
                tensor, [*sizes[:first], sizes[first] * sizes[first + 1], *sizes[first + 2 :]]
            )
            axes, moved = [Axis("i", size) for size in wide.shape], axis - (first < axis)
            nodes = applications(canonical(k.element(wide, axes)))
            divides = any("floor" in node.op and axes[first] in node.variables for node in nodes)
            if not divides and streaming_axis(k, wide) == moved:
                return _merged(k, wide, moved)
    return tensor, axis


def copy_by_squares(k: Kernel, tensor: Tensor, into: Buffer) -> bool:
    """Compute `tensor` that way, if that suits it."""
    if (axis := streaming_axis(k, tensor)) is None:
        return False
    wide, axis = _merged(k, tensor, axis)
    sides, lanes = (wide.shape[axis], wide.shape[-1]), k.target.lanes(tensor.dtype)
    while lanes > min(estimate(side, ANY_BATCH) for side in sides):
        lanes //= 2
    if lanes < HALF:
        return False
    is_likely = min(map(estimate, sides)) >= HALF  # A batch may well be 1.
    for has_room in k.cases(is_likely or all_of(*(side >= HALF for side in sides))):
        if has_room:
            _copy(k, wide, attrs.evolve(into, shape=wide.shape), axis, lanes)
        else:
            k.compute_by_schedule(tensor, into)
    return True


def _copy(k: Kernel, tensor: Tensor, into: Buffer, axis: int, lanes: int) -> None:
    """A task is a strip of squares. Neighbouring tasks finish the same columns of the source."""
    height, width = tensor.shape[axis], tensor.shape[-1]
    vectors, outer = ceil_div(width, lanes), replaced(tensor.shape[:-1], axis)
    grid = [*outer, ceil_div(vectors, STRIP), ceil_div(height, lanes)]
    with k.tasks(grid, product(tensor.shape) // 2) as (*place, strip, band):
        top, stop = band * lanes, minimum((strip + 1) * STRIP, vectors)
        mask = None if same(height % lanes, 0) else k.let(ramp(top, 1, lanes) < height)
        for column, tail in k.vectors(width, lanes, strip * STRIP, stop):
            corner = [*place[:axis], top, *place[axis:], column]
            for n, value in enumerate(square(k, tensor, corner, axis, lanes, mask)):
                with k.if_(top + n < height):
                    k.store(into, replaced(corner, axis, top + n), value, tail)
