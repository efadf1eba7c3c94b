"""Non-maximum suppression: a sort of all rows, and then a block for each.

A block tries as many boxes at once as a warp has lanes. Its warps share out the boxes chosen so
far, and each also compares one new box with the others. What is left is arithmetic on bits.
"""

from __future__ import annotations

from tvm.ir.arith import ceil_div, proves
from tvm.ir.scalar import INDEX, PrimExpr, Size, cast, const, maximum, minimum, select
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import across_lanes, combine, powers, shuffle
from tvm.te.tensor import Extern
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.kernel import Kernel
from tvm.topi.cuda.sorting import sort_rows
from tvm.topi.cuda.tasks import clamped
from tvm.topi.radix import key_type, sort_key
from tvm.topi.suppression import FEATURES, Suppression, features

THREADS = WARP * WARP
BITS = "uint32"  # One for each lane.


def _ballot(k: Kernel, vote: PrimExpr) -> PrimExpr:
    return k.call("__ballot_sync", const(-1, BITS), vote, result=BITS)


def _has(bits: PrimExpr, lane: Size) -> PrimExpr:
    return (bits >> cast(lane, BITS) & 1) != 0


def _count(k: Kernel, bits: PrimExpr) -> PrimExpr:
    return k.call("__popc", bits).astype(INDEX)


def _candidates(k: Kernel, scores: Buffer, eligible: Buffer, rows: Size, length: Size) -> Buffer:
    """Each row's boxes from the best on, with -1 for those that are not eligible."""
    order = k.allocate("int32", [rows, length], "order")

    def key(row: Size, box: Size) -> PrimExpr:
        last, place = const(-1, key_type(scores.dtype)), row * length + box
        return select(eligible[place], sort_key(scores[place], False), last)

    def finish(row: Size, rank: Size, box: Size) -> None:
        k.store(order, [row, rank], select(eligible[row * length + box], box, -1))

    sort_rows(k, scores.dtype, rows, length, length, key, finish)
    return order


def _survivors(k: Kernel, beaten: PrimExpr, clashes: PrimExpr, warp: Size, lane: Size) -> PrimExpr:
    """The bits of the new boxes to choose.

    A lane says whether its box is `beaten` for all that its warp has seen, and whether it `clashes`
    with the box that has the warp's number.
    """
    votes = k.allocate(BITS, [2, WARP], "votes", "shared")
    ballots = [_ballot(k, beaten), _ballot(k, clashes & (lane > warp))]
    with k.if_(lane == 0):
        for n, bits in enumerate(ballots):
            k.store(votes, [n, warp], bits)
    k.barrier()
    alive = k.local(~across_lanes(k, "or", votes[0, lane], powers(1, WARP)), "alive")
    for box in k.unrolled(WARP):
        alive.set(alive.value & ~select(_has(alive.value, box), votes[1, box], 0))
    return k.let(alive.value, "alive")


def suppress(k: Kernel, tensor: Extern, rule: Suppression, out: Buffer) -> None:
    batch, rounds, length = tensor.shape
    if proves(batch * rounds * length == 0):
        return
    corners, scores, eligible, labels, limit, threshold = map(k.materialize, tensor.inputs)
    order = _candidates(k, scores, eligible, rows := batch * rounds, length)
    chosen = k.allocate(threshold.dtype, [rows, length, FEATURES], "chosen")
    with k.grid(rows, THREADS) as (row, thread):
        warp, lane, turns = thread // WARP, thread % WARP, ceil_div(length - thread, THREADS)
        most, bar, end = k.let(limit[0]), k.let(threshold[0]), k.local(const(0), "end")
        with k.range(turns) as turn:
            place = turn * THREADS + thread
            end.set(select(order[row, place] >= 0, place + 1, end.value))
            k.store(out, row * length + place, -1)
        stop = combine(k, "max", end.value, thread, THREADS, THREADS)
        count, tried = k.local(const(0), "count"), k.local(const(0), "tried")
        with k.while_((tried.value < stop) & (count.value < most)):
            held, rank = k.let(count.value, "held", length), k.let(tried.value + lane, "rank")
            box = k.let(order[row, clamped(k, rank, length)].astype(INDEX), "box")
            mine = features(k, corners, labels, row // rounds * length + maximum(box, 0))
            beaten = k.local((box < 0) | (rank >= stop), "beaten")
            with k.rolled(ceil_div(held - warp, WARP), 2) as turn:
                other = [chosen[row, turn * WARP + warp, n] for n in range(FEATURES)]
                beaten.set(beaten.value | rule.clash(mine, other, bar))
            clashes = rule.clash(mine, [shuffle(k, "", each, warp) for each in mine], bar)
            alive = _survivors(k, beaten.value, clashes, warp, lane)
            place = k.let(held + _count(k, alive & (1 << cast(lane, BITS)) - 1), "place")
            with k.if_((warp == 0) & _has(alive, lane) & (place < most)):
                for n, value in enumerate(mine):
                    k.store(chosen, [row, place, n], value)
                k.store(out, row * length + place, box)
            count.set(minimum(held + _count(k, alive), most))
            tried.set(tried.value + WARP)
            k.barrier()
