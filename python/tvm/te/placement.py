"""Where each stage of a schedule is computed, and over which region."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from tvm.error import ScheduleError
from tvm.ir.arith import same
from tvm.ir.scalar import Apply, PrimExpr, applications, substitute
from tvm.te.cooperation import Cooperation
from tvm.te.nest import Nest, make_nest
from tvm.te.regions import covering
from tvm.te.schedule import Schedule
from tvm.te.stage import Stage
from tvm.te.tensor import Axis, Range, Scan, Tensor, inline, reads
from tvm.tir.threads import GRID


class Placement:
    """Works from readers to producers. `given` tensors have memory, and must be computed in full.

    `guests` are the stages just inside a loop of a nest, producers first.
    `aliases` lead from the tensors of a scan to the output whose memory they share.
    """

    def __init__(self, schedule: Schedule, given: Container[Tensor]) -> None:
        self.schedule, self.given = schedule, given
        self.nests: dict[Tensor, Nest] = {}
        self.bodies: dict[Tensor, PrimExpr] = {}
        self.guests: dict[tuple[Nest, Axis], list[Nest]] = defaultdict(list)
        self.hosts: dict[Nest, tuple[Nest, Axis]] = {}
        self.aliases: dict[Tensor, Tensor] = {}
        self.cooperation = Cooperation()
        self._scans: dict[Tensor, Scan] = {}  # For the tensors that are computed in each step.
        for tensor in schedule.extern_stages:
            if isinstance(tensor, Scan):
                self._find_steps(tensor)
        needed = {*self.aliases, *(t for op in schedule.extern_stages for t in op.input_tensors)}
        ranges = [read.detail for stage in schedule.stages for read in stage.op.range_reads]
        needed.update(ranges)
        inlined = {
            op
            for op, stage in schedule.stage_map.items()
            if stage.is_inlined and not any(t in given or t in needed for t in op.outputs)
        }
        self._stored = {tensor for tensor in schedule.tensors if tensor.op not in inlined}
        self._ranges = {tensor.op for tensor in ranges}
        self._uses: dict[Tensor, list[tuple[Nest, Apply]]] = defaultdict(list)
        self._has_guests = bool(self._scans) or any(s.attached for s in schedule.stages)
        for tensor in reversed(schedule.tensors):
            stage = schedule.stage_map.get(tensor) or schedule.extern_stages.get(tensor)
            if stage and tensor in self._stored:
                self._place(stage)

    def _find_steps(self, scan: Scan) -> None:
        for group in (scan.init, scan.update, scan.state_placeholder):
            self.aliases.update(zip(group, scan.outputs, strict=True))
        recurrent = {*scan.state_placeholder, *scan.update, *(each.op for each in scan.update)}
        for tensor in self.schedule.upstream(scan.update):
            if tensor in recurrent or not recurrent.isdisjoint(self.schedule.inputs(tensor)):
                recurrent.add(tensor)
                self._scans[tensor] = scan
        if passed := [tensor for tensor in self.aliases if tensor in self.given]:
            raise ScheduleError(f"{passed[0].name} is part of a scan: pass the scan's result")

    def _place(self, stage: Stage) -> None:
        op, attached = stage.origin_op, stage.attached
        is_update = op in self._scans and op.outputs[0] in self.aliases
        if op in self._scans and (is_update or not attached):
            attached = self.schedule[self._scans[op]], self._scans[op].scan_axis
        nest = self._attach(stage, *attached, is_update) if attached else make_nest(stage)
        self.nests[op] = nest
        self.cooperation.add(nest)
        if op in self.schedule.stage_map:
            body = substitute(stage.op.body, nest.values)
            self.bodies[op] = body = inline(body, self._stored, self.schedule.redefined)
            for read in reads(body) if self._has_guests else ():
                self._uses[read.detail.op].append((nest, read))

    def _is_inside(self, reader: Nest, host: Nest, loop: Axis) -> bool:
        place: Axis | None = None
        while reader is not host and reader in self.hosts:
            reader, place = self.hosts[reader]
        return reader is host and (place is None or loop in host.around(place))

    def _attach(self, stage: Stage, parent: Stage, scope: Axis, is_update: bool) -> Nest:
        op, host = stage.origin_op, self.nests.get(parent.origin_op)
        if host is None or (loop := host.loop_for(scope)) is None:
            message = f"{op.name} is computed at {scope}, which {parent.op.name} no longer has"
            raise stage.refusal("compute_at", message)
        if op in self._ranges:
            raise stage.refusal("compute_at", f"{op.name} gives a reduction's range: keep it whole")
        uses, outer = self._uses[op], host.around(loop)
        outside = [n.stage.op for n, _ in uses if not self._is_inside(n, host, loop)] + [
            reader
            for reader in self.schedule.extern_stages
            if not is_update and any(source.op is op for source in reader.input_tensors)
        ]
        if outside:
            message = f"{op.name} is read where it is not computed: by {outside[0].name}"
            raise stage.refusal("compute_at", f"{message}, outside {scope} of {parent.op.name}")
        if any(output in self.given for output in op.outputs) and not self._is_read_in_full(op):
            message = f"{op.name} is an argument, so all of it must be computed"
            raise stage.refusal("compute_at", f"{message}, but {parent.op.name} may read less")
        region: dict[Axis, Range] = {}
        is_shared = self.cooperation.shares(stage, outer)
        fixed = outer - self.cooperation.threads(outer) if is_shared else outer
        if is_update:
            region[stage.op.axis[0]] = Range(host.values[scope], 1)
        for position, axis in enumerate(stage.op.axis if uses and not is_update else ()):
            indices = [read.args[position] for _, read in uses]
            if part := covering(indices, axis.length, fixed):
                region[axis] = part
        nest = make_nest(stage, region, outer)
        if is_shared:
            self.cooperation.shared.add(nest)
        self.hosts[nest] = host, loop
        self.guests[host, loop].insert(0, nest)
        return nest

    def is_published(self, nest: Nest) -> bool:
        """Whether it is computed inside a reader's kernel, and into an argument."""
        is_given = any(output in self.given for output in nest.stage.origin_op.outputs)
        return is_given and bool(self.cooperation.among(nest.outer, *GRID))

    def needs_every_thread(self, nest: Nest, loops: Iterable[Axis]) -> bool:
        """Whether a block's threads wait for each other in a stage that is inside these loops."""
        return bool(self.cooperation.bound) and any(
            guest in self.cooperation.shared
            or self.cooperation.team(guest)
            or self.is_published(guest)
            or self.needs_every_thread(guest, guest.loops)
            for loop in loops
            for guest in self.guests.get((nest, loop), ())
        )

    def _is_read_in_full(self, op: Tensor) -> bool:
        """Whether a reader that is computed in full walks over every axis of `op`."""
        for nest, _ in self._uses[op]:
            reader = nest.stage.op
            if nest in self.hosts and not self._is_read_in_full(nest.stage.origin_op):
                continue
            axes = {axis for axis in nest.stage.roots if axis.start == 0}
            for read in applications(inline(reader.body, self._stored, self.schedule.redefined)):
                if read.op == "read" and read.detail.op is op and len(set(read.args)) == op.ndim:
                    pairs = zip(read.args, op.shape, strict=True)
                    if all(
                        isinstance(i, Axis) and i in axes and same(i.length, n) for i, n in pairs
                    ):
                        return True
        return False
