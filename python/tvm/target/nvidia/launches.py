"""Split a loop function into kernels for a GPU, and the host code that launches them.

Each nest of loops that are bound to a grid becomes a kernel, and so does each parallel loop, with a
thread for each iteration. Whatever else touches a tensor runs on one thread of the GPU. Sizes, and
the loops and branches that depend only on them, stay on the host.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import ceil_div, product, proves, same, simplify
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Apply,
    PrimExpr,
    Size,
    Var,
    applications,
    apply,
    as_expr,
    cast,
    const,
    itemsize,
    maximum,
    minimum,
)
from tvm.runtime.abi import Context, Cuda
from tvm.runtime.cuda.module import kernel_key
from tvm.target.nvidia.gpu import MAX_THREADS, Gpu
from tvm.tir import stmt_functor
from tvm.tir.builder import Builder
from tvm.tir.lower import expand_loops
from tvm.tir.stmt import (
    CONTEXT,
    WORKER,
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    ForKind,
    If,
    Let,
    PrimFunc,
    Stmt,
    expressions,
    free_variables,
    map_statement,
    statements,
)
from tvm.tir.threads import GRID, is_bound, operands

LATCH, STEP = Var("latch", HANDLE), Var("step")
SHARED = Buffer(apply("shared_memory", (), HANDLE), "uint8")
WAIT = Evaluate(apply("extern", (), "int32", detail="wait_for_inputs"))
SCRATCH_ALIGNMENT = 256
PARALLEL_THREADS = 64
MAX_EXTENTS = dict(zip(GRID, (2**31 - 1, 65535, 65535, MAX_THREADS, MAX_THREADS, 64), strict=True))
# Bytes. The driver sets a thread's own memory aside for as many as the GPU can hold.
MAX_PRIVATE, MAX_SCHEDULED_PRIVATE = 1024, 16384
PRIVATE_SCRATCH = 256 << 20  # For all the threads of a parallel loop. It limits their number.
context = Buffer(CONTEXT, INDEX)


def launch_option(name: str, value: int) -> Stmt:
    """Inside a kernel, this sets a field of its `DeviceFunction`."""
    return Evaluate(apply("launch_option", (), "int32", detail=(name, value)))


@attrs.frozen
class DeviceFunction:
    """`threads` is 0 if it is unknown. `messages` has the parameter for each check's text."""

    name: str
    params: tuple[Var, ...]
    body: Block
    threads: int
    shared_bytes: int
    messages: Mapping[Any, Var]
    cluster: int = 1
    resident_blocks: int = 0  # For each multiprocessor, at least. It limits the registers.


def _is_spread(stmt: Stmt) -> bool:
    return is_bound(stmt) or (isinstance(stmt, For) and stmt.kind is ForKind.PARALLEL)


def _suits_host(value: PrimExpr) -> bool:
    reads_tensors = any(var.dtype == HANDLE and var is not CONTEXT for var in value.variables)
    return value.lanes == 1 and (value.pure or not reads_tensors)


def _is_copy(stmt: Stmt) -> bool:
    return isinstance(stmt, Let) and getattr(stmt.value, "detail", None) == "memcpy"


def _needs_host(stmt: Stmt) -> bool:
    if any(_is_spread(each) or _is_copy(each) for each in statements((stmt,))):
        return True
    return any(CONTEXT in expr.variables for expr in expressions((stmt,)))


def _bytes(stmt: Allocate) -> Size:
    return simplify(stmt.count * stmt.lanes * itemsize(stmt.dtype))


def _aligned(size: Size, alignment: int = SCRATCH_ALIGNMENT) -> Size:
    return simplify(ceil_div(size, alignment) * alignment)


