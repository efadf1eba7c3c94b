"""Matrix products and direct convolutions, as tiles over packed panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import attrs

from tvm.ir.arith import ceil_div, linear_in, product, same, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, itemsize
from tvm.te.tensor import Axis, Shape, Tensor, compute
from tvm.tir.stmt import Buffer
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.arithmetic import Arithmetic, in_steps, words
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, PLAIN, Prefetch, Tiling, estimate, multiply
from tvm.topi.elementwise import broadcast_indices, cast
from tvm.topi.matmul import MatrixProduct
from tvm.topi.shape import view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

Indices = Sequence[Size]
TASKS_PER_CORE, COARSE_TASKS_PER_CORE = 6, 32
# Tiles in a block. With fewer, rereading B costs more than reading A from beyond level 2.
MIN_BLOCK, MAX_BLOCK = 12, 32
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


def _blocking(k: Kernel, problem: Problem, tiling: Tiling) -> tuple[int, bool]:
    """How many tiles a task covers, and whether it takes all panels or only one.

    If B fits in cache, a task is one tile's rows against all of it, and A and the output stream.
    Otherwise a task is one panel against a block of rows that stays in cache, and B streams.
    """
    cores, room = k.target.num_cores, k.target.cache_bytes // 2 // FLOAT_BYTES
    depth = estimate(product(problem.depth)) * problem.arithmetic.lines
    tiles, batch = estimate(tiling.tiles), estimate(product(problem.batch))
    panels = estimate(problem.groups * tiling.panels)
    rows, columns = estimate(tiling.rows), panels * tiling.width
    # Dividing the rows leaves activations with the thread that made them, but each reads all of B.
    by_rows = batch == 1 and depth * columns < rows * (depth + columns) and tiles % cores == 0
    # Whole rows make coarse tasks, so the threads finish unevenly unless there are many.
    is_even = tiles * batch >= COARSE_TASKS_PER_CORE * cores or panels == 1
    shares_lines = problem.groups != 1 and estimate(tiling.columns) % LINE != 0
    if shares_lines or (is_even and depth * columns <= room):
        return 1, True
    most = min(max(room // (depth * tiling.height), MIN_BLOCK), MAX_BLOCK)
    blocks = max(-(-tiles // most), -(-TASKS_PER_CORE * cores // (batch * panels)))
    return -(-tiles // min(blocks + -blocks % cores * by_rows, tiles)), False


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
        k, problem, tiling = self.k, self.problem, self.tiling
        corner = [0] * problem.depth_rank
        b_shape = problem.b.shape[: -2 - problem.depth_rank]
        b_batch = broadcast_indices(b_shape, batch, problem.batch)
        ahead = STREAM_AHEAD if tiling.tiles == 1 else self.steps * tiling.stride
        for first, height in tiling.heights(k, tile):
            row = partial(self._row, batch, origin, first)
            rows = [k.view(problem.a, problem.a_position(row(i), corner)) for i in range(height)]
            with k.range(panels[1], "panel", start=panels[0]) as turn:
                group, panel = (
                    (0, turn)
                    if problem.groups == 1
                    else unravel(turn, [problem.groups, tiling.panels])
                )
                b = k.view(self.packed, [*b_batch, group, panel, *corner, 0])
                prefetch = share and Prefetch.share(
                    k, k.view(b, ahead), *share, self.steps, tiling.stride
                )
                group_rows = [k.view(each, group * problem.group_stride) for each in rows]
                totals = multiply(k, tiling, group_rows, problem.depth_loops(), b, prefetch)
                self._finish(epilogue, totals, row, group * tiling.columns, panel)

    def _row(self, batch: Indices, origin: Size, first: Size, offset: Size) -> Indices:
        row = origin + self.tiling.row(self.k, first, offset)
        return [*batch, *unravel(row, self.problem.rows)]

    def _finish(
        self,
        epilogue: Epilogue,
        totals: list[list[PrimExpr]],
        row: Callable[[Size], Indices],
        base: Size,
        panel: Size,
    ) -> None:
        """`base` is where the group's columns start in the result."""
        k, lanes, columns, width = self.k, self.tiling.lanes, self.tiling.columns, self.tiling.width
        for is_whole in k.cases(same(columns % width, 0) or panel < columns // width):
            if is_whole:
                epilogue.store_tile(
                    totals, row, base + k.let(panel, "panel", columns // width) * width
                )
                continue
            spilled, first = epilogue.spill(totals), columns // width * self.tiling.vectors
            with k.range(len(totals), "row") as i:
                for column, mask in k.vectors(columns, lanes, first):
                    value = spilled.vector([i, column - first * lanes], lanes)
                    epilogue.store([*row(i), base + column], value, mask)


def contract(k: Kernel, problem: Problem, epilogue: Epilogue) -> None:
    rows, columns = product(problem.rows), problem.b.shape[-1]
    tiling = Tiling.choose(rows, columns, k.target, arithmetic=problem.arithmetic)
    writer, (most, all_panels) = Contraction(k, problem, tiling), _blocking(k, problem, tiling)
    blocks, panels = ceil_div(tiling.tiles, most), simplify(problem.groups * tiling.panels)
    work = writer.steps * problem.arithmetic.lines + 8
    cycles = product([*problem.batch, tiling.tiles, panels, work, tiling.height])
    grid = [*problem.batch, blocks, 1 if all_panels else panels]
    with k.tasks(grid, cycles) as (*batch, block, panel):
        if all_panels:
            writer.tile(epilogue, batch, block, (0, panels))
            return
        first, stop = tiling.block(k, block, blocks)
        sharers = most if isinstance(tiling.rows, int) else stop - first
        with k.range(stop, "tile", start=first) as tile:
            writer.tile(epilogue, batch, tile, (panel, panel + 1), (tile - first, sharers))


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
    arithmetic = arithmetics.choose(k, operands.a, b, estimate(product(leading[split:])))
    a, b = _rows(k, operands.a, arithmetic), arithmetic.encode(b)
    b = view(b, [*b.shape[: -2 if split else 0], 1, *b.shape[-2:]])

    def a_position(row: Indices, depth: Indices) -> Size:
        start = broadcast_indices(operands.a.shape[:-1], row, leading)
        return a.position([*start, depth[0] * arithmetic.group])

    return Problem(leading[:split], leading[split:], a.memory, a_position, b, 1, 0, arithmetic)


def convolution_problem(k: Kernel, conv: Convolution, shape: Shape) -> Problem:
    """A row is an output pixel, and reads its window straight from the padded input."""
    arithmetic = arithmetics.choose(k, conv.data, conv.weight, estimate(product(shape[:-1])))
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
