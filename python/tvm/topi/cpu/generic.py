"""A vectorized, parallel schedule for any tensor expression, made of the public primitives.

Reductions and shared or costly intermediates are stored and the rest is inlined. When all stored
stages work row by row, as in softmax and the norms, they run together while a row is in cache.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Container, Sequence

from tvm.ir.arith import canonical, linear_in, product, proves, ravel, same, unravel
from tvm.ir.intrinsics import FUNCTIONS
from tvm.ir.scalar import (
    Apply,
    PrimExpr,
    Size,
    Var,
    applications,
    as_expr,
    substitute,
)
from tvm.target.target import Target
from tvm.te.schedule import Schedule, Stage
from tvm.te.tensor import (
    Axis,
    Computed,
    Extern,
    Part,
    Reducer,
    Tensor,
    inline,
    reads,
    replace_reads,
)
from tvm.tir.gathers import MAX_WINDOWS, fixed_pattern, is_zero_or_one
from tvm.topi.estimates import estimate

PARALLEL_ELEMENTS = 12_000  # Below this, waking the pool costs more than it saves.
ENOUGH_TASKS = 512
ACCUMULATORS = 4  # Vectors in flight, to hide the latency of each addition.
MAX_UNROLLED = 9
SHORT_ROW = 256  # Elements. Its stages stay in registers, or next to them.
MIN_RUN = 8  # Consecutive elements that make vector code worth while.


def is_costly(expr: PrimExpr) -> bool:
    return any(node.op in (*FUNCTIONS, "pow", "div") for node in applications(expr))


def _varies(size: Size) -> bool:
    """Whether it depends on the output's axes, or on the elements of a tensor."""
    if isinstance(size, int):
        return False
    return not size.pure or any(isinstance(var, Axis) for var in size.variables)


def _domain(tensor: Computed) -> Size:
    """A reduction whose length varies counts as a short one."""
    lengths = (MIN_RUN if _varies(axis.length) else axis.length for axis in tensor.reduce_axis)
    return product([*tensor.shape, *lengths])


def _work(tensor: Computed, body: PrimExpr) -> Size:
    return _domain(tensor) * (4 if is_costly(body) else 1)


def reread(tensor: Computed) -> list[Tensor]:
    """The operands whose elements `tensor` is likely to read more than once."""
    counts = Counter(read.detail for read in reads(tensor.body))
    return [
        source
        for source, count in counts.items()
        if count * estimate(_domain(tensor)) > estimate(product(source.shape))
    ]


def _choose_stored(schedule: Schedule) -> None:
    stored = {t for t in schedule.tensors if t not in schedule.stage_map or t in schedule.outputs}
    stored.update(*(t.input_tensors for t in schedule.tensors if isinstance(t, Extern | Part)))
    stored.update(read.detail for stage in schedule.stages for read in stage.op.range_reads)
    hosts: dict[Tensor, set[Computed]] = {}  # The stored stages that would evaluate each tensor.
    for stage in reversed(schedule.stages):
        tensor, mine = stage.op, hosts.get(stage.op, set())
        repeated = len(mine) > 1 or any(not proves(_domain(h) <= _domain(tensor)) for h in mine)
        only_moves = isinstance(tensor.body, Apply) and tensor.body.op in ("read", "if_then_else")
        is_free = only_moves or not tensor.input_tensors
        if tensor.combiner or (
            repeated and not is_free and (len(mine) > 1 or is_costly(tensor.body))
        ):
            stored.add(tensor)
        if tensor not in stored:
            stage.compute_inline()
        for source in tensor.input_tensors:
            hosts.setdefault(source, set()).update({tensor} if tensor in stored else mine)


def _row_rank(bodies: dict[Computed, PrimExpr], output: Computed) -> int:
    """How many leading axes all stages share, reading each other at the same position."""
    for axis in range(output.ndim - 1):
        for tensor, body in bodies.items():
            if tensor.ndim <= axis + 1 or not same(tensor.shape[axis], output.shape[axis]):
                return axis
            inner = (read for read in reads(body) if read.detail in bodies)
            is_unit = tensor.shape[axis] == 1
            if not is_unit and any(
                len(r.args) <= axis or r.args[axis] is not tensor.axis[axis] for r in inner
            ):
                return axis
    return max(output.ndim - 1, 0)


