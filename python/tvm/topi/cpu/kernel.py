"""What every CPU template builds on: fused producers in memory, and loops over tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs

from tvm.ir.arith import canonical, ceil_div, linear_in, product, proves, same, simplify, unravel
from tvm.ir.intrinsics import ramp
from tvm.ir.scalar import (
    INDEX,
    Apply,
    PrimExpr,
    Size,
    Var,
    as_expr,
    minimum,
    substitute,
)
from tvm.te.evaluate import Reshaped
from tvm.te.lower import Lowering
from tvm.te.tensor import Axis, Computed, Tensor, dependencies
from tvm.tir.stmt import WORKER, Buffer, ForKind, load
from tvm.topi.cpu.generic import (
    MIN_RUN,
    forerunners,
    is_worth_sharing,
    reread,
    schedule_generic,
)
from tvm.topi.cpu.pieces import copy_by_pieces
from tvm.topi.cpu.transposition import copy_by_squares, streaming_axis
from tvm.topi.cpu.weights import Traits
from tvm.topi.kernel import TensorKernel
from tvm.topi.shape import Transposed

PARALLEL_CYCLES = 4000  # About what two trips through the pool cost.
TASKS_PER_CORE = 6  # Enough for the threads to finish at nearly the same time.


@attrs.frozen(eq=False)
class Strided:
    """A tensor in memory whose last axis is contiguous; the others may have any strides."""

    memory: Buffer
    position: Callable[[Sequence[Size]], Size]

    @staticmethod
    def of(buffer: Buffer) -> Strided:
        return Strided(buffer, buffer.position)

    def vector(self, indices: Sequence[Size], lanes: int, mask: PrimExpr | None) -> PrimExpr:
        return load(self.memory.data, self.position(indices), self.memory.dtype, lanes, mask)


class Kernel(TensorKernel):
    worker: Size = 0  # Inside `tasks`, the thread.

    def traits(self, tensor: Tensor) -> Traits:
        """Those of the constant that `tensor` has the elements of, in any order."""
        stages = dependencies([tensor], self.constants)
        moves = (
            isinstance(t, Computed) and t.is_static and getattr(t.body, "op", "") == "read"
            for t in stages[1:]
        )
        return self.constants[stages[0]] if stages[0] in self.constants and all(moves) else Traits()

    def compute(self, tensor: Tensor, into: Buffer) -> None:
        if self.is_map(tensor) and isinstance(getattr(tensor, "structure", None), Reshaped):
            # In the shape that it had, no index needs dividing.
            (source,) = tensor.input_tensors or [tensor]
            if source is not tensor and self.is_map(source) and source.ndim > 0:
                if not proves(source.shape[-1] < MIN_RUN):
                    self.compute(source, attrs.evolve(into, shape=source.shape))
                    return
        if not (copy_by_squares(self, tensor, into) or copy_by_pieces(self, tensor, into)):
            self.compute_by_schedule(tensor, into)

    def compute_by_schedule(self, tensor: Tensor, into: Buffer) -> None:
        """A transposed operand that is read repeatedly is first put in order."""
        for stage in dependencies([tensor], self.buffers):
            if isinstance(stage, Computed) and stage not in self.buffers:
                for source in reread(stage):
                    if isinstance(getattr(source, "structure", None), Transposed):
                        if streaming_axis(self, source) is not None:
                            self.materialize(source)
        schedule = schedule_generic(tensor, self.buffers.keys() - {tensor}, self.target)
        written = dict.fromkeys([tensor, *forerunners(schedule, tensor)], into)
        with self.sharing_only_if(is_worth_sharing(schedule)):
            Lowering(self, schedule, self.buffers | written).run()

    def strided(self, tensor: Tensor, linear_axes: int = 1) -> Strided:
        """Read in place if the last `linear_axes` have fixed strides; otherwise make a copy."""
        axes = [Axis("i", size) for size in tensor.shape]
        match self.element(tensor, axes):
            case Apply("load", (pointer, index)) if index.pure:
                lines = [linear_in(index, axis) for axis in axes[-linear_axes:]]
                if all(lines) and (lines[-1][1] == 1 or tensor.shape[-1] == 1):  # type: ignore[index]
                    return Strided(
                        Buffer(pointer, tensor.dtype),
                        lambda i: canonical(substitute(index, dict(zip(axes, i, strict=True)))),
                    )
        return Strided.of(self.materialize(tensor))

    def clamped(self, index: Size, size: Size) -> Size:
        """`index`, or past the end, the last one."""
        return index if proves(index < size) else self.let(minimum(index, size - 1), "i", size)

    @contextmanager
    def part_of(self, count: Size, part: Size, parts: Size, name: str) -> Iterator[Size]:
        """Loop over one of `parts` nearly equal pieces of a range."""
        first, stop = (n * count // parts for n in (part, part + 1))
        with self.range(stop, name, start=first) as index:
            yield simplify(self.let(index, name, count))

    @contextmanager
    def tasks(self, extents: Sequence[Size], cycles: Size) -> Iterator[list[Size]]:
        """Loop over a grid, in parallel unless the whole of it takes too few `cycles`."""
        kind = ForKind.SERIAL if proves(cycles < PARALLEL_CYCLES) else ForKind.PARALLEL
        with (
            self.sharing_only_if(cycles >= PARALLEL_CYCLES),
            self.range(product(extents), "task", kind=kind) as task,
        ):
            self.worker = WORKER if kind is ForKind.PARALLEL and isinstance(task, Var) else 0
            yield [
                self.let(i, "i", n) if n != 1 else 0
                for i, n in zip(unravel(task, extents), extents, strict=True)
            ]

    def vectors(
        self, length: Size, lanes: int, first: Size = 0, stop: Size | None = None
    ) -> Iterator[tuple[Size, PrimExpr | None]]:
        """Loop over the vectors of `length` elements: each one's start, and a mask at the tail."""
        with self.range(
            ceil_div(length, lanes) if stop is None else stop, "vector", start=first
        ) as vector:
            for is_whole in self.cases(
                True if same(length % lanes, 0) else vector < length // lanes
            ):
                yield (
                    vector * lanes,
                    None if is_whole else ramp(0, 1, lanes) < as_expr(length % lanes, INDEX),
                )
