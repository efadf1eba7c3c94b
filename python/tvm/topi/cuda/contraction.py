"""A matrix product or a convolution: each block streams panels of both through shared memory.

While one panel is multiplied, the copies of the next ones are on their way. Where there are too few
tiles to fill the GPU, several blocks share the sum of each.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import attrs

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.scalar import (
    HANDLE,
    PrimExpr,
    Size,
    all_of,
    apply,
    const,
    if_then_else,
    itemsize,
    maximum,
)
from tvm.target.nvidia.launches import WAIT
from tvm.te import tensor as te
from tvm.te.tensor import Computed, compute, placeholder
from tvm.tir.stmt import Buffer
from tvm.topi.cuda import plans
from tvm.topi.cuda.epilogue import Epilogue, Spot
from tvm.topi.cuda.generic import write_generic
from tvm.topi.cuda.kernel import Indices, Kernel, lanes_of
from tvm.topi.cuda.plans import SUM_LANES, Plan
from tvm.topi.cuda.problems import Problem, by_columns, problem_of
from tvm.topi.cuda.tiles import CHUNKS, PANEL_BYTES, Tile
from tvm.topi.elementwise import broadcast_indices
from tvm.topi.estimates import estimate
from tvm.topi.matmul import MatrixProduct

MAX_LONE_ROWS = 2


class _Block:
    def __init__(
        self, k: Kernel, problem: Problem, plan: Plan, total: str, block: Size, thread: Size
    ) -> None:
        self.k, self.problem, self.plan, self.thread, shape = k, problem, plan, thread, plan.shape
        self.width = CHUNKS * lanes_of(problem.dtypes[0])
        self.panels = ceil_div(ceil_div(problem.depth, self.width), plan.split)
        # Neighbouring blocks share a tile of the larger operand, and the other stays in cache.
        counts = [ceil_div(problem.rows, shape.rows), ceil_div(problem.columns, shape.columns)]
        order = 1 if estimate(problem.rows) >= estimate(problem.columns) else -1
        extents = [*problem.batch, *counts[::order], plan.split]
        *self.batch, first, second, self.part = (
            k.let(index, "tile", extent) if extent != 1 else 0
            for index, extent in zip(unravel(block, extents), extents, strict=True)
        )
        down, across = (first, second)[::order]
        self.top, self.left = down * shape.rows, across * shape.columns
        self.memory = k.allocate("uint8", [plan.shared_bytes(itemsize(total))], "tiles", "shared")
        self.product = plan.product(k, shape, thread, problem.operands, total)

    def _tiles(self, panel: Size) -> tuple[Tile, Tile]:
        shape, (a, b) = self.plan.shape, self.problem.dtypes
        start = simplify(panel % self.plan.stages * (shape.rows + shape.columns) * PANEL_BYTES)
        second = start + shape.rows * PANEL_BYTES
        return Tile(self.memory, start, a, shape.rows), Tile(self.memory, second, b, shape.columns)

    def _copy(self, side: int, panel: Size) -> None:
        """Start to copy a panel of A or of B. Beyond their edges, there are zeros."""
        problem, tile = self.problem, self._tiles(panel)[side]
        source, count = (problem.b, problem.columns) if side else (problem.a, problem.rows)

        def chunk(row: Size, offset: Size) -> PrimExpr:
            index = simplify(
                self.left + self.product.column_in_row(row) if side else self.top + row
            )
            depth = simplify((self.part * self.panels + panel) * self.width + offset)
            tests = [index < count] * (not proves(count % tile.rows == 0))
            tests += [depth < problem.depth] * (
                not proves(problem.depth % (self.width * self.plan.split) == 0)
            )
            return if_then_else(
                all_of(*tests), source(self.batch, index, depth), const(0, tile.dtype)
            )

        tile.fill(self.k, self.thread, self.plan.shape.threads, 1, chunk)

    def multiply(self) -> None:
        k, product = self.k, self.product
        ahead, pending = self.plan.lookahead(self.panels)

        def start(sides: Sequence[int], commits: bool) -> None:
            for panel in k.unrolled(ahead, "panel"):
                with k.if_(panel < self.panels):
                    for side in sides:
                        self._copy(side, panel)
                if commits:
                    k.instruction("copy_commit")

        is_early = self.problem.has_constant_b
        start([1] * is_early, commits=False)  # While the kernel before this one still runs.
        product.clear()
        k.emit(WAIT)
        start([0] if is_early else [0, 1], commits=True)
        # Two loops, because a branch around the copies makes the compiler wait for each product.
        copying = simplify(maximum(self.panels - ahead, 0))
        for first, count, copies in ((0, copying, True), (copying, self.panels - copying, False)):
            with k.rolled(count, 1, "panel") as turn:
                panel = first + turn
                k.instruction(f"copy_wait<{ahead - 1}>")
                if product.is_asynchronous:
                    k.instruction("publish_to_wgmma")
                k.barrier()
                if product.is_asynchronous:
                    product.add(*self._tiles(panel))
                for side in (0, 1) * copies:
                    self._copy(side, panel + ahead)
                k.instruction("copy_commit")
                if product.is_asynchronous:
                    product.wait(pending)
                else:
                    product.add(*self._tiles(panel))
        product.wait(0)

    def finish(self, store: Callable[[list[tuple[Indices, PrimExpr, Spot]]], None]) -> None:
        """Warps and blocks that shared a sum add their parts up through shared memory."""
        k, problem, shape = self.k, self.problem, self.plan.shape

        def placed(row: Size, column: Size, value: PrimExpr) -> tuple[Indices, PrimExpr, Spot]:
            spot = Spot.at(
                self.top + row, self.left + column, value.lanes, problem.rows, problem.columns
            )
            return problem.result(self.batch, spot.row, spot.column), value, spot

        if shape.slices * (peers := self.plan.cluster) == 1:
            store([placed(*each) for each in self.product.vectors()])
            return
        extents = shape.slices, shape.rows, shape.columns + SUM_LANES
        sums = Buffer(self.memory.data, self.product.totals.dtype, extents)
        k.barrier()
        for row, column, value in self.product.vectors():
            k.store(sums, [self.product.slice, row, column], value)
        k.instruction("cluster_sync") if peers > 1 else k.barrier()
        sources = [self._peer(sums, rank) for rank in range(peers)] if peers > 1 else [sums]
        grid = shape.rows, shape.columns // SUM_LANES
        share, rank = int(ceil_div(product(grid), peers)), self.part if peers > 1 else 0
        results = []
        for first in range(0, share, shape.threads):
            wanted = rank * share + first + self.thread
            row, column = unravel(wanted % product(grid), grid)
            places = itertools.product(sources, range(shape.slices))
            parts = (each.vector([n, row, column * SUM_LANES], SUM_LANES) for each, n in places)
            indices, value, spot = placed(row, column * SUM_LANES, k.let(reduce(add, parts)))
            results.append(
                (indices, value, spot.only_if(first + self.thread < share, wanted < product(grid)))
            )
        store(results)
        if peers > 1:  # A block's memory goes when it ends.
            k.instruction("cluster_sync")

    def _peer(self, mine: Buffer, rank: int) -> Buffer:
        address = apply("extern", (mine.data, const(rank, "int32")), HANDLE, detail="cluster_peer")
        return Buffer(self.k.let(address, "peer"), mine.dtype, mine.shape)


def _write(k: Kernel, problem: Problem, plan: Plan, epilogue: Epilogue) -> None:
    """Without clusters, the parts of a shared sum go to memory, and another kernel adds them up."""
    anchor, shape = epilogue.anchor, plan.shape
    is_apart, finisher = plan.split > plan.cluster, epilogue
    if is_apart:
        parts = placeholder([plan.split, *anchor.shape], anchor.dtype, "parts")
        memory = k.allocate(parts.dtype, parts.shape, parts.name)
    tiles = [ceil_div(problem.rows, shape.rows), ceil_div(problem.columns, shape.columns)]
    blocks = product([*problem.batch, *tiles, plan.split])
    with k.grid(
        blocks, shape.threads, cluster=plan.cluster, resident_blocks=plan.resident
    ) as place:
        block = _Block(k, problem, plan, anchor.dtype, *place)
        if is_apart:
            mine = k.view(memory, block.part * product(anchor.shape), *anchor.shape)
            finisher = Epilogue(k, anchor, anchor, mine)
        block.multiply()
        block.finish(finisher.store)
    if is_apart:
        k.buffers[parts], part = memory, te.reduce_axis((0, plan.split))
        k.redefined[anchor] = compute(
            anchor.shape, lambda *i: te.reduce("add", parts[part, *i], part)
        )
        write_generic(k, epilogue.output, epilogue.out)
        del k.redefined[anchor]


def _by_rows(k: Kernel, anchor: Computed, operands: MatrixProduct) -> Computed:
    """With constant matrices laid out so that each sum reads consecutive elements."""
    a, leading, r = operands.a, anchor.shape[:-1], te.reduce_axis((0, operands.a.shape[-1]))
    columns = k.in_memory(by_columns(operands.b))

    def element(*i: Size) -> PrimExpr:
        matrix = broadcast_indices(columns.shape[:-2], i[: len(i) - 2], leading[:-1])
        left = a[*broadcast_indices(a.shape[:-1], i[:-1], leading), r].astype(anchor.dtype)
        return te.reduce("add", left * columns[*matrix, i[-1], r].astype(anchor.dtype), r)

    return compute(anchor.shape, element, anchor.name)


def contract(k: Kernel, epilogue: Epilogue) -> None:
    """A matrix that meets only a row or two is read once, which takes no tiles."""
    anchor = epilogue.anchor
    if isinstance(given := anchor.structure, MatrixProduct):
        if proves(product(anchor.shape[:-1]) <= MAX_LONE_ROWS * product(given.b.shape[:-2])):
            if not k.is_map(given.a):
                k.materialize(given.a)
            if k.is_constant(given.b):
                k.redefined[anchor] = _by_rows(k, anchor, given)
            write_generic(k, epilogue.output, epilogue.out)
            return
    problem = attrs.evolve(problem_of(k, anchor), epilogue_work=epilogue.work)
    options = plans.choose(problem, anchor.dtype, k.gpu)
    for plan in k.cheapest(options, lambda each: each.cycles(problem, k.gpu)):
        _write(k, problem, plan, epilogue)
