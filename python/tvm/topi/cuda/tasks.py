"""Launches in which threads work alone, and the counts that the other launches are cut by."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.scalar import INDEX, PrimExpr, Size, as_expr, cast, minimum
from tvm.topi.cuda.kernel import Kernel

THREADS = 128


@contextmanager
def each_task(k: Kernel, *shape: Size) -> Iterator[list[Size]]:
    """One launch, with a thread for each point of a box."""
    count = product(shape)
    with k.grid(ceil_div(count, THREADS), THREADS) as (block, thread):
        task = block * THREADS + thread
        with k.if_(task < count):
            yield unravel(k.let(task, "task", count), shape)


def clamped(k: Kernel, index: Size, size: Size) -> PrimExpr:
    """A thread that is past the end reads the last element, so that its loads need no branch."""
    return k.let(simplify(minimum(index, size - 1)), "i", size)


def counter_type(most: Size) -> str:
    return "int32" if proves(most < 2**31) else INDEX


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def how_many_below(size: Size, bounds: Iterable[int]) -> Size:
    """A logarithm, if the bounds are powers, that the host can work out at run time."""
    return simplify(sum(cast(as_expr(size) > bound, INDEX) for bound in bounds))
