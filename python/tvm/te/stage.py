"""The loops of one operation, and the steps that rearrange them.

A step only records what to do, because the lengths of the loops depend on where the stage is
computed in the end. `nest.py` works them out.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from tvm.error import ScheduleError, UnsupportedError
from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, Var, as_expr
from tvm.te.tensor import Axis, Computed, Scan, Tensor, dependencies
from tvm.tir.stmt import ForKind
from tvm.tir.threads import GRID, ThreadAxis, require_tag

if TYPE_CHECKING:
    from tvm.te.schedule import Schedule


@attrs.frozen(eq=False)
class Relation:
    """The loops `new` take the place of `old`: two of one for a split, or else one of several."""

    old: tuple[Axis, ...]
    new: tuple[Axis, ...]
    factor: Size | None = None
    nparts: Size | None = None

    def lengths(self, old: Sequence[Size]) -> list[Size]:
        if self.factor is not None:
            return [ceil_div(old[0], self.factor), self.factor]
        if self.nparts is not None:
            return [self.nparts, ceil_div(old[0], self.nparts)]
        return [product(old)]


def iteration(position: Size, lengths: Sequence[Size]) -> list[Size]:
    """The indices of nested loops. Those of one iteration would only add remainders."""
    indices = iter(unravel(position, [length for length in lengths if length != 1]))
    return [next(indices) if length != 1 else 0 for length in lengths]


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: Any = None) -> ThreadAxis:
    """An index of a GPU's grid, or a virtual thread. The loops bound to it give its length."""
    return ThreadAxis(require_tag(dom if isinstance(dom, str) else tag), is_size=True)


