"""Two matrix products with a softmax between them, as one kernel that never stores all the scores.

A task packs the keys and values of one head. Then each tile of queries gets its scores, their
softmax and its result in turn, while the scores are in the nearest cache.

Rows and columns are counted as in the last product. An operand that turns out to have only one is
read there each time, which is how it broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add

from tvm.ir.arith import ceil_div, product, proves
from tvm.ir.intrinsics import min_value, part_of, reduce_lanes
from tvm.ir.scalar import PrimExpr, Size, const, maximum, minimum, select, splat
from tvm.target.math import exp_of_negative
from tvm.te.tensor import Axis, Computed, Tensor, inline, reads
from tvm.tir.stmt import Buffer
from tvm.topi.cpu.epilogue import REGISTERS_PER_CHAIN, Epilogue
from tvm.topi.cpu.kernel import TASKS_PER_CORE, Kernel
from tvm.topi.cpu.problems import Indices
from tvm.topi.cpu.tile import MAX_ROWS, PLAIN, Tiling, multiply, store_totals
from tvm.topi.cpu.transposition import square, streaming_axis
from tvm.topi.elementwise import broadcast_indices

VECTORS = 2  # In a tile: heads are seldom wider, and short sequences waste little.
MIN_TILES = 8  # For each packing of a head's keys and values.


class _Attention:
    def __init__(self, k: Kernel, scores: Computed, softmax: Computed, epilogue: Epilogue) -> None:
        self.k, self.scores, self.softmax, self.epilogue = k, scores, softmax, epilogue
        self.queries, self.keys = scores.structure.a, scores.structure.b
        self.weights, self.values = epilogue.anchor.structure.a, epilogue.anchor.structure.b
        *self.batch, self.rows, columns = epilogue.anchor.shape
        self.length, self.depth = self.weights.shape[-1], self.queries.shape[-1]
        self.lanes = k.target.lanes("float32")
        height = min(PLAIN.most_rows(k.target.registers, VECTORS), MAX_ROWS)
        if isinstance(self.rows, int):
            height = int(ceil_div(self.rows, ceil_div(self.rows, height)))
        self.height, self.tiles = height, ceil_div(self.rows, height)
        self.first, self.second = map(self._tiling, (self.length, columns))

    def _tiling(self, columns: Size) -> Tiling:
        vectors = 1 if proves(columns <= self.lanes) else VECTORS
        return Tiling(self.rows, columns, self.tiles, self.height, vectors, self.lanes)

    def _batch_in(self, source: Tensor, user: Tensor, batch: Indices) -> Indices:
        """The leading indices at which `user` reads `source`."""
        row = [Axis("i", size) for size in user.shape[-2:]]
        element = inline(user[[*batch, *row]], self.k.buffers.keys() | {source})
        return next(read.args[:-2] for read in reads(element) if read.detail is source)

    def _pack(self, matrices: Tensor, batch: Indices, tiling: Tiling) -> Buffer:
        """[panels, depth, width]. Lanes past the last column hold numbers that nothing uses."""
        k, lanes, (depth, columns) = self.k, self.lanes, matrices.shape[-2:]
        is_transposed = streaming_axis(k, matrices) == matrices.ndim - 2
        rows = ceil_div(depth, lanes) * lanes if is_transposed else depth
        packed = k.allocate("float32", [maximum(tiling.panels, 1), rows, tiling.width], "packed")

        def store(row: Size, vector: Size, value: PrimExpr) -> None:
            k.store(packed, [vector // tiling.vectors, row, vector % tiling.vectors * lanes], value)

        every = tiling.panels * tiling.vectors
        if is_transposed:
            with k.range(every, "vector") as vector:
                for row, mask in k.vectors(depth, lanes):
                    corner = [*batch, row, vector * lanes]
                    for n, value in enumerate(square(k, matrices, corner, len(batch), lanes, mask)):
                        store(row + n, vector, value)
            return packed
        with k.range(depth, "row") as row:
            for column, mask in k.vectors(columns, lanes):
                store(row, column // lanes, k.vector(matrices, [*batch, row, column], lanes, mask))
            filled = select((columns == 1) & (tiling.columns != 1), 0, ceil_div(columns, lanes))
            with k.range(every, "vector", start=filled) as vector:
                store(row, vector, splat(k.element(matrices, [*batch, row, 0]), lanes))
        return packed

    def _normalize(
        self, scores: Buffer, count: Size, at: Callable[[Tensor, Size], Indices]
    ) -> None:
        """Each pass goes over all rows before the next, so that their long chains overlap."""
        k, lanes, logits = self.k, self.lanes, self.softmax.structure.data
        together = k.target.registers // REGISTERS_PER_CHAIN
        lowest, by_row = min_value("float32"), k.allocate("float32", [self.height], "by_row")
        with k.range(count, "row") as i:
            peak, row = k.local(splat(lowest, lanes)), at(logits, i)
            for column, mask in k.vectors(self.length, lanes):
                raw = k.let(scores.vector([i, column], lanes))
                value = k.vector(logits, [*row, column], lanes, mask, given={self.scores: raw})
                value = k.let(value if mask is None else select(mask, value, lowest))
                k.store(scores, [i, column], value)
                # A NaN need not win here: it reaches the sum anyway.
                peak.set(select(value > peak.value, value, peak.value))
            k.store(by_row, i, reduce_lanes("max", peak.value))
        with k.range(count, "row") as i:
            total, top = k.local(splat(const(0.0), lanes)), k.let(by_row[i])
            vectors = ceil_div(self.length, lanes)
            for width, first in ((together, 0), (1, vectors // together * together)):
                with k.range(vectors // width, "vector", start=first) as vector:
                    place = [i, vector * width * lanes]
                    terms = k.let(exp_of_negative(scores.vector(place, width * lanes) - top))
                    k.store(scores, place, terms)
                    parts = (part_of(terms, n * lanes, lanes) for n in range(width))
                    total.set(reduce(add, [*parts, total.value]))
            k.store(by_row, i, 1 / reduce_lanes("add", total.value))
        with k.range(count, "row") as i:
            scale, row = k.let(by_row[i]), at(self.weights, i)
            for column, mask in k.vectors(self.length, lanes):
                given: dict[Tensor, PrimExpr] = {
                    self.softmax: k.let(scores.vector([i, column], lanes) * scale)
                }
                k.store(
                    scores,
                    [i, column],
                    k.vector(self.weights, [*row, column], lanes, mask, given=given),
                )

    def write(self, batch: Indices, block: Size, blocks: Size) -> None:
        k, lanes, first, second = self.k, self.lanes, self.first, self.second
        logits = self.softmax.structure.data
        lead: dict[Tensor, Indices] = {
            t: broadcast_indices(t.shape[:-2], batch, self.batch)
            for t in (self.weights, self.values)
        }
        lead[logits] = self._batch_in(self.softmax, self.weights, lead[self.weights])
        inner = self._batch_in(self.scores, logits, lead[logits])
        for operand in (self.queries, self.keys):
            lead[operand] = broadcast_indices(operand.shape[:-2], inner, self.scores.shape[:-2])
        keys, values = (
            self._pack(self.keys, lead[self.keys], first),
            self._pack(self.values, lead[self.values], second),
        )
        queries = k.allocate(
            "float32", [self.height, ceil_div(self.depth, lanes) * lanes], "queries"
        )
        # One vector more than whole panels keeps the rows apart in the cache's sets.
        scores = k.allocate("float32", [self.height, first.panels * first.width + lanes], "scores")
        results = k.allocate("float32", [self.height, second.width], "results")
        with k.part_of(self.tiles, block, blocks, "tile") as tile:
            top = tile * self.height
            count = k.size(minimum(self.rows - top, self.height), "rows")

            def at(tensor: Tensor, i: Size) -> Indices:
                return [*lead[tensor], k.clamped(top + i, tensor.shape[-2])]

            with k.range(self.height, "row") as i:
                row = at(self.queries, i)
                for column, mask in k.vectors(self.depth, lanes):
                    k.store(
                        queries, [i, column], k.vector(self.queries, [*row, column], lanes, mask)
                    )
            rows = [k.view(queries, [i, 0]) for i in range(self.height)]
            with k.range(first.panels, "panel") as panel:
                totals = multiply(k, first, rows, [(self.depth, 1)], k.view(keys, [panel, 0, 0]))
                store_totals(k, k.view(scores, panel * first.width, *scores.shape), totals)
            self._normalize(scores, count, at)
            rows = [k.view(scores, [k.clamped(i, count), 0]) for i in range(self.height)]
            with k.range(second.panels, "panel") as panel:
                store_totals(
                    k,
                    results,
                    multiply(k, second, rows, [(self.length, 1)], k.view(values, [panel, 0, 0])),
                )
                start = panel * second.vectors
                stop = minimum(start + second.vectors, ceil_div(second.columns, lanes))
                with k.range(count, "row") as i:
                    for column, mask in k.vectors(second.columns, lanes, start, stop):
                        value = results.vector([i, column - start * lanes], lanes)
                        self.epilogue.store(
                            [*batch, k.let(top + i, "row", self.rows), column], value, mask
                        )


def attend(k: Kernel, scores: Computed, softmax: Computed, epilogue: Epilogue) -> None:
    """The epilogue's anchor is the second product."""
    writer = _Attention(k, scores, softmax, epilogue)
    heads, tiles = product(writer.batch), writer.tiles
    wanted = ceil_div(TASKS_PER_CORE * k.target.num_cores, maximum(heads, 1))
    blocks = k.size(maximum(minimum(wanted, tiles // MIN_TILES), 1), "blocks")
    cycles = product([heads, tiles + 1, writer.length + 16, writer.depth])
    with k.tasks([*writer.batch, blocks], cycles) as (*batch, block):
        writer.write(batch, block, blocks)
