"""Move the loop over virtual threads inwards, so that what they have in common is done once.

for v in thread_binding(2):            a = allocate(2)
    a = allocate(1)                    for k in range(n):
    for k in range(n):          =>         fetch(k)
        fetch(k)                           for v in unrolled(2):
        a[0] += f(v, k)                        a[v] += f(v, k)
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from tvm.ir.arith import canonical, simplify
from tvm.ir.scalar import HANDLE, Var
from tvm.tir.stmt import (
    Allocate,
    Block,
    Buffer,
    For,
    ForKind,
    Let,
    Stmt,
    free_variables,
    statements,
)
from tvm.tir.threads import VIRTUAL, influenced, is_bound, map_blocks, uses

MAX_INTERLEAVED = 64  # More virtual threads than this take turns in a plain loop.


class _Interleaver:
    def __init__(self, loop: For) -> None:
        self.loop, self.varying = loop, influenced(loop.body, {loop.var}, lambda _: True)
        self.views: dict[Var, Let] = {}  # Each gives a virtual thread its part of an allocation.

    def _repeated(self, run: list[Stmt]) -> Iterator[Stmt]:
        if run:
            views = (self.views[var] for var in free_variables(tuple(run)) if var in self.views)
            yield attrs.evolve(self.loop, kind=ForKind.UNROLLED, body=(*views, *run))

    def _widened(self, stmt: Allocate) -> Allocate:
        whole = Var(stmt.var.name, HANDLE)
        start = simplify(self.loop.var * stmt.count * stmt.lanes)
        self.views[stmt.var] = Let(stmt.var, Buffer(whole, stmt.dtype).address(start))
        return attrs.evolve(stmt, var=whole, count=canonical(stmt.count * self.loop.extent))

    def block(self, block: Block) -> Block:
        result, run = list[Stmt](), list[Stmt]()
        for position, stmt in enumerate(block):
            is_vector = isinstance(stmt, For) and stmt.kind is ForKind.VECTORIZED
            parts = statements((stmt,)) if is_vector else [stmt]
            if isinstance(stmt, Allocate):
                result.append(self._widened(stmt) if stmt.var in self.varying else stmt)
            elif not any(uses(part, self.varying) for part in parts):
                result += [*self._repeated(run), map_blocks(stmt, self.block)]
                run = []
            elif isinstance(stmt, Let):
                run += block[position:]
                break
            else:
                run.append(stmt)
        return (*result, *self._repeated(run))


def interleave(block: Block) -> Block:
    result: list[Stmt] = []
    for given in block:
        stmt = map_blocks(given, interleave)
        if not (isinstance(stmt, For) and is_bound(stmt, VIRTUAL)):
            result.append(stmt)
        elif isinstance(count := simplify(stmt.extent), int) and count <= MAX_INTERLEAVED:
            result += _Interleaver(stmt).block(stmt.body)
        else:
            result.append(attrs.evolve(stmt, kind=ForKind.SERIAL))
    return tuple(result)
