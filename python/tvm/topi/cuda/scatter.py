"""A scatter with the result of applying its updates in order, whatever order threads run in."""

from __future__ import annotations

import attrs

from tvm.ir.arith import product, proves, ravel
from tvm.ir.scalar import INDEX, Size, binary, cast, maximum, minimum
from tvm.te.tensor import Extern, compute
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.generic import write_generic
from tvm.topi.cuda.kernel import Kernel
from tvm.topi.cuda.sorting import sort_rows
from tvm.topi.cuda.tasks import counter_type, each_task
from tvm.topi.indexing import Scattering
from tvm.topi.radix import key_type

ATOMICS = {"add": "atomicAdd", "min": "atomicMin", "max": "atomicMax"}
ATOMIC_TYPES = ("int32", "uint32", "int64", "uint64")
UNROLLING = 8


@attrs.frozen
class _Writer:
    """`slots` has that of each point. `marks` has room for a number for each slot."""

    k: Kernel
    moves: Scattering
    points: Size
    slots: Buffer
    marks: Buffer
    updates: Buffer
    out: Buffer

    def _place(self, slot: Size, i: Size) -> Size:
        return cast(slot, INDEX) * self.moves.run + i

    def by_last_point(self) -> None:
        k = self.k
        with each_task(k, self.points) as (point,):
            mark = self.marks.address(self._slot(point))
            k.instruction("atomicMax", mark, cast(point, self.marks.dtype))
        with each_task(k, self.points, self.moves.run) as (point, i):
            slot, value = self._slot(point), k.let(self.updates[self._place(point, i)])
            with k.if_(self.marks[slot].astype(INDEX) == point):
                k.store(self.out, self._place(slot, i), value)

    def _slot(self, point: Size) -> Size:
        return self.k.let(self.slots[point].astype(INDEX), "slot", self.moves.slots)

    def by_atomics(self) -> None:
        """Integers give the same in any order. CUDA adds 64 bits only if they are unsigned."""
        k, mode = self.k, self.moves.mode
        out = Buffer(self.out.data, key_type(self.out.dtype)) if mode == "add" else self.out
        with each_task(k, self.points, self.moves.run) as (point, i):
            value = self.updates[self._place(point, i)].astype(out.dtype)
            k.instruction(ATOMICS[mode], out.address(self._place(self._slot(point), i)), value)

    def by_sorting(self) -> None:
        """The points of a slot come together, in order, and the first one's thread applies all."""
        k, points, slots = self.k, self.points, self.slots
        order = k.allocate(self.marks.dtype, [points], "order")
        sort_rows(
            k,
            slots.dtype,
            1,
            points,
            points,
            lambda _, point: slots[point].astype(key_type(slots.dtype)),
            lambda _, rank, point: k.store(order, rank, point),
        )

        def slot_at(rank: Size) -> Size:
            return self._slot(order[minimum(maximum(rank, 0), points - 1)].astype(INDEX))

        with each_task(k, points) as (rank,):
            slot, following = slot_at(rank), slot_at(rank + 1)
            with k.if_((rank == points - 1) | (slot != following)):
                k.store(self.marks, slot, rank + 1)
        with each_task(k, points, self.moves.run) as (rank, i):
            slot, previous = slot_at(rank), slot_at(rank - 1)
            with k.if_(binary("eq", rank, 0) | (slot != previous)):
                total = k.local(self.out[self._place(slot, i)], "total")
                with k.rolled(k.let(self.marks[slot].astype(INDEX) - rank), UNROLLING) as n:
                    value = self.updates[self._place(order[rank + n], i)]
                    total.set(binary(self.moves.mode, total.value, value))
                k.store(self.out, self._place(slot, i), total.value)


def scatter(k: Kernel, tensor: Extern, moves: Scattering, out: Buffer) -> None:
    data, points = tensor.inputs[0], product(moves.points)
    write_generic(k, compute(data.shape, lambda *i: data[i], "copy"), out)
    if proves(points == 0):
        return
    indices, updates = map(k.materialize, tensor.inputs[1:])
    is_atomic = moves.mode in ATOMICS and out.dtype in ATOMIC_TYPES
    slots = k.allocate(counter_type(moves.slots), [points], "slots")
    marks = k.allocate(counter_type(points), [0 if is_atomic else moves.slots], "marks")
    with each_task(k, *moves.points) as point:
        slot = k.let(moves.slot(indices, point), "slot")
        k.store(slots, ravel(point, moves.points), slot)
        if moves.mode == "update":
            k.store(marks, slot, 0)
    writer = _Writer(k, moves, points, slots, marks, updates, out)
    if moves.mode == "update":
        writer.by_last_point()
    elif is_atomic:
        writer.by_atomics()
    else:
        writer.by_sorting()
