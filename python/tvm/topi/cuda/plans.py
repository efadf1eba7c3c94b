"""How a product is cut into tiles: the candidates, and a model of the time that each takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import ceil_div, product, proves, simplify
from tvm.ir.scalar import Size, itemsize, maximum, minimum
from tvm.target.nvidia.gpu import Gpu
from tvm.topi.choices import decide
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
TUNED_PLANS = 12  # How many of the model's best are worth measuring.
SPLITS = (1, 2, 3, 4, 6, 8)
REGISTERS, RESERVED_BYTES = 1 << 16, 1024
SHAPES: dict[type[Product], list[Shape]] = {
    ByThreads: [
        *(
            Shape(128, 128, 32, 128),
            Shape(128, 128, 32, 64),
            Shape(128, 64, 32, 64),
            Shape(64, 64, 32, 32),
        ),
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
# The times below are in cycles of one multiprocessor.
RESULTS_PER_CYCLE = {ByThreads: 3.5, ByWarps: 19, ByWarpGroups: 30}  # Each over a panel.
COPY_RATE = 44  # Bytes from the level 2 cache.
LATENCY, TURN = 900, 120  # Of a copy, and of the waits around a panel's product.
BLOCK, PEER = 200, 100  # To start a block, and to read from another.
CLUSTER_SUM, SEPARATE_SUM = 1200, 4000


@attrs.frozen
class Plan:
    """`split` blocks share a sum, `cluster` of them directly. `resident` fit a multiprocessor."""

    product: type[Product]
    shape: Shape
    stages: int
    split: int
    cluster: int
    resident: int

    @property
    def name(self) -> str:
        tile = f"{self.product.__name__} {self.shape.rows}x{self.shape.columns}/{self.shape.slices}"
        return f"{tile}, {self.stages} stages, split {self.split}"

    def shared_bytes(self, total_bytes: int) -> int:
        shape = self.shape
        sums = shape.slices * shape.rows * (shape.columns + SUM_LANES) * total_bytes
        tiles = self.stages * (shape.rows + shape.columns) * PANEL_BYTES
        return math.ceil(max(tiles, sums * (shape.slices * self.cluster > 1)) / 1024) * 1024

    def lookahead(self, panels: Size) -> tuple[int, int]:
        """How many panels are being copied, and how many multiplied, while one is waited for."""
        is_resident = proves(panels <= self.stages)
        pending = int(self.product.is_asynchronous and (self.stages > 3 or is_resident))
        return self.stages if is_resident else self.stages - 1 - pending, pending

    @property
    def _busy(self) -> float:
        """For one panel: the arithmetic, or else the traffic through shared memory."""
        shape, edges = self.shape, self.shape.rows + self.shape.columns
        area, readers = shape.rows * shape.columns, 4 if self.product.is_asynchronous else 1
        height = shape.warp_rows * readers
        lines = area // (height * shape.warp_columns) * (height + shape.warp_columns)
        lines *= 3 if self.product is ByThreads else 1
        arithmetic = area / RESULTS_PER_CYCLE[self.product]
        return max(arithmetic, lines + edges, edges * PANEL_BYTES / COPY_RATE)

    def cycles(self, problem: Problem, gpu: Gpu) -> Size:
        """A multiprocessor is either kept busy by its blocks, or waits for each in turn."""
        shape, busy = self.shape, round(self._busy)
        tiles = ceil_div(problem.rows, shape.rows) * ceil_div(problem.columns, shape.columns)
        turns = ceil_div(product([*problem.batch, tiles, self.split]), gpu.multiprocessors)
        panels = ceil_div(problem.depth, CHUNKS * lanes_of(problem.dtypes[0]) * self.split)
        ahead, pending = self.lookahead(panels)
        ending = shape.rows * shape.columns * (problem.epilogue_work + 12) // (128 * self.cluster)
        if shape.slices * self.cluster > 1:
            ending += shape.rows * shape.columns * shape.slices // 12
        ending += BLOCK + PEER * (self.cluster - 1)
        joining = (self.split > 1) * (CLUSTER_SUM if self.cluster > 1 else SEPARATE_SUM)
        step = max(busy + TURN * (2 - pending) // 2, LATENCY // ahead)
        alone = ceil_div(turns, self.resident) * (2 * LATENCY + panels * step + ending + joining)
        together = turns * (panels * busy + ending)
        return simplify(maximum(alone, together) + minimum(alone, together) // 4)


def candidates(problem: Problem, total: str, gpu: Gpu) -> Iterator[Plan]:
    kinds: list[type[Product]] = [ByWarps if problem.operands else ByThreads]
    kinds += [ByWarpGroups] * (gpu.has_wgmma and "float16" in problem.operands)
    panels = ceil_div(problem.depth, CHUNKS * lanes_of(problem.dtypes[0]))
    for kind in kinds:
        for shape in SHAPES[kind]:
            held = shape.warp_rows * shape.warp_columns // 32 * itemsize(total) // 4
            registers = (168 if kind is ByThreads else 128) if held >= 32 else 96
            registers = 255 if held > 64 else registers
            if shape.threads > gpu.max_threads or (itemsize(total) > 4 and held > 32):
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


def _ranked(options: Sequence[Plan], problem: Problem, gpu: Gpu, guess: Guess) -> list[Plan]:
    sizes = product(problem.batch), problem.rows, problem.columns, problem.depth
    count, rows, columns, depth = (estimate(size, guess) for size in sizes)
    guessed = attrs.evolve(problem, batch=[count], rows=rows, columns=columns, depth=depth)
    return sorted(options, key=lambda plan: (plan.cycles(guessed, gpu), -plan.stages))


def choose(problem: Problem, total: str, gpu: Gpu) -> list[Plan]:
    """The best plan or, if sizes are unknown, the best for small ones and for large ones."""
    if not (options := list(candidates(problem, total, gpu))):
        limits = f"{gpu.max_threads} threads and {gpu.shared_bytes} bytes of shared memory"
        raise ScheduleError(f"no tile of a matrix product fits a block of {limits}")
    small, large = (_ranked(options, problem, gpu, guess) for guess in (SMALL, LARGE))

    def answers() -> dict[str, list[Plan]]:
        return {x.name: [x] for x in (*small[:TUNED_PLANS], *large[:TUNED_PLANS])}

    return decide("plan", list(dict.fromkeys([small[0], large[0]])), answers)
