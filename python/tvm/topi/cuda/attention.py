"""Two matrix products with a softmax between them, as one kernel that never stores the scores.

Keys are taken a few at a time, and the totals so far are scaled down whenever a larger score turns
up. If the weights are more than the softmax itself, a first pass finds each row's peak and sum.

Rows and columns are counted as in the last product. An operand that turns out to have only one is
read there each time, which is how it broadcasts.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.intrinsics import function, min_value, ramp, reduce_lanes
from tvm.ir.scalar import (
    Apply,
    Operand,
    PrimExpr,
    Size,
    Var,
    all_of,
    cast,
    const,
    if_then_else,
    itemsize,
    lanewise,
    minimum,
    select,
    splat,
)
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import across_lanes, combine, powers
from tvm.te.tensor import Axis, Computed, Tensor, compute, inline, reads
from tvm.tir.builder import Local
from tvm.tir.stmt import Let
from tvm.topi.cuda.epilogue import Epilogue, Spot
from tvm.topi.cuda.kernel import Indices, Kernel, dividing, lanes_of
from tvm.topi.cuda.problems import tensor_core_operands
from tvm.topi.cuda.tasks import power_of_two
from tvm.topi.cuda.tiles import PANEL_BYTES, ByThreads, ByWarps, Product, Shape, Tile
from tvm.topi.elementwise import broadcast_indices
from tvm.topi.estimates import estimate

MAX_WIDTH = 128  # Of a head.
MAX_LONE_QUERIES = 4
MAX_KEYS = 8  # That a thread has on their way at once, for a lone query.
LOWEST = min_value("float32")


def _uncast(value: PrimExpr) -> PrimExpr:
    return _uncast(value.args[0]) if isinstance(value, Apply) and value.op == "cast" else value


def _clamped(index: Size, size: Size) -> Size:
    return simplify(minimum(index, size - 1))


def _exp(x: PrimExpr) -> PrimExpr:
    return function("exp", x)


def _base(peak: PrimExpr) -> PrimExpr:
    """What to subtract from scores. If all so far are hidden, they have to stay so."""
    return select(peak == LOWEST, 0.0, peak)


class _Attention:
    def __init__(self, k: Kernel, scores: Computed, softmax: Computed, epilogue: Epilogue) -> None:
        self.k, self.scores, self.softmax, self.epilogue = k, scores, softmax, epilogue
        self.logits, self.weights = softmax.structure.data, epilogue.anchor.structure.a
        operands = scores.structure.a, scores.structure.b, epilogue.anchor.structure.b
        *self.batch, self.rows, self.width = epilogue.anchor.shape
        self.length, self.depth = self.weights.shape[-1], operands[0].shape[-1]
        stored = {self._stored_type(each) for each in operands}
        # Weights are rounded to 16 bits only if the model rounds them, or their sums, itself.
        narrow = min(stored)
        is_narrow = len(stored) == 1 and narrow in (self.weights.dtype, epilogue.output.dtype)
        is_narrow &= itemsize(narrow) == 2 and bool(
            tensor_core_operands(narrow, narrow, "float32", k.gpu)
        )
        self.dtype = narrow if is_narrow else "float32"
        self.queries, self.keys, self.values = map(self._narrowed, operands)
        given = Var("weight", softmax.dtype)
        sample = k.element(
            self.weights, [Axis("i", n) for n in self.weights.shape], {softmax: given}
        )
        self.is_linear = _uncast(sample) is given

    def _stored_type(self, operand: Tensor) -> str:
        match self.k.element(operand, [Axis("i", size) for size in operand.shape]):
            case Apply("cast", (x,)) if operand.dtype == "float32" and "float16" in x.dtype:
                return x.dtype
        return operand.dtype

    def _narrowed(self, operand: Tensor) -> Tensor:
        def element(*i: Size) -> PrimExpr:
            value = inline(operand[i], self.k.buffers)
            if (
                isinstance(value, Apply)
                and value.op == "cast"
                and value.args[0].dtype == self.dtype
            ):
                return value.args[0]
            return cast(value, self.dtype)

        return compute(operand.shape, element, operand.name)

    def _batch_in(self, source: Tensor, user: Tensor, batch: Indices) -> Indices:
        """The leading indices at which `user` reads `source`."""
        row = [Axis("i", size) for size in user.shape[-2:]]
        element = inline(user[[*batch, *row]], self.k.buffers.keys() | {source})
        return next(read.args[:-2] for read in reads(element) if read.detail is source)

    def enter(self, batch: Indices) -> None:
        lead: dict[Tensor, Indices] = {
            t: broadcast_indices(t.shape[:-2], batch, self.batch)
            for t in (self.weights, self.values)
        }
        lead[self.logits] = self._batch_in(self.softmax, self.weights, lead[self.weights])
        inner = self._batch_in(self.scores, self.logits, lead[self.logits])
        for operand in (self.queries, self.keys):
            lead[operand] = broadcast_indices(operand.shape[:-2], inner, self.scores.shape[:-2])
        self.lead = lead

    def chunk(self, tensor: Tensor, row: Size, start: Size, exists: Operand = True) -> PrimExpr:
        """Of a query, a key or a value. Beyond its end, there are zeros."""
        lanes, axis = lanes_of(self.dtype), -2 if tensor is self.keys else -1
        size, row = tensor.shape[axis], _clamped(row, tensor.shape[-3 - axis])
        mask = None if dividing(lanes, size) == lanes else ramp(start, 1, lanes) < size
        place = [*self.lead[tensor], *[row, start][:: 2 * axis + 3]]
        vector = self.k.vector(tensor, place, lanes, mask, axis)
        zero = const(0, self.dtype)
        vector = vector if mask is None else select(mask, vector, zero)
        return if_then_else(all_of(exists, proves(start < size) or start < size), vector, zero)

    def along_keys(
        self, tensor: Tensor, row: Size, key: Size, source: Tensor, given: PrimExpr, fill: PrimExpr
    ) -> PrimExpr:
        """A vector of the logits or the weights, from that of their `source`."""
        spot = Spot.at(0, key, given.lanes, 1, self.length)
        place = [*self.lead[tensor], _clamped(row, tensor.shape[-2]), spot.column]
        vector = self.k.vector(
            tensor, place, given.lanes, spot.mask, given={source: cast(given, source.dtype)}
        )
        return select(
            spot.exists if spot.mask is None else spot.mask, cast(vector, "float32"), fill
        )

    def reciprocal(self, total: PrimExpr) -> PrimExpr:
        return self.k.let(select(self.length == 0, 0.0, 1 / total))


class _ByTiles:
    """A warp has some queries, and all the keys."""

    def __init__(self, given: _Attention) -> None:
        self.k, self.given, gpu = given.k, given, given.k.gpu
        self.lanes, self.per_panel = lanes_of(given.dtype), PANEL_BYTES // itemsize(given.dtype)
        self.kind: type[Product] = ByThreads if given.dtype == "float32" else ByWarps
        self.key_panels, self.value_panels = (
            math.ceil(int(n) / self.per_panel) for n in (given.depth, given.width)
        )
        is_small = estimate(product([*given.batch, ceil_div(given.rows, 64)])) < gpu.multiprocessors
        heights = [16] if self.kind is ByWarps else [4] if is_small else [16, 4]
        lengths = [keys for keys in (64, 32) if keys >= self.per_panel]
        for self.warp_rows, self.keys, self.stages in itertools.product(heights, lengths, (2, 1)):
            self.rows = 4 * self.warp_rows
            self.stage_bytes = self.keys * (self.key_panels + self.value_panels) * PANEL_BYTES
            own = self.key_panels + self.keys // self.per_panel
            self.own_bytes = math.ceil(self.rows * own / 8) * 8 * PANEL_BYTES
            self.shared_bytes = self.own_bytes + self.stages * self.stage_bytes
            if self.shared_bytes <= gpu.shared_bytes:
                break

    def write(self) -> None:
        k, given, dtype = self.k, self.given, self.given.dtype
        extents, self.threads = [*given.batch, ceil_div(given.rows, self.rows)], 4 * WARP
        with k.grid(product(extents), self.threads) as (block, self.thread):
            places = zip(unravel(block, extents), extents, strict=True)
            *batch, tile = (k.let(index, "i", size) for index, size in places)
            given.enter(batch)
            self.top = tile * self.rows
            self.memory = k.allocate("uint8", [self.shared_bytes], "tiles", "shared")
            self.queries = Tile(self.memory, 0, dtype, self.rows)
            self.weights = Tile(
                self.memory, self.rows * self.key_panels * PANEL_BYTES, dtype, self.rows
            )
            self._fill(
                self.queries,
                self.key_panels,
                lambda r, c: given.chunk(given.queries, self.top + r, c),
            )
            unit = 32 if self.kind is ByThreads else 16
            self.scores, self.results = (
                self.kind(
                    k,
                    Shape(self.rows, columns, self.warp_rows, columns),
                    self.thread,
                    f"{dtype}_{dtype}",
                    "float32",
                    by_rows,
                )
                for columns, by_rows in (
                    (self.keys, False),
                    (math.ceil(int(given.width) / unit) * unit, True),
                )
            )
            self.results.clear()
            self.peaks, self.sums = (
                [k.local(x) for _ in range(self.scores.height)] for x in (LOWEST, const(0.0))
            )
            scales = self._weigh()
            vectors = []
            for j, column in enumerate(self.results.columns()):
                for i, scale in enumerate(scales):
                    spot = Spot.at(
                        self.top + self.results.row(i),
                        column,
                        self.results.lanes,
                        given.rows,
                        given.width,
                    )
                    vectors.append(
                        ([*batch, spot.row, spot.column], self.results.vector(i, j) * scale, spot)
                    )
            given.epilogue.store(vectors)

    def _fill(self, tile: Tile, panels: int, source: Callable[[Size, Size], PrimExpr]) -> None:
        tile.fill(self.k, self.thread, self.threads, panels, source)

    def _tiles(self, step: Size) -> tuple[Tile, Tile]:
        start = simplify(self.own_bytes + step % self.stages * self.stage_bytes)
        second = start + self.keys * self.key_panels * PANEL_BYTES
        return Tile(self.memory, start, self.given.dtype, self.keys), Tile(
            self.memory, second, self.given.dtype, self.keys
        )

    def _copy(self, step: Size, with_values: bool) -> None:
        given, first, (keys, values) = self.given, step * self.keys, self._tiles(step)
        with self.k.if_(first < given.length):
            self._fill(
                keys,
                self.key_panels,
                lambda r, c: given.chunk(given.keys, first + self.scores.column_in_row(r), c),
            )
            if with_values:
                self._fill(
                    values,
                    self.value_panels,
                    lambda r, c: given.chunk(given.values, first + r, c, first + r < given.length),
                )
        self.k.instruction("copy_commit")

    def _steps(self, with_values: bool) -> Iterator[tuple[Size, list[list[PrimExpr]]]]:
        """A loop over the keys, with the logits of each row. Afterwards, they are multiplied."""
        k, given, scores = self.k, self.given, self.scores
        for step in k.unrolled(self.stages, "step"):
            self._copy(step, with_values)
        with k.rolled(ceil_div(given.length, self.keys), 1, "step") as step:
            first, (keys, values) = step * self.keys, self._tiles(step)
            logits = [
                [
                    given.along_keys(
                        given.logits,
                        self.top + scores.row(i),
                        first + column,
                        given.scores,
                        scores.vector(i, j),
                        LOWEST,
                    )
                    for j, column in enumerate(scores.columns())
                ]
                for i in range(scores.height)
            ]
            k.fetch(vector for row in logits for vector in row)
            k.instruction(f"copy_wait<{self.stages - 1}>")
            k.barrier()
            scores.clear()
            scores.add(self.queries, keys, 2 * math.ceil(int(given.depth) / self.lanes / 2))
            yield first, [list(map(k.let, row)) for row in logits]
            if with_values:
                k.instruction("__syncwarp")
                self.results.add(self.weights, values, self.keys // self.lanes)
            k.barrier()
            self._copy(step + self.stages, with_values)

    def _keep(self, i: int, j: int, weights: PrimExpr) -> None:
        chunk = self.weights.chunk(self.scores.row(i), self.scores.columns()[j] // self.lanes)
        self.k.store(chunk, 0, weights)

    def _weigh(self) -> list[PrimExpr]:
        """Add up the weighted values. Gives what each row still has to be multiplied by."""
        k, given, sharers = self.k, self.given, self.scores.row_lanes
        for _, logits in self._steps(given.is_linear):
            for i, (row, peak, total) in enumerate(zip(logits, self.peaks, self.sums, strict=True)):
                terms, shrink = _advance(given, peak, total, row, sharers)
                if given.is_linear:
                    self.results.scale(i, shrink)
                    for j, vector in enumerate(terms):
                        self._keep(i, j, vector)
        scales = [
            given.reciprocal(across_lanes(k, "add", each.value, sharers)) for each in self.sums
        ]
        if given.is_linear:
            return scales
        for first, logits in self._steps(with_values=True):
            for i, row in enumerate(logits):
                for j, (column, vector) in enumerate(zip(self.scores.columns(), row, strict=True)):
                    share = k.let(_exp(vector - _base(self.peaks[i].value)) * scales[i])
                    place = self.top + self.scores.row(i), first + column
                    self._keep(
                        i,
                        j,
                        given.along_keys(given.weights, *place, given.softmax, share, const(0.0)),
                    )
        return [const(1.0)] * len(scales)


def _advance(
    given: _Attention, peak: Local, total: Local, logits: list[PrimExpr], sharers: tuple[int, ...]
) -> tuple[list[PrimExpr], PrimExpr]:
    """Take more logits of a row in: their terms, and what the earlier ones are multiplied by."""
    k, old = given.k, given.k.let(peak.value)
    highest = old
    for vector in logits:  # A NaN need not win here: it reaches the sum anyway.
        highest = lanewise("larger", (highest, reduce_lanes("larger", vector)), "float32")
    peak.set(across_lanes(k, "larger", highest, sharers))
    base = k.let(_base(peak.value))
    terms, shrink = (
        [k.let(_exp(vector - base)) for vector in logits],
        k.let(_exp(old - base)),
    )
    total.set(sum((reduce_lanes("add", each) for each in terms), total.value * shrink))
    return terms, shrink


def _by_queries(given: _Attention) -> None:
    """A block has one query. A few lanes share each key, and the block combines their results."""
    k, lanes, extents = given.k, lanes_of(given.dtype), [*given.batch, given.rows]
    sharers = power_of_two(math.ceil(max(int(given.depth), int(given.width)) / lanes))
    threads = 256 if estimate(product(extents)) < 2 * k.gpu.multiprocessors else 128
    groups = threads // sharers
    needed = math.ceil(estimate(given.length) / groups)
    count = math.ceil(needed / math.ceil(needed / MAX_KEYS))
    with k.grid(product(extents), threads) as (block, thread):
        places = zip(unravel(block, extents), extents, strict=True)
        *batch, row = (k.let(index, "i", size) for index, size in places)
        given.enter(batch)
        start = thread % sharers * lanes
        query = k.let(cast(given.chunk(given.queries, row, start), "float32"))
        peak, total, result = (
            k.local(LOWEST),
            k.local(const(0.0)),
            k.local(splat(const(0.0), lanes)),
        )
        with k.rolled(ceil_div(given.length, groups * count), 1, "step") as step:
            keys = [simplify((step * count + n) * groups + thread // sharers) for n in range(count)]
            chunks = [
                [given.chunk(each, key, start) for key in keys]
                for each in (given.keys, given.values)
            ]
            dots = [Var("score", "float32") for _ in keys]
            logits = [
                given.along_keys(given.logits, row, key, given.scores, dot, LOWEST)
                for key, dot in zip(keys, dots, strict=True)
            ]
            k.fetch([*chunks[0], *chunks[1], *logits])
            for dot, chunk in zip(dots, chunks[0], strict=True):
                mine = reduce_lanes("add", query * cast(chunk, "float32"))
                k.emit(Let(dot, across_lanes(k, "add", mine, powers(1, sharers))))
            terms, shrink = _advance(given, peak, total, list(map(k.let, logits)), ())
            weighted = (
                select(key < given.length, term * cast(value, "float32"), 0.0)
                for key, term, value in zip(keys, terms, chunks[1], strict=True)
            )
            result.set(sum(weighted, result.value * shrink))
        highest = combine(k, "larger", peak.value, thread, threads, threads, sharers)
        shrink = k.let(_exp(peak.value - _base(highest)))
        scale = given.reciprocal(
            combine(k, "add", total.value * shrink, thread, threads, threads, sharers)
        )
        whole = combine(k, "add", result.value * shrink, thread, threads, threads, sharers)
        spot = Spot.at(row, start, lanes, given.rows, given.width).only_if(thread < sharers)
        given.epilogue.store([([*batch, row, spot.column], k.let(whole * scale), spot)])


def _suits(k: Kernel, scores: Computed, anchor: Computed) -> bool:
    sizes = scores.structure.a.shape[-1], anchor.shape[-1]
    operands = scores.structure.a, scores.structure.b, anchor.structure.b
    are_plain = all(each in k.buffers or k.is_map(each) for each in operands)
    return (
        are_plain
        and all(isinstance(n, int) and 0 < n <= MAX_WIDTH for n in sizes)
        and anchor.dtype == "float32"
    )


def attend(k: Kernel, scores: Computed, softmax: Computed, epilogue: Epilogue) -> bool:
    """Whether it has written the kernel. The epilogue's anchor is the second product."""
    if not _suits(k, scores, epilogue.anchor):
        return False
    given = _Attention(k, scores, softmax, epilogue)
    if given.is_linear and proves(given.rows <= MAX_LONE_QUERIES):
        _by_queries(given)
    elif (tiles := _ByTiles(given)).shared_bytes <= k.gpu.shared_bytes:
        tiles.write()
    else:
        return False
    return True
