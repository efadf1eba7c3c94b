"""How a product is cut into tiles: the candidates, and a model of the time that each takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs

from tvm.ir.arith import ceil_div, product, simplify
from tvm.ir.scalar import Size, itemsize, maximum, minimum
from tvm.target.nvidia.gpu import Gpu
from tvm.topi.cuda.epilogue import FUNCTION_WORK, MANY_TOTALS
from tvm.topi.cuda.kernel import lanes_of
from tvm.topi.cuda.problems import Problem
from tvm.topi.cuda.tiles import (
    CHUNKS,
    PANEL_BYTES,
    ByThreads,
    ByWarpGroups,
    ByWarps,
    Product,
    Shape,
)
from tvm.topi.estimates import LARGE, SMALL, Guess, estimate

SUM_LANES = 4
SPLITS = (1, 2, 3, 4, 6, 8)
REGISTERS, RESERVED_BYTES = 1 << 16, 1024
SHAPES: dict[type[Product], list[Shape]] = {
    ByThreads: [
        *(Shape(128, 128, 32, 64), Shape(128, 64, 32, 64), Shape(64, 64, 32, 32)),
        *(Shape(64, 64, 32, 64, 2), Shape(64, 32, 32, 32, 2), Shape(32, 32, 32, 32, 4)),
        *(Shape(32, 64, 32, 64, 4), Shape(16, 32, 16, 32, 4)),
    ],
    ByWarps: [
        *(Shape(128, 128, 64, 64), Shape(128, 64, 64, 32), Shape(64, 64, 32, 32)),
        *(
            Shape(64, 32, 16, 32),
            Shape(32, 32, 16, 16),
            Shape(32, 64, 16, 32),
            Shape(16, 32, 16, 16, 2),
        ),
    ],
    ByWarpGroups: [
        *(Shape(128, 256, 16, 256), Shape(128, 192, 16, 192), Shape(128, 128, 16, 128)),
        *(
            Shape(128, 64, 16, 64),
            Shape(64, 128, 16, 128),
            Shape(64, 64, 16, 64),
            Shape(64, 32, 16, 32),
        ),
    ],
}
# Cycles of a multiprocessor for each result of a panel, at the peak rate.
PEAK = {ByThreads: 1 / 4, ByWarps: 1 / 16, ByWarpGroups: 1 / 30}
COPY_RATE, LATENCY = 40, 900


@attrs.frozen
class Plan:
    """`split` blocks share a sum, `cluster` of them directly. `resident` fit a multiprocessor."""

    product: type[Product]
    shape: Shape
    stages: int
    split: int
    cluster: int
    resident: int
    reads_early: bool = True

    def shared_bytes(self, total_bytes: int) -> int:
        shape = self.shape
        sums = shape.slices * shape.rows * (shape.columns + SUM_LANES) * total_bytes
        tiles = self.stages * (shape.rows + shape.columns) * PANEL_BYTES
        return math.ceil(max(tiles, sums * (shape.slices * self.cluster > 1)) / 1024) * 1024

    def cycles(self, problem: Problem, gpu: Gpu) -> Size:
        shape = self.shape
        tiles = ceil_div(problem.rows, shape.rows) * ceil_div(problem.columns, shape.columns)
        turns = ceil_div(product([*problem.batch, tiles, self.split]), gpu.multiprocessors)
        panels = ceil_div(problem.depth, CHUNKS * lanes_of(problem.dtypes[0]) * self.split)
        area = shape.rows * shape.columns
        busy = round(
            max(area * PEAK[self.product], (shape.rows + shape.columns) * PANEL_BYTES / COPY_RATE)
        )
        step = maximum(minimum(turns, self.resident) * busy, busy + 100)
        ending = area // 8 + 1200 * (self.split > 1) + 3000 * (self.split > self.cluster)
        return simplify(ceil_div(turns, self.resident) * (panels * step + LATENCY + ending))


def candidates(problem: Problem, total: str, gpu: Gpu) -> Iterator[Plan]:
    kinds: list[type[Product]] = [ByWarps if problem.operands else ByThreads]
    kinds += [ByWarpGroups] * (gpu.has_wgmma and "float16" in problem.operands)
    panels = ceil_div(problem.depth, CHUNKS * lanes_of(problem.dtypes[0]))
    for kind in kinds:
        for shape in SHAPES[kind]:
            held = shape.warp_rows * shape.warp_columns // 32 * itemsize(total) // 4
            registers = min(2 * held if held <= 64 else 255, 255) if kind is not ByThreads else 168
            registers = max(registers, 128 if kind is ByThreads or held >= 32 else 96)
            if held > (64 if kind is ByThreads else 128) or (itemsize(total) > 4 and held > 32):
                continue
            if held > MANY_TOTALS and problem.epilogue_work > FUNCTION_WORK:  # It would spill.
                continue
            for split in (n for n in SPLITS if n == 1 or 2 * n <= estimate(panels)):
                most = ceil_div(panels, split) if isinstance(panels, int) else 8
                for stages in sorted({min(n, int(most)) for n in (2, 3, 4, 6)}):
                    plan = Plan(kind, shape, stages, split, split if gpu.has_clusters else 1, 1)
                    size = plan.shared_bytes(itemsize(total))
                    room = (gpu.shared_bytes + RESERVED_BYTES) // (size + RESERVED_BYTES)
                    if resident := min(room, max(REGISTERS // (registers * shape.threads), 1)):
                        yield attrs.evolve(plan, resident=resident)


def _best(options: Sequence[Plan], problem: Problem, gpu: Gpu, guess: Guess) -> Plan:
    sizes = product(problem.batch), problem.rows, problem.columns, problem.depth
    count, rows, columns, depth = (estimate(size, guess) for size in sizes)
    guessed = attrs.evolve(problem, batch=[count], rows=rows, columns=columns, depth=depth)
    return min(options, key=lambda plan: (plan.cycles(guessed, gpu), -plan.stages))


def choose(problem: Problem, total: str, gpu: Gpu) -> list[Plan]:
    """The best plan or, if sizes are unknown, the best for small ones and for large ones."""
    options = list(candidates(problem, total, gpu))
    return list(dict.fromkeys(_best(options, problem, gpu, guess) for guess in (SMALL, LARGE)))
