"""Matrix products and direct convolutions, as tiles over packed panels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs

from tvm.ir.arith import ceil_div, product, proves, same, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, all_of, any_of, maximum, minimum, select
from tvm.tir.stmt import Buffer
from tvm.topi.choices import decide
from tvm.topi.cpu.epilogue import Epilogue, Rows
from tvm.topi.cpu.kernel import TASKS_PER_CORE, Kernel
from tvm.topi.cpu.problems import Indices, Problem
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, Prefetch, Tiling, multiply, store_totals
from tvm.topi.elementwise import broadcast_indices
from tvm.topi.estimates import estimate

Share = tuple[Size, Size]  # Given (i, n), a tile prefetches part i of n of the next panel.
PANELS_IN_CACHE = 5
COARSE_TASKS_PER_CORE = 32
# Tiles in a block. With fewer, rereading B costs more than reading A from beyond level 2.
MIN_BLOCK, MAX_BLOCK = 12, 32
SPLITS = ("rows", "panels", "half blocks")  # What a task may be, if measurements say so.
LONG_SUM = 128  # Steps.
STREAM_AHEAD = 4096  # Floats to prefetch ahead in a B that is read just once.


@attrs.frozen
class Place:
    """One panel of one product."""

    batch: Indices
    group: Size
    panel: Size
    b: Buffer


def _chunks(k: Kernel, problem: Problem, tiling: Tiling) -> int:
    """Into how many pieces to cut the sum, so that a piece of a panel stays in cache with ease."""
    (steps, _), *others = problem.depth_loops()
    if others or not isinstance(steps, int) or tiling.tiles == 1:
        return 1
    return math.ceil(steps * tiling.stride * FLOAT_BYTES * PANELS_IN_CACHE / k.target.cache_bytes)


def most_tiles(k: Kernel, problem: Problem, tiling: Tiling) -> int:
    """In a block: as many as half of the cache holds, or of one piece of the sum if it is cut."""
    depth = estimate(product(problem.depth)) // _chunks(k, problem, tiling)
    tile_bytes = depth * problem.arithmetic.lines * FLOAT_BYTES * tiling.height
    return min(max(k.target.cache_bytes // 2 // tile_bytes, MIN_BLOCK), MAX_BLOCK)


def _blocking(k: Kernel, problem: Problem, tiling: Tiling) -> tuple[Size, Size]:
    """Into how many blocks of tiles, and how many runs of panels, the tasks cut each product.

    If B fits in cache, a task is one tile's rows against all of it, and A and the output stream.
    Otherwise a task is one panel against a block of rows that stays in cache, and B streams.
    """
    cores, room = k.target.num_cores, k.target.cache_bytes // 2 // FLOAT_BYTES
    depth = estimate(product(problem.depth)) * problem.arithmetic.lines
    tiles, batch, rows = tiling.tiles, product(problem.batch), tiling.rows
    panels = simplify(problem.groups * tiling.panels)
    columns = panels * tiling.width
    # Whole rows make coarse tasks, so the threads finish unevenly unless there are many.
    is_even = any_of(tiles * batch >= COARSE_TASKS_PER_CORE * cores, panels == 1)
    shares_lines = problem.groups != 1 and estimate(tiling.columns) % LINE != 0
    takes_all = any_of(shares_lines, all_of(is_even, depth * columns <= room))
    split = decide("split", "", lambda: {name: name for name in SPLITS})
    takes_all = all_of(split == "rows" if split else takes_all, _chunks(k, problem, tiling) == 1)
    most = most_tiles(k, problem, tiling)
    # Each block reads all of a large B again, which costs more than uneven threads do.
    tasks = select(depth * columns <= room, TASKS_PER_CORE, TASKS_PER_CORE // 3) * cores
    blocks = maximum(ceil_div(tiles, most), ceil_div(tasks, maximum(batch * panels, 1)))
    # Dividing the rows leaves activations with the thread that made them, but each reads all of B.
    by_rows = all_of(batch == 1, depth * columns < rows * (depth + columns), tiles % cores == 0)
    fewest = k.size(blocks * 2 if split == "half blocks" else blocks, "blocks")
    blocks = minimum(select(by_rows, ceil_div(fewest, cores) * cores, fewest), tiles)
    blocks, runs = select(takes_all, tiles, blocks), select(takes_all, 1, panels)
    return k.size(blocks, "blocks"), k.size(runs, "runs")


class Contraction:
    """Writes the tiles of a problem. `tiling` may cover just a part of its rows."""

    def __init__(
        self, k: Kernel, problem: Problem, tiling: Tiling, packed: Buffer | None = None
    ) -> None:
        self.k, self.problem, self.tiling = k, problem, tiling
        self.packed = packed or k.materialize(tiling.pack(problem.b, problem.depth_rank))
        self.steps = product(problem.depth)

    def prepare(self, block: Size, first: Size, stop: Size) -> None:
        """Before a task multiplies its block, which is a range of tiles."""

    def tile(
        self,
        epilogue: Epilogue,
        batch: Indices,
        tile: Size,
        panels: tuple[Size, Size],
        share: Share | None = None,
        origin: Size = 0,
    ) -> None:
        """One tile's rows, counted from row `origin`, against a range of all groups' panels."""
        k, tiling = self.k, self.tiling
        if self._spills(epilogue):
            totals = k.allocate(epilogue.anchor.dtype, [tiling.height, tiling.width], "tile")
            for place in self._panels(batch, panels):
                for first, height in tiling.heights(k, tile):
                    rows, initial = self._rows(batch, origin, first, height), self._initial(place)
                    store_totals(k, totals, self._multiply(rows, place, share, [initial] * height))
                self._finish(epilogue, totals, place, tile, origin)
            return
        for first, height in tiling.heights(k, tile):
            rows = self._rows(batch, origin, first, height)
            for place in self._panels(batch, panels):
                sums = self._multiply(rows, place, share, [self._initial(place)] * height)
                row, start = partial(self._row, batch, origin, first), place.group * tiling.columns
                for is_whole in k.cases(tiling.is_whole(place.panel)):
                    if is_whole:
                        epilogue.store_tile(sums, row, start + tiling.first_column(k, place.panel))
                    else:
                        self._store_tail(epilogue, epilogue.spill(sums), height, row, start)

    def in_chunks(
        self,
        epilogue: Epilogue,
        batch: Indices,
        tiles: tuple[Size, Size],
        panel: Size,
        sharers: Size,
    ) -> None:
        """A block against one panel. All its tiles take a piece of the sum before any the next."""
        k, tiling, (first_tile, stop) = self.k, self.tiling, tiles
        chunks, most = _chunks(k, self.problem, tiling), most_tiles(k, self.problem, tiling)
        length, shape = ceil_div(self.steps, chunks), (tiling.height, tiling.width)
        block = k.allocate(epilogue.anchor.dtype, [most, *shape], "totals")
        for place in self._panels(batch, (panel, panel + 1)):
            with k.range(chunks, "chunk") as chunk, k.range(stop, "tile", start=first_tile) as tile:
                totals = k.view(block, [tile - first_tile, 0, 0], *shape)
                with k.if_(chunk == 0):
                    store_totals(k, totals, [self._initial(place)] * tiling.height)
                piece = (
                    chunk * length,
                    k.size(minimum(self.steps - chunk * length, length), "steps"),
                )
                for first, height in tiling.heights(k, tile):
                    rows, share = self._rows(batch, 0, first, height), (tile - first_tile, sharers)
                    columns = range(0, tiling.width, tiling.lanes)
                    so_far = [
                        [totals.vector([i, j], tiling.lanes) for j in columns]
                        for i in range(height)
                    ]
                    store_totals(k, totals, self._multiply(rows, place, share, so_far, piece))
                with k.if_(chunk == chunks - 1):
                    self._finish(epilogue, totals, place, tile, 0)

    def _spills(self, epilogue: Epilogue) -> bool:
        """After a long sum, a trip through memory costs nothing, and the code is much shorter."""
        is_short = proves(self.steps * self.problem.arithmetic.lines < LONG_SUM)
        return epilogue.is_costly or not is_short

    def _row(self, batch: Indices, origin: Size, first: Size, offset: Size) -> Indices:
        row = origin + self.tiling.row(self.k, first, offset)
        return [*batch, *unravel(row, self.problem.rows)]

    def _rows(self, batch: Indices, origin: Size, first: Size, height: int) -> list[Buffer]:
        problem, corner = self.problem, [0] * self.problem.depth_rank
        rows = (self._row(batch, origin, first, i) for i in range(height))
        return [self.k.view(problem.a, problem.a_position(row, corner)) for row in rows]

    def _panels(self, batch: Indices, span: tuple[Size, Size]) -> Iterator[Place]:
        """Loop over groups and their panels."""
        problem, panels = self.problem, self.tiling.panels
        leading = broadcast_indices(
            problem.b.shape[: -2 - problem.depth_rank], batch, problem.batch
        )
        with self.k.range(span[1], "panel", start=span[0]) as turn:
            group, panel = (
                (0, turn) if problem.groups == 1 else unravel(turn, [problem.groups, panels])
            )
            b = self.k.view(self.packed, [*leading, group, panel, *[0] * problem.depth_rank, 0])
            yield Place(batch, group, panel, b)

    def _initial(self, place: Place) -> Sequence[PrimExpr]:
        """The totals of a row, before the first step."""
        return self.tiling.zeros

    def _multiply(
        self,
        rows: list[Buffer],
        place: Place,
        share: Share | None,
        initial: Sequence[Sequence[PrimExpr]],
        piece: tuple[Size, Size] | None = None,
    ) -> list[list[PrimExpr]]:
        """`piece` is a first step and a number of steps."""
        k, tiling, depth = self.k, self.tiling, self.problem.depth_loops()
        (skipped, steps), stride = piece or (0, self.steps), depth[0][1]
        b = k.view(place.b, skipped * tiling.stride)
        ahead = simplify(select(tiling.tiles == 1, STREAM_AHEAD, steps * tiling.stride))
        prefetch = share and Prefetch.share(k, k.view(b, ahead), *share, steps, tiling.stride)
        start = place.group * self.problem.group_stride + skipped * stride
        rows = [k.view(each, start) for each in rows]
        return multiply(
            k, tiling, rows, [(steps, stride)] if piece else depth, b, prefetch, initial
        )

    def _results(self, totals: Buffer, place: Place, first: Size, count: Size) -> Rows:
        """The true results of a tile that is in memory."""
        return Rows.of(totals, self.tiling.lanes)

    def _finish(
        self, epilogue: Epilogue, totals: Buffer, place: Place, tile: Size, origin: Size
    ) -> None:
        k, tiling = self.k, self.tiling
        first = k.let(tiling.first_row(tile), "row", tiling.rows)
        count = k.size(tiling.first_row(tile + 1) - tiling.first_row(tile), "rows")
        row, start = partial(self._row, place.batch, origin, first), place.group * tiling.columns
        results = self._results(totals, place, first, count)
        for is_whole in k.cases(tiling.is_whole(place.panel)):
            if is_whole:
                epilogue.store_rows(
                    results, count, row, start + tiling.first_column(k, place.panel)
                )
            else:
                self._store_tail(epilogue, results, count, row, start)

    def _store_tail(
        self,
        epilogue: Epilogue,
        results: Rows,
        count: Size,
        row: Callable[[Size], Indices],
        start: Size,
    ) -> None:
        """The last panel, which is not whole. The group's columns begin at `start`."""
        k, tiling = self.k, self.tiling
        first = tiling.columns // tiling.width * tiling.vectors
        with k.range(count, "row") as i:
            for column, mask in k.vectors(tiling.columns, tiling.lanes, first):
                value = results.vector(i, simplify(column - first * tiling.lanes))
                epilogue.store([*row(i), start + column], value, mask)


