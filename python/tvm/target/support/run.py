"""The start and the end of a run, its first error, and the time of each step."""

from __future__ import annotations

from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    PrimExpr,
    Var,
    cast,
    select,
)
from tvm.runtime.abi import (
    ERROR_SIZES,
    Context,
    Pool,
)
from tvm.target.support.language import c_int, context, native, words_at
from tvm.tir.builder import Builder

CLOCK_MONOTONIC = 1


def nanoseconds(k: Builder) -> PrimExpr:
    now = k.allocate(INDEX, [2])
    k.call("clock_gettime", c_int(CLOCK_MONOTONIC), now.data)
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
