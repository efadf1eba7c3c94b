"""Matrix products and direct convolutions, as tiles over packed panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from tvm.ir.arith import ceil_div, linear_in, product, same, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, minimum
from tvm.te.tensor import Axis, Tensor, compute
from tvm.tir.stmt import Buffer
from tvm.topi.convolution import Convolution
from tvm.topi.cpu.kernel import Epilogue, Kernel
from tvm.topi.cpu.tile import FLOAT_BYTES, Prefetch, Tiling, estimate, multiply
from tvm.topi.elementwise import broadcast_indices
from tvm.topi.matmul import MatrixProduct

Indices = Sequence[Size]
TASKS_PER_CORE = 6
import os

TUNE = lambda name, default: float(os.environ.get(name, default))


@attrs.frozen
class Problem:
    """For each batch index, A[rows, depth] times b[depth, columns]."""

    batch: Indices
    rows: Indices
    a: Buffer
    a_position: Callable[[Indices, Indices, Indices], Size]  # Of batch, row and depth indices.
    b: Tensor  # Axes that broadcast to the batch, then depth, then columns.
    depth_rank: int
    destination: Callable[[Indices, Indices, Size], Indices]  # Of batch, row and column indices.

    @property
    def depth(self) -> Indices:
        return self.b.shape[-1 - self.depth_rank : -1]

    def depth_loops(self) -> list[tuple[Size, Size]]:
        """The (extent, stride) of each summed axis, with neighbours joined where A is contiguous."""
        axes = [Axis("r", extent) for extent in self.depth]
        position = self.a_position([0] * len(self.batch), [0] * len(self.rows), axes)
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
    depth_bytes = estimate(product(problem.depth)) * FLOAT_BYTES
    tiles, batch = estimate(tiling.tiles), estimate(product(problem.batch))
    b_fits = depth_bytes * estimate(tiling.columns) <= k.target.cache_bytes * TUNE("BFIT", 0.5)
    if b_fits and tiles * batch >= TASKS_PER_CORE * k.target.num_cores:
        return 1, True
    most = max(
        int(k.target.cache_bytes * TUNE("AFIT", 0.5)) // (depth_bytes * tiling.height),
        int(TUNE("MINT", 8)),
    )
    wanted = -(-TASKS_PER_CORE * k.target.num_cores // (batch * estimate(tiling.panels)))
    blocks = min(max(-(-tiles // min(most, 32)), wanted), tiles)
    return -(-tiles // blocks), False


def _finish_tile(
    k: Kernel,
    tiling: Tiling,
    epilogue: Epilogue,
    totals: list[list[PrimExpr]],
    panel: Size,
    place: Callable[[Size], Callable[[Size], Indices]],
) -> None:
    """Pass a tile to the epilogue: from registers if that is little code, else in a loop."""
    lanes, columns = tiling.lanes, tiling.columns
    is_whole = same(columns % tiling.width, 0) or panel < columns // tiling.width
    for direct in k.cases(not epilogue.is_costly and is_whole):
        if direct:
            whole = k.let(panel, "panel", columns // tiling.width)
            for i, row in enumerate(totals):
                at = place(i)
                for j, total in enumerate(row):
                    epilogue.store(at(whole * tiling.width + j * lanes), total)
            continue
        spilled = k.allocate("float32", [len(totals), tiling.width], "tile")
        for i, row in enumerate(totals):
            for j, total in enumerate(row):
                k.store(spilled, [i, j * lanes], total)
        first = panel * tiling.vectors
        with k.range(len(totals), "row") as offset:
            at = place(offset)
            stop = minimum(first + tiling.vectors, ceil_div(columns, lanes))
            for column, mask in k.vectors(columns, lanes, first, stop):
                epilogue.store(
                    at(column), spilled.vector([offset, column - first * lanes], lanes), mask
                )


def _contract(k: Kernel, problem: Problem, epilogue: Epilogue) -> None:
    tiling = Tiling.choose(product(problem.rows), problem.b.shape[-1], k.target)
    packed = k.materialize(tiling.pack(problem.b, problem.depth_rank))
    b_batch = problem.b.shape[: -1 - problem.depth_rank]
    steps, loops = product(problem.depth), problem.depth_loops()
    block, all_panels = _blocking(k, problem, tiling)
    grid = [*problem.batch, ceil_div(tiling.tiles, block), 1 if all_panels else tiling.panels]
    cycles = product([*problem.batch, tiling.tiles, tiling.panels, steps + 8, tiling.height])
    with (
        k.tasks(grid, cycles) as (*batch, row_block, first_panel),
        k.range(minimum(tiling.tiles - row_block * block, block), "tile") as tile,
    ):
        for first_row, height in tiling.heights(k, row_block * block + tile):

            def row_indices(offset: Size, first: Size = first_row) -> Indices:
                return unravel(tiling.row(k, first, offset), problem.rows)

            def place(offset: Size) -> Callable[[Size], Indices]:
                row = row_indices(offset)
                return lambda column: problem.destination(batch, row, column)

            origin = [0] * problem.depth_rank
            rows = [
                k.view(problem.a, problem.a_position(batch, row_indices(i), origin))
                for i in range(height)
            ]
            with k.range(
                first_panel + (tiling.panels if all_panels else 1), "panel", start=first_panel
            ) as panel:
                b = k.view(
                    packed, [*broadcast_indices(b_batch, batch, problem.batch), panel, *origin, 0]
                )
                upcoming = k.view(b, steps * tiling.width)
                prefetch = (
                    None
                    if all_panels
                    else Prefetch.share(k, upcoming, tile, block, steps, tiling.width)
                )
                totals = multiply(k, tiling, rows, loops, b, prefetch)
                _finish_tile(k, tiling, epilogue, totals, panel, place)


def matrix_product(k: Kernel, operands: MatrixProduct, epilogue: Epilogue) -> None:
    """When all of A meets the same matrix, its leading axes are just more rows."""
    a, b, leading = k.strided(operands.a), operands.b, epilogue.anchor.shape[:-1]
    split = 0 if all(size == 1 for size in b.shape[:-2]) else len(leading) - 1
    if not split and b.ndim > 2:
        b = compute(b.shape[-2:], lambda r, n: operands.b[*[0] * (operands.b.ndim - 2), r, n])

    def a_position(batch: Indices, row: Indices, depth: Indices) -> Size:
        return a.position(
            [*broadcast_indices(operands.a.shape[:-1], [*batch, *row], leading), *depth]
        )

    problem = Problem(
        leading[:split],
        leading[split:],
        a.memory,
        a_position,
        b,
        1,
        lambda batch, row, n: [*batch, *row, n],
    )
    _contract(k, problem, epilogue)


def direct_convolution(k: Kernel, conv: Convolution, epilogue: Epilogue) -> None:
    """A row is an output pixel, and reads its window straight from the padded input."""
    data = k.strided(conv.padded, linear_axes=len(conv.window) + 1)
    *taps, depth, outputs = conv.weight.shape
    columns = simplify(outputs // conv.groups)
    b = compute(
        [conv.groups, *taps, depth, columns],
        lambda g, *i: conv.weight[*i[:-1], g * columns + i[-1]],
    )

    def a_position(group: Indices, pixel: Indices, tap: Indices) -> Size:
        point = [
            axis.source(x, t) + axis.before
            for axis, x, t in zip(conv.window, pixel[1:], tap, strict=False)
        ]
        return data.position([pixel[0], *point, group[0] * depth + tap[-1]])

    problem = Problem(
        [conv.groups],
        epilogue.anchor.shape[:-1],
        data.memory,
        a_position,
        b,
        len(taps) + 1,
        lambda group, pixel, n: [*pixel, group[0] * columns + n],
    )
    _contract(k, problem, epilogue)
