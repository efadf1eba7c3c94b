"""Loops that operators written in the kernel language share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm.ir.arith import ceil_div, proves
from tvm.ir.intrinsics import reduce_lanes
from tvm.ir.scalar import PrimExpr, Size, if_then_else, minimum
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind

PARALLEL_ELEMENTS = 2000
BLOCK = 32  # Flags that one test can skip.


@contextmanager
def each_row(k: Builder, rows: Size, length: Size) -> Iterator[Size]:
    """Loop over independent rows, in parallel unless there is too little in them."""
    kind = ForKind.SERIAL if proves(rows * length < PARALLEL_ELEMENTS) else ForKind.PARALLEL
    is_large = rows * length >= PARALLEL_ELEMENTS
    with k.sharing_only_if(is_large), k.range(rows, "row", kind=kind) as row:
        yield row


def each_candidate(
    k: Builder, mask: Buffer, start: Size, length: Size
) -> Iterator[tuple[Size, PrimExpr]]:
    """Loop over a run of flags, skipping blocks that are all false: each position, and its flag."""
    with k.range(ceil_div(length, BLOCK), "block") as block:
        first = block * BLOCK
        some = reduce_lanes("or", mask.vector(start + first, BLOCK))
        is_needed = if_then_else(first + BLOCK <= length, some, True)
        with k.if_(is_needed), k.range(minimum(length - first, BLOCK)) as i:
            yield first + i, mask[start + first + i]
