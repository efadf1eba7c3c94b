"""The thread pool, and what else every run needs: memory, errors and the clock.

A run takes the pool for its whole length; one that finds it taken works alone. Each parallel loop
is cut into one range for each thread, so that a thread tends to meet the data that it last touched.
A thread that finishes takes chunks from the others, and nobody waits for a worker that has not
joined, so one that is asleep or descheduled costs only its share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tvm.ir.intrinsics import checked
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Operand,
    PrimExpr,
    Var,
    apply,
    cast,
    const,
    maximum,
    minimum,
    select,
)
from tvm.runtime.abi import (
    ALIGNMENT,
    DRIVER_CALLS,
    ERROR_SIZES,
    HUGE_PAGE,
    LINE,
    Context,
    Cuda,
    Pool,
    Slot,
)
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, PrimFunc

SPINS_BEFORE_SLEEP = 1 << 14  # About half a millisecond: longer than Python takes between runs.
SPINS_PER_YIELD = 1 << 10
CHUNKS_PER_THREAD = 32
MAX_ALLOCATION = 1 << 46
MADV_HUGEPAGE, CLOCK_MONOTONIC = 14, 1

context = Buffer(CONTEXT, INDEX)
SOURCES: dict[str, list[Callable[[], PrimFunc]]] = defaultdict(list)  # By module.


def native(*params: str, result: str = "int32") -> Callable[[Callable[..., None]], None]:
    """Declare a C function by its parameter types. "context" is the running model's context."""

    def declare(write: Callable[..., None]) -> None:
        def build() -> PrimFunc:
            k = Builder()
            variables = [CONTEXT if kind == "context" else Var("arg", kind) for kind in params]
            write(k, *(var for var in variables if var is not CONTEXT))
            return PrimFunc(write.__name__, tuple(variables), k.finish(), result)

        SOURCES[write.__module__].append(build)

    return declare


def words_at(k: Builder, address: PrimExpr) -> Buffer:
    return Buffer(k.let(cast(address, HANDLE)), INDEX)


def call_driver(k: Builder, name: str, *args: Operand) -> PrimExpr:
    return k.call(k.let(cast(context[Cuda.CALLS + DRIVER_CALLS.index(name)], HANDLE)), *args)


def _int(value: int) -> PrimExpr:
    return const(value, "int32")


def _spin(k: Builder, spins: PrimExpr) -> None:
    k.pause()
    with k.if_(spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1):
        k.call("sched_yield")


def _drain(k: Builder, pool: Buffer, worker: Operand) -> None:
    """Run chunks of this thread's range, then of everyone else's."""
    threads, chunk = k.let(pool[Pool.SIZE]), k.let(pool[Pool.CHUNK])
    function, closure = (k.let(cast(pool[word], HANDLE)) for word in (Pool.FUNCTION, Pool.CLOSURE))
    with k.range(threads) as turn:
        cursor = k.view(pool, Pool.RANGES + (turn + worker) % threads * LINE)
        end = k.let(cursor[1])
        first = k.local(k.atomic("load", cursor, 0))
        with k.while_(first.value < end):
            first.set(k.atomic("add", cursor, 0, chunk))
            with k.if_(first.value < end):
                k.call(function, closure, first.value, minimum(first.value + chunk, end), worker)


@native(HANDLE, result=HANDLE)
def tvm_worker(k: Builder, address: Var) -> None:
    pool = Buffer(address, INDEX)
    worker = k.let(k.atomic("add", pool, Pool.NEXT_WORKER, 1) + 1)
    finished, spins = k.local(const(0)), k.local(const(0))
    with k.while_(True):
        job = k.atomic("load", pool, Pool.JOB)
        with k.if_(((job & 1) == 1) & (job != finished.value)):
            # The caller closes the job and then waits for ACTIVE, so check again once counted.
            k.atomic("add", pool, Pool.ACTIVE, 1)
            finished.set(k.atomic("load", pool, Pool.JOB))
            with k.if_((finished.value & 1) == 1):
                _drain(k, pool, worker)
            k.atomic("add", pool, Pool.ACTIVE, -1)
            spins.set(0)
        _spin(k, spins.value)
        spins.set(spins.value + 1)
        with k.if_(spins.value > SPINS_BEFORE_SLEEP):
            k.atomic("add", pool, Pool.SLEEPERS, 1)
            k.call("sem_wait", pool.address(Pool.SEMAPHORE))
            spins.set(0)


def _start_workers(k: Builder, pool: Buffer) -> None:
    """A thread that fails to start leaves its share to the rest."""
    k.store(pool, Pool.STARTED, 1)
    k.call("sem_init", pool.address(Pool.SEMAPHORE), _int(0), _int(0))
    thread = k.allocate(INDEX, [1])
    entry = apply("function", (), HANDLE, detail="tvm_worker")
    with k.range(pool[Pool.SIZE] - 1):
        k.call("pthread_create", thread.data, 0, entry, pool.data)


