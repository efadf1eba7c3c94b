"""Counted objects, the call stack, and the loop that runs a program.

A function is cut into *segments* at its calls. Each returns the segment to run next, and keeps what
it still needs on the context's own stack. So a tail call is a jump, deep recursion does not touch
the thread's stack, and a run can pause between any two segments.

Every block of the heap stays on one chain. After an error, freeing that chain is all the cleanup.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm.ir.intrinsics import checked
from tvm.ir.scalar import HANDLE, INDEX, Operand, PrimExpr, Var, cast, const, maximum, minimum
from tvm.runtime.abi import (
    ALIGNMENT,
    CLOSURE_TAG,
    PAUSED,
    SIZE_CLASSES,
    Context,
    Cuda,
    Object,
    Slot,
)
from tvm.target.support.language import call_driver, context, native, words_at
from tvm.target.support.memory import MAX_ALLOCATION, allocate
from tvm.target.support.run import nanoseconds
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, Evaluate

SMALLEST_CLASS = 7
MAX_STACK_WORDS = 1 << 24
# Runaway recursion over large tensors would exhaust the machine long before the stack.
DEEP_STACK_WORDS, MAX_DEEP_HEAP = 4096, 1 << 32
SEGMENTS_PER_LOOK, PAUSE_NANOSECONDS = 32, 10**8


def _add(k: Builder, words: Buffer, index: int, amount: Operand) -> None:
    k.store(words, index, words[index] + amount)


def retain(k: Builder, value: Buffer) -> None:
    _add(k, value, Object.USERS, 1)


def new_object(
    k: Builder,
    tag: PrimExpr,
    fields: PrimExpr,
    size: PrimExpr,
    first_class: int,
    make: Callable[[PrimExpr], PrimExpr],
) -> Buffer:
    """In a free block, or one that `make` allocates. If that fails, the function returns null."""
    bits = k.local(const(SMALLEST_CLASS))
    with k.while_((const(1) << bits.value < size) & (size < MAX_ALLOCATION)):
        bits.set(bits.value + 1)
    free = k.view(context, Context.FREE + first_class + bits.value)
    address = k.local(free[0])
    with k.if_((address.value != 0) & (size >= 0) & (size < MAX_ALLOCATION)):
        k.store(free, 0, words_at(k, address.value)[Object.USERS])
    with k.else_():
        capacity = k.let(const(1) << bits.value)
        address.set(make(capacity))
        with k.if_(address.value == 0):
            k.return_(cast(address.value, HANDLE))
        block = words_at(k, address.value)
        k.store(block, Object.OLDER, context[Context.BLOCKS])
        k.store(block, Object.SIZE_CLASS, first_class + bits.value)
        k.store(context, Context.BLOCKS, address.value)
        _add(k, context, Context.HEAP_BYTES, capacity)
    value = words_at(k, address.value)
    k.store(value, Object.USERS, 1)
    k.store(value, Object.TAG, tag)
    k.store(value, Object.FIELDS, fields)
    _add(k, context, Context.LIVE, 1)
    return value


@native("context", INDEX, INDEX, INDEX, INDEX, result=HANDLE)
def tvm_new(k: Builder, tag: Var, fields: Var, words: Var, data_bytes: Var) -> None:
    """An object with one user, `words` words, and data after those. Null on failure."""
    header = k.let((words * 8 + ALIGNMENT - 1) & -ALIGNMENT)
    size = k.let(header + data_bytes)
    value = new_object(k, tag, fields, size, 0, lambda capacity: allocate(k, capacity, size))
    k.store(value, Object.DATA, cast(value.data, INDEX) + header)
    k.return_(value.data)


@native("context", HANDLE)
def tvm_release(k: Builder, address: Var) -> None:
    """Drop one user. Objects that have none left wait in a list, so a long chain needs no stack."""
    dying = k.local(const(0))

    def drop(value: Buffer) -> None:
        _add(k, value, Object.USERS, -1)
        with k.if_(value[Object.USERS] == 0):
            k.store(value, Object.USERS, dying.value)
            dying.set(value.data)

    drop(Buffer(address, INDEX))
    with k.while_(dying.value != 0):
        value = words_at(k, dying.value)
        dying.set(value[Object.USERS])
        with k.range(k.let(value[Object.FIELDS])) as field:
            drop(words_at(k, value[Object.FIRST_FIELD + field]))
        free = k.view(context, Context.FREE + value[Object.SIZE_CLASS])
        k.store(value, Object.USERS, free[0])
        k.store(free, 0, value.data)
        _add(k, context, Context.LIVE, -1)


def _free_heap(k: Builder) -> None:
    with k.while_(context[Context.BLOCKS] != 0):
        block = words_at(k, context[Context.BLOCKS])
        k.store(context, Context.BLOCKS, block[Object.OLDER])
        with k.if_(block[Object.SIZE_CLASS] >= SIZE_CLASSES):
            call_driver(k, "cuMemFreeAsync", block[Object.DATA], context[Cuda.STREAM])
        k.call("free", block.data)
    with k.range(Context.FREE + 2 * SIZE_CLASSES, start=Context.HEAP_BYTES) as word:
        k.store(context, word, 0)


@native("context", INDEX, result=HANDLE)
def tvm_push(k: Builder, count: Var) -> None:
    """Where to write `count` more words of the stack. If the run has an error, write none."""
    stack, top = k.view(context, Context.STACK), k.let(context[Context.TOP])
    with k.if_(top > DEEP_STACK_WORDS):
        fits = (top < MAX_STACK_WORDS) & (context[Context.HEAP_BYTES] < MAX_DEEP_HEAP)
        limits = f"{MAX_STACK_WORDS >> 17} MiB of stack and {MAX_DEEP_HEAP >> 30} GiB of values"
        k.emit(Evaluate(checked(top, fits, f"recursion that ends within {limits}", "deeper calls")))
    with k.if_((top + count) * 8 > stack[Slot.CAPACITY]):
        capacity = k.let(maximum((top + count) * 2, 512) * 8)
        larger = k.call("realloc", cast(stack[Slot.DATA], HANDLE), capacity, result=HANDLE)
        fits = cast(larger, INDEX) != 0
        with k.if_(checked(fits, fits, "a stack that fits in memory", "{0} bytes", capacity)):
            k.store(stack, Slot.DATA, larger)
            k.store(stack, Slot.CAPACITY, capacity)
    k.store(context, Context.TOP, top + count)
    k.return_(words_at(k, stack[Slot.DATA]).address(top))


@native("context", HANDLE, result=INDEX)
def tvm_enter(k: Builder, address: Var) -> None:
    """Push what a closure captured, release the closure, and return its code."""
    closure = Buffer(address, INDEX)
    k.emit(Evaluate(checked(const(0), closure[Object.TAG] == CLOSURE_TAG, "a function", "data")))
    count, code = k.let(closure[Object.FIELDS]), k.let(closure[Object.DATA])
    room = Buffer(k.call("tvm_push", CONTEXT, count, result=HANDLE), INDEX)
    with k.if_(context[Context.ERROR] != 0):
        k.return_(const(0))
    with k.range(count) as field:
        k.store(room, field, closure[Object.FIRST_FIELD + field])
        retain(k, words_at(k, room[field]))
    k.call("tvm_release", CONTEXT, address)
    k.return_(code)


@native("context", HANDLE, INDEX)
def tvm_run(k: Builder, frame: Var, first: Var) -> None:
    """Run from the segment `first` or, with no frame, from where the last run paused."""
    code = k.local(context[Context.RESUME])
    with k.if_(cast(frame, INDEX) != 0):
        with k.if_(context[Context.LIVE] != 0):  # The last results, cycles, or an abandoned run.
            _free_heap(k)
        k.store(context, Context.FRAME, frame)
        k.store(context, Context.TOP, 0)
        code.set(first)
    k.call("tvm_begin", CONTEXT)
    segments, start = k.local(const(0)), k.local(const(0))
    with k.while_(code.value != 0):
        code.set(k.call(k.let(cast(code.value, HANDLE)), CONTEXT, result=INDEX))
        segments.set(segments.value + 1)
        # The first looks come sooner, at powers of two, in case each segment takes long.
        mask = minimum(segments.value, SEGMENTS_PER_LOOK) - 1
        with k.if_((segments.value & mask == 0) & (code.value != 0)):
            now = nanoseconds(k)
            with k.if_(start.value == 0):
                start.set(now)
            with k.if_(now - start.value > PAUSE_NANOSECONDS):
                k.store(context, Context.RESUME, code.value)
                k.call("tvm_end", CONTEXT)
                k.return_(const(PAUSED, "int32"))
    with k.if_(context[Context.ERROR] != 0):
        _free_heap(k)
    k.return_(k.call("tvm_end", CONTEXT))
