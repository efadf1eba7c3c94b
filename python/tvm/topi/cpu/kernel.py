"""What every template builds on: access to fused producers, and the fused epilogue."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import attrs

from tvm.ir.arith import canonical, ceil_div, linear_in, product, proves, same, simplify, unravel
from tvm.ir.intrinsics import ramp
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Apply,
    PrimExpr,
    Size,
    Var,
    all_of,
    apply,
    as_expr,
    splat,
    substitute,
)
from tvm.target.target import Target
from tvm.te.evaluate import Reshaped
from tvm.te.lower import Lowering
from tvm.te.tensor import Axis, Computed, Tensor, dependencies, inline, replace_reads
from tvm.tir.builder import Builder
from tvm.tir.stmt import WORKER, Buffer, ForKind, Let, load
from tvm.tir.vectorize import Vectorizer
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
from tvm.topi.shape import Transposed

T = TypeVar("T")
PARALLEL_CYCLES = 4000  # About what two trips through the pool cost.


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


class Kernel(Builder):
    """The kernel language, plus tensors. `constants` are the inputs whose values are known."""

    def __init__(
        self, target: Target, inputs: Sequence[Tensor], constants: Mapping[Tensor, Traits]
    ) -> None:
        super().__init__()
        self.target, self.constants = target, constants
        self.worker: Size = 0  # Inside `tasks`, the thread.
        self.buffers: dict[Tensor, Buffer] = {}
        self.parameters: dict[Var, Tensor] = {}
        for tensor in inputs:
            self.parameter(tensor)

    def parameter(self, tensor: Tensor) -> Buffer:
        pointer = Var(tensor.name, HANDLE)
        self.parameters[pointer] = tensor
        self.buffers[tensor] = Buffer(pointer, tensor.dtype, tensor.shape)
        return self.buffers[tensor]

    def bind_views(self, output: Tensor) -> None:
        """A reshaped input is the same memory."""
        for tensor in dependencies(output.input_tensors, self.buffers):
            if isinstance(tensor, Computed) and isinstance(tensor.structure, Reshaped):
                if source := self.buffers.get(tensor.input_tensors[0]):
                    self.buffers[tensor] = attrs.evolve(source, shape=tensor.shape)

    def is_constant(self, tensor: Tensor) -> bool:
        return all(
            t in self.constants or (isinstance(t, Computed) and t.is_static)
            for t in dependencies([tensor])
        )

    def traits(self, tensor: Tensor) -> Traits:
        """Those of the constant that `tensor` has the elements of, in any order."""
        stages = dependencies([tensor], self.constants)
        moves = (
            isinstance(t, Computed) and t.is_static and getattr(t.body, "op", "") == "read"
            for t in stages[1:]
        )
        return self.constants[stages[0]] if stages[0] in self.constants and all(moves) else Traits()

    def is_map(self, tensor: Tensor) -> bool:
        """Whether each element is a plain expression of what is in memory."""
        stages = (t for t in dependencies([tensor], self.buffers) if t not in self.buffers)
        return tensor not in self.buffers and all(
            isinstance(t, Computed) and not t.combiner for t in stages
        )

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

    def materialize(self, tensor: Tensor) -> Buffer:
        """`tensor` in memory. If it follows from constants, the compiler computes it once."""
        if tensor not in self.buffers:
            if self.is_constant(tensor):
                return self.parameter(tensor)
            buffer = self.allocate(tensor.dtype, tensor.shape, tensor.name)
            self.compute(tensor, buffer)
            self.buffers[tensor] = buffer
        return self.buffers[tensor]

    def element(
        self, tensor: Tensor, indices: Sequence[Size], special: Mapping[Tensor, PrimExpr] = {}
    ) -> PrimExpr:
        """One element, in terms of loads. A `special` tensor gives way to its expression."""

        def fetch(read: Apply) -> PrimExpr:
            return (
                special[read.detail]
                if read.detail in special
                else self.buffers[read.detail][read.args]
            )

        return replace_reads(inline(tensor[indices], self.buffers.keys() | special.keys()), fetch)

    def vector(
        self,
        tensor: Tensor,
        indices: Sequence[Size],
        lanes: int,
        mask: PrimExpr | None,
        axis: int = -1,
        given: Mapping[Tensor, PrimExpr] = {},
    ) -> PrimExpr:
        """The elements from `indices` on, along `axis`. `given` has some tensors' vectors there."""
        lane, place = Var("lane", extent=lanes), list(indices)
        place[axis] += lane
        stand_ins = {t: apply("given", (lane,), t.dtype, detail=t) for t in given}
        vectors: dict[PrimExpr, PrimExpr] = {stand_ins[t]: value for t, value in given.items()}
        return splat(
            Vectorizer(lane, mask, vectors).expr(self.element(tensor, place, stand_ins)), lanes
        )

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

    def size(self, value: Size, name: str) -> Size:
        """Compute a size once, here. A name in place of a formula keeps later ones short."""
        if isinstance(value := simplify(value), int):
            return value
        self.emit(Let(var := Var(name, is_size=True), value))
        return var

    @contextmanager
    def part_of(self, count: Size, part: Size, parts: Size, name: str) -> Iterator[Size]:
        """Loop over one of `parts` nearly equal pieces of a range."""
        first, stop = (n * count // parts for n in (part, part + 1))
        with self.range(stop, name, start=first) as index:
            yield simplify(self.let(index, name, count))

    def cheapest(self, options: Sequence[T], cost: Callable[[T], Size]) -> Iterator[T]:
        """Write code for each option, of which the one that costs least runs."""
        costs = [self.size(cost(option), "cost") for option in options] if options[1:] else [0]
        with ExitStack() as otherwise:
            for position, option in enumerate(options):
                later, before = costs[position + 1 :], dict(self.buffers)
                with self.if_(all_of(*(costs[position] <= other for other in later))):
                    yield option
                self.buffers = {
                    t: b
                    for t, b in self.buffers.items()
                    if t in before or b.data in self.parameters
                }
                if later:
                    otherwise.enter_context(self.else_())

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
