"""Loops that are bound to a GPU's threads, and the statements at which those threads meet.

A schedule's loops mean the same on every target: run one after the other, they give the result.
A CPU does just that, and `target.nvidia.blocks` shares them out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set

import attrs

from tvm.error import ScheduleError, UnsupportedError
from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Var, apply
from tvm.tir.stmt import (
    Allocate,
    Block,
    Evaluate,
    For,
    ForKind,
    Let,
    Stmt,
    Store,
    expressions,
    map_statement,
    statements,
)

BLOCKS, THREADS = (tuple(f"{level}Idx.{axis}" for axis in "xyz") for level in ("block", "thread"))
GRID = BLOCKS + THREADS
VIRTUAL = ("vthread", "cthread", "vthread.x", "vthread.y", "vthread.z")
BARRIER = Evaluate(apply("extern", (), "int32", detail="__syncthreads"))
# What the block has written to a tensor so far, all its threads may read from here on.
PUBLISH = Evaluate(apply("extern", (), "int32", detail="publish_to_block"))

Combine = Callable[[Sequence[PrimExpr], Sequence[PrimExpr]], Sequence[PrimExpr]]


def require_tag(tag: str) -> str:
    if tag not in (*GRID, *VIRTUAL):
        raise ScheduleError(f'a thread axis needs a tag, such as "threadIdx.x", not {tag!r}')
    return tag


def memory_scope(scope: str) -> str:
    """The scope of an `Allocate` for one of TVM's, such as "shared.dyn"."""
    return "shared" if scope.partition(".")[0] in ("shared", "warp") else scope


class ThreadAxis(Var):
    """An index of a GPU's grid, such as "threadIdx.x".

    It is the variable of a loop only in code that was written for one thread among many.
    """

    __slots__ = ()

    @property
    def var(self) -> ThreadAxis:
        return self

    @property
    def thread_tag(self) -> str:
        return self.name


@attrs.frozen(eq=False, repr=False)
class AllReduce:
    """The threads that differ only in `tags` combine their totals, and each keeps the result."""

    tags: tuple[str, ...]
    combine: Combine

    def of(self, addresses: Sequence[PrimExpr]) -> Stmt:
        return Evaluate(apply("extern", tuple(addresses), "int32", detail=self))

    def __repr__(self) -> str:
        return f"all_reduce<{', '.join(self.tags)}>"


def called(stmt: Stmt) -> object:
    """The function, if `stmt` is a call."""
    match stmt:
        case Evaluate(Apply("extern", _, function)):
            return function
    return None


def is_barrier(stmt: Stmt) -> bool:
    return isinstance(stmt, Evaluate) and stmt.value is BARRIER.value


def is_meeting(stmt: Stmt) -> bool:
    """Whether it is there only because a schedule's iterations may be different threads."""
    return isinstance(called(stmt), AllReduce) or called(stmt) == called(PUBLISH)


def is_bound(stmt: Stmt, tags: Sequence[str] = GRID) -> bool:
    return isinstance(stmt, For) and stmt.kind is ForKind.THREAD_BINDING and stmt.var.name in tags


def map_blocks(stmt: Stmt, on_block: Callable[[Block], Block]) -> Stmt:
    return map_statement(stmt, lambda expr: expr, on_block) if hasattr(stmt, "body") else stmt


def operands(stmt: Stmt) -> Iterator[PrimExpr]:
    """Without those of the statements inside it."""
    return expressions((map_blocks(stmt, lambda _: ()),))


def uses(stmt: Stmt, variables: Set[Var]) -> bool:
    return any(not variables.isdisjoint(operand.variables) for operand in operands(stmt))


class Memories:
    """The allocations of a block, and the pointers into them."""

    def __init__(self, block: Block) -> None:
        self._found: dict[PrimExpr, Allocate] = {}
        for stmt in statements(block):
            if isinstance(stmt, Allocate):
                self._found[stmt.var] = stmt
            elif isinstance(stmt, Let) and (memory := self.behind(stmt.value)):
                self._found[stmt.var] = memory

    def behind(self, pointer: PrimExpr) -> Allocate | None:
        while isinstance(pointer, Apply) and pointer.op == "address":
            pointer = pointer.args[0]
        return self._found.get(pointer)


def written_pointers(stmt: Stmt) -> list[PrimExpr]:
    """A call may write through any pointer that it is given."""
    match stmt:
        case Store(pointer):
            return [pointer]
        case Evaluate(Apply("extern", args)) | Let(_, Apply("extern", args)):
            return [arg for arg in args if arg.dtype == HANDLE]
    return []


def influenced(block: Block, sources: Set[Var], is_copied: Callable[[Allocate], bool]) -> set[Var]:
    """What may differ with `sources`: variables, and memory that is copied for each."""
    found, memories, count = set(sources), Memories(block), -1

    def visit(inner: Block, is_conditional: bool) -> None:
        for stmt in inner:
            differs = uses(stmt, found)
            if differs and isinstance(stmt, Let | For):
                found.add(stmt.var)
            for pointer in written_pointers(stmt) if differs or is_conditional else ():
                if (memory := memories.behind(pointer)) and is_copied(memory):
                    found.add(memory.var)
            for part in ("body", "otherwise"):
                visit(getattr(stmt, part, ()), differs or is_conditional)

    while count != len(found):
        count = len(found)
        visit(block, False)
    return found


def for_one_thread(block: Block) -> Block:
    """`block` for a CPU, where bound loops are plain ones."""
    for stmt in block:
        if is_barrier(stmt) or isinstance(getattr(stmt, "var", None), ThreadAxis):
            raise UnsupportedError('"thread_extent" and barriers need a GPU: build for "cuda"')
    return tuple(map_blocks(stmt, for_one_thread) for stmt in block if not is_meeting(stmt))
