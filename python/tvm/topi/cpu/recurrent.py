"""A recurrent layer as one loop over time.

The hidden units are cut into *blocks*. A block's weights for all gates are packed together, so one
thread multiplies them and applies the cell's equations, and the threads meet just once for each
stage of a step. A thread keeps the same blocks, and so finds their weights in its own cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from tvm.ir.arith import ceil_div, product, simplify, unravel
from tvm.ir.scalar import INDEX, PrimExpr, Size, if_then_else, minimum, select
from tvm.runtime.abi import Context
from tvm.te.tensor import compute
from tvm.tir.stmt import CONTEXT, Buffer, ForKind, load
from tvm.topi.cpu.arithmetic import Arithmetic
from tvm.topi.cpu.kernel import PARALLEL_CYCLES, Kernel
from tvm.topi.cpu.tile import LINE, Tiling, multiply
from tvm.topi.estimates import estimate
from tvm.topi.indexing import bounded
from tvm.topi.recurrent import Activation, Recurrence, Stage, Step

UNROLL = 2  # With four steps of a wide panel to a turn, Zen 5 reads level 2 at 60% of its rate.
MAX_BLOCK = 64  # Hidden units.
TYPICAL_BATCH = 2  # A tile for two rows also has enough totals to keep one row busy.


class _Double(Arithmetic):
    total = "float64"


class _Writer:
    def __init__(self, k: Kernel, layer: Recurrence, out: Buffer) -> None:
        self.k, self.layer, self.out = k, layer, out
        self.steps, self.batch, self.directions, _ = layer.projected.shape
        self.hidden, self.lanes = layer.shape[-1], k.target.lanes("float32")
        # With a direction for each core, the threads never have to meet.
        self.is_apart = len(layer.reverse) >= k.target.num_cores
        sharers = -(-k.target.num_cores // len(layer.reverse))
        blocks = -(-estimate(self.hidden) // (MAX_BLOCK * sharers)) * sharers
        self.units = -(-estimate(self.hidden) // (blocks * LINE)) * LINE
        self.blocks = ceil_div(self.hidden, self.units)
        self.plans = {stage.gates: self._plan(stage.gates) for stage in layer.cell.stages}
        shape = [self.directions, self.batch, simplify(self.blocks * self.units)]
        # Other threads still read the old hidden state while the new one is written, so it has two.
        self.memory = {
            name: k.allocate(layer.dtype, [2 if name == "hidden" else 1, *shape], name)
            for name in (*layer.cell.states, *layer.cell.others)
        }
        self.lengths = k.allocate(INDEX, [self.batch], "lengths")

    def _plan(self, gates: range) -> tuple[Tiling, Buffer]:
        """The tiling of a block, and the weights as [direction, block, panel, depth, width]."""
        columns, weight, hidden = len(gates) * self.units, self.layer.weight, self.hidden
        rows = self.batch if isinstance(self.batch, int) else TYPICAL_BATCH
        arithmetic = (_Double if weight.dtype == "float64" else Arithmetic)(unroll=UNROLL)
        tiling = Tiling.choose(max(rows, 1), columns, self.k.target, arithmetic=arithmetic)
        if not isinstance(self.batch, int):
            tiles = ceil_div(self.batch, tiling.height)
            tiling = attrs.evolve(tiling, rows=self.batch, tiles=tiles)

        def element(direction: Size, block: Size, depth: Size, column: Size) -> PrimExpr:
            gate, unit = (
                gates.start + column // self.units,
                block * self.units + column % self.units,
            )
            return if_then_else(unit < hidden, weight[direction, gate * hidden + unit, depth], 0)

        by_block = compute([self.directions, self.blocks, hidden, columns], element)
        return tiling, self.k.materialize(tiling.pack(by_block))

    def _place(self, name: str, step: Size, *indices: Size) -> list[Size]:
        return [step % self.memory[name].shape[0], *indices]

    @contextmanager
    def _each_state(self) -> Iterator[tuple[Size, Size, Size]]:
        k = self.k
        with k.range(self.batch) as row, k.range(self.directions) as d, k.range(self.hidden) as u:
            yield row, d, u

    def start(self) -> None:
        k, layer = self.k, self.layer
        with k.range(self.batch) as row:
            length = bounded(k.buffers[layer.lengths][row], self.steps, "a sequence length")
            k.store(self.lengths, row, length)
        with self._each_state() as (row, direction, unit):
            for n, name in enumerate(layer.cell.states):
                value = k.buffers[layer.states][n, row, direction, unit]
                k.store(self.memory[name], [0, direction, row, unit], value)

    def finish(self) -> None:
        """As in ONNX Runtime, a sample that is all padding ends with zeros."""
        with self._each_state() as (row, direction, unit):
            is_empty = (self.lengths[row] == 0) & (self.steps > 0)
            for n, name in enumerate(self.layer.cell.states):
                value = self.memory[name][self._place(name, self.steps, direction, row, unit)]
                self.k.store(
                    self.out, [self.steps + n, row, direction, unit], select(is_empty, 0, value)
                )

    @contextmanager
    def _shared_blocks(self, stage: Stage, step: Size, directions: Size) -> Iterator[list[Size]]:
        """Loop over directions and blocks, on one thread if a stage is too short to share."""
        k, count = self.k, directions * self.blocks
        cycles = product(
            [count, self.batch, self.hidden, len(stage.gates) * self.units // self.lanes]
        )
        threads = minimum(Buffer(CONTEXT, INDEX)[Context.THREADS], count)
        tasks = k.let(1 if self.is_apart else select(cycles < PARALLEL_CYCLES, 1, threads), "tasks")
        with k.range(tasks, "task", kind=ForKind.PARALLEL) as task:
            first, stop = (k.let((task + n) * count // tasks) for n in (0, 1))
            with k.range(stop - first, "turn") as turn:
                # Going back and forth, each step starts on the weights that were used last.
                item = k.let(select(step % 2 == 0, first + turn, stop - 1 - turn), "item", count)
                yield unravel(item, [directions, self.blocks])

    def run(self, first: Size, directions: Size) -> None:
        """All steps of some directions."""
        with self.k.range(self.steps, "step") as step:
            for stage in self.layer.cell.stages:
                with self._shared_blocks(stage, step, directions) as (direction, block):
                    self._block(stage, step, self.k.let(first + direction), block)

    def _time(self, step: Size, direction: Size, row: Size) -> tuple[PrimExpr, PrimExpr]:
        """The position in the sequence, and whether the sample reaches that far."""
        k, length = self.k, self.k.let(self.lengths[row])
        flags = sum(is_reversed << n for n, is_reversed in enumerate(self.layer.reverse))
        is_reversed, is_active = (k.let(flags) >> direction) & 1, k.let(step < length)
        return k.let(select(is_active & (is_reversed == 1), length - 1 - step, step)), is_active

    def _block(self, stage: Stage, step: Size, direction: Size, block: Size) -> None:
        k, (tiling, packed) = self.k, self.plans[stage.gates]
        projected = k.buffers[self.layer.projected]
        products = k.allocate(packed.dtype, [tiling.rows, tiling.panels * tiling.width], "products")
        source = self.memory[stage.source]
        with k.range(minimum(self.batch, TYPICAL_BATCH), "row") as row:
            # Other cores wrote these, and the product would wait for one line after another.
            state = k.view(source, self._place(stage.source, step, direction, row, 0))
            with k.range(ceil_div(self.hidden, LINE), "line") as line:
                k.prefetch(state, line * LINE, 1)
            time, _ = self._time(step, direction, row)
            inputs = k.view(projected, [time, row, direction, block * self.units])
            for gate in stage.gates:
                for unit in range(0, self.units, LINE):
                    k.prefetch(inputs, gate * self.hidden + unit)
        with k.range(tiling.panels, "panel") as panel, k.range(tiling.tiles, "tile") as tile:
            weights = k.view(packed, [direction, block, panel, 0, 0])
            for first, height in tiling.heights(k, tile):
                rows = [tiling.row(k, first, i) for i in range(height)]
                a = [k.view(source, self._place(stage.source, step, direction, r, 0)) for r in rows]
                totals = multiply(k, tiling, a, [(self.hidden, 1)], weights)
                for r, sums in zip(rows, totals, strict=True):
                    for j, total in enumerate(sums):
                        k.store(products, [r, panel * tiling.width + j * tiling.lanes], total)
        with k.range(self.batch, "row") as row:
            for activations in self._activations(direction):
                self._update(
                    stage, step, direction, block, row, k.view(products, [row, 0]), activations
                )

    def _activations(self, direction: Size) -> Iterator[Sequence[Activation]]:
        """Write code for each set of activations that a direction may have."""
        count, given = self.layer.cell.activations, self.layer.activations
        sets = [tuple(given[n : n + count]) for n in range(0, len(given), count)]
        if len(set(sets)) == 1:
            yield sets[0]
            return
        for n, chosen in enumerate(sets):
            with self.k.if_(direction == n):
                yield chosen

    def _update(
        self,
        stage: Stage,
        step: Size,
        direction: Size,
        block: Size,
        row: Size,
        products: Buffer,
        activations: Sequence[Activation],
    ) -> None:
        """The cell's equations for one sample. Past its length, it keeps its state and gives 0."""
        k, layer, lanes = self.k, self.layer, self.lanes
        projected, extras = k.buffers[layer.projected], k.buffers[layer.extras]
        time, is_active = self._time(step, direction, row)
        first = block * (self.units // lanes)
        stop = minimum(first + self.units // lanes, ceil_div(self.hidden, lanes))
        for unit, mask in k.vectors(self.hidden, lanes, first, stop):

            def read(source: Buffer, *at: Size, mask: PrimExpr | None = mask) -> PrimExpr:
                return k.let(load(source.data, source.position(at), source.dtype, lanes, mask))

            old = {
                name: read(memory, *self._place(name, step, direction, row, unit))
                for name, memory in self.memory.items()
                if name in layer.cell.states or stage is not layer.cell.stages[0]
            }
            column = unit - block * self.units
            seen = Step(
                [
                    read(projected, time, row, direction, g * self.hidden + unit)
                    for g in stage.gates
                ],
                [
                    k.let(products.vector(n * self.units + column, lanes))
                    for n in range(len(stage.gates))
                ],
                old,
                [
                    read(extras, direction, n, unit)
                    for n in range(layer.cell.extras if extras.shape[1] != 0 else 0)
                ],
                activations,
                layer.clip,
            )
            for name, value in stage.update(seen).items():
                value = k.let(value)
                kept = select(is_active, value, old.get(name, value))
                k.store(self.memory[name], self._place(name, step + 1, direction, row, unit), kept)
                if name == "hidden":
                    k.store(
                        self.out, [time, row, direction, unit], select(is_active, value, 0), mask
                    )


def recur(k: Kernel, layer: Recurrence, out: Buffer) -> None:
    if layer.shape[-1] == 0 or layer.shape[1] == 0:
        return
    for tensor in (layer.projected, layer.states, layer.lengths, layer.extras):
        k.materialize(tensor)  # A constant with one element comes as an expression.
    writer = _Writer(k, layer, out)
    writer.start()
    if writer.is_apart:
        with k.range(writer.directions, "direction", kind=ForKind.PARALLEL) as direction:
            writer.run(direction, 1)
    else:
        writer.run(0, writer.directions)
    writer.finish()
