"""What a program needs to run on a GPU. It calls the driver through addresses in its context."""

from __future__ import annotations

from tvm.ir.intrinsics import checked
from tvm.ir.scalar import HANDLE, INDEX, Operand, PrimExpr, Var, cast, const, maximum, select
from tvm.runtime.abi import MAX_RANK, SIZE_CLASSES, Context, Cuda, Object, Slot
from tvm.runtime.cuda import driver
from tvm.target.support.heap import new_object
from tvm.target.support.language import call_driver, context, native, words_at
from tvm.target.support.memory import MAX_ALLOCATION
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, Evaluate

GRANULE = 256
MAX_EXTENT = 2**31 - 1  # Of a grid, or a block.
STREAM = context[Cuda.STREAM]


def _try(k: Builder, name: str, args: list[Operand], doing: str, *sizes: Operand) -> PrimExpr:
    """Whether a call of the driver succeeded. If not, the run has an error."""
    status = call_driver(k, name, *args)
    with k.if_((status != 0) & (context[Context.ERROR] == 0)):
        k.store(context, Cuda.STATUS, status)
        k.emit(Evaluate(checked(const(0), False, doing, "", *sizes)))
    return status == 0


def _count(k: Builder, word: int) -> None:
    k.store(context, word, context[word] + 1)


def _allocate(k: Builder, size: PrimExpr) -> PrimExpr:
    """The address of new memory, or 0."""
    _count(k, Cuda.EFFECTS)
    memory = k.local(const(0))
    fits = (size >= 0) & (size < MAX_ALLOCATION)
    with k.if_(checked(fits, fits, "a size that fits in memory", "{0} bytes", size)):
        args: list[Operand] = [memory.cell.data, size, context[Cuda.POOL], STREAM]
        with k.if_(~_try(k, "cuMemAllocFromPoolAsync", args, "allocating {0} bytes", size)):
            memory.set(0)
    return k.let(memory.value)


@native("context", HANDLE, INDEX, "int32", result=HANDLE)
def tvm_device_reserve(k: Builder, address: Var, size: Var, owns_old: Var) -> None:
    """As `tvm_reserve`."""
    slot = Buffer(address, INDEX)
    with k.if_((size >= 0) & (size <= slot[Slot.CAPACITY]) & (slot[Slot.DATA] != 0)):
        k.return_(cast(slot[Slot.DATA], HANDLE))
    with k.if_((owns_old != 0) & (slot[Slot.DATA] != 0)):
        call_driver(k, "cuMemFreeAsync", slot[Slot.DATA], STREAM)
        k.store(slot, Slot.DATA, 0)
    capacity = k.let(select(size < 0, size, (size / GRANULE + 1) * GRANULE))
    memory = _allocate(k, capacity)
    with k.if_(memory != 0):
        k.store(slot, Slot.DATA, memory)
        k.store(slot, Slot.CAPACITY, capacity)
    k.return_(cast(memory, HANDLE))


@native("context", INDEX, INDEX, result=HANDLE)
def tvm_device_new(k: Builder, tag: Var, size: Var) -> None:
    """A tensor whose header is on the host. The two stay together when they are used again."""

    def make(capacity: PrimExpr) -> PrimExpr:
        data, header = _allocate(k, select(capacity < size, size, capacity)), k.local(const(0))
        with k.if_(data != 0):
            header.set(k.call("malloc", 8 * (Object.SHAPE + MAX_RANK), result=HANDLE))
            with k.if_(checked(header.value, header.value != 0, "free memory", "none") != 0):
                k.store(words_at(k, header.value), Object.DATA, data)
        return header.value

    _count(k, Cuda.EFFECTS)
    k.return_(new_object(k, tag, const(0), size, SIZE_CLASSES, make).data)


@native("context", HANDLE, HANDLE, INDEX)
def tvm_device_copy(k: Builder, destination: Var, source: Var, size: Var) -> None:
    with k.if_(size > 0):
        _try(k, "cuMemcpyDtoDAsync_v2", [destination, source, size, STREAM], "copying")


@native("context", HANDLE, HANDLE, INDEX)
def tvm_device_write(k: Builder, destination: Var, source: Var, size: Var) -> None:
    _count(k, Cuda.EFFECTS)
    _try(k, "cuMemcpyHtoD_v2", [destination, source, size], "writing a value")


@native("context", HANDLE, HANDLE, INDEX)
def tvm_device_read(k: Builder, destination: Var, source: Var, size: Var) -> None:
    """This waits for all the kernels so far. If one has failed, so has the run."""
    _count(k, Cuda.EFFECTS)
    _try(k, "cuMemcpyDtoH_v2", [destination, source, size], "reading a value")
    with k.if_(context[Context.ERROR] == 0):
        k.store(context, Context.ERROR, words_at(k, context[Cuda.FAILURE])[0])


@native("context", INDEX, HANDLE, HANDLE, "int32")
def tvm_device_launch(k: Builder, key: Var, sizes: Var, arguments: Var, overlaps: Var) -> None:
    """`sizes` has those of the grid, the block and shared memory, and `arguments` has pointers.

    A kernel that `overlaps` may start before the last one ends, and waits for it by itself.
    """
    given, config = Buffer(sizes, INDEX), k.allocate(INDEX, [7])  # A CUlaunchConfig.
    for position in range(7):
        size = k.let(given[position])
        with k.if_((size <= 0) & (position < 6)):
            k.return_(const(0, "int32"))
        with k.if_(checked(size, size <= MAX_EXTENT, "a smaller grid", "{0}", size) > MAX_EXTENT):
            k.return_(const(0, "int32"))
        k.store(Buffer(config.data, "uint32"), position, size)
    attribute = k.allocate(INDEX, [9])  # A CUlaunchAttribute.
    k.store(attribute, 0, driver.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
    k.store(attribute, 1, 1)
    for word, value in enumerate((STREAM, attribute.data, overlaps), 4):
        k.store(config, word, value)
    table, place = words_at(k, context[Cuda.KERNELS]), k.local(key)
    entry = place.value % maximum(context[Cuda.KERNEL_SLOTS], 1) * 2
    with k.while_(table[entry] != key):
        place.set(place.value + 1)
    _try(k, "cuLaunchKernelEx", [config.data, table[entry + 1], arguments, 0], "launching a kernel")
    with k.if_(context[Context.PROFILE] != 0):
        _try(k, "cuStreamSynchronize", [STREAM], "running a kernel")


@native("context")
def tvm_device_mark(k: Builder) -> None:
    """After a kernel that checks values. A graph needs the event only after the last one."""
    _count(k, Cuda.CHECKS)
    last = k.let(context[Cuda.LAST_CHECK])
    with k.if_((last == 0) | (last == context[Cuda.CHECKS])):
        flags = cast(select(last == 0, 0, driver.CU_EVENT_RECORD_EXTERNAL), "int32")
        _try(k, "cuEventRecordWithFlags", [context[Cuda.EVENT], STREAM, flags], "marking a check")
