"""A schedule in, loop IR out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from tvm.error import ScheduleError
from tvm.ir.arith import canonical, proves
from tvm.ir.intrinsics import identity, reduce_lanes
from tvm.ir.module import IRModule
from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Size, Var, all_of, as_expr, binary, substitute
from tvm.te.schedule import Schedule, Stage
from tvm.te.tensor import Axis, Computed, Extern, Tensor, inline, reads, replace_reads
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, ForKind, PrimFunc, free_variables


def _check_nesting(stage: Stage, axis: Axis, outer: set[Var]) -> None:
    if axis in outer:
        raise ScheduleError(f"{stage.op.name} is inside a loop over its own axis {axis}")
    for var in as_expr(axis.start + axis.length).variables | as_expr(axis.start).variables:
        if isinstance(var, Axis) and var not in outer:
            raise ScheduleError(f"the range of {axis} depends on {var}, which is not an outer loop")


class Lowering:
    """Writes a schedule's loops. Tensors without a buffer in `buffers` get a temporary one."""

    def __init__(self, k: Builder, schedule: Schedule, buffers: Mapping[Tensor, Buffer]) -> None:
        self.k, self.schedule, self.buffers = k, schedule, dict(buffers)
        inlined = {s.op for s in schedule.stages if s.is_inlined and s.op not in buffers}
        self.stored = set(schedule.tensors) - inlined
        # For an attached tensor, the axes that take one value in an iteration of its host.
        self.fixed: dict[Tensor, dict[Axis, PrimExpr]] = {}

    def run(self) -> None:
        for tensor in self.schedule.tensors:
            stage = self.schedule.stage_map.get(tensor)
            if stage and stage.attached and tensor in self.buffers:
                raise ScheduleError(f"{tensor.name} is an argument, so all of it must be computed")
            if stage and tensor in self.stored and not stage.attached:
                self._stage(stage, set())
            elif isinstance(tensor, Extern) and tensor not in self.schedule.known:
                sources = [self._buffer(source) for source in tensor.inputs]
                tensor.write(self.k, sources, self._allocate(tensor))

    def _buffer(self, tensor: Tensor) -> Buffer:
        if tensor not in self.buffers:
            raise ScheduleError(
                f"{tensor.name} is read where it is neither an argument nor computed"
            )
        return self.buffers[tensor]

    def _varying(self, tensor: Tensor, items: Sequence[Size]) -> list[Size]:
        """The entries of a shape or an index for the axes that are stored."""
        if not isinstance(tensor, Computed) or tensor not in self.fixed:
            return list(items)
        return [
            x for x, axis in zip(items, tensor.axis, strict=True) if axis not in self.fixed[tensor]
        ]

    def _allocate(self, tensor: Tensor) -> Buffer:
        if tensor not in self.buffers:
            shape = self._varying(tensor, tensor.shape)
            self.buffers[tensor] = self.k.allocate(tensor.dtype, shape, tensor.name)
        return self.buffers[tensor]

    def _body(self, stage: Stage) -> PrimExpr:
        return inline(substitute(stage.op.body, self._values(stage)), self.stored)

    def _values(self, stage: Stage) -> dict[Var, PrimExpr]:
        return dict([*stage.values.items(), *self.fixed.get(stage.op, {}).items()])

    def _flat(self, expr: PrimExpr) -> PrimExpr:
        def element(read: Apply) -> PrimExpr:
            return self._buffer(read.detail)[self._varying(read.detail, read.args)]

        return replace_reads(expr, element)

    def _attach(self, stack: ExitStack, host: Stage, axis: Axis, outer: set[Var]) -> None:
        """Write the stages that sit just inside `axis`. `outer` holds the loops now open."""
        guests = [s for s in self.schedule.stages if s.attached == (host, axis)]
        if not guests:
            return
        readers = [s for s in self.schedule.stages if s.op in self.stored and s not in guests]
        found = [read for stage in readers for read in reads(self._body(stage))]
        for guest in reversed(guests):
            uses = [read.args for read in found if read.detail is guest.op]
            fixed = self.fixed[guest.op] = {}
            for own, (index, *others) in zip(guest.op.axis, zip(*uses, strict=True), strict=False):
                loops = {var for var in index.variables if isinstance(var, Axis)}
                is_host = any(s.attached == (guest, own) for s in self.schedule.stages)
                is_plain = own in set(guest.loops) and own not in guest.kinds and not is_host
                if is_plain and index.pure and loops <= outer and set(others) <= {index}:
                    fixed[own] = index
            found += reads(self._body(guest))
        for guest in guests:
            self._allocate(guest.op)
            inside = [(i >= 0) & (i < a.length) for a, i in self.fixed[guest.op].items()]
            with self.k.if_(all_of(*inside)):
                self._stage(guest, outer)
        for guest in guests:
            stack.callback(self.buffers.pop, guest.op)

    def _open(
        self,
        stack: ExitStack,
        stage: Stage,
        loops: Sequence[Axis],
        outer: set[Var],
        attach: bool = True,
    ) -> set[Var]:
        """Open loops, each followed by the tail guards that it completes. Returns all now open."""
        for axis in loops:
            _check_nesting(stage, axis, outer)
            kind = stage.kinds.get(axis, ForKind.SERIAL)
            stack.enter_context(self.k.loop(axis, axis.start, axis.start + axis.length, kind))
            outer = outer | {axis}
            for condition in stage.conditions:
                needed = condition.variables.intersection(stage.loops)
                if axis in needed and needed <= outer and not proves(condition):
                    stack.enter_context(self.k.if_(condition))
            if attach:
                self._attach(stack, stage, axis, outer)
        return outer

    def _stage(self, stage: Stage, outer: set[Var]) -> None:
        k, tensor = self.k, stage.op
        values = self._values(stage)
        out, place = self._allocate(tensor), self._varying(tensor, [values[a] for a in tensor.axis])
        loops = [axis for axis in stage.loops if axis not in self.fixed.get(tensor, {})]
        # Each lane needs a total of its own, so a vector loop belongs to the accumulated tile.
        inner = (a.is_reduction or stage.kinds.get(a) is ForKind.VECTORIZED for a in loops)
        first = next(
            (i for i, starts in enumerate(inner) if starts and tensor.combiner), len(loops)
        )
        with ExitStack() as stack:
            outer = self._open(stack, stage, loops[:first], outer)
            if tensor.combiner:
                self._reduce(stage, loops[first:], outer, out, place)
            else:
                k.store(out, place, canonical(self._flat(self._body(stage))))

    def _reduce(
        self, stage: Stage, loops: list[Axis], outer: set[Var], out: Buffer, place: list[Size]
    ) -> None:
        """Accumulate a tile: one total for each output inside `loops`, and for each lane."""
        k, op = self.k, stage.op.combiner or ""
        spatial = [axis for axis in loops if not axis.is_reduction]
        lanes = [a for a in loops if a.is_reduction and stage.kinds.get(a) is ForKind.VECTORIZED]
        tile = [*spatial, *lanes]
        totals = k.allocate(out.dtype, [axis.length for axis in tile], "totals")
        with ExitStack() as stack:
            for axis in tile:
                stack.enter_context(
                    k.loop(axis, 0, axis.length, stage.kinds.get(axis, ForKind.SERIAL))
                )
            k.store(totals, tile, identity(op, out.dtype))
        with ExitStack() as stack:
            self._open(stack, stage, loops, outer)
            k.store(
                totals, tile, binary(op, totals[tile], canonical(self._flat(self._body(stage))))
            )
        with ExitStack() as stack:
            self._open(stack, stage, spatial, outer, attach=False)
            width = lanes[0].length if lanes else 1
            assert isinstance(width, int)
            k.store(
                out, place, reduce_lanes(op, totals.vector([*spatial, *[0] * len(lanes)], width))
            )


def lower_schedule(schedule: Schedule, args: Sequence[Tensor | Var], name: str) -> PrimFunc:
    """The parameters are the context, `args`, and then any other sizes that the loops mention."""
    k = Builder()
    given = {arg: Var(arg.name, HANDLE) if isinstance(arg, Tensor) else arg for arg in args}
    if len(given) < len(args):
        raise ScheduleError(f"the arguments of {name} name a tensor or a size twice")
    buffers = {
        t: Buffer(var, t.dtype, t.shape) for t, var in given.items() if isinstance(t, Tensor)
    }
    Lowering(k, schedule, buffers).run()
    body = k.finish()
    params = dict.fromkeys([CONTEXT, *given.values(), *free_variables(body)])
    return PrimFunc(name, tuple(params), body)


def lower(
    inp: Schedule, args: Sequence[Tensor | Var], name: str = "main", simple_mode: bool = False
) -> IRModule:
    """The loops of a schedule, for reading."""
    return IRModule({name: lower_schedule(inp, args, name)})