class _Outliner:
    """Turns one nest into the body of a kernel."""

    def __init__(self, nest: Block, private_limit: int) -> None:
        loops = [each for each in statements(nest) if isinstance(each, For) and is_bound(each)]
        lengths = (
            [each.extent for each in loops if each.var.name == t] or [const(1)] for t in GRID
        )
        self.extents = {
            t: simplify(reduce(maximum, each)) for t, each in zip(GRID, lengths, strict=True)
        }
        outside = set(free_variables(nest))
        for tag, extent in self.extents.items():
            if not as_expr(extent).variables <= outside or not _suits_host(as_expr(extent)):
                raise ScheduleError(f"the length of {tag}, {extent}, does not follow from shapes")
        self.options: dict[str, int] = {}
        self.shared_bytes, self.private_limit = 0, private_limit
        self.private, self.private_bytes = Buffer(Var("private", HANDLE), "uint8"), simplify(0)
        self.body = self._block(nest)

    def index(self, tag: str) -> PrimExpr:
        extent = self.extents[tag]
        most = extent if isinstance(extent, int) else MAX_EXTENTS[tag]
        return apply("thread_index", (), INDEX, detail=(tag, most))

    def _block(self, block: Block) -> Block:
        return tuple(new for stmt in block for new in self._statement(stmt, stmt is block[-1]))

    def _statement(self, stmt: Stmt, is_last: bool) -> Block:
        match stmt:
            case For(var, start, _, _, body) if is_bound(stmt):
                index, is_whole = self.index(var.name), same(stmt.extent, self.extents[var.name])
                inner = (Let(var, start + index), *self._block(body))
                if is_whole:
                    return inner if is_last else (If(const(True), inner),)
                return (If(index < stmt.extent, inner),)
            case Evaluate(Apply("launch_option", _, (name, value))):
                self.options[name] = value
                return ()
            case Allocate(var, scope="shared"):
                if not isinstance(size := _bytes(stmt), int):
                    raise ScheduleError(f"{var.name} is in shared memory, so it needs a fixed size")
                place = int(_aligned(self.shared_bytes, 16 if size % 1024 else 1024))
                self.shared_bytes = place + size
                return (Let(var, SHARED.address(place)),)
            case Allocate(var) if not proves(_bytes(stmt) <= self.private_limit) or not isinstance(
                _bytes(stmt), int
            ):
                offset = self.private_bytes
                self.private_bytes = simplify(offset + _aligned(_bytes(stmt), 16))
                return (Let(var, self.private.address(offset)),)
        return (map_statement(stmt, lambda expr: expr, self._block),)


