"""A reduction across any number of threads, with any reducer: by shuffles, then shared memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tvm.error import ScheduleError
from tvm.ir.arith import product, proves, ravel
from tvm.ir.scalar import PrimExpr, Size, Var, minimum
from tvm.target.nvidia.gpu import MAX_THREADS, WARP
from tvm.target.nvidia.teams import powers, shuffle
from tvm.tir.builder import Builder
from tvm.tir.stmt import Block, Buffer
from tvm.tir.threads import BARRIER, THREADS, AllReduce, Combine


def _numbered(threads: Sequence[Var]) -> tuple[Size, Size]:
    """A thread's number among those that differ in these indices, and how many there are."""
    extents: list[Size] = [each.extent for each in threads if each.extent is not None]
    return ravel(threads, extents), product(extents)


def _accumulate(
    k: Builder, combine: Combine, totals: Sequence[Buffer], terms: Sequence[PrimExpr]
) -> None:
    new = [k.let(value) for value in combine([total[0] for total in totals], terms)]
    _assign(k, totals, 0, new)


def _assign(k: Builder, buffers: Sequence[Buffer], index: Size, values: Sequence[PrimExpr]) -> None:
    for buffer, value in zip(buffers, values, strict=True):
        k.store(buffer, index, value)


def all_reduce(reduction: AllReduce, totals: Sequence[Buffer], threads: Mapping[str, Var]) -> Block:
    """`threads` has the block's indices, x first. All the threads of a team get the same bits."""
    if strangers := [tag for tag in reduction.tags if tag not in THREADS]:
        raise ScheduleError(f"blocks cannot share a reduction over {strangers[0]}: see rfactor")
    k, combine = Builder(), reduction.combine
    indices = [thread for thread in threads.values() if thread.extent != 1][::-1]
    rank, size = _numbered([each for each in indices if each.name in reduction.tags])
    team, teams = _numbered([each for each in indices if each.name not in reduction.tags])
    number, count = _numbered(indices)
    # A shuffle needs whole warps, in which a team's members are neighbours.
    shuffles = isinstance(count, int) and count % WARP == 0 and proves(number == team * size + rank)
    width = math.gcd(int(size), WARP) if shuffles else 1
    for distance in powers(1, width):
        _accumulate(k, combine, totals, [shuffle(k, "xor", each[0], distance) for each in totals])
    if (parts := product([size // width])) == 1:
        if width > 1:
            first = number % WARP // width * width
            _assign(k, totals, 0, [shuffle(k, "", each[0], first) for each in totals])
        return k.finish()
    room = int(teams * parts) if isinstance(count, int) else MAX_THREADS
    slots = [k.allocate(each.dtype, [room], "partial", "shared") for each in totals]
    start, part, leads = team * parts, rank // width, rank % width == 0
    k.emit(BARRIER)  # An earlier turn may still be reading the slots.
    with k.if_(leads):
        _assign(k, slots, start + part, [total[0] for total in totals])
    k.emit(BARRIER)
    for distance in powers(WARP, MAX_THREADS)[::-1]:
        if not proves(parts <= distance):
            with k.if_(leads & (part < distance) & (part + distance < parts)):
                _accumulate(k, combine, totals, [each[start + part + distance] for each in slots])
                _assign(k, slots, start + part, [total[0] for total in totals])
            k.emit(BARRIER)
    _assign(k, totals, 0, [each[start] for each in slots])
    with k.range(minimum(parts, WARP), "part", start=1) as other:
        _accumulate(k, combine, totals, [each[start + other] for each in slots])
    return k.finish()
