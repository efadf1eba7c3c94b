"""What every GPU template builds on: a grid of threads, vectors of tensors, and their timing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import attrs

from tvm.ir.arith import canonical, linear_in, same
from tvm.ir.scalar import (
    INDEX,
    Apply,
    Const,
    Operand,
    PrimExpr,
    Size,
    Var,
    apply,
    as_expr,
    const,
    itemsize,
    rewrite,
)
from tvm.runtime.cuda.memory import VECTOR_BYTES
from tvm.target.nvidia.facts import Facts
from tvm.target.nvidia.gpu import Gpu
from tvm.target.nvidia.launches import WAIT, launch_option
from tvm.target.target import Target
from tvm.te.tensor import Axis, Computed, Tensor
from tvm.tir.stmt import Block, Evaluate, For, ForKind, Let, Store, statements
from tvm.tir.threads import BARRIER
from tvm.topi.cpu.weights import Traits
from tvm.topi.kernel import TensorKernel

Indices = Sequence[Size]
EARLY_BYTES = 256  # That a thread reads before it needs them, and so holds in registers.


def lanes_of(dtype: str) -> int:
    """In the widest access to memory."""
    return VECTOR_BYTES // itemsize(dtype)


def dividing(lanes: int, size: Size) -> int:
    """The most of so many lanes, a power of two, that `size` is certain to be a multiple of."""
    return lanes if lanes == 1 or same(size % lanes, 0) else dividing(lanes // 2, size)


def _for_all_lanes(lane: Var, node: PrimExpr) -> PrimExpr:
    """A bound that lies between two vectors is on the same side of every lane."""
    match node:
        case Apply("lt" | "le" as op, (a, b)) if a.dtype == INDEX and lane in node.variables:
            base, stride = linear_in(a - b - int(op == "le"), lane) or (0, 0)
            lanes = int(lane.extent or 1)
            lowest = base if stride == 1 else base + 1 - lanes
            if isinstance(stride, int) and abs(stride) == 1 and same(lowest % lanes, 0):
                return canonical(as_expr(lowest) < 0)
    return node


def widened(
    expr: PrimExpr, lane: Var, mask: PrimExpr | None = None, given: Mapping[PrimExpr, PrimExpr] = {}
) -> PrimExpr:
    """A GPU has no masked vector loads, so a condition is made one for all lanes if it can be."""
    expr = rewrite(expr, partial(_for_all_lanes, lane), lambda node: lane in node.variables)
    return TensorKernel.widened(expr, lane, mask, given)


def plain_load(vector: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """The address and a condition, if `vector` is one aligned load where that holds, or else 0."""
    match vector:
        case Apply("if_then_else", (holds, inner, Apply("splat", (Const(0) as zero,)))):
            if zero is const(0, zero.dtype) and (found := plain_load(inner)):
                return found[0], holds & found[1]
        case Apply("load", (base, index)) if index.lanes == 1 and index.pure:
            if Facts().alignment(base, index, vector.dtype) == VECTOR_BYTES:
                return apply("address", (base, index), base.dtype, detail=vector.dtype), const(True)
    return None


def certain_loads(exprs: Iterable[PrimExpr]) -> list[Apply]:
    """Those that happen whatever the conditions are, at places that depend on no other load."""
    found: dict[Apply, bool] = {}
    waiting = list(exprs)[::-1]
    while waiting:
        if isinstance(node := waiting.pop(), Apply) and not node.pure and node not in found:
            found[node] = node.op == "load" and all(arg.pure for arg in node.args)
            waiting += node.args[:1] if node.op == "if_then_else" else node.args[::-1]
    return [node for node, is_load in found.items() if is_load]


class Kernel(TensorKernel):
    """`redefined` has other ways to compute some reductions, with the same results."""

    widened = staticmethod(widened)

    def __init__(
        self, target: Target, inputs: Sequence[Tensor], constants: Mapping[Tensor, Traits]
    ) -> None:
        super().__init__(target, inputs, constants)
        self.gpu: Gpu = self.target.gpu
        self.redefined: dict[Tensor, Computed] = {}

    @contextmanager
    def grid(self, blocks: Size, threads: int, **options: int) -> Iterator[tuple[Var, Var]]:
        """One launch, with the number of the block and of the thread in it."""
        with (
            self.bound("blockIdx.x", blocks) as block,
            self.bound("threadIdx.x", threads) as thread,
        ):
            self.emit(*(launch_option(*option) for option in options.items()))
            yield block, thread

    def instruction(self, name: str, *args: Operand) -> None:
        """One of `target.nvidia.instructions`, or a function of CUDA C."""
        self.emit(Evaluate(apply("extern", tuple(map(as_expr, args)), "int32", detail=name)))

    def barrier(self) -> None:
        self.emit(BARRIER)

    def unrolled(self, count: int, name: str = "i") -> Iterator[Size]:
        """`for i in k.unrolled(n)` writes one loop, which the GPU's compiler unrolls."""
        with self.range(count, name, kind=ForKind.UNROLLED) as index:
            yield index

    @contextmanager
    def rolled(self, count: Size, unrolling: int, name: str = "i") -> Iterator[Size]:
        """A loop with so many iterations to a turn."""
        with self._nested() as block, self.range(count, name) as index:
            yield index
        if block and isinstance(loop := block[-1], For) and loop.var is index:
            block[-1] = attrs.evolve(loop, unrolling=unrolling)
        self.emit(*block)

    def in_memory(self, tensor: Tensor) -> Tensor:
        """Make sure that each 16 bytes along the last axis are one load. They must divide it."""
        lanes = lanes_of(tensor.dtype)
        if self.is_map(tensor):
            *rows, last = (Axis("i", n) for n in (*tensor.shape[:-1], tensor.shape[-1] // lanes))
            if plain_load(self.vector(tensor, [*rows, last * lanes], lanes, None)):
                return tensor
        self.materialize(tensor)
        return tensor

    def tensor_loads(self, exprs: Iterable[PrimExpr]) -> list[Apply]:
        memories = {buffer.data for buffer in self.buffers.values()}
        return [load for load in certain_loads(exprs) if load.args[0] in memories]

    def fetch(self, exprs: Iterable[PrimExpr]) -> None:
        """Start the reads of tensors in `exprs` here, so that they are on their way together."""
        self.emit(*map(Evaluate, self.tensor_loads(exprs)))

    def _is_ready(self, load: Apply) -> bool:
        tensor = self.parameters.get(load.args[0])  # type: ignore[call-overload]
        return tensor is not None and self.is_constant(tensor)

    def early(self, block: Block) -> Block:
        """`block` after its first reads. Constants are read while the last kernel still runs."""
        bound = {getattr(stmt, "var", None) for stmt in statements(block)}
        values = (stmt.value for stmt in block if isinstance(stmt, Let | Store))
        loads = [each for each in self.tensor_loads(values) if bound.isdisjoint(each.variables)]
        chosen, room = list[Apply](), EARLY_BYTES
        for load in loads:
            room -= max(load.lanes * itemsize(load.dtype), 4)
            chosen += [load] * (room >= 0)
        before, after = (
            [Evaluate(x) for x in chosen if self._is_ready(x) == y] for y in (True, False)
        )
        return (*before, WAIT, *after, *block)

    @contextmanager
    def reading_early(self) -> Iterator[None]:
        with self._nested() as block:
            yield
        self.emit(*self.early(tuple(block)))
