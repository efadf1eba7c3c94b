"""Native memory for a run: slots that grow as they are needed, on huge pages if they are large."""

from __future__ import annotations

from tvm.ir.intrinsics import checked
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    PrimExpr,
    Var,
    cast,
    const,
    select,
)
from tvm.runtime.abi import (
    ALIGNMENT,
    HUGE_PAGE,
    Context,
    Slot,
)
from tvm.target.support.language import c_int, context, native
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer

MAX_ALLOCATION = 1 << 46
MADV_HUGEPAGE = 14


def allocate(k: Builder, capacity: PrimExpr, size: PrimExpr) -> PrimExpr:
    """The address of new memory for `size` bytes. On failure it is 0, and the run has an error."""
    block, is_huge = k.local(const(0)), k.let(capacity % HUGE_PAGE == 0)
    with k.if_((size >= 0) & (size < MAX_ALLOCATION)):
        alignment = select(is_huge, HUGE_PAGE, ALIGNMENT)
        block.set(k.call("aligned_alloc", alignment, capacity, result=HANDLE))
    with k.if_(is_huge & (block.value != 0)):
        k.call("madvise", cast(block.value, HANDLE), capacity, c_int(MADV_HUGEPAGE))
    fits = block.value != 0
    return k.let(checked(block.value, fits, "a size that fits in memory", "{0} bytes", size))


@native("context", HANDLE, INDEX, "int32", result=HANDLE)
def tvm_reserve(k: Builder, address: Var, size: Var, owns_old: Var) -> None:
    """Make a slot hold `size` bytes, without its old contents. On failure, return null."""
    slot = Buffer(address, INDEX)
    with k.if_((size >= 0) & (size <= slot[Slot.CAPACITY]) & (slot[Slot.DATA] != 0)):
        k.return_(cast(slot[Slot.DATA], HANDLE))
    alignment = k.let(select(size >= HUGE_PAGE // 2, HUGE_PAGE, ALIGNMENT))
    capacity = k.let((size / alignment + 1) * alignment)
    memory = allocate(k, capacity, size)
    with k.if_(memory != 0):
        with k.if_(owns_old != 0):
            k.call("free", cast(slot[Slot.DATA], HANDLE))
        k.store(slot, Slot.DATA, memory)
        k.store(slot, Slot.CAPACITY, capacity)
    k.return_(cast(memory, HANDLE))


@native("context", INDEX, result=HANDLE)
def tvm_reserve_scratch(k: Builder, size: Var) -> None:
    k.return_(
        k.call(
            "tvm_reserve", CONTEXT, context.address(Context.SCRATCH), size, c_int(1), result=HANDLE
        )
    )
