"""The operators fused after a template's own, applied to vectors as they are finished."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.ir.arith import canonical, same, simplify
from tvm.ir.intrinsics import FUNCTIONS, ramp
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    Var,
    all_of,
    applications,
    apply,
    as_expr,
    itemsize,
    minimum,
)
from tvm.te.tensor import Axis, Computed, Tensor
from tvm.tir.stmt import Buffer, Store
from tvm.tir.vectorize import Vectorizer
from tvm.topi.cuda.kernel import Indices, Kernel, widened
from tvm.topi.kernel import Path

FETCHED_BYTES = 192  # That a thread reads at once, for the vectors that it is about to finish.
MANY_TOTALS = 96  # They leave fewer registers for that.
FUNCTION_WORK = 12  # Instructions, for a function such as exp.


@attrs.frozen
class Spot:
    """Where a thread's vector lies in a matrix. It may stick out, and is then read further in."""

    row: Size
    column: Size
    exists: PrimExpr
    mask: PrimExpr | None

    @staticmethod
    def at(row: Size, column: Size, lanes: int, rows: Size, columns: Size) -> Spot:
        """`column` is a multiple of `lanes`."""
        exists, last = canonical(as_expr(row < rows)), simplify(minimum(row, rows - 1))
        if not same(columns % lanes, 0):
            return Spot(last, column, exists & (column < columns), ramp(column, 1, lanes) < columns)
        inside = simplify(minimum(column // lanes, columns // lanes - 1) * lanes)
        return Spot(last, inside, exists & canonical(as_expr(column < columns)), None)

    def only_if(self, *conditions: Operand) -> Spot:
        return attrs.evolve(self, exists=canonical(all_of(self.exists, *conditions)))


class Epilogue:
    """Everything fused after `anchor`: a template hands it finished vectors, by logical index."""

    def __init__(self, k: Kernel, anchor: Computed, output: Tensor, out: Buffer) -> None:
        self.k, self.anchor, self.output, self.out = k, anchor, output, out
        self._path = Path(k, anchor, output)

    @property
    def work(self) -> int:
        """About how many instructions each element takes."""
        place, given = [Axis("i", size) for size in self.output.shape], Var("x", self.anchor.dtype)
        nodes = applications(self.k.element(self.output, place, {self.anchor: given}))
        arithmetic = (node.op for node in nodes if given in node.variables)
        return sum(FUNCTION_WORK if op in (*FUNCTIONS, "pow", "div") else 1 for op in arithmetic)

    def _statement(self, indices: Indices, value: PrimExpr, mask: PrimExpr | None) -> Store:
        lane = Var("lane", extent=value.lanes)
        place = self._path.destination([*indices[:-1], indices[-1] + lane])
        stand_in = value if value.lanes == 1 else apply("anchor", (lane,), value.dtype)
        result = self.k.element(self.output, place, {self.anchor: stand_in})
        scalar = Store(self.out.data, as_expr(self.out.position(place), INDEX), as_expr(0))
        (vector,) = Vectorizer(lane, mask).block((scalar,))
        assert isinstance(vector, Store)
        return attrs.evolve(vector, value=widened(result, lane, mask, {stand_in: value}))

    def store(self, vectors: Sequence[tuple[Indices, PrimExpr, Spot]]) -> None:
        """Each vector has the anchor's elements from its indices on, along the last axis.

        A store holds up the reads after it, so those of several vectors come first.
        """
        k, fetched, room = self.k, set[PrimExpr](), 0
        stores = [self._statement(indices, value, spot.mask) for indices, value, spot in vectors]
        ahead, held = 0, sum(value.lanes for _, value, _ in vectors)
        budget = FETCHED_BYTES // (2 if held > MANY_TOTALS else 1)
        for position, (store, (*_, spot)) in enumerate(zip(stores, vectors, strict=True)):
            room = budget if ahead == position else 0
            while room > 0 and ahead < len(stores):
                if stores[ahead].mask is None:
                    loads = {*k.tensor_loads([stores[ahead].value])} - fetched
                    room -= sum(load.lanes * itemsize(load.dtype) for load in loads)
                    fetched |= loads
                    k.fetch([stores[ahead].value])
                ahead += 1
            with k.if_(spot.exists):
                k.emit(store)
