"""A schedule in, loop IR out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import canonical, linear_in, product, proves
from tvm.ir.intrinsics import reduce_lanes
from tvm.ir.scalar import Apply, PrimExpr, Size, Var, all_of, as_expr, binary, substitute
from tvm.te.nest import Nest
from tvm.te.placement import Placement
from tvm.te.schedule import Schedule, identities
from tvm.te.tensor import (
    Axis,
    Computed,
    Extern,
    Reducer,
    Scan,
    Tensor,
    fields,
    reads,
    replace_reads,
)
from tvm.te.tensorize import TensorIntrin, match_intrinsic
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind
from tvm.tir.threads import GRID, PUBLISH, AllReduce

# In one float32 total. Equal terms all round the same way, and each costs about 5e-9 of the sum.
MAX_NARROW_TERMS = 1024


class Lowering:
    """Writes a schedule's loops. Tensors without a buffer in `buffers` get a temporary one."""

    def __init__(self, k: Builder, schedule: Schedule, buffers: Mapping[Tensor, Buffer]) -> None:
        self.k, self.schedule, self.buffers = k, schedule, dict(buffers)
        self.placement = Placement(schedule, buffers)
        self.origins: dict[Tensor, list[Size]] = {}  # Where a buffer for a region starts.
        self.cooperation = self.placement.cooperation
        self._tested: set[PrimExpr] = set()  # The guards around the code being written.

    def run(self) -> None:
        for tensor in self.schedule.tensors:
            nest = self.placement.nests.get(tensor)
            if nest is None or nest in self.placement.hosts:
                continue
            if isinstance(tensor, Scan):
                with self._open(nest, nest.loops, nest.outer):
                    pass  # The stages of a step are the guests of its loop.
            elif isinstance(tensor, Extern):
                sources = [self._buffer(source) for source in tensor.inputs]
                tensor.write(self.k, sources, *self._allocate(nest))
            else:
                self._stage(nest)

    def _buffer(self, tensor: Tensor) -> Buffer:
        tensor = self.placement.aliases.get(tensor, tensor)
        if tensor not in self.buffers:
            raise ScheduleError(
                f"{tensor.name} is read where it is neither an argument nor computed"
            )
        return self.buffers[tensor]

    def _place(self, tensor: Tensor, indices: Sequence[Size]) -> tuple[Buffer, Sequence[Size]]:
        """Where an element is kept."""
        if origin := self.origins.get(tensor):
            indices = [index - start for index, start in zip(indices, origin, strict=True)]
        return self._buffer(tensor), indices

    def _allocate(self, nest: Nest) -> list[Buffer]:
        outputs = [self.placement.aliases.get(t, t) for t in nest.stage.origin_op.outputs]
        for tensor in outputs:
            if tensor not in self.buffers:
                shape = tensor.shape
                if nest.region:
                    ranges = [nest.region.get(axis) or axis.dom for axis in nest.stage.op.axis]
                    self.origins[tensor] = [start for start, _ in ranges]
                    shape = tuple(length for _, length in ranges)
                scope = "shared" if nest in self.cooperation.shared else ""
                shape = _padded(nest, shape) if scope else shape
                self.buffers[tensor] = self.k.allocate(tensor.dtype, shape, tensor.name, scope)
        return [self.buffers[tensor] for tensor in outputs]

    def _flat(self, expr: PrimExpr) -> PrimExpr:
        def element(read: Apply) -> PrimExpr:
            buffer, indices = self._place(read.detail, read.args)
            return buffer[indices]

        return canonical(replace_reads(expr, element))

    def _targets(self, nest: Nest) -> list[tuple[Buffer, Sequence[Size]]]:
        indices = [nest.values[axis] for axis in nest.stage.op.axis]
        return [self._place(output, indices) for output in nest.stage.origin_op.outputs]

    def _kind(self, nest: Nest, loop: Axis) -> ForKind:
        """Lanes cannot each have a buffer, so a loop with a stage inside it stays a loop."""
        kind = nest.kinds.get(loop, ForKind.SERIAL)
        if kind is ForKind.VECTORIZED:
            if self.cooperation.team(nest):
                return ForKind.UNROLLED
            hosts = (place for host, place in self.placement.hosts.values() if host is nest)
            if any(loop in nest.around(place) for place in hosts):
                return ForKind.SERIAL
        return kind

    def _is_written(self, loop: Axis) -> bool:
        """A loop of one iteration matters only if it starts a kernel or picks a thread."""
        return bool(loop.length != 1 or self.cooperation.among([loop], *GRID))

    def _guard(
        self,
        stack: ExitStack,
        nest: Nest,
        conditions: Sequence[PrimExpr],
        outer: Set[Var],
        waits: bool,
    ) -> None:
        """Test what the loops `outer` decide. A guard that parts threads `waits` for a barrier."""
        for condition in conditions:
            if (
                condition in self._tested
                or not condition.variables.intersection(nest.loops) <= outer
            ):
                continue
            if not (waits and self.cooperation.threads(condition.variables)):
                stack.enter_context(self.k.if_(self._flat(condition)))
                self._tested.add(condition)
                stack.callback(self._tested.remove, condition)

    @contextmanager
    def _open(
        self,
        nest: Nest,
        loops: Sequence[Axis],
        outer: Set[Var],
        conditions: Sequence[PrimExpr] | None = None,
        with_guests: bool = True,
        with_team: bool = False,
    ) -> Iterator[Set[Var]]:
        """Open loops, each followed by the guards that it completes. Gives all that are open.

        `with_team`, the guards that would part threads are left to the code inside.
        """
        before, guards = set(self.buffers), nest.conditions if conditions is None else conditions

        def guard(*current: Axis) -> None:
            ahead = [*current, *(loop for loop in nest.loops if loop not in outer)]
            waits = with_team or (with_guests and self.placement.needs_every_thread(nest, ahead))
            self._guard(stack, nest, guards, outer, waits)

        with ExitStack() as stack:
            guard()
            for loop in loops:
                for var in as_expr(loop.length).variables:
                    if isinstance(var, Axis) and var not in outer:
                        message = f"the range of {loop} depends on {var}, which is not around it"
                        raise nest.stage.refusal("reorder", message)
                if self._is_written(loop):
                    length = self._flat(as_expr(loop.length))
                    stack.enter_context(self.k.loop(loop, 0, length, self._kind(nest, loop)))
                outer = {*outer, loop}
                guard(loop)
                if with_guests:
                    self._prefetch(nest, loop)
                    for guest in self.placement.guests.get((nest, loop), ()):
                        self._stage(guest)
                    guard()
            yield outer
        for tensor in self.buffers.keys() - before:
            del self.buffers[tensor]

    def _prefetch(self, nest: Nest, loop: Axis) -> None:
        for tensor, axis, offset in nest.stage.prefetches:
            if nest.loop_for(axis) is loop and tensor in self.buffers:
                ahead: dict[Var, Size] = dict.fromkeys({*nest.loops} - nest.around(loop), 0)
                ahead[loop] = loop + offset
                for read in reads(self.placement.bodies[nest.stage.origin_op]):
                    if read.detail is tensor and all(index.pure for index in read.args):
                        buffer, indices = self._place(tensor, read.args)
                        position = substitute(as_expr(buffer.position(indices)), ahead)
                        self.k.prefetch(buffer, position, level=1)

    def _stage(self, nest: Nest) -> None:
        self._allocate(nest)
        if nest.stage.tensorized:
            self._tensorize(nest, *nest.stage.tensorized)
        elif nest.stage.op.combiner:
            self._reduction(nest)
        else:
            with self._open(nest, nest.loops, nest.outer):
                values = fields(self._flat(self.placement.bodies[nest.stage.origin_op]))
                for target, value in zip(self._targets(nest), values, strict=True):
                    self.k.store(*target, value)
        if self.placement.is_published(nest):
            self.k.emit(PUBLISH)

    def _reduction(self, nest: Nest) -> None:
        # Each lane needs a total of its own, so a vector loop belongs to the accumulated tile.
        inner = (a.is_reduction or self._kind(nest, a) is ForKind.VECTORIZED for a in nest.loops)
        first = next((i for i, starts in enumerate(inner) if starts), len(nest.loops))
        loops, has_team = nest.loops[first:], bool(self.cooperation.team(nest))
        with self._open(nest, nest.loops[:first], nest.outer, with_team=has_team) as outer:
            meets = has_team or self.placement.needs_every_thread(nest, loops)
            edges = {} if meets else _edges(nest, loops, outer)
            # Each of a team's threads has totals of its own, so those belong inside a kernel.
            starts_kernel = has_team and not self.cooperation.among(outer, *GRID)
            with self.k.bound("blockIdx.x", 1) if starts_kernel else nullcontext():
                for is_whole in self.k.cases(all_of(*edges.values())) if edges else [True]:
                    conditions = [c for c in nest.conditions if not (is_whole and c in edges)]
                    for is_wide in self.k.cases(self._needs_wide_totals(nest, loops)):
                        self._accumulate(nest, loops, outer, conditions, is_wide)

    def _needs_wide_totals(self, nest: Nest, loops: Sequence[Axis]) -> PrimExpr | bool:
        op = nest.stage.op
        if not nest.stage.widens_long_sums or (op.combiner, op.dtype) != ("add", "float32"):
            return False
        steps = (
            a for a in loops if a.is_reduction and self._kind(nest, a) is not ForKind.VECTORIZED
        )
        is_long = as_expr(product(axis.length for axis in steps) > MAX_NARROW_TERMS)
        return is_long.variables.isdisjoint(loops) and self._flat(is_long)

    def _accumulate(
        self,
        nest: Nest,
        loops: list[Axis],
        outer: Set[Var],
        conditions: list[PrimExpr],
        is_wide: bool,
    ) -> None:
        """Keep a tile of totals: one for each output inside `loops`, and for each lane."""
        k, op = self.k, nest.stage.op
        body = fields(self.placement.bodies[nest.stage.origin_op])
        terms, starts = body[: op.num_outputs], body[op.num_outputs :]
        # A total to start from counts once, and not once for each thread of a team.
        team = self.cooperation.team(nest)
        starts, additions = ((), starts) if team else (starts, ())
        spatial = [a for a in loops if not a.is_reduction and self._is_written(a)]
        lanes = [a for a in loops if a.is_reduction and self._kind(nest, a) is ForKind.VECTORIZED]
        tile = [*spatial, *(axis for axis in lanes if axis.length != 1)]
        shape = [axis.length for axis in tile]
        totals = [
            k.allocate("float64" if is_wide else x.dtype, shape, "totals") for x in op.outputs
        ]
        # Each new total may depend on all the old ones.
        following = [k.allocate(each.dtype, shape, "following") for each in totals[:-1]]
        with self._open(nest, tile, outer, conditions if starts else (), with_guests=False):
            for total, start in zip(totals, starts or identities(op), strict=True):
                k.store(total, tile, self._flat(start))
        with self._open(nest, loops, outer, conditions):
            new = _combined(op, [total[tile] for total in totals], list(map(self._flat, terms)))
            for buffer, value in zip([*following, totals[-1]], new, strict=True):
                k.store(buffer, tile, value)
            for total, buffer in zip(totals, following, strict=False):
                k.store(total, tile, buffer[tile])
        with self._open(nest, spatial, outer, conditions, False, with_team=bool(team)) as inner:
            if team:
                reduction = AllReduce(team, partial(_combined, op))
                k.emit(reduction.of([total.address(tile) for total in totals]))
            width = int(lanes[0].length) if lanes else 1
            vectors = (total.vector([*spatial, *[0] * (width > 1)], width) for total in totals)
            results = [reduce_lanes(str(op.combiner), vector) for vector in vectors]
            if additions:
                results = _combined(op, list(map(self._flat, additions)), results)
            with self._open(nest, (), inner, conditions, with_guests=False):
                for target, result in zip(self._targets(nest), results, strict=True):
                    k.store(*target, result)

    def _tensorize(self, nest: Nest, axis: Axis, intrinsic: TensorIntrin) -> None:
        stage, op = nest.stage, nest.stage.op
        cut = next(n for n, loop in enumerate(nest.loops) if loop is nest.loop_for(axis))
        loops, inner = nest.loops[:cut], nest.loops[cut:]
        if any((nest, loop) in self.placement.guests for loop in inner):
            raise stage.refusal("tensorize", f"a stage is computed inside the tensorized {axis}")
        body = self.placement.bodies[stage.origin_op]

        def emit(part: str) -> None:
            found = match_intrinsic(intrinsic, nest, inner, body)
            operands = [(read.detail, read.args) for read in found.inputs]
            places = [self._place(*each) for each in operands] if part != "reset" else []
            self.k.emit(*found.code(part, places, self._targets(nest)))

        first = next((n for n, a in enumerate(loops) if a.is_reduction and a.length != 1), None)
        with self._open(nest, loops[:first], nest.outer) as outer:
            if first is None:
                emit("body")
                return
            if intrinsic.update is None:
                message = f"{loops[first]} is summed outside {intrinsic.name}, so that needs to"
                raise stage.refusal("tensorize", f"{message} return (body, reset, update)")
            cleared = [*loops[first:], *(inner if intrinsic.reset is None else ())]
            spatial = [loop for loop in cleared if not loop.is_reduction]
            with self._open(attrs.evolve(nest, kinds={}), spatial, outer, with_guests=False):
                if intrinsic.reset is not None:
                    emit("reset")
                else:
                    for target, value in zip(self._targets(nest), identities(op), strict=True):
                        self.k.store(*target, value)
            with self._open(nest, loops[first:], outer):
                emit("update")


