"""Two-dimensional convolution with fewer multiplies.

The output is cut into small *patches*. Each patch's input is transformed, which turns the
convolution into one independent matrix product for each *point* of the transform, and the products
are transformed back. Patches are the rows of those products. A block of patches goes through all
three steps while it is in cache; when there are too few blocks for the threads, the first step is
shared and the threads divide the output channels instead.

On bytes it is exact: the transforms are whole numbers that fit int16, and the products are a known
multiple of the true totals, which is divided out at the end.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tvm.ir.arith import canonical, ceil_div, product, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, all_of, is_float, itemsize, minimum, select
from tvm.target.target import Target
from tvm.te import tensor as te
from tvm.te.tensor import Shape, Tensor, compute
from tvm.tir.stmt import Buffer, load
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.cook_toom import Transforms, apply_matrix, most_outputs, transforms
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, PLAIN, Prefetch, Tiling, estimate, multiply
from tvm.topi.creation import filled, tensor_of
from tvm.topi.elementwise import cast
from tvm.topi.shape import transpose, view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

TRANSFORM_CYCLES = 3.0  # For one vector at one point, in or out.
PATCH_VECTORS = 3  # Finding a patch's pixels costs as much as this many more vectors.
TILE_STEPS = 2  # And starting and storing a tile, this many more steps.
REQUIRED_GAIN = 0.9  # The direct algorithm is smaller and more accurate, so it wins a close call.
MIN_BLOCK, MAX_BLOCK = 4, 16  # Tiles that share one reading of the weights.
SHARED_TILES_PER_CORE = 8
CHUNK = 64  # Channels transformed at a time, so that the half-way values stay in level 1.


@attrs.frozen
class Plan:
    conv: Convolution
    vertical: Transforms
    horizontal: Transforms
    grid: tuple[Size, Size, Size]  # Images, and patches down and across.
    tiling: Tiling

    @property
    def points(self) -> int:
        return self.vertical.inputs * self.horizontal.inputs

    @property
    def multiple(self) -> int:
        """Of the true totals, that integer products come to."""
        return self.vertical.denominator * self.horizontal.denominator

    @property
    def is_exact(self) -> bool:
        """For any integers. The odd part of the multiple can be undone even after it wraps."""
        x, w = (
            max(-np.iinfo(each.dtype).min, np.iinfo(each.dtype).max)
            for each in (self.conv.data, self.conv.weight)
        )
        both = self.vertical, self.horizontal
        data = x * math.prod(abs(each.data).sum(1).max() for each in both)
        weight = w * self.multiple * math.prod(abs(each.weight).sum(1).max() for each in both)
        total = x * w * estimate(product(self.conv.weight.shape[:-1]))
        return bool(
            max(data, weight) < 2**15 - 0.5 and total * (self.multiple & -self.multiple) < 2**31
        )


def _phases_as_channels(conv: Convolution, shape: Shape) -> Convolution:
    """The same convolution without strides, on an image whose channels are a block of pixels.

    With few channels, as in a network's first layer, this gives the products something to sum over.
    """
    rows, columns = conv.window
    block = [rows.stride, columns.stride, conv.weight.shape[2]]
    taps = [ceil_div(axis.size, axis.stride) for axis in conv.window]

    def regrouped(
        source: Tensor, first: int, sizes: Sequence[Size], before: Sequence[int]
    ) -> Tensor:
        widths: list[tuple[Size, Size]] = [(0, 0)] * source.ndim
        for n, axis in enumerate(conv.window):
            widths[first + n] = (
                before[n],
                sizes[n] * axis.stride - before[n] - source.shape[first + n],
            )
        padded = pad_constant(source, widths)
        lead, trail = source.shape[:first], source.shape[first + 3 :]
        blocks = view(padded, [*lead, sizes[0], block[0], sizes[1], block[1], block[2], *trail])
        order = list(range(blocks.ndim))
        order[first + 1 : first + 3] = first + 2, first + 1
        return view(transpose(blocks, order), [*lead, *sizes, product(block), *trail])

    sizes = [size + n - 1 for size, n in zip(shape[1:3], taps, strict=True)]
    data = regrouped(conv.data, 1, sizes, [rows.before, columns.before])
    return Convolution(
        data, data, regrouped(conv.weight, 0, taps, [0, 0]), [WindowAxis(n) for n in taps], 1
    )


def _cycles(tiling: Tiling, products: int, depth: int, target: Target) -> float:
    """Weights arrive from memory while the products run, but not quite for free."""
    steps = -(-depth // tiling.arithmetic.group)
    arithmetic = products * (steps + TILE_STEPS) * tiling.cycles / target.num_cores
    memory = products * steps * estimate(tiling.columns) * FLOAT_BYTES / target.memory_rate
    return max(arithmetic, memory) + min(arithmetic, memory) / 4


def _plans(conv: Convolution, shape: Shape, target: Target) -> Iterator[tuple[float, Plan]]:
    *taps, depth, columns = map(estimate, conv.weight.shape)
    strides = [axis.stride for axis in conv.window]
    if any(n < stride for n, stride in zip(taps, strides, strict=True)):
        return
    arithmetic = PLAIN if is_float(conv.data.dtype) else arithmetics.pairs(target)
    choices = [
        range(2, most_outputs(n, s) + 1) if n > s else [1]
        for n, s in zip(taps, strides, strict=True)
    ]
    for patch in itertools.product(*choices):
        grid = (shape[0], ceil_div(shape[1], patch[0]), ceil_div(shape[2], patch[1]))
        vertical, horizontal = map(transforms, patch, taps, strides)
        tiling = Tiling.choose(product(grid), columns, target, arithmetic=arithmetic)
        plan = Plan(conv, vertical, horizontal, grid, tiling)
        if arithmetic is not PLAIN and not plan.is_exact:
            continue
        vectors = math.ceil(depth / arithmetic.group / tiling.lanes) + math.ceil(
            columns / plan.tiling.lanes
        )
        transforming = (
            estimate(plan.tiling.rows) * plan.points * (vectors + PATCH_VECTORS) * TRANSFORM_CYCLES
        )
        yield (
            _cycles(plan.tiling, plan.points, depth, target) + transforming / target.num_cores,
            plan,
        )


def choose(k: Kernel, conv: Convolution, shape: Shape) -> Plan | None:
    """The cheapest patch size, or None where the direct algorithm is cheaper or the only one."""
    if not k.is_constant(conv.weight):
        return None
    if len(conv.window) != 2 or conv.groups != 1 or any(axis.dilation != 1 for axis in conv.window):
        return None
    rows, target = product(shape[:-1]), k.target
    arithmetic = arithmetics.choose(k, conv.data, conv.weight, estimate(rows))
    if arithmetic.group > 2:  # Bytes multiply twice as fast as int16, which leaves no gain.
        return None
    tiling = Tiling.choose(rows, shape[-1], target, arithmetic=arithmetic)
    direct = _cycles(tiling, 1, estimate(product(conv.weight.shape[:-1])), target)
    options: list[tuple[float, Plan | None]] = [
        (REQUIRED_GAIN * direct, None),
        *_plans(conv, shape, target),
    ]
    if any(axis.stride > 1 for axis in conv.window):
        options += _plans(_phases_as_channels(conv, shape), shape, target)
    return min(options, key=lambda option: option[0])[1]


def _transformed_weights(weight: Tensor, plan: Plan) -> Tensor:
    """As [points, C, O]. Integers stay small enough for float32 to be exact."""
    is_whole, weight = not is_float(weight.dtype), cast(weight, "float32")
    for axis, transform in enumerate((plan.vertical, plan.horizontal)):
        values = np.rint(transform.weight * transform.denominator) if is_whole else transform.weight
        matrix = tensor_of(values.ravel().tolist(), values.shape, weight.dtype)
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
    def __init__(self, k: Kernel, plan: Plan, epilogue: Epilogue) -> None:
        conv = plan.conv
        self.k, self.conv, self.plan, self.epilogue = k, conv, plan, epilogue
        self.depth = conv.weight.shape[-2]
        self.arithmetic = arithmetic = plan.tiling.arithmetic
        self.steps = ceil_div(self.depth, arithmetic.group)
        self.lanes = k.target.vector_bytes // itemsize(arithmetic.a_dtype)
        self.row_length = ceil_div(self.depth, self.lanes) * self.lanes
        self.data = k.strided(conv.data)
        self.zeros = k.materialize(filled([self.row_length], 0, conv.data.dtype))
        lines = arithmetic.encode(_transformed_weights(conv.weight, plan))
        self.weights = k.materialize(plan.tiling.pack(lines, 2))

    def allocate(self, patches: Size, length: Size, dtype: str, name: str) -> Buffer:
        """[points, patches * length], an odd number of lines each, to spread over cache sets."""
        line = LINE * FLOAT_BYTES // itemsize(dtype)
        lines = ceil_div(patches * length, 2 * line) * 2 + 1
        return self.k.allocate(dtype, [self.plan.points, simplify(lines * line)], name)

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
        half = k.allocate(into.dtype, [vertical.inputs, horizontal.inputs, CHUNK], "half")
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
        k, tiling = self.k, self.plan.tiling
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
                for i, totals in enumerate(
                    multiply(k, tiling, rows, [(self.steps, self.arithmetic.group)], b, prefetch)
                ):
                    for j, total in enumerate(totals):
                        k.store(out, [i, j * tiling.lanes], total)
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
        k, tiling, vertical, horizontal = (
            self.k,
            self.plan.tiling,
            self.plan.vertical,
            self.plan.horizontal,
        )
        n, top, left = self._patch(patch)
        _, height, width, columns = self.epilogue.anchor.shape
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
        with k.range(minimum(width - left, horizontal.outputs), "x") as x:
            stop = minimum(first + tiling.vectors, ceil_div(columns, lanes))
            for column, mask in k.vectors(columns, lanes, first, stop):
                values = [
                    k.let(half.vector([r, x, column - first * lanes], lanes))
                    for r in range(vertical.inputs)
                ]
                results = enumerate(map(self._true_total, apply_matrix(vertical.result, values)))
                vectors = [([n, top + y, left + x, column], value) for y, value in results]
                for together in k.cases(self.epilogue.is_costly and top + len(vectors) <= height):
                    if together:
                        self.epilogue.store_together(vectors, mask)
                        continue
                    for y, (indices, value) in enumerate(vectors):
                        with k.if_(y == 0 or top + y < height):
                            self.epilogue.store(indices, value, mask)


def convolution(k: Kernel, plan: Plan, epilogue: Epilogue) -> None:
    writer, tiling, cores = _Writer(k, plan, epilogue), plan.tiling, k.target.num_cores
    cycles = product([tiling.tiles, tiling.panels, plan.points, writer.steps, tiling.height])
    dtype = tiling.arithmetic.a_dtype
    tile_bytes = plan.points * tiling.height * estimate(writer.row_length) * itemsize(dtype)
    most = min(max(k.target.cache_bytes // 2 // tile_bytes, MIN_BLOCK), MAX_BLOCK)
    blocks = ceil_div(tiling.tiles, most)
    is_shared = estimate(tiling.tiles) < SHARED_TILES_PER_CORE * cores
    if isinstance(blocks, int) and isinstance(tiling.tiles, int):
        blocks = blocks if is_shared else -(-blocks // cores) * cores
        most = -(-tiling.tiles // blocks)

    if is_shared:
        inputs = writer.allocate(tiling.rows, writer.row_length, dtype, "inputs")
        with k.tasks([tiling.rows], cycles) as (patch,):
            writer.transform_input(patch, inputs, patch)
        with k.tasks([blocks, tiling.panels], cycles) as (block, panel):
            writer.finish_panel(inputs, 0, tiling.block(k, block, blocks), most, panel)
        return
    with k.tasks([blocks], cycles) as (block,):
        inputs = writer.allocate(most * tiling.height, writer.row_length, dtype, "inputs")
        tiles = tiling.block(k, block, blocks)
        origin = k.let(tiling.first_row(tiles[0]), "origin", tiling.rows)
        with k.range(tiling.first_row(tiles[1]), "patch", start=origin) as patch:
            writer.transform_input(patch, inputs, patch - origin)
        with k.range(tiling.panels, "panel") as panel:
            writer.finish_panel(inputs, origin, tiles, most, panel)