def _positions(body: PrimExpr) -> list[Size]:
    return [ravel(read.args, read.detail.shape) for read in reads(body)]


def _contiguous_tail(axes: Sequence[Axis], body: PrimExpr) -> list[Axis]:
    """The most trailing axes that can be walked as one loop without dividing its index."""
    tail = list(axes[-1:])
    for first in reversed(range(len(axes) - 1)):
        lengths = [axis.length for axis in axes[first:]]
        fused = Axis("fused", product(lengths))
        candidate = substitute(body, dict(zip(axes[first:], unravel(fused, lengths), strict=True)))
        arithmetic = replace_reads(candidate, lambda read: Var("element", read.dtype))
        if fused in arithmetic.variables and not same(lengths[0], 1):
            break
        if not all(linear_in(position, fused) for position in _positions(candidate)):
            break
        tail = list(axes[first:])
    return tail


def _streams(axis: Axis, body: PrimExpr) -> bool:
    lines = (linear_in(position, axis) for position in _positions(body))
    return any(line and (line[1] == 1 or is_zero_or_one(line[1])) for line in lines)


def _is_scattered(axis: Axis, body: PrimExpr) -> bool:
    """Whether neighbouring lanes would each have to divide to find their element."""
    lane, vector = Axis("lane", MIN_RUN), Axis("vector", axis.length)
    for position in map(as_expr, _positions(body)):
        change: dict[Var, Size] = {axis: vector * MIN_RUN + lane}
        divisions = (node for node in applications(position) if node.op in ("floordiv", "floormod"))
        moved = (canonical(substitute(node, change)) for node in divisions)
        if any(node.pure and not linear_in(node, lane) for node in moved):
            if not fixed_pattern(substitute(position, change), lane):
                return True
    return False


def _split_innermost(stage: Stage, axis: Axis, width: Size) -> Axis:
    _, inner = stage.split(axis, width)
    stage.reorder(*(loop for loop in stage.loops if loop is not inner), inner)
    return inner


def _schedule_inner(stage: Stage, body: PrimExpr, rows: int, target: Target) -> list[Axis]:
    """Vectorize after the first `rows` axes. Returns the loops over outputs, outermost first."""
    tensor = stage.op
    lanes = target.lanes(tensor.dtype)
    # Lanes run a reduction together, so its range cannot differ between them.
    ranges = [n for axis in tensor.reduce_axis for n in (axis.start, axis.length) if _varies(n)]
    fixing = {var for bound in ranges for var in as_expr(bound).variables}
    rows = max([rows, *(n + 1 for n, axis in enumerate(tensor.axis) if axis in fixing)])
    spatial = [axis for axis in tensor.axis[rows:] if axis.length != 1]
    # Lanes cannot share out the terms of a user's reducer.
    summed = () if isinstance(tensor.combiner, Reducer) else tensor.reduce_axis
    reducing = [axis for axis in summed if axis.length != 1]
    across = bool(spatial) and (
        not reducing
        or bool(ranges)
        or _streams(spatial[-1], body)
        or not _streams(reducing[-1], body)
        or (proves(reducing[-1].length <= MAX_WINDOWS) and not proves(spatial[-1].length < MIN_RUN))
    )
    is_unrolled = proves(product(axis.length for axis in reducing) <= MAX_UNROLLED)
    is_heavy = bool(tensor.combiner) or is_costly(body)
    if across and not is_heavy and _is_scattered(last := spatial[-1], body):
        # Unrolled, the divisions become constant offsets, and a copy takes a cycle an element.
        length = last.length
        is_short = isinstance(length, int) and 0 < length <= 2 * MIN_RUN
        stage.unroll(_split_innermost(stage, last, length if is_short else MIN_RUN))
    elif axes := list(tensor.axis[rows:] if across else summed):
        axis = stage.fuse(*_contiguous_tail(axes, body))
        # An unknown tail costs as much as a whole vector. A fixed one is just a shorter vector.
        is_wide = is_heavy if isinstance(axis.length, int) else across and not is_unrolled
        width = lanes * (ACCUMULATORS if is_wide else 2)
        width = max(min(width, axis.length), 1) if isinstance(axis.length, int) else width
        stage.vectorize(_split_innermost(stage, axis, width))
    if across and is_unrolled:
        for axis in reducing:
            if isinstance(axis.length, int) and proves(axis.length > 0, axis.start == 0):
                stage.unroll(axis)
    return [loop for loop in stage.loops if not loop.is_reduction and loop not in stage.kinds]