def _combined(
    op: Computed, totals: Sequence[PrimExpr], terms: Sequence[PrimExpr]
) -> list[PrimExpr]:
    if isinstance(op.combiner, Reducer):
        return op.combiner.combine(totals, terms)
    return [binary(str(op.combiner), totals[0], terms[0])]


def _padded(nest: Nest, shape: Sequence[Size]) -> tuple[Size, ...]:
    """`shape` with the strides that `storage_align` asks for, where longer rows can give them."""
    sizes = list(shape)
    for position in reversed(range(1, len(sizes))):
        factor, offset = nest.stage.alignments.get(nest.stage.op.axis[position - 1], (0, 0))
        rest, longer = product(sizes[position + 1 :]), (sizes[position] + n for n in range(factor))
        fitting = (size for size in longer if proves((size * rest - offset) % factor == 0))
        sizes[position] = next(fitting, sizes[position])
    return tuple(sizes)


def _edges(nest: Nest, loops: Sequence[Axis], outer: Set[Var]) -> dict[PrimExpr, PrimExpr]:
    """The guards on an unrolled tile, each with a test that it holds throughout.

    Whole tiles then get code without guards, which keeps their totals in registers.
    """
    tile = [axis for axis in loops if not axis.is_reduction]
    if not any(nest.kinds.get(axis) is ForKind.UNROLLED for axis in tile):
        return {}
    edges: dict[PrimExpr, PrimExpr] = {}
    for condition in nest.conditions:
        moving = condition.variables.intersection(nest.loops) - outer
        if moving and moving <= set(tile) and isinstance(condition, Apply):
            gap, corner = condition.args[0] - condition.args[1], dict[Var, Size]()
            for axis in tile:
                if line := linear_in(gap, axis):
                    if (rises := proves(line[1] >= 0)) or proves(line[1] <= 0):
                        corner[axis] = axis.length - 1 if rises else 0
            if moving <= corner.keys():
                edges[condition] = substitute(condition, corner)
    return edges
