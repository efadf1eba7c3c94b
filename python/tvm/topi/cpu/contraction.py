"""Matrix products and direct convolutions, as tiles over packed panels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import attrs

from tvm.ir.arith import ceil_div, linear_in, product, proves, same, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, all_of, any_of, itemsize, maximum, minimum, select
from tvm.te.tensor import Axis, Shape, Tensor, compute
from tvm.tir.stmt import Buffer
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.arithmetic import Arithmetic, in_steps, words
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.estimates import estimate
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, PLAIN, Prefetch, Tiling, multiply, store_totals
from tvm.topi.elementwise import broadcast_indices, cast
from tvm.topi.matmul import MatrixProduct
from tvm.topi.shape import view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

Indices = Sequence[Size]
TASKS_PER_CORE, COARSE_TASKS_PER_CORE = 6, 32
# Tiles in a block. With fewer, rereading B costs more than reading A from beyond level 2.
MIN_BLOCK, MAX_BLOCK = 12, 32
LONG_SUM = 128  # Steps.
STREAM_AHEAD = 1024  # Floats to prefetch ahead in a B that is read just once.


@attrs.frozen
class Problem:
    """For each batch index and group, A[rows, depth] times b[depth, columns].

    The result's indices are those of the batch and the row, and then the groups' columns in turn.
    `b` is encoded for `arithmetic`, and the last axis of the depth counts its steps.
    """

    batch: Indices
    rows: Indices
    a: Buffer
    a_position: Callable[[Indices, Indices], Size]  # Of batch and row indices, and depth indices.
    b: Tensor  # Axes that broadcast to the batch, then the group, the depth and the column.
    depth_rank: int
    group_stride: Size = 0  # In A.
    arithmetic: Arithmetic = PLAIN

    @property
    def groups(self) -> Size:
        return self.b.shape[-2 - self.depth_rank]

    @property
    def depth(self) -> Indices:
        *outer, lines = self.b.shape[-1 - self.depth_rank : -1]
        return [*outer, simplify(lines // self.arithmetic.lines)]

    def depth_loops(self) -> list[tuple[Size, Size]]:
        """The (extent, stride) of each summed axis, joined with the next if A is contiguous."""
        axes = [Axis("r", extent) for extent in self.depth]
        position = self.a_position([0] * len([*self.batch, *self.rows]), axes)
        loops: list[tuple[Size, Size]] = []
        for axis in (axis for axis in axes if axis.length != 1):
            line = linear_in(position, axis)
            assert line is not None
            joins = loops and same(loops[-1][1], axis.length * line[1])
            loops.append((simplify(axis.length * (loops.pop()[0] if joins else 1)), line[1]))
        return loops or [(1, 0)]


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
    most = min(max(room // (depth * tiling.height), MIN_BLOCK), MAX_BLOCK)
    blocks = maximum(
        ceil_div(tiles, most), ceil_div(TASKS_PER_CORE * cores, maximum(batch * panels, 1))
    )
    # Dividing the rows leaves activations with the thread that made them, but each reads all of B.
    by_rows = all_of(batch == 1, depth * columns < rows * (depth + columns), tiles % cores == 0)
    fewest = k.size(blocks, "blocks")
    blocks = minimum(select(by_rows, ceil_div(fewest, cores) * cores, fewest), tiles)
    return k.size(select(takes_all, tiles, blocks), "blocks"), k.size(
        select(takes_all, 1, panels), "runs"
    )


class Contraction:
    """Writes the tiles of a problem. `tiling` may cover just a part of its rows."""

    def __init__(self, k: Kernel, problem: Problem, tiling: Tiling) -> None:
        self.k, self.problem, self.tiling = k, problem, tiling
        self.packed = k.materialize(tiling.pack(problem.b, problem.depth_rank))
        self.steps = product(problem.depth)

    def tile(
        self,
        epilogue: Epilogue,
        batch: Indices,
        tile: Size,
        panels: tuple[Size, Size],
        share: tuple[Size, Size] | None = None,
        origin: Size = 0,
    ) -> None:
        """One tile's rows, counted from row `origin`, against a range of all groups' panels.

        With a `share` of (i, n), it prefetches part i of n of the next panel.
        """
        k, tiling = self.k, self.tiling
        if not self._spills(epilogue):
            for first, height in tiling.heights(k, tile):
                row = partial(self._row, batch, origin, first)
                rows = self._rows(row, height)
                for group, panel in self._panels(panels):
                    totals = self._multiply(rows, batch, group, panel, share)
                    start = group * tiling.columns
                    for is_whole in k.cases(tiling.is_whole(panel)):
                        if is_whole:
                            epilogue.store_tile(totals, row, start + tiling.first_column(k, panel))
                        else:
                            self._store_tail(epilogue, epilogue.spill(totals), height, row, start)
            return
        spilled = k.allocate(epilogue.anchor.dtype, [tiling.height, tiling.width], "tile")
        first = k.let(tiling.first_row(tile), "row", tiling.rows)
        count = k.size(tiling.first_row(tile + 1) - tiling.first_row(tile), "rows")
        row = partial(self._row, batch, origin, first)
        for group, panel in self._panels(panels):
            for _, height in tiling.heights(k, tile):
                store_totals(
                    k, spilled, self._multiply(self._rows(row, height), batch, group, panel, share)
                )
            start = group * tiling.columns
            for is_whole in k.cases(tiling.is_whole(panel)):
                if is_whole:
                    epilogue.store_rows(
                        spilled, tiling.lanes, count, row, start + tiling.first_column(k, panel)
                    )
                else:
                    self._store_tail(epilogue, spilled, count, row, start)

    def _spills(self, epilogue: Epilogue) -> bool:
        """After a long sum, a trip through memory costs nothing, and the code is much shorter."""
        return epilogue.is_costly or not proves(
            self.steps * self.problem.arithmetic.lines < LONG_SUM
        )

    def _row(self, batch: Indices, origin: Size, first: Size, offset: Size) -> Indices:
        row = origin + self.tiling.row(self.k, first, offset)
        return [*batch, *unravel(row, self.problem.rows)]

    def _rows(self, row: Callable[[Size], Indices], height: int) -> list[Buffer]:
        problem, corner = self.problem, [0] * self.problem.depth_rank
        return [self.k.view(problem.a, problem.a_position(row(i), corner)) for i in range(height)]

    def _panels(self, span: tuple[Size, Size]) -> Iterator[Indices]:
        """Loop over groups and their panels."""
        with self.k.range(span[1], "panel", start=span[0]) as turn:
            groups = self.problem.groups
            yield (0, turn) if groups == 1 else unravel(turn, [groups, self.tiling.panels])

    def _multiply(
        self,
        rows: list[Buffer],
        batch: Indices,
        group: Size,
        panel: Size,
        share: tuple[Size, Size] | None,
    ) -> list[list[PrimExpr]]:
        k, problem, tiling = self.k, self.problem, self.tiling
        b_batch = broadcast_indices(
            problem.b.shape[: -2 - problem.depth_rank], batch, problem.batch
        )
        b = k.view(self.packed, [*b_batch, group, panel, *[0] * problem.depth_rank, 0])
        whole = self.steps * tiling.stride
        ahead = simplify(select(tiling.tiles == 1, STREAM_AHEAD, whole))
        prefetch = share and Prefetch.share(k, k.view(b, ahead), *share, self.steps, tiling.stride)
        rows = [k.view(each, group * problem.group_stride) for each in rows]
        return multiply(k, tiling, rows, problem.depth_loops(), b, prefetch)

    def _store_tail(
        self,
        epilogue: Epilogue,
        spilled: Buffer,
        count: Size,
        row: Callable[[Size], Indices],
        start: Size,
    ) -> None:
        """The last panel, which is not whole. The group's columns begin at `start`."""
        k, tiling = self.k, self.tiling
        first = tiling.columns // tiling.width * tiling.vectors
        with k.range(count, "row") as i:
            for column, mask in k.vectors(tiling.columns, tiling.lanes, first):
                value = spilled.vector([i, column - first * tiling.lanes], tiling.lanes)
                epilogue.store([*row(i), start + column], value, mask)


