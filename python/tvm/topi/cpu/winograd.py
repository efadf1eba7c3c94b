"""Two-dimensional convolution with fewer multiplies.

The output is cut into small *patches*. Each patch's input is transformed, which turns the
convolution into one independent matrix product for each *point* of the transform, and the products
are transformed back. Patches are the rows of those products. A block of patches goes through all
three steps while it is in cache; when there are too few blocks for the threads, the first step is
shared and the threads divide the output channels instead.
"""

from __future__ import annotations

import itertools
import math

import attrs

from tvm.ir.arith import canonical, ceil_div, product, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, all_of, minimum, select
from tvm.target.target import Target
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.tir.stmt import Buffer, load
from tvm.topi.convolution import Convolution
from tvm.topi.cpu.contraction import TUNE
from tvm.topi.cpu.cook_toom import MAX_INPUTS, Transforms, apply_matrix, transforms
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, Prefetch, Tiling, estimate, multiply
from tvm.topi.creation import filled, tensor_of
from tvm.topi.shape import view

TRANSFORM_CYCLES = 3.0  # For one vector at one point, in or out.
MEMORY_BYTES_PER_CYCLE = 11  # From DRAM, over all cores.
CHUNK = 64  # Channels transformed at a time, so that the half-way values stay in level 1.


@attrs.frozen
class Plan:
    vertical: Transforms
    horizontal: Transforms
    grid: tuple[Size, Size, Size]  # Images, and patches down and across.
    tiling: Tiling

    @property
    def points(self) -> int:
        return self.vertical.inputs * self.horizontal.inputs


def choose(conv: Convolution, shape: tuple[Size, ...], target: Target) -> Plan | None:
    """The cheapest patch size, or None where the direct algorithm is cheaper or the only one."""
    *taps, depth, columns = conv.weight.shape
    if (
        len(taps) != 2
        or conv.groups != 1
        or any(a.stride != 1 or a.dilation != 1 for a in conv.window)
    ):
        return None
    assert isinstance(depth, int) and isinstance(columns, int)  # noqa: PT018

    def cycles(tiling: Tiling, points: int, transformed: bool) -> float:
        arithmetic = points * depth * tiling.cycles / target.num_cores
        memory = points * depth * columns * FLOAT_BYTES / MEMORY_BYTES_PER_CYCLE
        vectors = (
            estimate(tiling.rows)
            * points
            * (math.ceil(depth / tiling.lanes) + math.ceil(columns / tiling.lanes))
        )
        extra = (vectors + 4 * estimate(tiling.rows) * points) * TRANSFORM_CYCLES / target.num_cores
        return max(arithmetic, memory) + min(arithmetic, memory) / 4 + extra * transformed

    best, least = (
        None,
        0.9 * cycles(Tiling.choose(product(shape[:-1]), columns, target), math.prod(taps), False),
    )  # type: ignore[arg-type]
    for patch in itertools.product(
        *(range(2, MAX_INPUTS + 2 - int(n)) if n > 1 else [1] for n in taps)
    ):  # type: ignore[call-overload]
        if TUNE("WH", 0) and patch != (TUNE("WH", 0), TUNE("WW", 0)):
            continue
        grid = (shape[0], ceil_div(shape[1], patch[0]), ceil_div(shape[2], patch[1]))
        vertical, horizontal = map(transforms, patch, taps)
        plan = Plan(vertical, horizontal, grid, Tiling.choose(product(grid), columns, target))
        if (cost := cycles(plan.tiling, plan.points, True)) < least:
            best, least = plan, cost
    return best


def _transformed_weights(weight: Tensor, plan: Plan) -> Tensor:
    """As [points, C, O]."""
    for axis, transform in enumerate((plan.vertical, plan.horizontal)):
        matrix = tensor_of(transform.weight.ravel().tolist(), transform.weight.shape, weight.dtype)
        r, source = te.reduce_axis((0, weight.shape[axis])), weight

        def element(
            *i: Size,
            axis: int = axis,
            matrix: Tensor = matrix,
            r: te.Axis = r,
            source: Tensor = source,
        ) -> PrimExpr:
            return te.reduce("add", matrix[i[axis], r] * source[*i[:axis], r, *i[axis + 1 :]], r)

        weight = compute(
            [*weight.shape[:axis], transform.inputs, *weight.shape[axis + 1 :]], element
        )
    return view(weight, [plan.points, *weight.shape[2:]])