class _Splitter(Builder):
    def __init__(self, function: PrimFunc, gpu: Gpu) -> None:
        super().__init__()
        self.function, self.gpu, self.kernels = function, gpu, list[DeviceFunction]()
        self.scratch, self.scratch_bytes = Buffer(Var("scratch", HANDLE), "uint8"), simplify(0)

    def _take_scratch(self, size: Size) -> PrimExpr:
        offset, self.scratch_bytes = (
            self.scratch_bytes,
            simplify(self.scratch_bytes + _aligned(size)),
        )
        return self.scratch.address(offset)

    def host(self, block: Block) -> None:
        """Statements that are next to each other share the one thread that they run on."""
        last = max((n for n, stmt in enumerate(block) if _needs_host(stmt)), default=-1)
        serial: list[Stmt] = []
        for position, stmt in enumerate(block):
            is_known = _is_copy(stmt) or all(map(_suits_host, operands(stmt)))
            if position > last or (isinstance(stmt, Let) and not is_known):
                serial += block[position:]
                break
            if isinstance(stmt, Allocate):
                self.emit(Let(stmt.var, self._take_scratch(_bytes(stmt))))
            elif isinstance(stmt, Let) and stmt.value.pure and stmt.var.dtype == HANDLE:
                # A kernel takes its pointers to be aligned, so it has to see how a view is made.
                rest = (*serial, *block[position + 1 :])
                self.host(stmt_functor.substitute(rest, {stmt.var: stmt.value}))
                return
            elif isinstance(stmt, Let) and not _is_copy(stmt):
                self.emit(stmt)
            elif is_known and _needs_host(stmt):
                self._launch(tuple(serial))
                self._direct(stmt)
                serial = []
            else:
                serial.append(stmt)
        self._launch(tuple(serial))

    def _direct(self, stmt: Stmt) -> None:
        def inside(block: Block) -> Block:
            with self._nested() as body:
                self.host(block)
            return tuple(body)

        match stmt:
            case Let(_, Apply("extern", args)):
                self.call("tvm_device_copy", CONTEXT, *args)
            case For() if is_bound(stmt):
                self._launch((stmt,))
            case For(kind=ForKind.PARALLEL) if not any(map(is_bound, statements(stmt.body))):
                self._launch_parallel(stmt)
            case For():
                self.emit(attrs.evolve(stmt, kind=ForKind.SERIAL, body=inside(stmt.body)))
            case _:
                self.emit(map_statement(stmt, lambda expr: expr, inside))

    def _launch_parallel(self, loop: For) -> None:
        """Threads take turns at the iterations if they cannot all have their memory at once."""
        own, count = _Outliner(loop.body, MAX_PRIVATE).private_bytes, loop.extent
        most = simplify(maximum(PRIVATE_SCRATCH // maximum(own, 1), 1))
        workers, k = self.let(minimum(count, most), "workers"), Builder()
        with (
            k.bound("blockIdx.x", ceil_div(workers, PARALLEL_THREADS)) as block,
            k.bound("threadIdx.x", PARALLEL_THREADS) as thread,
        ):
            worker = k.let(block * PARALLEL_THREADS + thread, "worker")
            with k.if_(worker < workers), k.range(ceil_div(count - worker, workers)) as turn:
                k.emit(Let(loop.var, loop.start + worker + turn * workers), *loop.body)
        is_known = count.variables <= {*self.function.params}
        self._launch(k.finish(), MAX_PRIVATE, minimum(count, most) if is_known else most)

    def _launch(
        self, nest: Block, private_limit: int = MAX_SCHEDULED_PRIVATE, workers: Size | None = None
    ) -> None:
        if not nest:
            return
        is_serial = not any(map(is_bound, statements(nest)))
        kernel = _Outliner(nest, MAX_PRIVATE if is_serial else private_limit)
        body, extents = kernel.body, list(kernel.extents.values())
        if kernel.private_bytes != 0:
            order, worker = GRID[2::-1] + GRID[:2:-1], simplify(0)
            for tag in order:
                worker = worker * kernel.extents[tag] + kernel.index(tag)
            total = (
                product(extents) if workers is None else maximum(workers, 0)
            ) * kernel.private_bytes
            every = Buffer(self.let(self._take_scratch(total), "scratch"), "uint8")
            assert isinstance(kernel.private.data, Var)
            body = (Let(kernel.private.data, every.address(worker * kernel.private_bytes)), *body)
        if not any(getattr(stmt, "value", None) is WAIT.value for stmt in statements(body)):
            body = (WAIT, *body)
        threads = math.prod(extents[3:]) if all(isinstance(n, int) for n in extents[3:]) else 0
        self._require_room(int(threads), kernel.shared_bytes)
        for tag, extent in kernel.extents.items():
            if proves(extent > MAX_EXTENTS[tag]):
                raise ScheduleError(
                    f"{tag} has {extent} values, and at most {MAX_EXTENTS[tag]} fit"
                )
        nodes = (node for expr in expressions(body) for node in applications(expr))
        messages = {n.detail: Var("message", HANDLE) for n in nodes if n.op == "checked"}
        params = [var for var in free_variables(body) if var is not WORKER]
        values: list[PrimExpr] = [*params]
        if messages:
            params += [LATCH, STEP, *messages.values()]
            values += [cast(context[Cuda.LATCH], HANDLE), context[Context.ERROR_STEP]]
            values += [apply("string", (), HANDLE, detail="\n".join(each)) for each in messages]
        name = f"{self.function.name}_{len(self.kernels)}"
        self.kernels.append(
            DeviceFunction(
                name,
                tuple(params),
                body,
                int(threads),
                kernel.shared_bytes,
                messages,
                **kernel.options,
            )
        )
        with self.if_(True):
            self._call_driver(name, [*extents, kernel.shared_bytes], values)
            if messages:
                self.call("tvm_device_mark", CONTEXT)

    def _require_room(self, threads: int, shared_bytes: int) -> None:
        for wanted, most, what in (
            (threads, self.gpu.max_threads, "threads"),
            (shared_bytes, self.gpu.shared_bytes, "bytes of shared memory"),
        ):
            if wanted > most:
                raise ScheduleError(
                    f"a block needs {wanted} {what}, and {self.gpu.name} has {most}"
                )

    def _call_driver(self, name: str, sizes: list[Size], values: list[PrimExpr]) -> None:
        words = self.allocate(INDEX, [len(sizes) + 2 * len(values)], "launch")
        for position, size in enumerate(sizes):
            self.store(words, position, size)
        for position, value in enumerate(values, len(sizes)):
            place = words.address(position + len(values))
            self.store(Buffer(place, value.dtype), 0, value)
            self.store(words, position, place)
        overlaps, pointers = const(self.gpu.version >= 90, "int32"), words.address(len(sizes))
        self.call("tvm_device_launch", CONTEXT, kernel_key(name), words.data, pointers, overlaps)
        with self.if_(context[Context.ERROR] != 0):
            self.return_(const(1, "int32"))


def split(function: PrimFunc, gpu: Gpu) -> tuple[PrimFunc, list[DeviceFunction]]:
    """The kernels are named after `function`."""
    splitter, k = _Splitter(function, gpu), Builder()
    splitter.host(expand_loops(function.body, unrolls=False))
    if splitter.scratch.data in free_variables(splitter.finish()):
        slot, frees = context.address(Context.SCRATCH), const(1, "int32")
        memory = k.call(
            "tvm_device_reserve", CONTEXT, slot, splitter.scratch_bytes, frees, result=HANDLE
        )
        with k.if_(cast(memory, INDEX) == 0):
            k.return_(const(1, "int32"))
        assert isinstance(splitter.scratch.data, Var)
        k.emit(Let(splitter.scratch.data, memory))
    return attrs.evolve(function, body=k.finish() + splitter.finish()), splitter.kernels
