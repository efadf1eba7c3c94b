"""Turn code written for one lane into code for all lanes at once.

    for i in vectorized(0, 8):        =>    y[8 * j:+8] = x[8 * j:+8] + splat(b[j])
        y[8 * j + i] = x[8 * j + i] + b[j]

A condition that differs between lanes becomes a mask on the memory accesses under it.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import canonical, linear_in, proves, simplify
from tvm.ir.intrinsics import min_value, ramp, reduce_lanes
from tvm.ir.scalar import (
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Var,
    apply,
    binary,
    cast,
    const,
    if_then_else,
    lanewise,
    rebuild,
    select,
    splat,
    substitute,
)
from tvm.tir.gathers import is_zero_or_one, shuffled_load
from tvm.tir.stmt import Block, For, If, Stmt, Store, load, map_expressions


def lane_of(node: PrimExpr, lane: int) -> PrimExpr:
    match node:
        case Apply("ramp", (base, stride)):
            return base + stride * lane
        case Apply("splat", (value,)):
            return value
    return node if node.lanes == 1 else apply("extract", (node,), node.dtype, detail=lane)


class Vectorizer:
    """Widens over `lane`, whose extent is the number of lanes.

    A `mask` has at least one lane on. `given` has the vectors for expressions that stand for them.
    """

    def __init__(
        self, lane: Var, mask: PrimExpr | None = None, given: Mapping[PrimExpr, PrimExpr] = {}
    ) -> None:
        assert isinstance(lane.extent, int)
        self.lane, self.lanes, self.mask, self.given = lane, lane.extent, mask, given
        self._done: dict[PrimExpr, PrimExpr] = {lane: ramp(0, 1, self.lanes), **given}

    def under(self, condition: PrimExpr) -> Vectorizer:
        return Vectorizer(
            self.lane, condition if self.mask is None else self.mask & condition, self.given
        )

    def expr(self, node: PrimExpr) -> PrimExpr:
        """A vector, or a scalar when all lanes agree."""
        if node not in self._done:
            if not isinstance(node, Apply) or self.lane not in node.variables:
                return node
            self._done[node] = self._widen(node)
        return self._done[node]

    def _widen(self, node: Apply) -> PrimExpr:
        if self.lanes == 1:
            return substitute(node, {self.lane: 0})
        match node:
            case Apply("load", (pointer, index)):
                return self._load(pointer, index, node.dtype)
            case Apply("if_then_else", (condition, a, b)) if self.expr(condition).lanes > 1:
                test = self.expr(condition)
                return select(test, self.under(test)._guarded(a), self.under(~test)._guarded(b))
        args = tuple(map(self.expr, node.args))
        match node.op, args:
            case "checked", (value, holds, *sizes):
                if holds.lanes > 1 and self.mask is not None:
                    holds |= ~self.mask
                failing = (reduce_lanes("max", select(holds, min_value(INDEX), s)) for s in sizes)
                args = (value, reduce_lanes("and", holds), *failing)
                return apply("checked", args, value.dtype, value.lanes, node.detail)
            case "add" | "sub", (Apply("ramp", (base, stride)), b) if b.lanes == 1:
                return ramp(binary(node.op, base, b), stride, self.lanes)
            case "add", (a, Apply("ramp", (base, stride))) if a.lanes == 1:
                return ramp(a + base, stride, self.lanes)
            case "sub", (a, Apply("ramp", (base, stride))) if a.lanes == 1:
                return ramp(a - base, -stride, self.lanes)
            case "mul", (Apply("ramp", (base, stride)), b) if b.lanes == 1:
                return ramp(base * b, stride * b, self.lanes)
            case "mul", (a, Apply("ramp", (base, stride))) if a.lanes == 1:
                return ramp(base * a, stride * a, self.lanes)
            case "extern" | "intrinsic", _:
                calls = (
                    rebuild(node, tuple(lane_of(arg, lane) for arg in args))
                    for lane in range(self.lanes)
                )
                return apply("pack", tuple(calls), node.dtype, self.lanes)
            case "select" | "if_then_else", _:
                return rebuild(node, args)
        return lanewise(node.op, args, node.dtype)

    def _load(self, pointer: PrimExpr, index: PrimExpr, dtype: str) -> PrimExpr:
        match positions := self._index(index):
            case Apply("ramp", (base, stride)) if is_zero_or_one(canonical(stride)):
                run = load(pointer, base, dtype, self.lanes, self.mask)
                return if_then_else(stride == 1, run, splat(load(pointer, base, dtype), self.lanes))
            case _ if positions.lanes > 1:
                if (
                    found := shuffled_load(pointer, index, self.lane, dtype, self.mask)
                ) is not None:
                    return found
        return load(pointer, positions, dtype, self.lanes, self.mask)

    def _guarded(self, node: PrimExpr) -> PrimExpr:
        """Skip a branch that no lane takes: its scalar reads may be out of bounds."""
        assert self.mask is not None
        match node:
            case Apply("load", (_, index)) if line := linear_in(index, self.lane):
                if isinstance(line[1], int) and line[1] != 0:
                    return self.expr(node)
            case _ if node.pure:
                return self.expr(node)
        return if_then_else(reduce_lanes("or", self.mask), self.expr(node), const(0, node.dtype))

    def _index(self, index: PrimExpr) -> PrimExpr:
        """A scalar for consecutive elements, otherwise a vector of positions."""
        match self.expr(index):
            case Apply("ramp", (base, Const(1))):
                return base
            case vector:
                return splat(vector, self.lanes)

    def block(self, block: Block) -> Block:
        return tuple(map(self._statement, block))

    def _statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Store(pointer, index, value, None):
                value = splat(self.expr(value), self.lanes)
                return Store(pointer, self._index(index), value, self.mask)
            case If(condition, body, ()) if self.expr(condition).lanes > 1:
                return self._masked(condition, body)
            case If(condition, body, otherwise) if self.expr(condition).lanes == 1:
                return If(self.expr(condition), self.block(body), self.block(otherwise))
            case For(_, start, stop, _, body) if self.lane not in (stop - start).variables:
                return attrs.evolve(stmt, body=self.block(body))
        raise ScheduleError(f"cannot vectorize over {self.lane.name}: its lanes would diverge")

    def _masked(self, condition: PrimExpr, body: Block) -> Stmt:
        """The tail of a split loop is the only vector that needs its mask."""
        under = self.under(self.expr(condition))
        assert under.mask is not None
        match condition:
            case Apply("lt", (a, b)) if (line := linear_in(a - b, self.lane)) and proves(
                line[1] >= 0
            ):
                first, last = (
                    canonical(substitute(condition, {self.lane: n})) for n in (0, self.lanes - 1)
                )
                count = simplify(-line[0] % self.lanes) if line[1] == 1 else None
                if self.mask is not None:
                    tail = If(reduce_lanes("or", under.mask), under.block(body))
                elif isinstance(count, int) and not self.given:
                    tail = If(first, self._narrowed(count, body))
                else:
                    tail = If(first, under.block(body))
                return If(last, self.block(body), (tail,))
        return If(cast(reduce_lanes("or", under.mask), "bool"), under.block(body))

    def _narrowed(self, lanes: int, body: Block) -> Block:
        """A tail of known length is a shorter vector."""
        if lanes == 0:
            return ()
        lane = Var(self.lane.name, extent=lanes)
        return Vectorizer(lane).block(
            map_expressions(body, lambda expr: substitute(expr, {self.lane: lane}))
        )
