"""A recurrent layer as a loop over time on the host, with a launch for each stage of a step.

A team of threads has one hidden unit of a few samples. It multiplies that unit's weights for all
gates, and then a thread for each sample applies the cell's equations.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.intrinsics import reduce_lanes
from tvm.ir.scalar import INDEX, PrimExpr, Size, any_of, const, select
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import across_lanes, powers
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.kernel import Kernel, dividing, lanes_of
from tvm.topi.cuda.tasks import THREADS, clamped, each_task
from tvm.topi.estimates import estimate
from tvm.topi.indexing import bounded
from tvm.topi.recurrent import Activation, Recurrence, Stage, Step

MAX_SAMPLES, TYPICAL_SAMPLES = 8, 4  # That share a team's reads of the weights.
BUSY_WARPS = 32  # For each multiprocessor. With more, smaller teams save shuffles.


class _Writer:
    def __init__(self, k: Kernel, layer: Recurrence, out: Buffer) -> None:
        self.k, self.layer, self.out = k, layer, out
        self.projected, self.weight, self.states, self.given_lengths, self.extras = map(
            k.materialize, layer.input_tensors
        )
        self.steps, self.shape = layer.projected.shape[0], layer.shape[1:]
        self.batch, self.directions, self.hidden = self.shape
        # Other blocks still read the old hidden state while the new one is written, so it has two.
        self.memory = {
            name: k.allocate(layer.dtype, [2 if name == "hidden" else 1, *self.shape], name)
            for name in (*layer.cell.states, *layer.cell.others)
        }
        self.lengths = k.allocate(INDEX, [self.batch], "lengths")
        is_fixed = isinstance(self.batch, int)
        self.samples = min(int(self.batch), MAX_SAMPLES) if is_fixed else TYPICAL_SAMPLES
        self.tasks = [self.directions, ceil_div(self.batch, self.samples), self.hidden]
        is_busy = estimate(product(self.tasks)) > BUSY_WARPS * k.gpu.multiprocessors
        self.team = MAX_SAMPLES if is_busy and is_fixed else WARP

    def _place(self, name: str, step: Size, *indices: Size) -> list[Size]:
        return [step % self.memory[name].shape[0], *indices]

    def start(self) -> None:
        k = self.k
        with each_task(k, *self.shape) as (row, direction, unit):
            with k.if_(direction + unit == 0):
                length = bounded(self.given_lengths[row], self.steps, "a sequence length")
                k.store(self.lengths, row, length)
            for n, name in enumerate(self.layer.cell.states):
                value = self.states[n, row, direction, unit]
                k.store(self.memory[name], [0, row, direction, unit], value)

    def finish(self) -> None:
        """As in ONNX Runtime, a sample that is all padding ends with zeros."""
        with each_task(self.k, *self.shape) as place:
            is_empty = (self.lengths[place[0]] == 0) & (self.steps > 0)
            for n, name in enumerate(self.layer.cell.states):
                value = self.memory[name][self._place(name, self.steps, *place)]
                self.k.store(self.out, [self.steps + n, *place], select(is_empty, 0, value))

    def _products(
        self, stage: Stage, step: Size, first: Size, direction: Size, unit: Size, member: Size
    ) -> list[PrimExpr]:
        """For each gate, the recurrent part of its sum for the sample `first + member`."""
        k, source, zero = self.k, self.memory[stage.source], const(0, self.layer.dtype)
        lanes = dividing(lanes_of(source.dtype), self.hidden)
        count = simplify(self.hidden // lanes)
        rows = [clamped(k, first + n, self.batch) for n in range(self.samples)]
        totals = [[k.local(zero, "total") for _ in rows] for _ in stage.gates]
        with k.rolled(ceil_div(count - member, self.team), 2 if rows[2:] else 4) as turn:
            depth = k.let(turn * self.team + member, "vector", count) * lanes
            places = (self._place(stage.source, step, row, direction, depth) for row in rows)
            states = [k.let(source.vector(place, lanes)) for place in places]
            for gate, sums in zip(stage.gates, totals, strict=True):
                weight = k.let(
                    self.weight.vector([direction, gate * self.hidden + unit, depth], lanes)
                )
                for total, state in zip(sums, states, strict=True):
                    total.set(total.value + reduce_lanes("add", weight * state))
        products = []
        for sums in totals:
            mine, *others = (across_lanes(k, "add", s.value, powers(1, self.team)) for s in sums)
            for n, other in enumerate(others, 1):
                mine = select(member == n, other, mine)
            products.append(k.let(mine, "product"))
        return products

    def _activations(self, direction: Size) -> Iterator[Sequence[Activation]]:
        """Write code for each set of activations that a direction may have."""
        count, given = self.layer.cell.activations, self.layer.activations
        sets = [tuple(given[n : n + count]) for n in range(0, len(given), count)]
        for chosen in dict.fromkeys(sets):
            users = [direction == n for n, each in enumerate(sets) if each == chosen]
            with self.k.if_(len(users) == len(sets) or any_of(*users)):
                yield chosen

    def stage(self, stage: Stage, step: Size) -> None:
        """Past its length, a sample keeps its state and gives 0."""
        k, layer, cell, count = self.k, self.layer, self.layer.cell, product(self.tasks)
        with k.grid(ceil_div(count * self.team, THREADS), THREADS) as (block, thread):
            task, member = (block * THREADS + thread) // self.team, thread % self.team
            direction, tile, unit = unravel(clamped(k, task, count), self.tasks)
            first = tile * self.samples
            row = clamped(k, first + member % self.samples, self.batch)
            place, length = (row, direction, unit), k.let(self.lengths[row], "length")
            is_active = step < length
            is_reversed = any_of(*(direction == n for n, flag in enumerate(layer.reverse) if flag))
            time = k.let(select(is_active & is_reversed, length - 1 - step, step), "time")

            # These reads are under way during the products.
            inputs = [
                k.let(self.projected[time, row, direction, gate * self.hidden + unit])
                for gate in stage.gates
            ]
            old = {
                name: k.let(memory[self._place(name, step, *place)], name)
                for name, memory in self.memory.items()
                if name in cell.states or stage is not cell.stages[0]
            }
            used = cell.extras if self.extras.shape[1] != 0 else 0
            extras = [k.let(self.extras[direction, n, unit]) for n in range(used)]
            products = self._products(stage, step, first, direction, unit, member)
            with k.if_((task < count) & (member < self.samples) & (first + member < self.batch)):
                for activations in self._activations(direction):
                    seen = Step(inputs, products, old, extras, activations, layer.clip)
                    for name, value in stage.update(seen).items():
                        value = k.let(value)
                        kept = select(is_active, value, old.get(name, value))
                        k.store(self.memory[name], self._place(name, step + 1, *place), kept)
                        if name == "hidden":
                            k.store(self.out, [time, *place], select(is_active, value, 0))


def recur(k: Kernel, layer: Recurrence, out: Buffer) -> None:
    if proves(product(layer.shape) == 0):
        return
    writer = _Writer(k, layer, out)
    writer.start()
    with k.range(writer.steps, "step") as step:
        for stage in layer.cell.stages:
            writer.stage(stage, step)
    writer.finish()
