"""A stable sort of rows, and the operators that follow from it.

Blocks sort tiles of a row in shared memory, by a bitonic network on pairs of a key and a position.
Then each launch merges a few sorted runs into one: a thread finds the rank of its element by
searching the other runs. Where only the first few are wanted, a run keeps no more than those.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.scalar import (
    INDEX,
    PrimExpr,
    Size,
    as_expr,
    const,
    if_then_else,
    maximum,
    minimum,
    select,
)
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import powers
from tvm.te.tensor import Extern
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.kernel import Kernel
from tvm.topi.cuda.scan import Scanner
from tvm.topi.cuda.tasks import clamped, counter_type, each_task, how_many_below
from tvm.topi.radix import key_type, sort_key
from tvm.topi.sorting import Grouping, Ordering

TILE = 1024  # Elements of a block, two to a thread. Short rows share one.
WAY_BITS = 2
WAYS = 1 << WAY_BITS  # Runs that merge at once. A thread's searches in them overlap.
MAX_MERGES = 13  # Enough for more elements than any GPU holds.

Key = Callable[[Size, Size], PrimExpr]  # Unsigned, from a row and a position.
Finish = Callable[[Size, Size, Size], None]  # Takes a row, a rank and the position that has it.


def _network(k: Kernel, keys: Buffer, slots: Buffer, levels: Size, thread: Size) -> None:
    """Sort each `1 << levels` pairs. Every comparison rises, as each merge starts by a mirror."""
    k.barrier()
    with k.range(levels, "level") as level, k.range(level + 1, "step") as step:
        below = k.let((1 << level - step) - 1, "below", TILE // 2)
        for is_near in k.cases(below + 1 < WARP):  # This step and the last stay within a warp.
            k.instruction("__syncwarp") if is_near else k.barrier()
        low = k.let(2 * thread - (thread & below), "low", TILE)
        high = k.let(low ^ select(step == 0, 2 * below + 1, below + 1), "high", TILE)
        (a, i), (b, j) = ((k.let(keys[n]), k.let(slots[n])) for n in (low, high))
        with k.if_((a > b) | ((a == b) & (i > j))):
            for place, key, slot in ((low, b, j), (high, a, i)):
                k.store(keys, place, key)
                k.store(slots, place, slot)
    k.barrier()


class _Sorter:
    def __init__(
        self, k: Kernel, dtype: str, rows: Size, length: Size, count: Size, finish: Finish
    ) -> None:
        self.k, self.rows, self.length, self.count, self.finish = k, rows, length, count, finish
        widths = (TILE * WAYS**n for n in range(MAX_MERGES))
        self.merges = k.size(how_many_below(length, widths), "merges")
        shape = [0 if self.merges == 0 else 2, rows, length]  # Merges go from half to half.
        self.keys = k.allocate(dtype, shape, "keys")
        self.positions = k.allocate(counter_type(length), shape, "positions")

    def _put(self, merged: Size, row: Size, place: Size, key: PrimExpr, position: Size) -> None:
        for is_last in self.k.cases(merged == self.merges):
            if is_last:
                self.finish(row, place, position)
            else:
                self.k.store(self.keys, [merged % 2, row, place], key)
                self.k.store(self.positions, [merged % 2, row, place], position)

    def sort_tiles(self, key: Key) -> None:
        k, rows, length = self.k, self.rows, self.length
        levels = k.size(how_many_below(length, powers(1, TILE)), "levels")
        span, tiles = k.size(1 << levels, "span"), ceil_div(length, TILE)
        with k.grid(ceil_div(rows * tiles * span, TILE), TILE // 2) as (block, thread):
            keys = k.allocate(self.keys.dtype, [TILE], "keys", "shared")
            slots = k.allocate("int32", [TILE], "slots", "shared")
            mine = []
            for slot in (thread, thread + TILE // 2):
                run, i = unravel(block * TILE + slot, [rows * tiles, span])
                row, tile = (k.let(each) for each in unravel(run, [rows, tiles]))
                first, i = tile * TILE, k.let(i, "i", TILE)
                exists = k.let((row < rows) & (first + i < length), "exists")
                row = clamped(k, row, rows)
                value = key(row, clamped(k, first + i, length))
                k.store(keys, slot, select(exists, value, const(-1, keys.dtype)))
                k.store(slots, slot, i)
                mine.append((slot, row, first, i, exists))
            _network(k, keys, slots, levels, thread)
            for slot, row, first, i, exists in mine:
                with k.if_(exists & (i < self.count)):
                    self._put(0, row, first + i, keys[slot], first + slots[slot].astype(INDEX))

    def merge(self, merged: Size) -> None:
        k, length, half = self.k, self.length, merged % 2
        width = k.size(TILE << WAY_BITS * merged, "width")
        held, runs = k.size(minimum(width, self.count), "held"), ceil_div(length, width)
        with each_task(k, self.rows, k.size(runs, "runs"), held) as task:
            row, run, i = (k.let(each) for each in task)
            with k.if_(run * width + i < length):
                key = k.let(self.keys[half, row, run * width + i], "key")
                position = k.let(self.positions[half, row, run * width + i].astype(INDEX))
                others = [k.let(run ^ n, "other") for n in range(1, WAYS)]
                # Of each other run, one of the `left` numbers from its `low` on come first.
                lows, left = [k.local(const(0)) for _ in others], k.local(as_expr(held + 1))
                with k.while_(left.value > 1):
                    step = k.let(left.value >> 1)
                    for other, low in zip(others, lows, strict=True):
                        place = k.let(other * width + low.value + step - 1)
                        probe = k.let(self.keys[half, row, minimum(place, length - 1)])
                        is_before = (probe < key) | ((probe == key) & (other < run))
                        low.set(low.value + select(is_before & (place < length), step, 0))
                    left.set(left.value - step)
                rank = k.let(i + sum(low.value for low in lows), "rank")
                with k.if_(rank < self.count):
                    self._put(merged + 1, row, run // WAYS * WAYS * width + rank, key, position)


def sort_rows(
    k: Kernel, dtype: str, rows: Size, length: Size, count: Size, key: Key, finish: Finish
) -> None:
    """`finish` the first `count` of each row, whose keys are those of elements of `dtype`."""
    if proves(rows * length * count == 0):
        return
    sorter = _Sorter(k, key_type(dtype), rows, length, count, finish)
    sorter.sort_tiles(key)
    with k.range(sorter.merges, "merged") as merged:
        sorter.merge(merged)


def order_rows(k: Kernel, tensor: Extern, rule: Ordering, out: Buffer) -> None:
    data = k.materialize(tensor.inputs[0])
    rows, length, count = product(data.shape[:-1]), data.shape[-1], tensor.shape[-1]

    def key(row: Size, i: Size) -> PrimExpr:
        return sort_key(data[row * length + i], rule.is_ascend)

    def finish(row: Size, rank: Size, position: Size) -> None:
        k.store(out, row * count + rank, position)

    sort_rows(k, data.dtype, rows, length, count, key, finish)


def group_rows(k: Kernel, tensor: Extern, rule: Grouping, out: Buffer) -> None:
    """Once sorted, equal rows make a run, which its earliest row leads."""
    data = k.materialize(tensor.inputs[0])
    length, width = data.shape
    orders = k.allocate(INDEX, [2, length], "orders")
    runs, starts, numbers = (k.allocate(INDEX, [length + 1], "table") for _ in range(3))
    with each_task(k, length) as (i,):
        k.store(orders, [0, i], i)
        k.store(out, [0, i], 0)
        k.store(out, [2, i], 0)
    with k.range(width, "back") as back:  # A stable sort by each column, the last one first.
        sort_rows(
            k,
            data.dtype,
            1,
            length,
            length,
            lambda _, i: sort_key(data[orders[back % 2, i], width - 1 - back]),
            lambda _, rank, i: k.store(orders, [(back + 1) % 2, rank], orders[back % 2, i]),
        )

    def starts_run(_: Size, i: Size) -> PrimExpr:
        pair = [k.let(orders[width % 2, n]) for n in (i, simplify(maximum(i - 1, 0)))]
        differs = k.local(as_expr(i == 0))
        with k.range(width, "column") as column:
            a, b = (sort_key(data[row, column]) for row in pair)
            differs.set(if_then_else(differs.value, True, a != b))
        return differs.value

    def note_run(_: Size, i: Size, before: PrimExpr, is_start: PrimExpr) -> None:
        k.store(runs, orders[width % 2, i], before + is_start - 1)
        with k.if_(is_start != 0):
            k.store(starts, before, i)
        with k.if_(i == length - 1):
            k.store(starts, before + is_start, length)

    def leads(_: Size, row: Size) -> PrimExpr:
        return orders[width % 2, starts[runs[row]]] == row

    def number_run(_: Size, row: Size, before: PrimExpr, is_leader: PrimExpr) -> None:
        with k.if_(is_leader != 0):
            k.store(numbers, runs[row], before)

    Scanner(k, "add", INDEX, 1, length, starts_run, note_run).by_blocks()
    if not rule.is_sorted:
        Scanner(k, "add", INDEX, 1, length, leads, number_run).by_blocks()
    with each_task(k, length) as (row,):
        run = k.let(runs[row], "run")
        group = k.let(run if rule.is_sorted else numbers[run], "group")
        k.store(out, [1, row], group)
        with k.if_(leads(0, row)):
            k.store(out, [0, group], row)
            k.store(out, [2, group], starts[run + 1] - starts[run])
