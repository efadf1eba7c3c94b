"""The thread pool.

A run takes the pool for its whole length; one that finds it taken works alone. Each parallel loop
is cut into one range for each thread, so that a thread tends to meet the data that it last touched.
A thread that finishes takes chunks from the others, and nobody waits for a worker that has not
joined, so one that is asleep or descheduled costs only its share.
"""

from __future__ import annotations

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
)
from tvm.runtime.abi import (
    LINE,
    Context,
    Pool,
)
from tvm.target.support.language import c_int, context, native, words_at
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer

SPINS_BEFORE_SLEEP = 1 << 14  # About half a millisecond: longer than Python takes between runs.
SPINS_PER_YIELD = 1 << 10
CHUNKS_PER_THREAD = 32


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
    k.call("sem_init", pool.address(Pool.SEMAPHORE), c_int(0), c_int(0))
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