class _Writer:
    def __init__(self, k: Kernel, conv: Convolution, plan: Plan, epilogue: Epilogue) -> None:
        self.k, self.conv, self.plan, self.epilogue = k, conv, plan, epilogue
        self.depth = conv.weight.shape[-2]
        self.lanes = k.target.vector_bytes // FLOAT_BYTES
        self.row_length = ceil_div(self.depth, self.lanes) * self.lanes
        self.data = k.strided(conv.data)
        self.zeros = k.materialize(filled([self.row_length], 0, "float32"))
        self.weights = k.materialize(plan.tiling.pack(_transformed_weights(conv.weight, plan), 2))

    def allocate(self, patches: Size, length: Size, name: str) -> Buffer:
        """[points, patches * length], with an odd number of lines so that points share no cache set."""
        lines = ceil_div(patches * length, 2 * LINE) * 2 + 1
        return self.k.allocate("float32", [self.plan.points, simplify(lines * LINE)], name)

    def _patch(self, patch: Size) -> tuple[Size, Size, Size]:
        """The image, and the top left output pixel."""
        k, plan = self.k, self.plan
        n, y, x = (
            k.let(i, "i", size)
            for i, size in zip(unravel(patch, plan.grid), plan.grid, strict=True)
        )
        return n, y * plan.vertical.outputs, x * plan.horizontal.outputs

    def transform_input(self, patch: Size, into: Buffer, row: Size) -> None:
        k, lanes, vertical, horizontal = (
            self.k,
            self.lanes,
            self.plan.vertical,
            self.plan.horizontal,
        )
        n, top, left = self._patch(patch)
        _, height, width, _ = self.conv.data.shape
        half = k.allocate("float32", [vertical.inputs, horizontal.inputs, CHUNK], "half")
        with k.range(ceil_div(self.depth, CHUNK), "chunk") as part:
            first, stop = (
                part * (CHUNK // lanes),
                minimum((part + 1) * (CHUNK // lanes), self.row_length // lanes),
            )
            with k.range(vertical.inputs, "i") as i:
                y, pixels = self.conv.window[0].source(top, i), []
                for x in (self.conv.window[1].source(left, j) for j in range(horizontal.inputs)):
                    pixel = self.data.memory.address(self.data.position([n, y, x, 0]))
                    inside = all_of(y >= 0, y < height, x >= 0, x < width)
                    pixels.append(k.let(select(k.let(canonical(inside)), pixel, self.zeros.data)))
                for c, mask in k.vectors(self.depth, lanes, first, stop):
                    values = [k.let(load(pixel, c, "float32", lanes, mask)) for pixel in pixels]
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
        """Multiply and transform back one panel for a range of tiles. `inputs` starts at patch `origin`."""
        k, tiling = self.k, self.plan.tiling
        first = k.let(tiling.first_row(tiles[0]), "first")
        products = self.allocate(most * tiling.height, tiling.width, "products")
        with (
            k.range(self.plan.points, "point") as point,
            k.range(tiles[1], "tile", start=tiles[0]) as tile,
        ):
            b = k.view(self.weights, [panel, point, 0, 0])
            upcoming = k.view(b, self.depth * tiling.width * int(TUNE("WPD", 1)))
            prefetch = Prefetch.share(
                k,
                upcoming,
                tile - tiles[0],
                most if isinstance(tiling.rows, int) else tiles[1] - tiles[0],
                self.depth,
                tiling.width,
            )
            for row, height in tiling.heights(k, tile):
                starts = ((tiling.row(k, row, i) - origin) * self.row_length for i in range(height))
                rows = [k.view(inputs, [point, start]) for start in starts]
                out = k.view(products, [point, (row - first) * tiling.width], height, tiling.width)
                for i, totals in enumerate(
                    multiply(k, tiling, rows, [(self.depth, 1)], b, prefetch)
                ):
                    for j, total in enumerate(totals):
                        k.store(out, [i, j * tiling.lanes], total)
        with k.range(tiling.first_row(tiles[1]), "patch", start=first) as patch:
            self._transform_output(
                patch, k.view(products, (patch - first) * tiling.width, *products.shape), panel
            )

    def _transform_output(self, patch: Size, products: Buffer, panel: Size) -> None:
        k, tiling, vertical, horizontal = (
            self.k,
            self.plan.tiling,
            self.plan.vertical,
            self.plan.horizontal,
        )
        n, top, left = self._patch(patch)
        _, height, width, columns = self.epilogue.anchor.shape
        lanes, first = tiling.lanes, panel * tiling.vectors
        half = k.allocate("float32", [vertical.inputs, horizontal.outputs, tiling.width], "half")
        with k.range(vertical.inputs, "i") as i:
            for c in range(0, tiling.width, lanes):
                values = [
                    k.let(products.vector([i * horizontal.inputs + j, c], lanes))
                    for j in range(horizontal.inputs)
                ]
                for j, value in enumerate(apply_matrix(horizontal.result, values)):
                    k.store(half, [i, j, c], value)
        with k.range(minimum(width - left, horizontal.outputs), "x") as x:
            stop = minimum(first + tiling.vectors, ceil_div(columns, lanes))
            for column, mask in k.vectors(columns, lanes, first, stop):
                values = [
                    k.let(half.vector([r, x, column - first * lanes], lanes))
                    for r in range(vertical.inputs)
                ]
                results = enumerate(apply_matrix(vertical.result, values))
                vectors = [([n, top + y, left + x, column], value) for y, value in results]
                for together in k.cases(self.epilogue.is_costly and top + len(vectors) <= height):
                    if together:
                        self.epilogue.store_together(vectors, mask)
                        continue
                    for y, (indices, value) in enumerate(vectors):
                        with k.if_(y == 0 or top + y < height):
                            self.epilogue.store(indices, value, mask)


def convolution(k: Kernel, conv: Convolution, plan: Plan, epilogue: Epilogue) -> None:
    writer, tiling, cores = _Writer(k, conv, plan, epilogue), plan.tiling, k.target.num_cores
    cycles = product([tiling.tiles, tiling.panels, plan.points, writer.depth, tiling.height])
    tile_bytes = plan.points * tiling.height * estimate(writer.row_length) * FLOAT_BYTES
    most = min(
        max(int(k.target.cache_bytes * TUNE("WFIT", 0.5)) // tile_bytes, int(TUNE("WMIN", 4))), 16
    )
    blocks = ceil_div(tiling.tiles, most)
    is_shared = estimate(tiling.tiles) < TUNE("WSH", 4) * cores
    if isinstance(blocks, int) and isinstance(tiling.tiles, int):
        blocks = blocks if is_shared else -(-blocks // cores) * cores
        most = -(-tiling.tiles // blocks)

    if is_shared:
        inputs = writer.allocate(tiling.rows, writer.row_length, "inputs")
        with k.tasks([tiling.rows], cycles) as (patch,):
            writer.transform_input(patch, inputs, patch)
        with k.tasks([blocks, tiling.panels], cycles) as (block, panel):
            writer.finish_panel(inputs, 0, tiling.block(k, block, blocks), most, panel)
        return
    with k.tasks([blocks], cycles) as (block,):
        inputs = writer.allocate(most * tiling.height, writer.row_length, "inputs")
        tiles = tiling.block(k, block, blocks)
        origin = k.let(tiling.first_row(tiles[0]), "origin", tiling.rows)
        with k.range(tiling.first_row(tiles[1]), "patch", start=origin) as patch:
            writer.transform_input(patch, inputs, patch - origin)
        with k.range(tiling.panels, "panel") as panel:
            writer.finish_panel(inputs, origin, tiles, most, panel)
