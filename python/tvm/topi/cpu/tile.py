"""The register tile of a matrix product, which every contraction is built from.

A tile is a few rows by a few vectors of totals. Each step broadcasts one element of each row of A,
read where it lies, against one line of a *panel*: a strip of B as wide as the tile, stored in the
order in which it is read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import attrs

from tvm.ir.arith import ceil_div, proves, ravel, same, simplify
from tvm.ir.scalar import PrimExpr, Size, const, itemsize, minimum, splat
from tvm.target.target import Target
from tvm.te.tensor import Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi.choices import decide
from tvm.topi.cpu.arithmetic import Arithmetic
from tvm.topi.estimates import estimate
from tvm.topi.slicing import pad_constant

FLOAT_BYTES = 4
LINE = 16  # Floats in a cache line.
MAX_ROWS = 8  # Each row may need an address register.
EVEN_TILES_PER_CORE = 8  # From here on, a few more tiles are worth equal shares for the threads.
UNROLLED_PRODUCTS = 48  # In one trip of the inner loop: enough to hide the loop's own work.
TUNED_TILES = 4  # How many of the cost model's best are worth measuring.
PLAIN = Arithmetic()


@attrs.frozen
class Tiling:
    """Covers `rows` by `columns`. Tile heights differ by at most one."""

    rows: Size
    columns: Size
    tiles: Size  # How many cover one panel.
    height: int
    vectors: int
    lanes: int
    arithmetic: Arithmetic = PLAIN

    @staticmethod
    def choose(
        rows: Size,
        columns: Size,
        target: Target,
        min_lanes: int = 4,
        arithmetic: Arithmetic = PLAIN,
    ) -> Tiling:
        return Tiling._ranked(rows, columns, target, min_lanes, arithmetic)[0]

    def tuned(self, target: Target) -> Tiling:
        """This tiling, or another that was measured to be faster."""

        def answers() -> dict[str, Tiling]:
            ranked = Tiling._ranked(self.rows, self.columns, target, self.lanes, self.arithmetic)
            others = (each for each in ranked[:TUNED_TILES] if each.vectors != self.vectors)
            return {f"{each.height}x{each.width}": each for each in others}

        return decide("tile", self, answers)

    @staticmethod
    def _ranked(
        rows: Size, columns: Size, target: Target, min_lanes: int, arithmetic: Arithmetic
    ) -> list[Tiling]:
        lanes = target.lanes("float32")
        while lanes > min_lanes and estimate(columns) <= lanes // 2:
            lanes //= 2
        options = []
        for vectors in range(1, 9):
            most = max(min(arithmetic.most_rows(target.registers, vectors), MAX_ROWS), 1)
            tiles = ceil_div(rows, most)
            if isinstance(tiles, int) and tiles >= EVEN_TILES_PER_CORE * target.num_cores:
                tiles += -tiles % target.num_cores
            height = -(-rows // tiles) if isinstance(rows, int) and isinstance(tiles, int) else most
            options.append(Tiling(rows, columns, tiles, height, vectors, lanes, arithmetic))

        def cycles(tiling: Tiling) -> float:
            """With few rows the threads divide the panels, and some may get one more."""
            panels, are_few = (
                estimate(tiling.panels),
                proves(tiling.tiles < EVEN_TILES_PER_CORE * 2),
            )
            idle = -panels % min(target.num_cores, panels) if are_few else 0
            return tiling.cycles_per_row * (1 + idle / panels)

        return sorted(options, key=cycles)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def stride(self) -> int:
        """The elements of a panel that one step reads."""
        return self.width * self.arithmetic.lines

    @property
    def panels(self) -> Size:
        return ceil_div(self.columns, self.width)

    @property
    def cycles_per_row(self) -> float:
        """For one step of all panels."""
        tall, short = (self.arithmetic.step_cycles(self.height - n, self.vectors) for n in (0, 1))
        column = tall / self.height
        if isinstance(self.rows, int) and isinstance(self.tiles, int):
            spare = self.tiles * self.height - self.rows
            column = ((self.tiles - spare) * tall + spare * short) / max(self.rows, 1)
        return column * -(-estimate(self.columns) // self.width)

    @property
    def zeros(self) -> list[PrimExpr]:
        """The totals of one row."""
        return [splat(const(0, self.arithmetic.total), self.lanes)] * self.vectors

    def is_whole(self, panel: Size) -> PrimExpr | bool:
        return same(self.columns % self.width, 0) or panel < self.columns // self.width

    def first_column(self, k: Builder, whole_panel: Size) -> Size:
        return k.let(whole_panel, "panel", self.columns // self.width) * self.width

    def first_row(self, tile: Size) -> Size:
        is_even = same(self.rows, self.tiles * self.height)
        return tile * self.height if is_even else tile * self.rows // self.tiles

    def block(self, k: Builder, block: Size, blocks: Size) -> tuple[Size, Size]:
        """The range of tiles in one of `blocks` nearly equal parts."""
        first, stop = (
            simplify(n * self.tiles // blocks) if blocks != 1 else n * self.tiles
            for n in (block, block + 1)
        )
        return simplify(k.let(first, "tile", self.tiles)), simplify(
            k.let(stop, "tile", self.tiles + 1)
        )

    def heights(self, k: Builder, tile: Size) -> Iterator[tuple[Size, int]]:
        """Write code for each height that `tile` may have. Gives its first row and the height."""
        if isinstance(self.rows, int):
            heights = [self.height, self.height - 1][: 1 + (self.rows != self.tiles * self.height)]
        else:
            lowest = min(self.arithmetic.fewest_rows(self.vectors), self.height)
            heights = sorted({self.height, max(self.height - 1, lowest), lowest}, reverse=True)
        first = self.first_row(tile)
        actual = k.let(self.first_row(tile + 1) - first) if len(heights) > 1 else 0
        with ExitStack() as otherwise:
            for height, lower in zip(heights, [*heights[1:], None], strict=True):
                with k.if_(lower is None or actual > lower):
                    bound = self.rows - height + 1 if isinstance(self.rows, int) else self.rows
                    yield k.let(first, "row", bound), height
                if lower is not None:
                    otherwise.enter_context(k.else_())

    def row(self, k: Builder, first: Size, offset: Size) -> Size:
        """With an unknown number of rows, a tile may be too tall: it stops at the last row."""
        if isinstance(self.rows, int):
            return first + offset
        return k.let(minimum(first + offset, self.rows - 1), "row", self.rows)

    def pack(self, b: Tensor, depth_axes: int = 1) -> Tensor:
        """b[..., *depth, N] as [..., panels, *depth, width], with zeros past the last column."""
        spare = simplify(self.panels * self.width - self.columns)
        padded = pad_constant(b, [*[(0, 0)] * (b.ndim - 1), (0, spare)])
        batch = b.ndim - 1 - depth_axes
        return compute(
            [*b.shape[:batch], self.panels, *b.shape[batch:-1], self.width],
            lambda *i: padded[*i[:batch], *i[batch + 1 : -1], i[batch] * self.width + i[-1]],
            "packed",
        )


@attrs.frozen
class Prefetch:
    """Fetch `rate` elements from `start` on for each step, while the tile is being computed."""

    start: Buffer
    rate: Size

    @staticmethod
    def share(
        k: Builder, upcoming: Buffer, tile: Size, tiles: Size, steps: Size, width: int
    ) -> Prefetch:
        """One tile's part of the next panel, when `tiles` tiles use each panel."""
        rate = simplify(k.let(ceil_div(width, tiles), "rate"))
        return Prefetch(k.view(upcoming, tile * steps * rate), rate)

    def issue(self, k: Builder, first_step: Size, steps: int, width: int) -> None:
        """A rate that is not known covers half of the panel, or all of it for a lone tile."""
        length, done = LINE * FLOAT_BYTES // itemsize(self.start.dtype), 0
        for most in [self.rate] if isinstance(self.rate, int) else [width // 2, width]:
            lines = -(-steps * most // length)
            with k.if_(not done or self.rate > width // 2):
                for line in range(done, lines):
                    k.prefetch(self.start, simplify(first_step * self.rate + line * length))
            done = lines


def multiply(
    k: Builder,
    tiling: Tiling,
    rows: Sequence[Buffer],
    depth: Sequence[tuple[Size, Size]],
    panel: Buffer,
    prefetch: Prefetch | None = None,
    initial: Sequence[Sequence[PrimExpr]] = (),
) -> list[list[PrimExpr]]:
    """One tile's totals. `depth` has (extent, stride in A) for each loop, outermost first."""
    arithmetic, width = tiling.arithmetic, tiling.stride
    totals = [list(map(k.local, row)) for row in initial or [tiling.zeros] * len(rows)]
    *outer, (run, stride) = depth
    with ExitStack() as stack:
        point = [stack.enter_context(k.range(extent, "tap")) for extent, _ in outer]
        start = sum(index * step for index, (_, step) in zip(point, outer, strict=True))
        done = ravel(point, [extent for extent, _ in outer]) * run

        def step(r: Size) -> None:
            arithmetic.step(k, totals, rows, start + r * stride, panel, (done + r) * width)

        most = min(arithmetic.unroll, max(UNROLLED_PRODUCTS // (tiling.height * tiling.vectors), 2))
        unroll = next((n for n in range(most, 1, -1) if same(run % n, 0)), min(most, 2))
        with k.range(run // unroll, "k") as block:
            if prefetch:
                prefetch.issue(k, done + block * unroll, unroll, width)
            for offset in range(unroll):
                step(block * unroll + offset)
        with k.range(run, "k", start=run // unroll * unroll) as r:
            step(r)
    return [[k.let(total.value) for total in sums] for sums in totals]


def store_totals(k: Builder, into: Buffer, totals: Sequence[Sequence[PrimExpr]]) -> None:
    for i, row in enumerate(totals):
        for j, total in enumerate(row):
            k.store(into, [i, j * total.lanes], total)
