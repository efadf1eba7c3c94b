"""Convolution in one or two dimensions with fewer multiplies.

The output is cut into small *patches*. Each patch's input is transformed, which turns the
convolution into one independent matrix product for each *point* of the transform, and the products
are transformed back. Patches are the rows of those products. A block of patches goes through all
three steps while it is in cache; when there are too few blocks for the threads, the first step is
shared and the threads divide the output channels instead.

On bytes it is exact: the transforms are whole numbers that fit int16, and the products are a known
multiple of the true totals, which is divided out at the end.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from tvm.ir.arith import canonical, ceil_div, product, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, is_float, itemsize, minimum, select
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.tir.stmt import Buffer, load
from tvm.topi.checks import replaced
from tvm.topi.choices import decide
from tvm.topi.cpu.cook_toom import apply_matrix
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.patches import Plan
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, Prefetch, Tiling, multiply, store_totals
from tvm.topi.creation import filled, tensor_of
from tvm.topi.elementwise import cast
from tvm.topi.estimates import estimate
from tvm.topi.shape import view
from tvm.topi.window import within

MIN_BLOCK, MAX_BLOCK = 4, 16  # Tiles that share one reading of the weights.
SHARED_TILES_PER_CORE = 8
CHUNK = 64  # Channels transformed at a time, so that the half-way values stay in level 1.


def _multiplied_along(axis: int, matrix: Tensor, source: Tensor) -> Tensor:
    r = te.reduce_axis((0, source.shape[axis]))
    return compute(
        replaced(source.shape, axis, matrix.shape[0]),
        lambda *i: te.reduce("add", matrix[i[axis], r] * source[replaced(i, axis, r)], r),
    )


def _transformed_weights(weight: Tensor, plan: Plan) -> Tensor:
    """As [points, C, O]. Integers stay small enough for float32 to be exact."""
    is_whole, weight = not is_float(weight.dtype), cast(weight, "float32")
    for axis, transform in enumerate((plan.vertical, plan.horizontal)):
        values = np.rint(transform.weight * transform.denominator) if is_whole else transform.weight
        matrix = tensor_of(values.ravel().tolist(), values.shape, weight.dtype)
        weight = _multiplied_along(axis, matrix, weight)
    return view(weight, [plan.points, *weight.shape[2:]])


class _Writer:
    def __init__(self, k: Kernel, plan: Plan, tiling: Tiling, epilogue: Epilogue) -> None:
        conv = plan.conv
        self.k, self.conv, self.plan, self.epilogue = k, conv, plan, epilogue
        self.tiling = tiling
        self.depth = conv.weight.shape[-2]
        self.arithmetic = arithmetic = tiling.arithmetic
        self.steps = ceil_div(self.depth, arithmetic.group)
        self.lanes = k.target.vector_bytes // itemsize(arithmetic.a_dtype)
        self.row_length = ceil_div(self.depth, self.lanes) * self.lanes
        self.data = k.strided(conv.data)
        self.zeros = k.materialize(filled([self.row_length], 0, conv.data.dtype))
        lines = arithmetic.encode(_transformed_weights(plan.weight, plan))
        self.weights = k.materialize(tiling.pack(lines, 2))

    def allocate(self, patches: Size, length: Size, dtype: str, name: str) -> Buffer:
        """[points, patches * length], an odd number of lines each, to spread over cache sets."""
        line = LINE * FLOAT_BYTES // itemsize(dtype)
        lines = ceil_div(patches * length, 2 * line) * 2 + 1
        return self.k.allocate(dtype, [self.plan.points, simplify(lines * line)], name)

    def _patch(self, patch: Size) -> tuple[Size, list[Size]]:
        """The image, and the first output pixel."""
        grid = self.plan.grid
        n, *place = (
            self.k.let(i, "i", size) for i, size in zip(unravel(patch, grid), grid, strict=True)
        )
        return n, self.plan.corner(place)

    def _pixel(self, corner: Sequence[Size], y: Size, x: Size) -> list[Size]:
        return list(map(operator.add, corner, self.plan.offsets(y, x)))

    def transform_input(self, patch: Size, into: Buffer, row: Size) -> None:
        k, lanes = self.k, self.lanes
        vertical, horizontal = self.plan.vertical, self.plan.horizontal
        n, corner = self._patch(patch)
        corner = [axis.source(i, 0) for axis, i in zip(self.conv.window, corner, strict=True)]
        half = k.allocate(into.dtype, [vertical.inputs, horizontal.inputs, CHUNK], "half")
        with k.range(ceil_div(self.depth, CHUNK), "chunk") as part:
            first, stop = (
                part * (CHUNK // lanes),
                minimum((part + 1) * (CHUNK // lanes), self.row_length // lanes),
            )
            with k.range(vertical.inputs, "i") as i:
                pixels = []
                for place in (self._pixel(corner, i, j) for j in range(horizontal.inputs)):
                    pixel = self.data.memory.address(self.data.position([n, *place, 0]))
                    inside = within(place, self.conv.data.shape[1:-1])
                    pixels.append(k.let(select(k.let(canonical(inside)), pixel, self.zeros.data)))
                for c, mask in k.vectors(self.depth, lanes, first, stop):
                    loads = (load(pixel, c, self.zeros.dtype, lanes, mask) for pixel in pixels)
                    values = [k.let(each.astype(into.dtype)) for each in loads]
                    for j, value in enumerate(apply_matrix(horizontal.data, values)):
                        k.store(half, [i, j, c - part * CHUNK], value)
            with (
                k.range(horizontal.inputs, "j") as column,
                k.range(stop, "vector", start=first) as vector,
            ):
                c = vector * lanes
                values = [
                    k.let(half.vector([r, column, c - part * CHUNK], lanes))
                    for r in range(vertical.inputs)
                ]
                for r, value in enumerate(apply_matrix(vertical.data, values)):
                    k.store(
                        into, [r * horizontal.inputs + column, row * self.row_length + c], value
                    )

    def finish_panel(
        self, inputs: Buffer, origin: Size, tiles: tuple[Size, Size], most: int, panel: Size
    ) -> None:
        """Multiply one panel and transform it back. `inputs` starts at the patch `origin`."""
        k, tiling = self.k, self.tiling
        first = k.let(tiling.first_row(tiles[0]), "first")
        products = self.allocate(
            most * tiling.height, tiling.width, self.arithmetic.total, "products"
        )
        with (
            k.range(self.plan.points, "point") as point,
            k.range(tiles[1], "tile", start=tiles[0]) as tile,
        ):
            b = k.view(self.weights, [panel, point, 0, 0])
            upcoming = k.view(b, self.steps * tiling.width)
            prefetch = Prefetch.share(
                k,
                upcoming,
                tile - tiles[0],
                most if isinstance(tiling.rows, int) else tiles[1] - tiles[0],
                self.steps,
                tiling.width,
            )
            for row, height in tiling.heights(k, tile):
                starts = ((tiling.row(k, row, i) - origin) * self.row_length for i in range(height))
                rows = [k.view(inputs, [point, start]) for start in starts]
                out = k.view(products, [point, (row - first) * tiling.width], height, tiling.width)
                depth = [(self.steps, self.arithmetic.group)]
                store_totals(k, out, multiply(k, tiling, rows, depth, b, prefetch))
        with k.range(tiling.first_row(tiles[1]), "patch", start=first) as patch:
            self._transform_output(
                patch, k.view(products, (patch - first) * tiling.width, *products.shape), panel
            )

    def _true_total(self, value: PrimExpr) -> PrimExpr:
        if is_float(value.dtype):
            return value
        even = self.plan.multiple & -self.plan.multiple
        return value * pow(self.plan.multiple // even, -1, 2**32) >> even.bit_length() - 1

    def _transform_output(self, patch: Size, products: Buffer, panel: Size) -> None:
        k, tiling = self.k, self.tiling
        vertical, horizontal = self.plan.vertical, self.plan.horizontal
        n, corner = self._patch(patch)
        _, *sizes, columns = self.plan.shape
        lanes, first = tiling.lanes, panel * tiling.vectors
        half = k.allocate(
            products.dtype, [vertical.inputs, horizontal.outputs, tiling.width], "half"
        )
        with k.range(vertical.inputs, "i") as i:
            for c in range(0, tiling.width, lanes):
                values = [
                    k.let(products.vector([i * horizontal.inputs + j, c], lanes))
                    for j in range(horizontal.inputs)
                ]
                for j, value in enumerate(apply_matrix(horizontal.result, values)):
                    k.store(half, [i, j, c], value)
        with k.range(horizontal.outputs, "x") as x, k.if_(within(self._pixel(corner, 0, x), sizes)):
            places = [self._pixel(corner, y, x) for y in range(vertical.outputs)]
            stop = minimum(first + tiling.vectors, ceil_div(columns, lanes))
            for column, mask in k.vectors(columns, lanes, first, stop):
                values = [
                    k.let(half.vector([r, x, column - first * lanes], lanes))
                    for r in range(vertical.inputs)
                ]
                results = map(self._true_total, apply_matrix(vertical.result, values))
                vectors = list(zip(([n, *at, column] for at in places), results, strict=True))
                for together in k.cases(self.epilogue.is_costly and places[-1][0] < sizes[0]):
                    if together:
                        self.epilogue.store_together(vectors, mask)
                        continue
                    for y, (indices, value) in enumerate(vectors):
                        with k.if_(y == 0 or indices[1] < sizes[0]):
                            self.epilogue.store(indices, value, mask)


def convolution(k: Kernel, plan: Plan, tiling: Tiling, epilogue: Epilogue) -> None:
    tiling = tiling.tuned(k.target)
    writer, cores = _Writer(k, plan, tiling, epilogue), k.target.num_cores
    cycles = product([tiling.tiles, tiling.panels, plan.points, writer.steps, tiling.height])
    dtype = tiling.arithmetic.a_dtype
    tile_bytes = plan.points * tiling.height * estimate(writer.row_length) * itemsize(dtype)
    most = min(max(k.target.cache_bytes // 2 // tile_bytes, MIN_BLOCK), MAX_BLOCK)
    are_few = tiling.tiles < SHARED_TILES_PER_CORE * cores
    if isinstance(tiling.tiles, int) and tiling.tiles >= max(cores, 2):
        are_few = decide("split", are_few, lambda: {"panels": True, "rows": False})
        sizes = [n for n in (2, MIN_BLOCK, 8, MAX_BLOCK) if n < 2 * estimate(tiling.tiles)]
        most = decide("block", most, lambda: {f"{n} tiles": n for n in sizes})
    blocks = ceil_div(tiling.tiles, most)
    blocks = simplify(select(are_few, blocks, ceil_div(blocks, cores) * cores))
    if isinstance(tiling.tiles, int):
        most = int(ceil_div(tiling.tiles, blocks))
    if are_few is True:
        inputs = writer.allocate(tiling.rows, writer.row_length, dtype, "inputs")
        with k.tasks([tiling.rows], cycles) as (patch,):
            writer.transform_input(patch, inputs, patch)
        with k.tasks([blocks, tiling.panels], cycles) as (block, panel):
            writer.finish_panel(inputs, 0, tiling.block(k, block, blocks), most, panel)
        return
    # If they turn out to be few at run time, each thread transforms them for its own panels.
    shares = simplify(select(are_few, minimum(tiling.panels, cores), 1))
    blocks, shares = k.size(blocks, "blocks"), k.size(shares, "shares")
    with k.tasks([blocks, shares], cycles) as (block, share):
        inputs = writer.allocate(most * tiling.height, writer.row_length, dtype, "inputs")
        tiles = tiling.block(k, block, blocks)
        origin = k.let(tiling.first_row(tiles[0]), "origin", tiling.rows)
        with k.range(tiling.first_row(tiles[1]), "patch", start=origin) as patch:
            writer.transform_input(patch, inputs, patch - origin)
        with k.part_of(tiling.panels, share, shares, "panel") as panel:
            writer.finish_panel(inputs, origin, tiles, most, panel)
