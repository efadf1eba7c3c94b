"""Tiles of matrices in shared memory, and the ways in which a block multiplies two of them.

A tile is cut into *chunks* of 16 bytes and *panels* of eight chunks. Within a panel, the chunks of
each row are permuted by the row's number, so that eight rows of one column lie in different banks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import attrs

from tvm.ir.arith import simplify
from tvm.ir.intrinsics import fma
from tvm.ir.scalar import PrimExpr, Size, apply, as_expr, const
from tvm.target.nvidia.gpu import WARP
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.kernel import Kernel, lanes_of, plain_load

CHUNKS, PANEL_BYTES = 8, 128
GROUP = 32  # Columns whose rows in B's tile are mixed, to give each thread consecutive ones.


@attrs.frozen
class Tile:
    """It starts `start` bytes into `memory`, at a multiple of 1024."""

    memory: Buffer
    start: Size
    dtype: str
    rows: int

    def position(self, row: Size, chunk: Size, is_mixed: bool = True) -> Size:
        """In bytes."""
        place = (
            as_expr(simplify(chunk % CHUNKS)) ^ simplify(row % 8) if is_mixed else chunk % CHUNKS
        )
        return simplify(self.start + (chunk // CHUNKS * self.rows + row) * PANEL_BYTES + place * 16)

    def address(self, row: Size, chunk: Size, is_mixed: bool = True) -> PrimExpr:
        return self.memory.address(self.position(row, chunk, is_mixed))

    def chunk(self, row: Size, chunk: Size) -> Buffer:
        return Buffer(self.address(row, chunk), self.dtype)

    def fill(
        self,
        k: Kernel,
        thread: Size,
        threads: int,
        panels: int,
        source: Callable[[Size, Size], PrimExpr],
    ) -> None:
        """`source` gives the chunk at a row and a column. A plain load is only started here."""
        computed = []
        for panel, first in itertools.product(
            range(panels), range(0, self.rows, threads // CHUNKS)
        ):
            row, chunk = simplify(first + thread // CHUNKS), panel * CHUNKS + thread % CHUNKS
            vector = source(row, chunk * lanes_of(self.dtype))
            with k.if_(row < self.rows):
                if found := plain_load(vector):
                    k.instruction("copy_async", self.address(row, chunk), *found)
                else:
                    computed.append((row, chunk, vector))
        k.fetch(vector for *_, vector in computed)
        for row, chunk, vector in computed:
            with k.if_(row < self.rows):
                k.store(self.chunk(row, chunk), 0, vector)


@attrs.frozen
class Shape:
    """A block's tile of results, cut among warps by rows, by columns and along the sum."""

    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    slices: int = 1

    @property
    def threads(self) -> int:
        return (
            WARP * self.slices * (self.rows // self.warp_rows) * (self.columns // self.warp_columns)
        )


class Product:
    """Totals in registers, to which A[rows, depth] times B[columns, depth] transposed is added.

    A thread has `height` rows and, in each run of 8 rows of B's tile, `cells` results.
    With `by_rows`, the tile of B is [depth, columns] instead.
    """

    cells: int
    rows_apart: int  # Between the rows of one thread.
    row_lanes: tuple[int, ...]  # The bits in which the lanes that share a row differ.
    is_asynchronous = False

    def __init__(
        self,
        k: Kernel,
        shape: Shape,
        thread: Size,
        operands: str,
        total: str,
        by_rows: bool = False,
    ) -> None:
        self.k, self.shape, self.operands, self.by_rows = k, shape, operands, by_rows
        down, across = shape.rows // shape.warp_rows, shape.columns // shape.warp_columns
        self.lane, warp = thread % WARP, thread // WARP
        self.top = simplify(warp % down * shape.warp_rows)
        self.left = simplify(warp // down % across * shape.warp_columns)
        self.slice = simplify(warp // (down * across))
        self.height, self.runs = shape.warp_rows // self.rows_apart, shape.warp_columns // 8
        self.group = 8 if by_rows and self.cells > 1 else min(GROUP, shape.warp_columns)
        self.lanes = self.group // 8 * self.cells
        self.totals = k.allocate(total, [self.height * self.runs * self.cells], "totals")

    def clear(self) -> None:
        for cell in self.k.unrolled(int(self.totals.shape[0])):
            self.k.store(self.totals, cell, const(0, self.totals.dtype))

    def column_in_row(self, row: Size) -> Size:
        """The column whose elements a row of B's tile has."""
        within = row % 8 // self.cells * self.lanes + row % self.group // 8 * self.cells
        return simplify(row // self.group * self.group + within + row % self.cells)

    def place(self) -> tuple[Size, Size]:
        """This lane's first row, and its place among those that share it."""
        raise NotImplementedError

    def cell(self, i: Size, run: Size, part: Size) -> Size:
        raise NotImplementedError

    def row(self, i: int) -> Size:
        return simplify(self.top + self.place()[0] + i * self.rows_apart)

    def columns(self) -> list[Size]:
        """Where this thread's vectors start."""
        starts = range(0, self.shape.warp_columns, self.group)
        return [simplify(self.left + start + self.place()[1] * self.lanes) for start in starts]

    def vector(self, i: int, j: int) -> PrimExpr:
        runs = range(j * self.group // 8, (j + 1) * self.group // 8)
        parts = tuple(self.totals[self.cell(i, run, n)] for run in runs for n in range(self.cells))
        return apply("pack", parts, self.totals.dtype, self.lanes) if parts[1:] else parts[0]

    def vectors(self) -> Iterator[tuple[Size, Size, PrimExpr]]:
        for j, column in enumerate(self.columns()):
            yield from ((self.row(i), column, self.vector(i, j)) for i in range(self.height))

    def scale(self, i: int, factor: PrimExpr) -> None:
        for run in self.k.unrolled(self.runs):
            for cell in (self.cell(i, run, n) for n in range(self.cells)):
                self.k.store(self.totals, cell, self.totals[cell] * factor)

    def add(self, a: Tile, b: Tile, chunks: int = CHUNKS) -> None:
        """Over the first `chunks` of the depth, which is an even number for each slice."""
        raise NotImplementedError

    def wait(self, pending: int) -> None:
        """Until no more than so many calls of `add` are unfinished."""


class ByThreads(Product):
    """Plain multiply-adds. A warp is 4 by 8 lanes, laid out so that pairs read the same chunk."""

    cells, rows_apart, row_lanes = 1, 4, (2, 4, 8)
    unrolling = 2

    def place(self) -> tuple[Size, Size]:
        return self.lane % 2 + self.lane // 16 * 2, self.lane // 2 % 8

    def cell(self, i: Size, run: Size, part: Size) -> Size:
        return i * self.runs + run

    def add(self, a: Tile, b: Tile, chunks: int = CHUNKS) -> None:
        k, lanes, count = self.k, lanes_of(a.dtype), chunks // self.shape.slices
        with k.rolled(count, self.unrolling, "chunk") as turn:
            chunk = self.slice * count + turn
            left = k.allocate(a.dtype, [self.height, lanes], "a")
            right = k.allocate(
                a.dtype, [lanes, self.runs] if self.by_rows else [self.runs, lanes], "b"
            )
            for n in range(self.height):
                k.store(left, [n, 0], a.chunk(self.row(n), chunk).vector(0, lanes))
            for run in range(self.runs):
                if self.by_rows:
                    part, line = divmod(run, lanes)
                    source = b.chunk(chunk * lanes + line, self.columns()[part] // lanes)
                    k.store(right, [line, part * lanes], source.vector(0, lanes))
                else:
                    source = b.chunk(self.left + run * 8 + self.place()[1], chunk)
                    k.store(right, [run, 0], source.vector(0, lanes))
            for j in k.unrolled(self.runs, "j"):
                for step in k.unrolled(lanes, "step"):
                    for i in k.unrolled(self.height):
                        cell, factor = (
                            self.cell(i, j, 0),
                            right[[step, j] if self.by_rows else [j, step]],
                        )
                        k.store(self.totals, cell, fma(left[i, step], factor, self.totals[cell]))


class ByWarps(Product):
    """Tensor cores, 16 rows by 8 columns by two chunks at a time."""

    cells, rows_apart, row_lanes = 2, 8, (1, 2)

    def place(self) -> tuple[Size, Size]:
        return self.lane // 4, self.lane % 4

    def cell(self, i: Size, run: Size, part: Size) -> Size:
        return (i // 2 * self.runs + run) * 4 + i % 2 * 2 + part

    def add(self, a: Tile, b: Tile, chunks: int = CHUNKS) -> None:
        k, lane, steps = self.k, self.lane, chunks // 2 // self.shape.slices
        for turn in k.unrolled(steps, "step"):
            step = self.slice * steps + turn
            left = k.allocate("uint32", [self.height // 2, 4], "a")
            right = k.allocate("uint32", [self.runs, 2], "b")
            for i in k.unrolled(self.height // 2):
                row = a.address(self.top + i * 16 + lane % 16, 2 * step + lane // 16)
                k.instruction("load_matrices", left.address([i, 0]), row)
            for j in k.unrolled(self.runs // 2, "j"):
                first, to = self.left + j * 16, right.address([2 * j, 0])
                if self.by_rows:
                    row = b.address(step * 16 + lane % 16, first // 8 + lane // 16)
                    k.instruction("load_matrices_transposed", to, row)
                else:
                    row = b.address(first + lane // 16 * 8 + lane % 8, 2 * step + lane // 8 % 2)
                    k.instruction("load_matrices", to, row)
            for j in k.unrolled(self.runs, "j"):
                for i in k.unrolled(self.height // 2):
                    operands = left.address([i, 0]), right.address([j, 0])
                    totals = self.totals.address(self.cell(2 * i, j, 0))
                    k.instruction(f"mma_{self.operands}", totals, *operands)


class ByWarpGroups(ByWarps):
    """Tensor cores that read shared memory by themselves, for 64 rows of four warps at a time."""

    is_asynchronous = True

    def row(self, i: int) -> Size:
        warp = self.top // self.shape.warp_rows
        return simplify(self._first(i // 2) + warp % 4 * 16 + i % 2 * 8 + self.place()[0])

    def _first(self, part: int) -> Size:
        return self.top // (4 * self.shape.warp_rows) * 4 * self.shape.warp_rows + part * 64

    def _hold(self) -> None:
        for cell in self.k.unrolled(int(self.totals.shape[0])):
            self.k.instruction("hold", self.totals.address(cell))

    def clear(self) -> None:
        super().clear()
        self._hold()

    def add(self, a: Tile, b: Tile, chunks: int = CHUNKS) -> None:
        k = self.k
        k.instruction("wgmma_begin")
        for chunk, part in itertools.product(range(0, chunks, 2), range(self.height // 2)):
            tiles = a.address(self._first(part), chunk, False), b.address(self.left, chunk, False)
            totals = self.totals.address(self.cell(2 * part, 0, 0))
            k.instruction(f"wgmma_{a.dtype}_{self.shape.warp_columns}", totals, *tiles)
        k.instruction("wgmma_commit")

    def wait(self, pending: int) -> None:
        self.k.instruction(f"wgmma_wait<{pending}>")
        if not pending:
            self._hold()
