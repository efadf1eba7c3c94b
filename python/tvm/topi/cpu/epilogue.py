"""The operators fused after a template's own, applied to vectors as they are finished."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from tvm.ir.arith import ceil_div
from tvm.ir.intrinsics import part_of
from tvm.ir.scalar import INDEX, PrimExpr, Size, Var, apply, as_expr, minimum
from tvm.te.tensor import Axis, Computed, Tensor
from tvm.tir.stmt import Buffer, Store
from tvm.tir.vectorize import Vectorizer
from tvm.topi.cpu.generic import is_costly
from tvm.topi.cpu.interleave import side_by_side
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.problems import Indices
from tvm.topi.cpu.tile import store_totals
from tvm.topi.kernel import Path

REGISTERS_PER_CHAIN = 4  # A costly epilogue works on as many vectors at once as then fit.


@attrs.frozen
class Rows:
    """A tile that code can loop over: `vector` takes a row and a column."""

    height: int
    width: int
    lanes: int
    vector: Callable[[Size, Size], PrimExpr]

    @staticmethod
    def of(tile: Buffer, lanes: int) -> Rows:
        height, width = map(int, tile.shape)
        return Rows(height, width, lanes, lambda row, column: tile.vector([row, column], lanes))


class Epilogue:
    """Everything fused after `anchor`: a template hands it finished vectors, by logical index."""

    def __init__(self, k: Kernel, anchor: Computed, output: Tensor, out: Strided) -> None:
        self.k, self.anchor, self.output, self.out = k, anchor, output, out
        self._path = Path(k, anchor, output)
        sample = k.element(
            output, [Axis("i", size) for size in output.shape], {anchor: Var("x", anchor.dtype)}
        )
        self.is_costly = is_costly(sample)

    def _destination(self, indices: Indices) -> Indices:
        return self._path.destination(indices)

    def _statement(self, indices: Indices, value: PrimExpr, mask: PrimExpr | None) -> Store:
        lane = Var("lane", extent=value.lanes)
        place = self._destination([*indices[:-1], indices[-1] + lane])
        value = self.k.let(value)
        # A lone lane simplifies to 0, and then the vectorizer would pass over its stand-in.
        stand_in = value if value.lanes == 1 else apply("anchor", (lane,), value.dtype)
        result = self.k.element(self.output, place, {self._path.tensors[0]: stand_in})
        scalar = Store(self.out.memory.data, as_expr(self.out.position(place), INDEX), result)
        (vector,) = Vectorizer(lane, mask, {stand_in: value}).block((scalar,))
        assert isinstance(vector, Store)
        return vector

    def store(self, indices: Indices, value: PrimExpr, mask: PrimExpr | None = None) -> None:
        """`value` holds the anchor's elements from `indices` on, along the last axis."""
        self.k.emit(self._statement(indices, value, mask))

    def store_together(
        self, vectors: Sequence[tuple[Indices, PrimExpr]], mask: PrimExpr | None = None
    ) -> None:
        stores = [self._statement(indices, value, mask) for indices, value in vectors]
        whole = self.k.let(side_by_side([store.value for store in stores]))
        for position, store in enumerate(stores):
            lanes = store.value.lanes
            self.k.emit(attrs.evolve(store, value=part_of(whole, position * lanes, lanes)))

    def spill(self, rows: Sequence[Sequence[PrimExpr]]) -> Rows:
        lanes = rows[0][0].lanes
        spilled = self.k.allocate(self.anchor.dtype, [len(rows), len(rows[0]) * lanes], "tile")
        store_totals(self.k, spilled, rows)
        return Rows.of(spilled, lanes)

    def store_tile(
        self,
        rows: Sequence[Sequence[PrimExpr]],
        leading: Callable[[Size], Indices],
        first: Size,
        mask: PrimExpr | None = None,
        count: Size | None = None,
    ) -> None:
        """The first `count` of `rows`. Row i is consecutive vectors from `[*leading(i), first]` on.

        They go straight from registers if that takes little code, and otherwise through a loop.
        """
        lanes, count = rows[0][0].lanes, len(rows) if count is None else count
        if self.is_costly or not isinstance(count, int):
            self.store_rows(self.spill(rows), count, leading, first, mask)
            return
        for i in range(count):
            indices = leading(i)
            for j, value in enumerate(rows[i]):
                self.store([*indices, first + j * lanes], value, mask)

    def store_rows(
        self,
        tile: Rows,
        count: Size,
        leading: Callable[[Size], Indices],
        first: Size,
        mask: PrimExpr | None = None,
    ) -> None:
        """As `store_tile`, in a loop."""
        height, width, lanes = tile.height, tile.width, tile.lanes
        together = self.k.target.registers // REGISTERS_PER_CHAIN
        group = min(max(together * lanes // width, 1), height) if self.is_costly else 1
        with self.k.range(ceil_div(count, group), "rows") as turn:
            vectors: list[tuple[Indices, PrimExpr]] = []
            for i in range(group):  # The last turn may repeat a row.
                row = self.k.let(minimum(turn * group + i, count - 1), "row", count)
                indices, columns = leading(row), range(0, width, lanes)
                vectors += (([*indices, first + j], tile.vector(row, j)) for j in columns)
            if self.is_costly:
                self.store_together(vectors, mask)
            else:
                for place, value in vectors:
                    self.store(place, value, mask)
