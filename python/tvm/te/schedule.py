"""Schedules: the loops that compute each tensor, and where."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tvm.error import ScheduleError
from tvm.ir.arith import canonical, ceil_div, product, proves, unravel
from tvm.ir.scalar import Operand, PrimExpr, Size, Var, substitute
from tvm.te.tensor import Axis, Computed, Tensor, dependencies
from tvm.tir.stmt import ForKind

MAX_LANES = 1024


class Stage:
    """The loop nest of one tensor. `values` gives each original axis in terms of `loops`."""

    def __init__(self, op: Computed) -> None:
        self.op = op
        self.loops: list[Axis] = [*op.axis, *op.reduce_axis]
        self.values: dict[Var, PrimExpr] = {axis: axis for axis in self.loops}
        self.conditions: list[PrimExpr] = []
        self.kinds: dict[Axis, ForKind] = {}
        self.is_inlined = False
        self.attached: tuple[Stage, Axis] | None = None

    def _position(self, axis: Axis) -> int:
        for position, loop in enumerate(self.loops):
            if loop is axis:
                return position
        loops = ", ".join(loop.name for loop in self.loops)
        raise ScheduleError(f"{axis} is not a loop of {self.op.name}, whose loops are {loops}")

    def _replace(self, old: Sequence[Axis], new: Sequence[Axis], offsets: Sequence[Size]) -> None:
        if marked := [axis for axis in old if axis in self.kinds]:
            raise ScheduleError(f"{marked[0]} is already {self.kinds[marked[0]].value}")
        first = self._position(old[0])
        self.loops[first : first + len(old)] = new
        change: dict[Var, Operand] = {
            a: a.start + offset for a, offset in zip(old, offsets, strict=True)
        }
        self.values = {axis: canonical(substitute(v, change)) for axis, v in self.values.items()}
        self.conditions = [substitute(condition, change) for condition in self.conditions]

    def split(
        self, parent: Axis, factor: Size | None = None, nparts: Size | None = None
    ) -> tuple[Axis, Axis]:
        """Cut one loop in two, guarding the tail when it is uneven.

        for i in range(10):          for outer in range(3):
            work(i)            =>        for inner in range(4):
                                             if outer * 4 + inner < 10:
                                                 work(outer * 4 + inner)
        """
        given = factor if nparts is None else nparts
        if given is None or (factor is not None and nparts is not None) or proves(given <= 0):
            raise ScheduleError("split needs either a positive factor or a positive nparts")
        lengths = (ceil_div(parent.length, given), given)[:: 1 if nparts is None else -1]
        outer = Axis(f"{parent.name}_outer", lengths[0], is_reduction=parent.is_reduction)
        inner = Axis(f"{parent.name}_inner", lengths[1], is_reduction=parent.is_reduction)
        offset = outer * inner.length + inner
        self._replace([parent], [outer, inner], [offset])
        if not proves(offset < parent.length):
            self.conditions.append(offset < parent.length)
        return outer, inner

    def fuse(self, *axes: Axis) -> Axis:
        """Join neighbouring loops.

        for i in range(3):           for fused in range(12):
            for j in range(4):  =>       work(fused // 4, fused % 4)
                work(i, j)
        """
        positions = list(map(self._position, axes))
        if not axes or positions != list(range(positions[0], positions[0] + len(axes))):
            raise ScheduleError("fuse needs neighbouring loops, outermost first")
        if len({axis.is_reduction for axis in axes}) > 1:
            raise ScheduleError("a reduction loop cannot be fused with an output loop")
        if len(axes) == 1:
            return axes[0]
        lengths = [axis.length for axis in axes]
        fused = Axis(
            "_".join(a.name for a in axes), product(lengths), is_reduction=axes[0].is_reduction
        )
        self._replace(axes, [fused], unravel(fused, lengths))
        return fused

    def reorder(self, *axes: Axis) -> None:
        """Put the given loops in this order, in the places that they occupy."""
        positions = sorted(set(map(self._position, axes)))
        if len(positions) != len(axes):
            raise ScheduleError("reorder names a loop twice")
        for position, axis in zip(positions, axes, strict=True):
            self.loops[position] = axis

    def tile(
        self, x_parent: Axis, y_parent: Axis, x_factor: int, y_factor: int
    ) -> tuple[Axis, ...]:
        """Split two loops, and move both inner parts inside both outer parts."""
        (x_outer, x_inner), (y_outer, y_inner) = (
            self.split(x_parent, x_factor),
            self.split(y_parent, y_factor),
        )
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _mark(self, axis: Axis, kind: ForKind) -> None:
        self._position(axis)
        is_short = isinstance(axis.length, int) and 0 < axis.length <= MAX_LANES
        if kind is not ForKind.PARALLEL and not (is_short and axis.start == 0):
            raise ScheduleError(
                f"only a loop from 0 to at most {MAX_LANES} can be {kind.value}: split {axis}"
            )
        self.kinds[axis] = kind

    def vectorize(self, var: Axis) -> None:
        """Run all iterations at once. On a reduction loop, the lanes are combined at the end."""
        if ForKind.VECTORIZED in self.kinds.values():
            raise ScheduleError(f"{self.op.name} already has a vectorized loop")
        self._mark(var, ForKind.VECTORIZED)

    def unroll(self, var: Axis) -> None:
        self._mark(var, ForKind.UNROLLED)

    def parallel(self, var: Axis) -> None:
        if var.is_reduction:
            raise ScheduleError(f"threads would race on the reduction over {var}")
        self._mark(var, ForKind.PARALLEL)

    def compute_inline(self) -> None:
        """Store nothing: each reader computes the elements that it needs."""
        if self.op.combiner:
            raise ScheduleError(f"{self.op.name} is a reduction, which cannot be inlined")
        self.is_inlined, self.attached = True, None

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Compute inside a loop of `parent`, along just the axes that vary within one iteration.

        for i: m[i] = max(x[i, :])          for i:
        for i:                        =>        m = max(x[i, :])
            for j: y[i, j] = x[i, j] - m[i]     for j: y[i, j] = x[i, j] - m
        """
        parent._position(scope)
        if self.op not in dependencies(parent.op.input_tensors):
            raise ScheduleError(f"{parent.op.name} does not read {self.op.name}")
        self.is_inlined, self.attached = False, (parent, scope)

    def compute_root(self) -> None:
        self.is_inlined, self.attached = False, None


class Schedule:
    """A stage for each computed tensor, producers first. `known` tensors are in memory already."""

    def __init__(self, outputs: Sequence[Tensor], known: Container[Tensor] = ()) -> None:
        self.outputs, self.known = list(outputs), known
        self.tensors = dependencies(outputs, known)
        self.stage_map: dict[Tensor, Stage] = {
            t: Stage(t) for t in self.tensors if isinstance(t, Computed) and t not in known
        }

    @property
    def stages(self) -> list[Stage]:
        return list(self.stage_map.values())

    def __getitem__(self, tensor: Tensor) -> Stage:
        if tensor not in self.stage_map:
            raise ScheduleError(f"{tensor.name} is not computed by this schedule")
        return self.stage_map[tensor]


def create_schedule(ops: Tensor | Sequence[Tensor]) -> Schedule:
    return Schedule([ops] if isinstance(ops, Tensor) else ops)
