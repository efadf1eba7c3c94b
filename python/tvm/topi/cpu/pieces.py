"""Write a row as several pieces, so that no element has to ask which piece it is in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cmp_to_key, partial
from itertools import pairwise
from typing import TYPE_CHECKING

from tvm.ir.arith import canonical, ceil_div, linear_in, product, proves, simplify
from tvm.ir.scalar import INDEX, PrimExpr, Size, applications, as_expr, minimum
from tvm.te.tensor import Axis, Tensor, compute, inline
from tvm.tir.stmt import Buffer
from tvm.topi.cpu.generic import is_costly
from tvm.topi.estimates import estimate

if TYPE_CHECKING:
    from tvm.topi.cpu.kernel import Kernel

MAX_PIECES = 5
BAND_ELEMENTS = 2048  # Enough to pay for the divisions that find a task's place.

Writer = Callable[[Sequence[Size], PrimExpr, PrimExpr | None], None]


def write_side_by_side(k: Kernel, pieces: Sequence[Tensor], store: Writer) -> None:
    """Hand `store` the vectors of `pieces`, as if they were joined along their last axis."""
    *outer, height = pieces[0].shape[:-1] or [1]
    width = simplify(sum(piece.shape[-1] for piece in pieces))
    band = ceil_div(BAND_ELEMENTS, width + 1)
    band = band if isinstance(band, int) else k.size(band, "band")
    cycles = product([*outer, height, width]) // 3
    with (
        k.tasks([*outer, ceil_div(height, band)], cycles) as (*place, top),
        k.range(minimum(height - top * band, band), "row") as offset,
    ):
        row = [*place, k.let(top * band + offset, "row", height)][: pieces[0].ndim - 1]
        start: Size = 0
        for piece in pieces:
            length, lanes = piece.shape[-1], k.target.lanes(piece.dtype)
            lanes = min(lanes, estimate(length)) if isinstance(length, int) else lanes
            for column, mask in k.vectors(length, lanes):
                store([*row, start + column], k.vector(piece, [*row, column], lanes, mask), mask)
            start = simplify(start + length)


def _cuts(body: PrimExpr, axis: Axis) -> set[Size]:
    """The positions along `axis` at which a comparison in `body` changes its answer."""
    cuts = set()
    for test in applications(body):
        if test.op in ("lt", "le") and test.args[0].dtype == INDEX:
            base, slope = linear_in(test.args[0] - test.args[1], axis) or (0, 0)
            if slope in (1, -1) and not any(isinstance(v, Axis) for v in as_expr(base).variables):
                is_strict = int(test.op == "lt")
                cuts.add(simplify(1 - is_strict - base if slope == 1 else base + is_strict))
    return cuts


def _compare(a: Size, b: Size) -> int:
    return -1 if proves(a <= b) else 1


def copy_by_pieces(k: Kernel, tensor: Tensor, into: Buffer) -> bool:
    """Compute `tensor` that way if it is cheap, and its last axis has borders, as in padding."""
    if tensor.ndim < 2 or not k.is_map(tensor):
        return False
    axes = [Axis("i", size) for size in tensor.shape]
    body = canonical(inline(tensor[axes], k.buffers))
    bounds = [0, *sorted(_cuts(body, axes[-1]), key=cmp_to_key(_compare)), tensor.shape[-1]]
    if not 2 < len(bounds) <= MAX_PIECES + 1 or is_costly(body):
        return False
    if not proves(*(start <= stop for start, stop in pairwise(bounds))):
        return False

    def piece(start: Size, stop: Size) -> Tensor:
        return compute(
            [*tensor.shape[:-1], simplify(stop - start)],
            lambda *i: canonical(inline(tensor[*i[:-1], start + i[-1]], k.buffers)),
        )

    write_side_by_side(k, [piece(*each) for each in pairwise(bounds)], partial(k.store, into))
    return True
