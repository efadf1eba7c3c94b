"""A pointwise convolution and the depthwise one after it, as one kernel.

Mobile networks widen an image several times over, only to filter each channel by itself. Here the
wide image never exists: a task makes one panel of its channels for a band of rows, in cache, and
filters that at once. Rows that two bands need are made twice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm.ir.arith import ceil_div, product, ravel, simplify
from tvm.ir.scalar import Size, maximum, minimum
from tvm.te.tensor import Computed
from tvm.topi.convolution import Convolution
from tvm.topi.cpu.contraction import Contraction
from tvm.topi.cpu.depthwise import Strips
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.problems import convolution_problem
from tvm.topi.cpu.tile import FLOAT_BYTES, Tiling
from tvm.topi.estimates import estimate


def expand_then_filter(k: Kernel, wide: Computed, conv: Convolution, epilogue: Epilogue) -> None:
    """`conv` is depthwise, on data that follows elementwise from `wide`. Only the batch varies."""
    images, (height, width, channels) = wide.shape[0], map(int, wide.shape[1:])
    vertical, output_rows = conv.window[0], estimate(epilogue.anchor.shape[1])
    problem = convolution_problem(k, wide.structure, wide.shape)
    lanes = k.target.lanes("float32")
    # The band's input and its panel of the wide image share a third of the cache.
    row_bytes = width * (estimate(product(problem.depth)) + 2 * lanes) * FLOAT_BYTES
    bands = math.ceil(height * row_bytes / (k.target.cache_bytes / 3))
    sharers = min(k.target.num_cores, 2)  # More threads divide the panels.
    bands += -bands * estimate(images) % sharers
    rows = math.ceil(output_rows / bands)
    needed = min((rows - 1) * vertical.stride + estimate(vertical.span), height)
    tiling = Tiling.choose(needed * width, channels, k.target, lanes)
    expander = Contraction(k, problem, tiling)
    k.materialize(conv.weight)

    grid = [images, math.ceil(output_rows / rows), tiling.panels]
    with k.tasks(grid, product([*wide.shape, *problem.depth]) // lanes) as (n, band, panel):
        top = minimum(maximum(vertical.source(band * rows, 0), 0), height - needed)
        origin = k.let((n * height + top) * width, "origin", (images * height - needed) * width + 1)

        def position(indices: Sequence[Size]) -> Size:
            pixel = ravel(indices[:-1], wide.shape[:-1]) - origin
            return simplify((pixel - panel) * tiling.width + indices[-1])

        staged = Strided(k.allocate("float32", [needed * width, tiling.width], "wide"), position)
        widen = Epilogue(k, wide, conv.data, staged)
        with k.range(tiling.tiles, "tile") as tile:
            expander.tile(widen, [], tile, (panel, panel + 1), origin=origin)
        strips = Strips(k, conv, staged, epilogue, prefetches=False)
        stop = minimum((panel + 1) * tiling.vectors, ceil_div(channels, lanes))
        with k.range(minimum((band + 1) * rows, output_rows), "y", start=band * rows) as y:
            strips.row([n, k.let(y, "y", output_rows)], panel * tiling.vectors, stop)