class Stage:
    """`op` is what the stage computes now; others read its results as those of `origin_op`."""

    def __init__(self, op: Any, schedule: Schedule) -> None:
        self.origin_op: Tensor = op
        self.schedule, self.scope = schedule, ""
        self.is_inlined = False
        self.widens_long_sums = False  # Whether a long sum of float32 has totals of float64.
        self.attached: tuple[Stage, Axis] | None = None
        self.imports: list[str] = []
        self.environment: set[Var] = set()
        self._lines: dict[object, str] = {}
        self.reset(op)

    def reset(self, op: Any) -> None:
        """Compute `op` instead, in its plain loops."""
        self.op: Computed = op
        if isinstance(op, Computed):
            self.roots: tuple[Axis, ...] = (*op.axis, *op.reduce_axis)
        else:
            self.roots = (op.scan_axis,) if isinstance(op, Scan) else ()
        self.loops = list(self.roots)
        self.relations: list[Relation] = []
        self.kinds: dict[Axis, ForKind] = {}
        self.threads: dict[Axis, ThreadAxis] = {}
        self.alignments: dict[Axis, tuple[int, int]] = {}
        self.prefetches: list[tuple[Tensor, Axis, Size]] = []
        self.tensorized: tuple[Axis, Any] | None = None

    @property
    def leaf_iter_vars(self) -> list[Axis]:
        return list(self.loops)

    @property
    def all_iter_vars(self) -> list[Axis]:
        return [*self.roots, *(axis for relation in self.relations for axis in relation.new)]

    @property
    def is_output(self) -> bool:
        return any(tensor.op is self.origin_op for tensor in self.schedule.outputs)

    def __repr__(self) -> str:
        return f"stage({self.op.name}: {', '.join(loop.name for loop in self.loops)})"

    def _remember(self, step: object) -> None:
        frame = sys._getframe(2)
        self._lines[step] = f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def refusal(self, step: object, message: str) -> ScheduleError:
        """For a step that proves illegal only once the whole schedule is known."""
        return ScheduleError(f"{self._lines[step]}: {message}" if step in self._lines else message)

    def position(self, axis: Axis) -> int:
        for position, loop in enumerate(self.loops):
            if loop is axis:
                return position
        loops = ", ".join(loop.name for loop in self.loops) or "none"
        raise ScheduleError(f"{axis} is not a loop of {self.op.name}, whose loops are {loops}")

    def _relate(self, relation: Relation, names: Sequence[str]) -> tuple[Axis, ...]:
        old, first = relation.old, self.position(relation.old[0])
        if marked := [axis for axis in old if axis in self.kinds]:
            raise ScheduleError(f"{marked[0]} is already {self.kinds[marked[0]].value}")
        if self.tensorized and self.tensorized[0] in set(old):
            raise ScheduleError(f"{self.tensorized[0]} is already tensorized")
        lengths = relation.lengths([axis.length for axis in old])
        new = tuple(
            Axis(name, length, is_reduction=old[0].is_reduction)
            for name, length in zip(names, lengths, strict=True)
        )
        self.loops[first : first + len(old)] = new
        self.relations.append(attrs.evolve(relation, new=new))
        return new

    def split(
        self,
        parent: Axis,
        factor: Size | None = None,
        nparts: Size | None = None,
        disable_predication: bool = False,
    ) -> tuple[Axis, Axis]:
        """Cut one loop in two, guarding the tail when it is uneven.

        for i in range(10):          for outer in range(3):
            work(i)            =>        for inner in range(4):
                                             if outer * 4 + inner < 10:
                                                 work(outer * 4 + inner)

        The guard stays even with `disable_predication`: memory ends where the tensor does.
        """
        given = factor if nparts is None else nparts
        if given is None or (factor is not None and nparts is not None) or proves(given <= 0):
            raise ScheduleError("split needs either a positive factor or a positive nparts")
        self.position(parent)
        factor, nparts = (None if n is None else simplify(n) for n in (factor, nparts))
        names = [f"{parent.name}_outer", f"{parent.name}_inner"]
        outer, inner = self._relate(Relation((parent,), (), factor, nparts), names)
        return outer, inner

    def fuse(self, *axes: Axis) -> Axis:
        """Join neighbouring loops. With none, add an outer loop of one iteration.

        for i in range(3):           for fused in range(12):
            for j in range(4):  =>       work(fused // 4, fused % 4)
                work(i, j)
        """
        if not axes:
            self.loops.insert(0, Axis("singleton", 1))
            self.relations.append(Relation((), (self.loops[0],)))
            return self.loops[0]
        positions = list(map(self.position, axes))
        if positions != list(range(positions[0], positions[0] + len(axes))):
            raise ScheduleError("fuse needs neighbouring loops, outermost first")
        if len({axis.is_reduction for axis in axes}) > 1:
            raise ScheduleError("a reduction loop cannot be fused with an output loop")
        if len(axes) == 1:
            return axes[0]
        return self._relate(Relation(axes, ()), ["_".join(a.name for a in axes) + "_fused"])[0]

    def reorder(self, *axes: Axis) -> None:
        """Put the given loops in this order, in the places that they occupy."""
        positions = sorted(set(map(self.position, axes)))
        if len(positions) != len(axes):
            raise ScheduleError("reorder names a loop twice")
        if isinstance(self.op, Scan):
            raise ScheduleError(f"the steps of {self.op.name} have to run in order")
        for position, axis in zip(positions, axes, strict=True):
            self.loops[position] = axis
        self._remember("reorder")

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

    def require_fixed(self, axis: Axis, kind: ForKind, length: Size) -> None:
        if not isinstance(length, int):
            message = f"only a loop of fixed length can be {kind.value}: split {axis}"
            raise self.refusal(axis, f"{message}, whose length is {length}")

    def _mark(self, axis: Axis, kind: ForKind) -> None:
        self.position(axis)
        if kind in (ForKind.VECTORIZED, ForKind.UNROLLED) and self.is_output:
            self.require_fixed(axis, kind, axis.length)  # Others may yet shrink to a region.
        self.kinds[axis] = kind

    def vectorize(self, var: Axis) -> None:
        """Run all iterations at once. On a reduction loop, the lanes are combined at the end."""
        if any(kind is ForKind.VECTORIZED and a is not var for a, kind in self.kinds.items()):
            raise ScheduleError(f"{self.op.name} already has a vectorized loop")
        self.position(var)
        if var.is_reduction and not isinstance(getattr(self.op, "combiner", None), str):
            raise ScheduleError(f"the iterations of {var} depend on each other: see rfactor")
        self._mark(var, ForKind.VECTORIZED)
        self._remember(var)

    def unroll(self, var: Axis) -> None:
        self._mark(var, ForKind.UNROLLED)
        self._remember(var)

    def parallel(self, var: Axis) -> None:
        self.position(var)
        if var.is_reduction:
            raise ScheduleError(f"threads would race on the reduction over {var}: see rfactor")
        self._mark(var, ForKind.PARALLEL)

    def bind(self, ivar: Axis, thread_ivar: ThreadAxis) -> None:
        """Give a loop to an index of a GPU's grid. Built for a CPU, it is a plain loop."""
        if not isinstance(thread_ivar, ThreadAxis):
            raise ScheduleError(f"{thread_ivar} was not made by thread_axis")
        if self.threads.get(ivar, thread_ivar) is not thread_ivar:
            raise ScheduleError(f"{ivar} is already bound to {self.threads[ivar]}")
        tag = thread_ivar.name
        if tag in GRID and any(t.name == tag and a is not ivar for a, t in self.threads.items()):
            raise ScheduleError(f"{self.op.name} already has a loop that is bound to {tag}")
        if isinstance(self.op, Scan):
            raise ScheduleError(f"the steps of {self.op.name} have to run in order")
        self._mark(ivar, ForKind.THREAD_BINDING)
        self.threads[ivar] = thread_ivar

    def tensorize(self, var: Axis, tensor_intrin: Any) -> None:
        """Replace the loops from `var` inwards by code from `decl_tensor_intrin`."""
        self.position(var)
        self.tensorized = var, tensor_intrin
        self._remember("tensorize")

    def _require_movable(self, step: str) -> None:
        if not isinstance(self.op, Computed):
            raise ScheduleError(f"{step} needs a te.compute, which {self.op.name} is not")

    def compute_inline(self) -> None:
        """Store nothing: each reader computes the elements that it needs."""
        self._require_movable("compute_inline")
        if self.op.combiner:
            raise ScheduleError(f"{self.op.name} is a reduction, which cannot be inlined")
        if self.is_output:
            raise ScheduleError(f"{self.op.name} is an output, which cannot be inlined")
        self.is_inlined, self.attached = True, None

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Compute inside a loop of `parent`, just the region that one iteration reads.

        for i: m[i] = max(x[i, :])          for i:
        for i:                        =>        m = max(x[i, :])
            for j: y[i, j] = x[i, j] - m[i]     for j: y[i, j] = x[i, j] - m
        """
        self._require_movable("compute_at")
        if scope in parent.environment:
            self.compute_root()
            return
        parent.position(scope)
        # Until a stage is redefined, tensors know their inputs without the schedule.
        upstream = self.schedule.upstream if self.schedule.redefined else dependencies
        if self.origin_op not in upstream(parent.op.input_tensors):
            raise ScheduleError(f"{parent.op.name} does not read {self.op.name}")
        self.is_inlined, self.attached = False, (parent, scope)
        self._remember("compute_at")

    def compute_root(self) -> None:
        self.is_inlined, self.attached = False, None

    def prefetch(self, tensor: Tensor, var: Axis, offset: Size) -> None:
        """In each iteration, fetch the start of what `tensor` gives `offset` iterations later."""
        self.position(var)
        if tensor not in self.op.input_tensors:
            raise ScheduleError(f"{self.op.name} does not read {tensor.name}")
        self.prefetches.append((tensor, var, offset))

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        """Beside TVM's hints, "import_llvm" links the text of an LLVM module, or a .ll file."""
        self.position(var)
        if pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
        elif pragma_type == "import_llvm":
            self.imports.append(pragma_value)
        elif pragma_type in ("debug_skip_region", "import_c"):
            raise UnsupportedError(f"the pragma {pragma_type} is not supported")

    # The steps below choose among a GPU's memories and threads, or save memory. None of them
    # changes a result.

    def set_scope(self, scope: str) -> None:
        self.scope = scope

    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        """In shared memory, pad until the stride of `axis` is `offset` modulo `factor`."""
        if axis not in set(self.roots):
            raise ScheduleError(f"{axis} is not an axis of {self.op.name}")
        self.alignments[axis] = int(factor), int(offset)

    def double_buffer(self) -> None:
        if self.is_output:
            raise ScheduleError(f"{self.op.name} is an output, whose memory is the caller's")

    rolling_buffer = double_buffer

    def env_threads(self, threads: ThreadAxis | Sequence[ThreadAxis]) -> None:
        """Each step is still a launch of its own, so a stage computed at one of these is whole."""
        if not isinstance(self.op, Scan):
            raise ScheduleError(f"env_threads needs a te.scan, which {self.op.name} is not")
        self.environment = {threads} if isinstance(threads, ThreadAxis) else set(threads)

    def set_store_predicate(self, predicate: PrimExpr) -> None:
        """The threads that share a reduction all get its result, so any of them can store it."""
        if not all(isinstance(var, ThreadAxis) for var in as_expr(predicate).variables):
            raise UnsupportedError("a store predicate may only test thread axes")

    def transform_layout(self, mapping_function: Any) -> None:
        raise UnsupportedError("transform_layout is not supported: pack with a te.compute")
