"""The kernel language with tensors in it, which the templates of every target are written in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeVar

import attrs

from tvm.ir.arith import product, ravel, simplify, unravel
from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Size, Var, all_of, apply, itemsize, splat
from tvm.target.target import Target
from tvm.te.evaluate import Reshaped
from tvm.te.tensor import Computed, Tensor, dependencies, inline, replace_reads
from tvm.tir.bounds import with_bounds_checks
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, WORKER, Buffer, Let, PrimFunc, free_variables
from tvm.tir.vectorize import Vectorizer
from tvm.topi.cpu.weights import Traits
from tvm.topi.shape import Transposed

T = TypeVar("T")


@attrs.frozen
class LoweredKernel:
    """After the context, `function` takes the output, then `tensors`, then `sizes`.

    A tensor is an input, or is derived from constant inputs and must be computed beforehand.
    """

    function: PrimFunc
    tensors: tuple[Tensor, ...]
    sizes: tuple[Var, ...]

    def checked(self, output: Tensor) -> LoweredKernel:
        """With every access checked, for which it takes all the sizes of its tensors."""
        params, tensors = self.function.params, (output, *self.tensors)
        extents = [product([*each.shape, itemsize(each.dtype)]) for each in tensors]
        pointers = dict(zip(params[1:], extents, strict=False))
        function = with_bounds_checks(self.function, pointers, params[1])
        more = [var for var in free_variables(function.body) if var not in {*params, WORKER}]
        function = attrs.evolve(function, params=(*params, *more))
        return attrs.evolve(self, function=function, sizes=(*self.sizes, *more))


class TensorKernel(Builder):
    """`constants` are the inputs whose values are known."""

    def __init__(
        self, target: Target, inputs: Sequence[Tensor], constants: Mapping[Tensor, Traits]
    ) -> None:
        super().__init__()
        self.target, self.constants = target, constants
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

    def is_map(self, tensor: Tensor) -> bool:
        """Whether each element is a plain expression of what is in memory."""
        stages = (t for t in dependencies([tensor], self.buffers) if t not in self.buffers)
        return tensor not in self.buffers and all(
            isinstance(t, Computed) and not t.combiner for t in stages
        )

    def compute(self, tensor: Tensor, into: Buffer) -> None:
        raise NotImplementedError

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
        # A lone lane simplifies to 0, and then the vectorizer would pass over its stand-in.
        stand_ins = {
            t: v if lanes == 1 else apply("given", (lane,), t.dtype, detail=t)
            for t, v in given.items()
        }
        vectors = {stand_ins[t]: value for t, value in given.items()}
        return self.widened(self.element(tensor, place, stand_ins), lane, mask, vectors)

    @staticmethod
    def widened(
        expr: PrimExpr, lane: Var, mask: PrimExpr | None, given: Mapping[PrimExpr, PrimExpr]
    ) -> PrimExpr:
        """`expr` for each value of `lane`. `given` has the vectors that its parts stand for."""
        return splat(Vectorizer(lane, mask, given).expr(expr), int(lane.extent or 1))

    def size(self, value: Size, name: str) -> Size:
        """Compute a size once, here. A name in place of a formula keeps later ones short."""
        if isinstance(value := simplify(value), int):
            return value
        self.emit(Let(var := Var(name, is_size=True), value))
        return var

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

    def lowered(self, out: Buffer) -> LoweredKernel:
        used = free_variables(body := self.finish())
        pointers = [var for var in used if var in self.parameters]
        sizes = tuple(var for var in used if var.dtype != HANDLE and var is not WORKER)
        assert isinstance(out.data, Var)
        function = PrimFunc("kernel", (CONTEXT, out.data, *pointers, *sizes), body)
        return LoweredKernel(function, tuple(self.parameters[var] for var in pointers), sizes)


class Path:
    """The way from the anchor of a fused group to its output.

    Fusion only adds operators that keep the order of elements, and transposes that everything
    passes through, so any one path says where an element ends up.
    """

    def __init__(self, k: TensorKernel, anchor: Computed, output: Tensor) -> None:
        self.tensors = [anchor]
        for tensor in dependencies([output], k.buffers):
            if isinstance(tensor, Computed) and self.tensors[-1] in tensor.input_tensors:
                self.tensors.append(tensor)

    def destination(self, indices: Sequence[Size]) -> Sequence[Size]:
        for source, tensor in zip(self.tensors, self.tensors[1:], strict=False):
            if isinstance(tensor.structure, Transposed):
                indices = [indices[axis] for axis in tensor.structure.axes]
            elif tensor.shape != source.shape:
                indices = unravel(ravel(indices, source.shape), tensor.shape)
        return indices