def contract(k: Kernel, problem: Problem, epilogue: Epilogue) -> None:
    rows, columns = product(problem.rows), problem.b.shape[-1]
    tiling = Tiling.choose(rows, columns, k.target, arithmetic=problem.arithmetic)
    writer, (blocks, runs) = Contraction(k, problem, tiling), _blocking(k, problem, tiling)
    panels = simplify(problem.groups * tiling.panels)
    work = writer.steps * problem.arithmetic.lines + 8
    cycles = product([*problem.batch, tiling.tiles, panels, work, tiling.height])
    with k.tasks([*problem.batch, blocks, runs], cycles) as (*batch, block, run):
        if runs == 1 and same(blocks, tiling.tiles):
            writer.tile(epilogue, batch, block, (0, panels))
            return
        first, stop = tiling.block(k, block, blocks)
        sharers = ceil_div(tiling.tiles, blocks) if isinstance(blocks, int) else stop - first
        # There is one run of all the panels, or a run for each.
        span = run, run + (1 if same(runs, panels) else k.size(panels // runs, "length"))
        with k.range(stop, "tile", start=first) as tile:
            share = tile - first, simplify(select(runs == panels, sharers, MAX_BLOCK))
            writer.tile(epilogue, batch, tile, span, share)


def _rows(k: Kernel, a: Tensor, arithmetic: Arithmetic, linear_axes: int = 1) -> Strided:
    """`a` in the type that is multiplied, and with a last axis that holds whole steps."""
    a, group = cast(a, arithmetic.a_dtype), arithmetic.group
    padded = in_steps(a, -1, group)
    if (
        padded is a
        or not isinstance(depth := padded.shape[-1], int)
        or depth * itemsize(a.dtype) > 8
    ):
        return k.strided(padded, linear_axes)
    # So short an axis is copied as one word, which leaves the axis before it to the vector lanes.
    memory = k.materialize(view(words(a, -1, depth), a.shape[:-1]))
    return Strided.of(Buffer(memory.data, a.dtype, padded.shape))


def matrix_problem(k: Kernel, operands: MatrixProduct, shape: Shape) -> Problem:
    """When all of A meets the same matrix, its leading axes are just more rows."""
    b, leading = operands.b, shape[:-1]
    split = 0 if all(size == 1 for size in b.shape[:-2]) else len(leading) - 1
    arithmetic = arithmetics.choose(k, operands.a, b, product(leading[split:]))
    a, b = _rows(k, operands.a, arithmetic), arithmetic.encode(b)
    b = view(b, [*b.shape[: -2 if split else 0], 1, *b.shape[-2:]])

    def a_position(row: Indices, depth: Indices) -> Size:
        start = broadcast_indices(operands.a.shape[:-1], row, leading)
        return a.position([*start, depth[0] * arithmetic.group])

    return Problem(leading[:split], leading[split:], a.memory, a_position, b, 1, 0, arithmetic)


def convolution_problem(k: Kernel, conv: Convolution, shape: Shape) -> Problem:
    """A row is an output pixel, and reads its window straight from the padded input."""
    arithmetic = arithmetics.choose(k, conv.data, conv.weight, product(shape[:-1]))
    *taps, depth, outputs = conv.weight.shape
    image = conv.padded
    if conv.groups != 1 and not same(depth % arithmetic.group, 0):
        # A group's last step reads on into the next, where it meets weights of zero.
        image = pad_constant(image, [*[(0, 0)] * (image.ndim - 1), (0, -depth % arithmetic.group)])
    data = _rows(k, image, arithmetic, linear_axes=len(conv.window) + 1)
    columns = simplify(outputs // conv.groups)
    b = compute(
        [conv.groups, *taps, depth, columns],
        lambda g, *i: conv.weight[*i[:-1], g * columns + i[-1]],
    )

    def a_position(pixel: Indices, tap: Indices) -> Size:
        point = map(WindowAxis.source, conv.window, pixel[1:], tap)
        padded = (x + axis.before for x, axis in zip(point, conv.window, strict=True))
        return data.position([pixel[0], *padded, tap[-1] * arithmetic.group])

    lines = arithmetic.encode(b)
    return Problem([], shape[:-1], data.memory, a_position, lines, len(taps) + 1, depth, arithmetic)