def contract(k: Kernel, problem: Problem, epilogue: Epilogue) -> None:
    rows, columns = product(problem.rows), problem.b.shape[-1]
    tiling = Tiling.choose(rows, columns, k.target, arithmetic=problem.arithmetic)
    write_tasks(Contraction(k, problem, tiling.tuned(k.target)), epilogue)


def write_tasks(writer: Contraction, epilogue: Epilogue) -> None:
    k, problem, tiling = writer.k, writer.problem, writer.tiling
    blocks, runs = _blocking(k, problem, tiling)
    panels = simplify(problem.groups * tiling.panels)
    work = writer.steps * problem.arithmetic.lines + 8
    cycles = product([*problem.batch, tiling.tiles, panels, work, tiling.height])
    with k.tasks([*problem.batch, blocks, runs], cycles) as (*batch, block, run):
        if runs == 1 and same(blocks, tiling.tiles):
            writer.prepare(block, block, block + 1)
            writer.tile(epilogue, batch, block, (0, panels))
            return
        first, stop = tiling.block(k, block, blocks)
        writer.prepare(block, first, stop)
        sharers = ceil_div(tiling.tiles, blocks) if isinstance(blocks, int) else stop - first
        if _chunks(k, problem, tiling) > 1:
            writer.in_chunks(epilogue, batch, (first, stop), run, sharers)
            return
        # There is one run of all the panels, or a run for each.
        span = run, run + (1 if same(runs, panels) else k.size(panels // runs, "length"))
        with k.range(stop, "tile", start=first) as tile:
            share = tile - first, simplify(select(runs == panels, sharers, MAX_BLOCK))
            writer.tile(epilogue, batch, tile, span, share)
