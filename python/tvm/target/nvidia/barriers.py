"""Put a barrier between a write to shared memory and another thread's read or write of it."""

from __future__ import annotations

from collections.abc import Iterator, Set

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import proves
from tvm.ir.scalar import Apply, PrimExpr, Var, applications
from tvm.tir.stmt import Allocate, Block, For, ForKind, If, Stmt, Store, While, statements
from tvm.tir.threads import (
    BARRIER,
    Memories,
    influenced,
    is_barrier,
    is_meeting,
    operands,
    uses,
    written_pointers,
)


@attrs.frozen(eq=False)
class _Access:
    """A read has no `writer`, and a call has no `index`."""

    memory: Allocate
    index: PrimExpr | None
    writer: Stmt | None


Accesses = list[_Access]


def needs_whole_block(block: Block) -> bool:
    return any(
        is_barrier(stmt) or is_meeting(stmt) or getattr(stmt, "scope", "") == "shared"
        for stmt in statements(block)
    )


class _Planner:
    """`pending` accesses are those since the last barrier. Threads are `apart` under a condition
    that they disagree on, where a barrier would never be reached by all."""

    def __init__(self, block: Block, threads: Set[Var]) -> None:
        self.memories = Memories(block)
        self.varying = influenced(block, threads, lambda memory: memory.scope != "shared")
        self.free = {thread for thread in threads if thread.extent != 1}

    def _pinned(self, condition: PrimExpr) -> set[Var]:
        """The indices that have one value where `condition` holds, as under `thread == 0`."""
        match condition:
            case Apply("and", (a, b)):
                return self._pinned(a) | self._pinned(b)
            case Apply("eq", (Var() as index, value) | (value, Var() as index)):
                return {index} if self.varying.isdisjoint(value.variables) else set()
        return set()

    def _check_apart(self, stmt: For | While | If) -> None:
        """Threads that have parted may not exchange values. One by itself may do as it likes."""
        free = self.free
        if isinstance(stmt, If) and not stmt.otherwise:
            self.free = free - self._pinned(stmt.condition)
        if self.free:
            self._enter(stmt, [], True)
        self.free = free

    def _own(self, stmt: Stmt) -> Iterator[_Access]:
        loads = (n for each in operands(stmt) for n in applications(each) if n.op == "load")
        index = stmt.index if isinstance(stmt, Store) else None
        found: list[tuple[PrimExpr, PrimExpr | None, Stmt | None]] = [
            *((load.args[0], load.args[1], None) for load in loads),
            *((pointer, index, stmt) for pointer in written_pointers(stmt)),
        ]
        for pointer, position, writer in found:
            if (memory := self.memories.behind(pointer)) and memory.scope == "shared":
                yield _Access(memory, position, writer)

    def _clash(self, earlier: Accesses, later: Accesses, apart: bool) -> Allocate | None:
        for a, b in ((a, b) for a in earlier for b in later if a.memory is b.memory):
            place = a.index.variables if a.index is not None and a.index is b.index else ()
            is_own_element = apart and not self.varying.isdisjoint(place)
            if a.writer is not b.writer and not is_own_element:
                return a.memory
        return None

    def _separate(self, pending: Accesses, later: Accesses, apart: bool) -> Block:
        """A barrier if one is needed, after which nothing is `pending`."""
        if (memory := self._clash(pending, later, apart)) is None:
            return ()
        if apart:
            raise ScheduleError(
                f"threads exchange values in {memory.var.name} under a condition that differs "
                "between them, where they cannot wait for each other"
            )
        pending.clear()
        return (BARRIER,)

    def block(self, block: Block, pending: Accesses, apart: bool) -> Block:
        return tuple(new for stmt in block for new in self._statement(stmt, pending, apart))

    def _statement(self, stmt: Stmt, pending: Accesses, apart: bool) -> Block:
        if is_barrier(stmt):
            pending.clear()
        every = [access for each in statements((stmt,)) for access in self._own(each)]
        if isinstance(stmt, For | While | If):
            meets = needs_whole_block((stmt,))
            parts = uses(stmt, self.varying) or getattr(stmt, "kind", None) is ForKind.VECTORIZED
            if parts and meets:
                raise ScheduleError(
                    "shared memory, a barrier or a reduction across threads is inside a loop or a "
                    "condition that only some threads of the block enter"
                )
            if meets or self._clash(every, every, apart):
                if not parts:
                    return self._enter(stmt, pending, apart)
                self._check_apart(stmt)
        before = self._separate(pending, every, apart)
        pending += every
        return (*before, stmt)

    def _enter(self, stmt: For | While | If, pending: Accesses, apart: bool) -> Block:
        own = list(self._own(stmt))
        before = self._separate(pending, own, apart)
        pending += own
        skipped = list(pending)
        body = self.block(stmt.body, pending, apart)
        if isinstance(stmt, If):
            stmt = attrs.evolve(stmt, otherwise=self.block(stmt.otherwise, skipped, apart))
        else:  # The next iteration follows on the end of this one.
            body += self._separate(pending, own, apart)
            pending += own
            body = self.block(body, pending, apart)
        if not (isinstance(stmt, For) and proves(stmt.extent > 0)):
            pending += [access for access in skipped if access not in pending]
        return (*before, attrs.evolve(stmt, body=body))


def with_barriers(block: Block, threads: Set[Var]) -> Block:
    """`block` is what each thread runs, and `threads` are its indices."""
    return _Planner(block, threads).block(block, [], False) if needs_whole_block(block) else block