@native("context", HANDLE, HANDLE, INDEX)
def tvm_launch(k: Builder, function: Var, closure: Var, count: Var) -> None:
    """Call function(closure, first, last, worker) over [0, count), and wait for it."""
    threads = k.let(context[Context.THREADS])
    with k.if_((threads == 1) | (count <= 1)):
        k.return_(k.call(function, closure, 0, count, 0))
    pool = words_at(k, context[Context.POOL])
    with k.if_(pool[Pool.STARTED] == 0):
        _start_workers(k, pool)
    with k.range(threads) as thread:
        for side in (0, 1):
            k.store(
                pool,
                Pool.RANGES + thread * LINE + side,
                (count * (thread + side) + threads - 1) / threads,
            )
    k.store(pool, Pool.FUNCTION, function)
    k.store(pool, Pool.CLOSURE, closure)
    k.store(pool, Pool.CHUNK, maximum(count / (threads * CHUNKS_PER_THREAD), 1))
    k.atomic("add", pool, Pool.JOB, 1)
    with (
        k.if_(k.atomic("load", pool, Pool.SLEEPERS) > 0),
        k.range(k.atomic("xchg", pool, Pool.SLEEPERS, 0)),
    ):
        k.call("sem_post", pool.address(Pool.SEMAPHORE))
    _drain(k, pool, 0)
    k.atomic("add", pool, Pool.JOB, 1)
    spins, active = k.local(const(0)), k.local(k.atomic("load", pool, Pool.ACTIVE))
    with k.while_(active.value != 0):
        _spin(k, spins.value)
        spins.set(spins.value + 1)
        active.set(k.atomic("load", pool, Pool.ACTIVE))


def nanoseconds(k: Builder) -> PrimExpr:
    now = k.allocate(INDEX, [2])
    k.call("clock_gettime", _int(CLOCK_MONOTONIC), now.data)
    return k.let(now[0] * 10**9 + now[1])


@native("context")
def tvm_begin(k: Builder) -> None:
    pool = words_at(k, context[Context.POOL])
    k.store(context, Context.ERROR, 0)
    k.store(context, Context.THREADS, 1)
    with k.if_(pool[Pool.SIZE] > 1), k.if_(k.atomic("xchg", pool, Pool.BUSY, 1) == 0):
        k.store(context, Context.THREADS, pool[Pool.SIZE])
    with k.if_(context[Context.PROFILE] != 0):
        k.store(context, Context.CLOCK, nanoseconds(k))


@native("context")
def tvm_end(k: Builder) -> None:
    """Give the pool back, and return whether the run failed."""
    with k.if_(context[Context.THREADS] > 1):
        k.atomic("xchg", words_at(k, context[Context.POOL]), Pool.BUSY, 0)
    k.return_(cast(context[Context.ERROR] != 0, "int32"))


@native("context", INDEX)
def tvm_after_step(k: Builder, step: Var) -> None:
    """Return whether the run has to stop."""
    k.store(context, Context.ERROR_STEP, step)
    with k.if_(context[Context.PROFILE] != 0):
        totals, now = words_at(k, context[Context.PROFILE]), nanoseconds(k)
        k.store(totals, step + 1, totals[step + 1] + now - context[Context.CLOCK])
        k.store(context, Context.CLOCK, now)
    k.return_(cast(context[Context.ERROR] != 0, "int32"))


@native("context", HANDLE, result=HANDLE)
def tvm_fail(k: Builder, message: Var) -> None:
    """Keep the first error, and return where to write the sizes that it quotes."""
    earlier = k.atomic("cmpxchg", context, Context.ERROR, 0, message)
    k.return_(context.address(Context.ERROR_SIZES + select(earlier == 0, 0, ERROR_SIZES)))


def allocate(k: Builder, capacity: PrimExpr, size: PrimExpr) -> PrimExpr:
    """The address of new memory for `size` bytes. On failure it is 0, and the run has an error."""
    block, is_huge = k.local(const(0)), k.let(capacity % HUGE_PAGE == 0)
    with k.if_((size >= 0) & (size < MAX_ALLOCATION)):
        alignment = select(is_huge, HUGE_PAGE, ALIGNMENT)
        block.set(k.call("aligned_alloc", alignment, capacity, result=HANDLE))
    with k.if_(is_huge & (block.value != 0)):
        k.call("madvise", cast(block.value, HANDLE), capacity, _int(MADV_HUGEPAGE))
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
            "tvm_reserve", CONTEXT, context.address(Context.SCRATCH), size, _int(1), result=HANDLE
        )
    )
