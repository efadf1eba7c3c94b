"""A kernel for any tensor expression.

Everything but reductions is inlined, and a reduction is computed where it is read unless that would
repeat it. Either each thread makes a vector of results by itself or, where reductions run along
rows, as in softmax and the norms, a team of threads shares each row and keeps it in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from tvm.ir.arith import (
    canonical,
    ceil_div,
    linear_in,
    product,
    proves,
    ravel,
    same,
    simplify,
    unravel,
)
from tvm.ir.base import dependency_order
from tvm.ir.intrinsics import identity, reduce_lanes
from tvm.ir.scalar import (
    Apply,
    PrimExpr,
    Size,
    Var,
    applications,
    apply,
    as_expr,
    binary,
    const,
    minimum,
    select,
    splat,
    substitute,
)
from tvm.target.nvidia.gpu import WARP
from tvm.target.nvidia.teams import combine
from tvm.te import tensor as te
from tvm.te.lower import Lowering
from tvm.te.schedule import Schedule
from tvm.te.tensor import Axis, Computed, Extern, Scan, Tensor, compute, inline, reads
from tvm.tir.stmt import Buffer
from tvm.topi.cpu.generic import is_costly
from tvm.topi.cuda.kernel import Kernel, dividing, lanes_of, widened
from tvm.topi.cuda.tasks import THREADS, power_of_two
from tvm.topi.estimates import estimate

MAX_TEAM = 1024
MAX_LANES = 8
MAX_UNROLLED = 25  # Terms of a sum.
HELD_VECTORS, MAX_HELD = 4, 8  # Of a row, for each thread: as a rule, and at most.
MIN_SHARED_SUM = 16
ENOUGH_THREADS = 512  # For each multiprocessor.
STRIP = 4  # Rows of results that one thread makes, if their windows may overlap.
LONG_SUM, LONG_ROW = 256, 1 << 15  # For a thread, and for a team.


def _is_plain(tensor: Tensor) -> bool:
    """Whether it has one result, and no reducer or range of a user's."""
    if not isinstance(tensor, Computed) or tensor.num_outputs > 1 or tensor.range_reads:
        return False
    return isinstance(tensor.combiner, str | None)


def _by_schedule(k: Kernel, tensor: Tensor, into: Buffer) -> None:
    """Stages become parallel loops, and code in the kernel language runs as it is."""
    if isinstance(op := tensor.op, Extern) and not isinstance(op, Scan):
        for source in op.inputs:
            k.materialize(source)
    schedule = Schedule([tensor], k.buffers.keys() - {tensor})
    for stage in schedule.stages:
        if loops := [loop for loop in stage.loops if not loop.is_reduction]:
            is_step = any(isinstance(each, Scan) for each in schedule.tensors)
            if loops[is_step:]:
                stage.parallel(stage.fuse(*loops[is_step:]))
    Lowering(k, schedule, k.buffers | {tensor: into}).run()


def _terms(tensor: Computed) -> Size:
    lengths = [as_expr(axis.length) for axis in tensor.reduce_axis]
    varies = (any(isinstance(var, Axis) for var in length.variables) for length in lengths)
    return product(4 if each else length for each, length in zip(varies, lengths, strict=True))


def _has_fixed_range(tensor: Computed) -> bool:
    bounds = (as_expr(n) for axis in tensor.reduce_axis for n in (axis.start, axis.length))
    return all(bound.variables.isdisjoint((*tensor.axis, *tensor.reduce_axis)) for bound in bounds)


def _position_of(read: Apply) -> Size:
    """An index that is looked up counts as some number."""
    return ravel([i if i.pure else Var("index") for i in read.args], read.detail.shape)


class _Stop:
    """The tensors that inlining stops at."""

    def __init__(self, k: Kernel) -> None:
        self.k = k

    def __contains__(self, tensor: object) -> bool:
        return tensor in self.k.buffers or bool(getattr(tensor, "combiner", True))


