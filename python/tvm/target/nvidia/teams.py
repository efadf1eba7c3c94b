"""Threads that share a reduction: by shuffles within a warp, and shared memory between warps."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce

from tvm.ir.scalar import Operand, PrimExpr, Size, apply, as_expr, binary, cast
from tvm.target.nvidia.gpu import WARP
from tvm.tir.builder import Builder
from tvm.tir.threads import BARRIER


def shuffle(k: Builder, kind: str, value: PrimExpr, source: Operand) -> PrimExpr:
    """`value` as another lane has it. `kind` is "xor", "up" or "down", or "" to name the lane."""
    name = f"__shfl_{kind}_sync".replace("__sync", "_sync")
    operands = k.let(value), cast(as_expr(source), "int32")
    return k.let(apply("shuffle", operands, value.dtype, value.lanes, name))


def across_lanes(k: Builder, op: str, value: PrimExpr, distances: Iterable[int]) -> PrimExpr:
    """Combine the lanes of a warp whose numbers differ in these bits. Each gets the result."""
    for distance in distances:
        value = k.let(value)
        value = binary(op, value, shuffle(k, "xor", value, distance))
    return k.let(value)


def powers(first: int, stop: int) -> list[int]:
    return [1 << bit for bit in range(first.bit_length() - 1, stop.bit_length() - 1)]


def combine(
    k: Builder, op: str, value: PrimExpr, thread: Size, team: int, threads: int, stride: int = 1
) -> PrimExpr:
    """Over each `team` consecutive threads, those that are a multiple of `stride` apart.

    All `threads` of the block have to come here, and only once.
    """
    value = across_lanes(k, op, value, powers(stride, min(team, WARP)))
    if team <= WARP:
        return value
    warps, lanes = team // WARP, value.lanes
    totals = k.allocate(value.dtype, [threads // WARP, stride, lanes], "totals", "shared")
    with k.if_(thread % WARP < stride):
        k.store(totals, [thread // WARP, thread % stride, 0], value)
    k.emit(BARRIER)
    parts = (
        totals.vector([thread // team * warps + n, thread % stride, 0], lanes) for n in range(warps)
    )
    return k.let(reduce(partial(binary, op), parts))
