"""A user's bound loops in, kernels in which every thread of a block runs the same code out.

The outermost bound loop is a kernel. Each loop in it that is bound to a thread index becomes that
index, so a loop inside another of the same index is shared out among the threads of the outer one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from functools import partial, reduce

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import ceil_div, proves, simplify
from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Size, Var, all_of, applications, const, maximum
from tvm.target.nvidia.all_reduce import all_reduce
from tvm.target.nvidia.barriers import needs_whole_block, with_barriers
from tvm.tir.builder import Builder
from tvm.tir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    ForKind,
    If,
    Let,
    Stmt,
    free_variables,
    statements,
)
from tvm.tir.stmt_functor import substitute
from tvm.tir.threads import (
    BARRIER,
    BLOCKS,
    THREADS,
    AllReduce,
    Memories,
    ThreadAxis,
    is_bound,
    is_meeting,
    map_blocks,
    operands,
    written_pointers,
)
from tvm.tir.virtual_threads import interleave


def _outermost(block: Block, tags: Sequence[str]) -> Iterator[For]:
    for stmt in block:
        if isinstance(stmt, For) and is_bound(stmt, tags):
            yield stmt
        else:
            yield from _outermost(getattr(stmt, "body", ()) + getattr(stmt, "otherwise", ()), tags)


def _thread_count(loops: Sequence[For]) -> Size:
    """A loop with a barrier in it has to take in every thread. Others can take several turns."""
    deciding = [loop for loop in loops if needs_whole_block(loop.body)] or loops
    return simplify(reduce(maximum, [loop.extent for loop in deciding]))


class _Kernel(Builder):
    def __init__(self, nest: Block) -> None:
        super().__init__()
        loops = {tag: found for tag in THREADS if (found := list(_outermost(nest, [tag])))}
        self.counts = {tag: _thread_count(found) for tag, found in loops.items()}
        self.threads = {tag: Var(tag, extent=count) for tag, count in self.counts.items()}
        self.memories, self.promoted = Memories(nest), set[Var]()
        self.nest = nest

    def code(self) -> Block:
        body = interleave(self._block(self.nest, set()))
        body = self._meetings(with_barriers(body, set(self.threads.values())))
        for tag, thread in self.threads.items():
            with (
                self._nested() as outer,
                self.loop(thread, 0, self.counts[tag], ForKind.THREAD_BINDING),
            ):
                self.emit(*body)
            body = tuple(outer)
        return body

    def _is_private(self, pointer: PrimExpr) -> bool:
        memory = self.memories.behind(pointer)
        return memory is not None and memory.scope != "shared" and memory.var not in self.promoted

    def _block(self, block: Block, tags: Set[str]) -> Block:
        with self._nested() as result:
            for stmt in block:
                self._statement(stmt, tags)
        return tuple(result)

    def _statement(self, stmt: Stmt, tags: Set[str]) -> None:
        """`tags` are those of the loops around it. Threads along any other would repeat it."""
        spare = [t for tag, t in self.threads.items() if tag not in tags and self.counts[tag] != 1]
        private = list(map(self._is_private, written_pointers(stmt)))
        match stmt:
            case For(var) if is_bound(stmt, THREADS):
                self._share(stmt, self._block(stmt.body, {*tags, var.name}))
            case For(var, kind=kind) if is_bound(stmt, BLOCKS):
                kind = ForKind.SERIAL if var.name in tags else kind
                body = self._block(stmt.body, {*tags, var.name})
                self.emit(attrs.evolve(stmt, kind=kind, body=body))
            case Allocate(var, scope="global") if spare:
                self.promoted.add(var)
                self.emit(attrs.evolve(stmt, scope="shared"))
            case _ if spare and not all(private):
                if any(private) or isinstance(stmt, Let):
                    message = f"every thread along {spare[0].name} would make the same call"
                    raise ScheduleError(f"{message}: put it inside a loop bound to that")
                self.emit(If(all_of(*(thread == 0 for thread in spare)), (stmt,)))
            case _:
                self.emit(map_blocks(stmt, lambda block: self._block(block, tags)))

    def _share(self, loop: For, body: Block) -> None:
        thread, count = self.threads[loop.var.name], self.counts[loop.var.name]
        turns = 1 if proves(loop.extent <= count) else ceil_div(loop.extent, count)
        with self.range(turns, "turn") as turn, self.if_(turn * count + thread < loop.extent):
            self.emit(*substitute(body, {loop.var: loop.start + turn * count + thread}))
        match self._blocks[-1][-1:]:
            case [If(condition, whole)] if condition is const(True):
                self._blocks[-1][-1:] = whole

    def _meetings(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case Evaluate(Apply("extern", addresses, AllReduce() as reduction)):
                    totals = [Buffer(a, a.detail) for a in addresses if isinstance(a, Apply)]
                    result += all_reduce(reduction, totals, self.threads)
                case _:
                    result.append(BARRIER if is_meeting(stmt) else map_blocks(stmt, self._meetings))
        return tuple(result)


def _reads_memory(stmt: Stmt) -> bool:
    return any(node.op == "load" for each in operands(stmt) for node in applications(each))


def _without_kernels(block: Block) -> Block:
    return tuple(map_blocks(stmt, _without_kernels) for stmt in block if not is_bound(stmt))


def _belongs_to_kernels(memory: Allocate, rest: Block) -> bool:
    """Whether it was declared ahead of the threads that have it, and carries nothing past them."""
    users = [
        k for k in _outermost(rest, BLOCKS + THREADS) if memory.var in set(free_variables((k,)))
    ]
    return (
        memory.scope in ("local", "shared")
        and memory.var not in set(free_variables(_without_kernels(rest)))
        and (len(users) == 1 or all(isinstance(each.var, ThreadAxis) for each in users))
    )


def _has_kernel(block: Block) -> bool:
    return any(map(is_bound, statements(block)))


def for_blocks(block: Block, declared: Sequence[Allocate] = ()) -> Block:
    """`declared` is memory that each kernel has anew."""
    k = Builder()
    for position, stmt in enumerate(block):
        rest = block[position + 1 :]
        if isinstance(stmt, For) and is_bound(stmt):
            used = set(free_variables((stmt,)))
            body = (*(memory for memory in declared if memory.var in used), *stmt.body)
            k.emit(*_Kernel((attrs.evolve(stmt, body=body),)).code())
        elif isinstance(stmt, Allocate) and _belongs_to_kernels(stmt, rest):
            declared = [*declared, stmt]
        elif isinstance(stmt, Let) and _reads_memory(stmt) and _has_kernel(rest):
            # The host cannot read it, so it waits in the GPU's memory for the kernels.
            if stmt.var.dtype == HANDLE:
                raise ScheduleError(
                    f"{stmt.var.name} depends on a tensor: set it inside the kernel"
                )
            value = k.local(stmt.value, stmt.var.name).value
            return k.finish() + for_blocks(substitute(rest, {stmt.var: value}), declared)
        elif _has_kernel((stmt,)):
            if _reads_memory(stmt):
                raise ScheduleError(
                    "a bound loop is in a loop or a branch that depends on a tensor"
                )
            k.emit(map_blocks(stmt, partial(for_blocks, declared=declared)))
        else:
            k.emit(stmt)
    return k.finish()