def _parallelize(stage: Stage, loops: list[Axis], work: Size) -> None:
    while len(loops) > 1 and loops[-1].length == 1:
        loops = loops[:-1]
    if loops and not proves(work < PARALLEL_ELEMENTS):
        count = 1
        while count < len(loops) and not proves(
            product(a.length for a in loops[:count]) >= ENOUGH_TASKS
        ):
            count += 1
        # The innermost loop stays out if it can: fusing it would cost a division per vector.
        if count == len(loops) > 1 and not proves(
            product(a.length for a in loops[:-1]) < ENOUGH_TASKS // 16
        ):
            count -= 1
        stage.parallel(stage.fuse(*loops[:count]))


def _stored_bodies(schedule: Schedule) -> dict[Computed, PrimExpr]:
    stored = {*schedule.tensors} - {stage.op for stage in schedule.stages if stage.is_inlined}
    return {s.op: inline(s.op.body, stored) for s in schedule.stages if s.op in stored}


def forerunners(schedule: Schedule, output: Tensor) -> list[Tensor]:
    """At most one stage that can wait in the output's memory, as the terms of a softmax can.

    Its arithmetic then hides the time that this memory takes to reach the cache.
    """
    bodies = _stored_bodies(schedule)
    if not isinstance(output, Computed) or output.combiner or not output.ndim:
        return []
    sources = [read for read in reads(bodies[output]) if read.detail in bodies]
    moved = {r.detail for r in sources if not all(map(operator.is_, r.args, output.axis))}
    alike = (
        tensor
        for tensor in (read.detail for read in sources)
        if (tensor.dtype, tensor.ndim) == (output.dtype, output.ndim)
        and all(map(same, tensor.shape, output.shape))
        and tensor not in moved
        and not tensor.combiner
    )
    return [] if proves(output.shape[-1] <= SHORT_ROW) else list(alike)[:1]


def is_worth_sharing(schedule: Schedule) -> PrimExpr:
    """Whether there is enough work for the parallel loops, once the sizes are known."""
    work = sum(_work(tensor, body) for tensor, body in _stored_bodies(schedule).items())
    return as_expr(bool(schedule.extern_stages) or work >= PARALLEL_ELEMENTS)


def schedule_generic(
    output: Tensor, known: Container[Tensor], target: Target, others: Sequence[Tensor] = ()
) -> Schedule:
    schedule = Schedule([output, *others], known)
    _choose_stored(schedule)
    bodies = _stored_bodies(schedule)
    has_externs = any(isinstance(tensor, Extern | Part) for tensor in schedule.tensors)
    rows = (
        _row_rank(bodies, output)
        if len(bodies) > 1 and isinstance(output, Computed) and not has_externs and not others
        else 0
    )
    if proves(product(output.shape[:rows]) < 2 * target.num_cores):
        rows = 0
    work = {tensor: _work(tensor, body) for tensor, body in bodies.items()}
    for tensor, body in bodies.items():
        schedule[tensor].widens_long_sums = True
        loops = _schedule_inner(schedule[tensor], body, rows, target)
        if not rows:
            _parallelize(schedule[tensor], loops, work[tensor])
    if rows:
        host = schedule[output]
        row = host.fuse(*host.loops[:rows])
        if not proves(sum(work.values()) < PARALLEL_ELEMENTS):
            host.parallel(row)
        for tensor in bodies:
            if tensor is not output:
                schedule[tensor].compute_at(host, row)
    return schedule