class _Group:
    """A tensor, and the reductions that are computed in its kernel."""

    def __init__(self, k: Kernel, tensor: Computed) -> None:
        self.k, self.tensor, self.axes = k, tensor, [Axis("i", size) for size in tensor.shape]
        while stored := self._misfit():
            k.materialize(stored)

    def definition(self, tensor: Tensor) -> Computed:
        result = self.k.redefined.get(tensor, tensor)
        assert isinstance(result, Computed)
        return result

    def sums_in(self, expr: PrimExpr) -> list[Apply]:
        return [read for read in reads(expr) if read.detail not in self.k.buffers]

    def term(self, read: Apply) -> PrimExpr:
        return inline(self.definition(read.detail).at(read.args), _Stop(self.k))

    def _misfit(self) -> Tensor | None:
        """A reduction that has to be stored first. If there is none, the group is complete."""
        self.body = inline(self.tensor[self.axes], _Stop(self.k))
        self.sums, exprs = dict[Apply, PrimExpr](), [self.body]
        for expr in exprs:
            branches = (n for n in applications(expr) if n.op == "if_then_else")
            guarded = {read for node in branches for arg in node.args[1:] for read in reads(arg)}
            for read in self.sums_in(expr):
                is_outer = all(v in {*self.axes} for v in read.variables if isinstance(v, Axis))
                if read in guarded or not is_outer or not all(index.pure for index in read.args):
                    return read.detail  # type: ignore[no-any-return]
                if read not in self.sums:
                    exprs.append(self.sums.setdefault(read, self.term(read)))
        used = {var for read in self.sums for var in read.variables}
        self.rank = max((n + 1 for n, axis in enumerate(self.axes) if axis in used), default=0)
        self.rows, self.width = (
            product(self.tensor.shape[part]) for part in (slice(self.rank), slice(self.rank, None))
        )
        for read in self.sums:
            source = self.definition(read.detail)
            is_repeated = estimate(product(source.shape)) < estimate(self.rows)
            is_spread = self.width != 1 and estimate(self.width) > 4 * estimate(_terms(source))
            if is_repeated or is_spread:
                return read.detail  # type: ignore[no-any-return]
        return self._misfit() if any(map(self._split, self.sums)) else None

    def streams(self, read: Apply) -> bool:
        """Whether the terms of a reduction are neighbours in memory, and its results are not."""
        source, sources = self.definition(read.detail), reads(self.sums[read])
        if not _has_fixed_range(source) or estimate(_terms(source)) < MIN_SHARED_SUM:
            return False

        def share(axes: Sequence[Axis]) -> int:
            last = [axis for axis in axes if axis.length != 1][-1:]
            lines = (linear_in(_position_of(each), axis) for each in sources for axis in last)
            return sum(bool(line and line[1] == 1) for line in lines)

        return share(source.reduce_axis) > share(self.axes[: self.rank]) or same(self.rows, 1)

    def _split(self, read: Apply) -> bool:
        """A few long sums leave the GPU idle, so an earlier kernel adds up pieces of them."""
        k, source = self.k, self.definition(read.detail)
        if not _has_fixed_range(source) or source.name == "pieces" or self.sums_in(self.sums[read]):
            return False
        length, is_by_teams = _terms(source), self.streams(read)
        is_unknown = isinstance(self.rows, int) and not isinstance(length, int)
        room = k.gpu.multiprocessors * (4 if is_by_teams else ENOUGH_THREADS) // estimate(self.rows)
        least = LONG_ROW if is_by_teams else LONG_SUM
        if room < 4 or not (estimate(length) >= least or (is_unknown and self.width == 1)):
            return False
        count = min(room, LONG_SUM - 1, 64 if is_unknown else 8 * estimate(length) // least)
        size = simplify(ceil_div(length, count * MAX_LANES) * MAX_LANES)
        inner, outer = te.reduce_axis((0, size)), te.reduce_axis((0, count))

        def piece(*i: Size) -> PrimExpr:
            number, *place = (i[-1], *i[:-1]) if is_by_teams else i
            term = substitute(source.at(place), _position(source, number * size + inner))
            return te.reduce(str(source.combiner), term, inner, number * size + inner < length)

        def ordered(number: Size, place: Sequence[Size]) -> list[Size]:
            return [*place, number] if is_by_teams else [number, *place]

        k.materialize(pieces := compute(ordered(count, source.shape), piece, "pieces"))
        k.redefined[read.detail] = compute(
            source.shape,
            lambda *i: te.reduce(str(source.combiner), pieces[ordered(outer, i)], outer),
            "pieces",
        )
        return True


def _position(source: Computed, term: Size) -> dict[Var, Size]:
    """The axes of a reduction at one of its terms."""
    indices = unravel(term, [axis.length for axis in source.reduce_axis])
    return {axis: axis.start + i for axis, i in zip(source.reduce_axis, indices, strict=True)}


class _Writer:
    def __init__(self, group: _Group, into: Buffer) -> None:
        self.k, self.group, self.into = group.k, group, into
        self.totals: dict[Apply, PrimExpr] = {}

    def vector(self, expr: PrimExpr, lane: Var) -> PrimExpr:
        """The reductions that it reads have to be among `totals`."""
        given: dict[PrimExpr, PrimExpr] = {}

        def fetch(read: Apply) -> PrimExpr:
            if read.detail in self.k.buffers:
                return self.k.buffers[read.detail][read.args]
            if (total := self.totals[read]).lanes == 1:
                return total
            given[stand_in := apply("given", (lane, total), read.dtype)] = total
            return stand_in

        return widened(canonical(te.replace_reads(expr, fetch)), lane, given=given)

    def prepare(self, expr: PrimExpr, lane: Var) -> None:
        """Compute the reductions that `expr` reads."""
        for read in self.group.sums_in(expr):
            if read not in self.totals:
                self.prepare(term := self.group.term(read), lane)
                self.totals[read] = self.total(self.group.definition(read.detail), read, term, lane)

    def total(self, source: Computed, read: Apply, term: PrimExpr, lane: Var) -> PrimExpr:
        raise NotImplementedError

    def at(self, expr: PrimExpr, indices: Sequence[Size]) -> PrimExpr:
        return canonical(substitute(expr, dict(zip(self.group.axes, indices, strict=True))))

    def most_lanes(self, dtype: str) -> int:
        exprs = self.group.body, *self.group.sums.values()
        stored = [r.dtype for x in exprs for r in reads(x) if r.detail in self.k.buffers]
        return min(max(map(lanes_of, [dtype, *stored])), MAX_LANES)


class _ByThreads(_Writer):
    """Each thread has a vector of results, or a strip of them."""

    def total(self, source: Computed, read: Apply, term: PrimExpr, lane: Var) -> PrimExpr:
        k, op = self.k, str(source.combiner)
        place: dict[Var, Size] = dict(zip(source.axis, read.args, strict=True))
        lane = lane if lane in read.variables else Var("lane", extent=1)
        total = k.local(splat(identity(op, source.dtype), int(lane.extent or 1)), "total")
        with ExitStack() as loops:
            unrolled: dict[Axis, range] = {}
            for n, axis in enumerate(source.reduce_axis):
                start, length = (
                    simplify(substitute(as_expr(x), place)) for x in (axis.start, axis.length)
                )
                rest = product(each.length for each in source.reduce_axis[n:])
                if isinstance(rest, int) and 0 < rest <= MAX_UNROLLED and isinstance(start, int):
                    unrolled[axis] = range(start, start + int(length))
                else:
                    unrolling = 8 if n == len(source.reduce_axis) - 1 and not is_costly(term) else 1
                    place[axis] = start + loops.enter_context(
                        k.rolled(length, unrolling, axis.name)
                    )
            for point in itertools.product(*unrolled.values()):
                values = {axis: place[axis] for axis in source.reduce_axis if axis in place}
                one = canonical(substitute(term, values | dict(zip(unrolled, point, strict=True))))
                total.set(binary(op, total.value, self.vector(one, lane)))
        return k.let(total.value)

    def _is_flat(self) -> bool:
        """Whether every operand is read in the order of the result, or is the same throughout."""
        flat = Axis("flat", product(self.group.tensor.shape))
        body = self.at(self.group.body, unravel(flat, self.group.tensor.shape))
        lines = (linear_in(ravel(read.args, read.detail.shape), flat) for read in reads(body))
        return not self.group.sums and all(line and line[1] in (0, 1) for line in lines)

    def write(self) -> None:
        k, group, shape = self.k, self.group, list(self.group.tensor.shape or [1])
        sources = [group.definition(read.detail) for read in group.sums]
        bounds = (as_expr(n) for s in sources for a in s.reduce_axis for n in (a.start, a.length))
        ranged = {var for bound in bounds for var in bound.variables}
        is_ragged = any(
            axis in ranged and group.axes[-1] in index.variables
            for read, source in zip(group.sums, sources, strict=True)
            for axis, index in zip(source.axis, read.args, strict=True)
        )
        shape = [product(shape)] if self._is_flat() else shape
        lanes = 1 if is_ragged else dividing(self.most_lanes(group.tensor.dtype), shape[-1])
        count, enough = estimate(product(shape)), k.gpu.multiprocessors * ENOUGH_THREADS
        while sources and lanes > 1 and count // lanes < enough // 4:
            lanes //= 2
        has_windows = any(
            len(s.reduce_axis) > 1 and proves(_terms(s) <= MAX_UNROLLED) for s in sources
        )
        is_large = has_windows and len(shape) > 2 and count // lanes >= STRIP * enough
        strip = dividing(STRIP, shape[-2]) if is_large else 1
        grid = [*shape[:-1], simplify(shape[-1] // lanes)]
        if strip > 1:
            grid[-2] = simplify(shape[-2] // strip)
        with k.grid(ceil_div(product(grid), THREADS), THREADS) as (block, thread):
            task, lane = block * THREADS + thread, Var("lane", extent=lanes)
            with k.if_(task < product(grid)):
                *rows, column = unravel(k.let(task, "task", product(grid)), grid)
                with k.reading_early():
                    results = []
                    for n in range(strip):
                        place = [
                            *rows[:-1],
                            *(row * strip + n for row in rows[-1:]),
                            column * lanes,
                        ]
                        results.append((ravel(place, shape), self._result(place, shape, lane)))
                    for position, value in results:
                        k.store(self.into, position, value)

    def _result(self, place: list[Size], shape: list[Size], lane: Var) -> PrimExpr:
        indices, whole = [*place[:-1], place[-1] + lane], self.group.tensor.shape
        body = self.at(
            self.group.body, indices if len(shape) == len(whole) else unravel(indices[0], whole)
        )
        self.prepare(body, lane)
        return self.k.let(self.vector(body, lane))


class _ByTeams(_Writer):
    """A team of threads has a row."""

    def __init__(self, group: _Group, into: Buffer) -> None:
        super().__init__(group, into)
        sources = [group.definition(read.detail) for read in group.sums]
        self.lanes = self.most_lanes(group.tensor.dtype)
        longest = max((_terms(each) for each in sources), key=estimate)
        vectors = estimate(longest) // dividing(self.lanes, longest)
        team = power_of_two(math.ceil(vectors / HELD_VECTORS))
        is_idle = estimate(group.rows) < self.k.gpu.multiprocessors
        most = min(MAX_TEAM if is_idle else 256, power_of_two(self.k.gpu.max_threads + 1) // 2)
        self.team = min(max(team, min(power_of_two(vectors), WARP)), most)
        self.threads = max(self.team, THREADS)

    def _shares(self, lengths: Sequence[Size]) -> Iterator[tuple[Size, Var, PrimExpr]]:
        """This thread's vectors of a box: where each starts, its lanes, and whether it exists."""
        last = next((length for length in reversed(lengths) if length != 1), 1)
        lanes = dividing(self.lanes, last)
        count, lane = simplify(product(lengths) // lanes), Var("lane", extent=lanes)
        turns, member = ceil_div(count, self.team), self.thread % self.team
        if not isinstance(turns, int) or turns > MAX_HELD:
            with self.k.rolled(ceil_div(count - member, self.team), HELD_VECTORS) as turn:
                yield (
                    self.k.let(turn * self.team + member, "vector", count) * lanes,
                    lane,
                    const(True),
                )
            return
        for vector in (turn * self.team + member for turn in range(turns)):
            yield (
                simplify(minimum(vector, count - 1)) * lanes,
                lane,
                canonical(as_expr(vector < count)),
            )

    def total(self, source: Computed, read: Apply, term: PrimExpr, lane: Var) -> PrimExpr:
        k, op = self.k, str(source.combiner)
        total = k.local(nothing := identity(op, source.dtype), "total")
        for first, lane, exists in self._shares([axis.length for axis in source.reduce_axis]):
            terms = self.vector(canonical(substitute(term, _position(source, first + lane))), lane)
            total.set(binary(op, total.value, select(exists, reduce_lanes(op, terms), nothing)))
        return combine(k, op, total.value, self.thread, self.team, self.threads)

    def write(self) -> None:
        k, group, teams = self.k, self.group, self.threads // self.team
        outer, inner = group.tensor.shape[: group.rank], group.tensor.shape[group.rank :]
        with k.grid(ceil_div(group.rows, teams), self.threads) as (block, self.thread):
            wanted = block * teams + self.thread // self.team
            row = k.let(minimum(wanted, group.rows - 1), "row", group.rows)
            body = self.at(group.body, [*unravel(row, outer), *group.axes[group.rank :]])
            with k.reading_early():
                self.prepare(body, Var("lane", extent=1))
                for first, lane, exists in self._shares(inner):
                    place: dict[Var, Size] = dict(
                        zip(group.axes[group.rank :], unravel(first + lane, inner), strict=True)
                    )
                    value = k.let(self.vector(canonical(substitute(body, place)), lane))
                    with k.if_(exists & (wanted < group.rows)):
                        k.store(self.into, simplify(row * group.width + first), value)


def _store_what_is_reused(k: Kernel, tensor: Tensor) -> None:
    """A sum may read its operands many times, so it gets costly or constant ones from memory."""

    def sources(stage: Tensor) -> Sequence[Tensor]:
        return stage.input_tensors if stage not in k.buffers and _is_plain(stage) else ()

    for stage in dependency_order([tensor], sources):
        if stage in k.buffers:
            continue
        if not _is_plain(stage):
            if stage.num_outputs == 1:
                k.materialize(stage)
        elif isinstance(stage := k.redefined.get(stage, stage), Computed) and stage.combiner:
            reach = estimate(product(stage.shape) * _terms(stage))
            for source in stage.input_tensors:
                if (
                    k.is_map(source)
                    and source.input_tensors
                    and reach > estimate(product(source.shape))
                ):
                    axes = [Axis("i", size) for size in source.shape]
                    if k.is_constant(source) or is_costly(k.element(source, axes)):
                        k.materialize(source)


def write_generic(k: Kernel, tensor: Tensor, into: Buffer) -> None:
    if not _is_plain(tensor):
        _by_schedule(k, tensor, into)
        return
    assert isinstance(tensor, Computed)
    if proves(product(tensor.shape) == 0):
        return
    _store_what_is_reused(k, tensor)
    group = _Group(k, tensor)
    sources = [group.definition(read.detail) for read in group.sums]
    is_shared = group.width != 1 or any(map(group.streams, group.sums))
    by_teams = sources and is_shared and all(map(_has_fixed_range, sources))
    (_ByTeams if by_teams else _ByThreads)(group, into).write()
