"""Running totals, and the coordinates of nonzero elements, which follow from them.

A block goes along a row a tile at a time. If there are too few rows to fill the GPU they are cut
into pieces, and an earlier launch finds the total of each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import INDEX, PrimExpr, Size, as_expr, binary, maximum, minimum, select
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import combine, powers, shuffle
from tvm.te.tensor import Extern
from tvm.tir.stmt import Buffer
from tvm.topi.checks import accumulator
from tvm.topi.coordinates import Nonzero
from tvm.topi.cuda.kernel import Kernel
from tvm.topi.cuda.tasks import clamped, counter_type, each_task, power_of_two
from tvm.topi.estimates import estimate
from tvm.topi.reduction import Accumulation

ITEMS, COLUMN_ITEMS = 4, 8  # That a thread reads at once.
MAX_THREADS = 256
ENOUGH_BLOCKS, ENOUGH_COLUMNS = 8, 64  # For each multiprocessor.
MIN_PIECE = 2  # Tiles.
SHORT_ROW, WIDE_ROW = 16, 8


@attrs.frozen
class Scanner:
    """`term(row, i)` is an element. `finish(row, i, before, term)` gets the total ahead of it."""

    k: Kernel
    op: str
    dtype: str
    rows: Size
    length: Size
    term: Callable[[Size, Size], PrimExpr]
    finish: Callable[[Size, Size, PrimExpr, PrimExpr], None]

    @property
    def _nothing(self) -> PrimExpr:
        return identity(self.op, self.dtype)

    def _join(self, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return self.k.let(binary(self.op, a, b))

    def _read(self, row: Size, i: Size) -> PrimExpr:
        term = self.term(row, clamped(self.k, i, self.length)).astype(self.dtype)
        return self.k.let(select(i < self.length, term, self._nothing), "term")

    def _finish(self, row: Size, i: Size, before: PrimExpr, term: PrimExpr) -> None:
        with self.k.if_(i < self.length):
            self.finish(row, self.k.let(i, "i", self.length), before, term)

    def by_threads(self) -> None:
        """A thread for each row, which suits rows that lie side by side in memory."""
        k, items = self.k, min(COLUMN_ITEMS, estimate(self.length))
        with each_task(k, self.rows) as (row,):
            total = k.local(self._nothing, "total")
            with k.rolled(ceil_div(self.length, items), 1) as turn:
                places = [turn * items + n for n in range(items)]
                for i, term in [(i, self._read(row, i)) for i in places]:
                    self._finish(row, i, k.let(total.value), term)
                    total.set(self._join(total.value, term))

    def _in_warp(self, value: PrimExpr, lane: Size) -> tuple[PrimExpr, PrimExpr]:
        """The total of the lanes ahead of this one, and that of all."""
        k = self.k
        for distance in powers(1, WARP):
            joined = self._join(shuffle(k, "up", value, distance), value)
            value = k.let(select(lane >= distance, joined, value))
        before = select(lane > 0, shuffle(k, "up", value, 1), self._nothing)
        return before, shuffle(k, "", value, WARP - 1)

    def _in_block(self, value: PrimExpr, thread: Size, warps: int) -> tuple[PrimExpr, PrimExpr]:
        """The same among warps, each of which has one `value`."""
        k, before, total = self.k, self._nothing, self._nothing
        if warps == 1:
            return before, value
        values = k.allocate(self.dtype, [warps], "warps", "shared")
        with k.if_(thread % WARP == 0):
            k.store(values, thread // WARP, value)
        k.barrier()
        for warp in range(warps):
            before = k.let(select(thread // WARP == warp, total, before))
            total = self._join(total, values[warp])
        k.barrier()
        return before, total

    def by_blocks(self) -> None:
        if proves(self.rows * self.length == 0):
            return
        k, enough = self.k, ENOUGH_BLOCKS * self.k.gpu.multiprocessors
        wanted = power_of_two(-(-self.length // ITEMS)) if isinstance(self.length, int) else None
        threads = min(max(wanted or MAX_THREADS, WARP), MAX_THREADS)
        items = min(ITEMS, -(-self.length // threads)) if isinstance(self.length, int) else ITEMS
        tiles = ceil_div(self.length, threads * items)
        most = simplify(maximum(minimum(enough // maximum(self.rows, 1), tiles // MIN_PIECE), 1))
        turns = k.size(ceil_div(tiles, most), "turns")
        pieces = 1 if most == 1 else k.size(ceil_div(tiles, maximum(turns, 1)), "pieces")
        totals = k.allocate(self.dtype, [0 if pieces == 1 else enough], "totals")

        @contextmanager
        def each_tile(piece: Size, thread: Size) -> Iterator[list[Size]]:
            """A warp has consecutive elements, and reads `WARP` neighbours at a time."""
            with k.rolled(turns, 1, "turn") as turn:
                first = ((piece * turns + turn) * threads + thread // WARP * WARP) * items
                yield [first + n * WARP + thread % WARP for n in range(items)]

        with k.grid(self.rows * (pieces - 1), threads) as (block, thread):
            row, piece = unravel(block, [self.rows, pieces - 1])
            total = k.local(self._nothing, "total")
            with each_tile(piece, thread) as places:
                for term in [self._read(row, i) for i in places]:
                    total.set(self._join(total.value, term))
            whole = combine(k, self.op, total.value, thread, threads, threads)
            with k.if_(thread == 0):
                k.store(totals, block, whole)

        with k.grid(self.rows * pieces, threads) as (block, thread):
            row, piece = unravel(block, [self.rows, pieces])
            total = k.local(self._nothing, "total")
            if pieces != 1:
                with k.range(ceil_div(piece - thread, threads)) as turn:
                    earlier = totals[row * (pieces - 1) + turn * threads + thread]
                    total.set(self._join(total.value, earlier))
                total.set(combine(k, self.op, total.value, thread, threads, threads))
            with each_tile(piece, thread) as places:
                terms, ahead, of_warp = [self._read(row, i) for i in places], [], self._nothing
                for term in terms:
                    before, whole = self._in_warp(term, thread % WARP)
                    ahead.append(self._join(of_warp, before))
                    of_warp = self._join(of_warp, whole)
                before, whole = self._in_block(of_warp, thread, threads // WARP)
                start = self._join(total.value, before)
                for i, before, term in zip(places, ahead, terms, strict=True):
                    self._finish(row, i, self._join(start, before), term)
                total.set(self._join(total.value, whole))


def accumulate(k: Kernel, tensor: Extern, rule: Accumulation, out: Buffer) -> None:
    data, length = k.materialize(tensor.inputs[0]), tensor.shape[rule.axis]
    outer, inner = product(tensor.shape[: rule.axis]), product(tensor.shape[rule.axis + 1 :])
    if proves(product(tensor.shape) == 0):
        return

    def place(row: Size, i: Size) -> Size:
        return simplify((row // inner * length + i) * inner + row % inner)

    def finish(row: Size, i: Size, before: PrimExpr, term: PrimExpr) -> None:
        total = before if rule.exclusive else binary(rule.combiner, before, term)
        k.store(out, place(row, i), total)

    rows, dtype = simplify(outer * inner), accumulator(out.dtype)
    scanner = Scanner(k, rule.combiner, dtype, rows, length, lambda *i: data[place(*i)], finish)
    has_columns = as_expr(inner >= WIDE_ROW) & (rows >= ENOUGH_COLUMNS * k.gpu.multiprocessors)
    for is_alone in k.cases(has_columns | (length <= SHORT_ROW)):
        scanner.by_threads() if is_alone else scanner.by_blocks()


def find_nonzero(k: Kernel, tensor: Extern, _: Nonzero, out: Buffer) -> None:
    """The number of flags ahead of one is its place in the list."""
    (mask,), count = tensor.inputs, tensor.shape[1]
    if not k.is_map(mask):
        k.materialize(mask)

    def finish(_: Size, i: Size, before: PrimExpr, flag: PrimExpr) -> None:
        with k.if_((flag != 0) & (before.astype(INDEX) < count)):
            for axis, index in enumerate(unravel(i, mask.shape)):
                k.store(out, [axis, before.astype(INDEX)], index)

    def flag(_: Size, i: Size) -> PrimExpr:
        return k.element(mask, unravel(i, mask.shape))

    with each_task(k, *tensor.shape) as place:
        k.store(out, place, 0)
    length = product(mask.shape)
    Scanner(k, "add", counter_type(length), 1, length, flag, finish).by_blocks()
