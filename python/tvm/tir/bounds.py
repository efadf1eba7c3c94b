"""A kernel in; out, the same kernel with its accesses checked and its fresh memory poisoned.

Each pointer belongs to the tensor or allocation that it was derived from. An access outside that
is left out, and ends the run in an error. A prefetch is no access, and nor is a masked-off lane.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from tvm.ir.intrinsics import checked, ramp, reduce_lanes
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Size,
    Var,
    apply,
    cast,
    const,
    if_then_else,
    itemsize,
    rewrite,
    select,
    splat,
)
from tvm.tir.lower import expand_loops
from tvm.tir.stmt import Allocate, Block, Evaluate, If, Let, PrimFunc, Stmt, Store, map_statement

POISON = 0xFF  # In each byte, this makes a NaN of every common float type, and -1 of an integer.
Place = tuple[PrimExpr, PrimExpr]  # How far a pointer is into its memory, and the size of that.


def _poison(pointer: Var, size: PrimExpr) -> Stmt:
    return Evaluate(
        apply("extern", (pointer, const(POISON, "int32"), size), HANDLE, detail="memset")
    )


def _report(holds: PrimExpr, verb: str, start: PrimExpr, size: PrimExpr) -> PrimExpr:
    expected = "an access within the {0} bytes of its tensor or allocation"
    return checked(holds, holds, expected, f"a {verb} that starts at byte {{1}}", size, start)


class _Checker:
    def __init__(self, sizes: Mapping[Var, PrimExpr]) -> None:
        self._places: dict[PrimExpr, Place] = {var: (const(0), n) for var, n in sizes.items()}

    def _place(self, pointer: PrimExpr) -> Place | None:
        """None for the context, and for what a function outside the kernel has returned."""
        match pointer:
            case Apply("address", (base, index), dtype) if place := self._place(base):
                return place[0] + index * itemsize(dtype), place[1]
            case Apply("select", (condition, a, b)):
                if (first := self._place(a)) and (second := self._place(b)):
                    offset, size = map(select, [condition] * 2, first, second)
                    return offset, size
        return self._places.get(pointer)

    def _allows(
        self, verb: str, pointer: PrimExpr, index: PrimExpr, like: PrimExpr, mask: PrimExpr | None
    ) -> PrimExpr:
        """Nothing is proved from the ranges of variables, since those are what may be wrong."""
        if (place := self._place(pointer)) is None:
            return const(True)
        (offset, size), width = place, itemsize(like.dtype)
        start = offset + index * width
        if mask is None and index.lanes == 1:
            return _report((start >= 0) & (start <= size - like.lanes * width), verb, start, size)
        starts = start if index.lanes > 1 else ramp(start, width, like.lanes)
        strays = (starts < 0) | (starts > size - width)
        holds = ~reduce_lanes("or", strays if mask is None else strays & mask)
        first = start if index.lanes == 1 else apply("extract", (start,), INDEX, detail=0)
        return _report(holds, verb, first, size)

    def _access(self, node: PrimExpr) -> PrimExpr:
        match node:
            case Apply("load", (pointer, index, *mask)):
                holds = self._allows("load", pointer, index, node, mask[0] if mask else None)
                return if_then_else(holds, node, splat(const(0, node.dtype), node.lanes))
            case Apply("extern", (destination, source, count), "memcpy"):
                for start, size in filter(None, map(self._place, (destination, source))):
                    holds = _report((start >= 0) & (start + count <= size), "copy", start, size)
                    count = select(holds, count, 0)
                return apply("extern", (destination, source, count), HANDLE, detail="memcpy")
        return node

    def _expression(self, expr: PrimExpr) -> PrimExpr:
        return rewrite(expr, self._access, lambda node: not node.pure)

    def _statement(self, original: Stmt) -> Iterator[Stmt]:
        match stmt := map_statement(original, self._expression, self.block):
            case Store(pointer, index, value, mask):
                yield If(self._allows("store", pointer, index, value, mask), (stmt,))
            case Allocate(var, dtype, count, lanes):
                self._places[var] = const(0), (size := count * (lanes * itemsize(dtype)))
                yield from (stmt, _poison(var, size))
            case Let(var, value) if var.dtype == HANDLE and (place := self._place(value)):
                # Named here, because what they were computed from may change.
                names = [each if isinstance(each, Const) else Var("bytes") for each in place]
                yield from (
                    Let(n, x) for n, x in zip(names, place, strict=True) if isinstance(n, Var)
                )
                self._places[var] = names[0], names[1]
                yield stmt
            case _:
                yield stmt

    def block(self, block: Block) -> Block:
        return tuple(new for stmt in block for new in self._statement(stmt))


def with_bounds_checks(function: PrimFunc, sizes: Mapping[Var, Size], output: Var) -> PrimFunc:
    """`sizes` has the bytes behind each pointer parameter."""
    known = {var: cast(size, INDEX) for var, size in sizes.items()}
    body = _Checker(known).block(expand_loops(function.body))
    return attrs.evolve(function, body=(_poison(output, known[output]), *body))
