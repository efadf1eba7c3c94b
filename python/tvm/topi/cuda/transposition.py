"""Maps that read across their sources: a tile at a time, through shared memory.

A block reads such a source along its own rows, and then computes the tile along the result's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from tvm.ir.arith import canonical, ceil_div, linear_in, product, proves, same, unravel
from tvm.ir.scalar import Apply, PrimExpr, Size, Var, all_of, rewrite, substitute
from tvm.target.nvidia.gpu import WARP
from tvm.te.evaluate import Reshaped
from tvm.te.tensor import Axis, Computed, Tensor
from tvm.tir.stmt import Buffer
from tvm.topi.cuda.kernel import Kernel, certain_loads
from tvm.topi.cuda.tasks import THREADS, clamped, power_of_two

AREA = WARP * WARP
MAX_SOURCES = 4


def _stride(load: Apply, axis: Axis) -> Size:
    """0 unless it has one."""
    return (linear_in(load.args[1], axis) or (0, 0))[1]


@attrs.frozen
class Transposition:
    """`body` at `axes`, as a batch of matrices whose rows are `axes[first:stop]`.

    The `sources` are loads in it that are contiguous from row to row.
    """

    body: PrimExpr
    axes: Sequence[Axis]
    first: int
    stop: int
    sources: Sequence[Apply]

    @staticmethod
    def find(k: Kernel, tensor: Tensor) -> Transposition | None:
        if not k.is_map(tensor) or tensor.num_outputs > 1 or proves(product(tensor.shape) == 0):
            return None
        axes = [Axis("i", size) for size in tensor.shape]
        body, long = k.element(tensor, axes), [axis for axis in axes if axis.length != 1]
        loads = [x for x in certain_loads([body]) if long and _stride(x, long[-1]) not in (0, 1)]
        for position, axis in enumerate(axes):
            if sources := [load for load in loads if _stride(load, axis) == 1]:
                first, reach = position, axis.length
                while first and same(_stride(sources[0], axes[first - 1]), reach):
                    first, reach = first - 1, reach * axes[first - 1].length
                return Transposition(body, axes, first, position + 1, sources[:MAX_SOURCES])
        if isinstance(tensor, Computed) and isinstance(tensor.structure, Reshaped):
            return Transposition.find(k, tensor.input_tensors[0])
        return None

    @property
    def _shapes(self) -> list[list[Size]]:
        sizes = [axis.length for axis in self.axes]
        return [sizes[: self.first], sizes[self.first : self.stop], sizes[self.stop :]]

    @property
    def _tile(self) -> tuple[int, int]:
        _, rows, columns = map(product, self._shapes)
        if isinstance(rows, int) and rows < WARP:
            return power_of_two(rows), AREA // power_of_two(rows)
        width = min(power_of_two(columns), WARP) if isinstance(columns, int) else WARP
        return AREA // width, width

    @property
    def fills_tiles(self) -> PrimExpr:
        sides = zip(map(product, self._shapes[1:]), self._tile, strict=True)
        return all_of(*(4 * size > side for size, side in sides))

    def write(self, k: Kernel, out: Buffer) -> None:
        (batch, rows, columns), (height, width) = map(product, self._shapes), self._tile
        grid = [
            k.size(n, "tiles") for n in (batch, ceil_div(rows, height), ceil_div(columns, width))
        ]
        stand_ins: dict[PrimExpr, Var] = {load: Var("x", load.dtype) for load in self.sources}
        body = rewrite(self.body, lambda x: stand_ins.get(x, x), lambda x: not x.pure)
        with k.grid(product(grid), THREADS) as (block, thread):
            matrix, band, strip = unravel(block, grid)
            top, left = band * height, strip * width
            padded = [width, height + max(WARP // width, 1)]  # A row then meets every bank.
            tiles = [k.allocate(load.dtype, padded, "tile", "shared") for load in self.sources]

            def shares(*shape: int) -> Iterator[list[Size]]:
                return (unravel(first + thread, shape) for first in range(0, AREA, THREADS))

            def indices(i: Size, j: Size) -> dict[Var, Size]:
                place = matrix, clamped(k, top + i, rows), clamped(k, left + j, columns)
                parts = map(unravel, place, self._shapes)
                return dict(zip(self.axes, (n for part in parts for n in part), strict=True))

            loaded = [
                (tile, [j, i], k.let(canonical(substitute(load, indices(i, j)))))
                for tile, load in zip(tiles, self.sources, strict=True)
                for j, i in shares(width, height)
            ]
            for tile, place, value in loaded:
                k.store(tile, place, value)
            k.barrier()
            results = []
            for i, j in shares(height, width):
                given = {x: tile[j, i] for x, tile in zip(stand_ins.values(), tiles, strict=True)}
                value = k.let(canonical(substitute(body, indices(i, j) | given)))
                results.append((top + i, left + j, value))
            for row, column, value in results:
                with k.if_(all_of(row < rows, column < columns)):
                    k.store(out, (matrix * rows + row) * columns + column, value)
