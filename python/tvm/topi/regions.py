"""Pooling of rectangular regions, whose sizes are data, into grids of a fixed size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

import attrs

from tvm.ir.arith import product, unravel
from tvm.ir.guards import require
from tvm.ir.intrinsics import checked, function, min_value
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    binary,
    cast,
    maximum,
    minimum,
    select,
    splat,
)
from tvm.te.tensor import Extern, Tensor
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind
from tvm.topi import elementwise
from tvm.topi.checks import accumulator, require_choice, require_float, require_rank, require_shape
from tvm.topi.indexing import bounded
from tvm.topi.sampling import FAR
from tvm.topi.shape import to_layout
from tvm.topi.window import Sizes, per_axis

LANES = 8
MAX_SAMPLES = 1 << 12  # Along one side of a bin. A wild region must not run for ever.


@attrs.frozen
class _Bin:
    """One output pixel. `corners` are its region's (start, stop) down and across, in pixels."""

    k: Builder
    image: Buffer
    out: Buffer
    corners: Sequence[tuple[PrimExpr, PrimExpr]]
    position: Sequence[Size]

    def channels(self) -> Iterator[tuple[Size, int]]:
        """Loop over whole vectors of channels, and then over the rest."""
        count = self.image.shape[-1]
        with self.k.range(count // LANES) as vector:
            yield vector * LANES, LANES
        with self.k.range(count, start=count // LANES * LANES) as channel:
            yield channel, 1

    def fill(self, value: Operand) -> None:
        for c, lanes in self.channels():
            self.k.store(self.out, c, splat(cast(value, self.out.dtype), lanes))


def _pool_regions(
    data: Tensor,
    rois: Tensor,
    bins: Sequence[int],
    spatial_scale: float,
    layout: str,
    write_bin: Callable[[_Bin], None],
) -> Tensor:
    require_float(data)
    require_rank(rois, 2)
    require_shape(rois, [rois.shape[0], 5])
    require(min(bins) > 0, "a pooled size above zero", got=bins)
    image, dtype = to_layout(data, layout, "NHWC"), accumulator(data.dtype)
    has_pixels = product(image.shape[:-1]) > 0
    require(has_pixels | (rois.shape[0] == 0), "an image to pool", got=data)
    grid, channels = [rois.shape[0], *bins], image.shape[-1]

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        with k.range(product(grid), kind=ForKind.PARALLEL) as task:
            region, *position = unravel(task, grid)
            row = [k.let(inputs[1][region * 5 + n]) for n in range(5)]
            n = k.let(bounded(row[0], image.shape[0] - 1, "a batch index"))
            left, top, right, bottom = (k.let(x.astype(dtype) * spatial_scale) for x in row[1:])
            source = k.view(inputs[0], n * product(image.shape[1:]), *image.shape[1:])
            corners = [(top, bottom), (left, right)]
            write_bin(_Bin(k, source, k.view(out, task * channels), corners, position))

    result = Extern(
        [*grid, channels], dtype, "regions", (elementwise.cast(image, dtype), rois), write
    )
    return to_layout(elementwise.cast(result, data.dtype), "NHWC", layout)


def _neighbours(k: Builder, x: PrimExpr, size: Size) -> list[tuple[PrimExpr, PrimExpr]]:
    """The two pixels around `x`, with their weights. Over a pixel outside, these are 0."""
    is_near = (x >= -1) & (x <= cast(size, x.dtype))
    x = k.let(select(is_near, minimum(maximum(x, 0), cast(size - 1, x.dtype)), 0))
    low = k.let(minimum(x.astype(INDEX), size - 1))
    t, share = x - low.astype(x.dtype), is_near.astype(x.dtype)
    return [(low, k.let((1 - t) * share)), (k.let(minimum(low + 1, size - 1)), k.let(t * share))]


def roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: Sizes,
    spatial_scale: float,
    sample_ratio: int,
    layout: str,
    mode: str,
    aligned: bool,
) -> Tensor:
    require_choice("mode", mode, "avg", "max", "max_term")
    require(sample_ratio <= MAX_SAMPLES, "a ratio of at most {}", MAX_SAMPLES, got=sample_ratio)
    bins = per_axis(pooled_size, 2, "pooled_size")

    def write_bin(bin: _Bin) -> None:
        k, dtype, sides = bin.k, bin.out.dtype, []
        for (start, stop), index, parts in zip(bin.corners, bin.position, bins, strict=True):
            length = k.let((stop - start if aligned else maximum(stop - start, 1)) / parts)
            first = k.let(start - 0.5 * aligned + cast(index, dtype) * length)
            needed = cast(sample_ratio, dtype) if sample_ratio > 0 else function("ceil", length)
            fits, count = needed <= MAX_SAMPLES, maximum(needed, 0)
            texts = f"a region whose bins are at most {MAX_SAMPLES} pixels wide", "another"
            count = k.let(checked(select(fits, count, 0), fits, *texts))
            sides.append((first, k.let(length / count), count))
        (top, down, rows), (left, across, columns) = sides
        share = k.let(1 / (rows * columns))
        bin.fill(0 if mode == "avg" else select(rows * columns > 0, min_value(dtype), 0))
        with k.range(k.let(rows.astype(INDEX))) as i, k.range(k.let(columns.astype(INDEX))) as j:
            ys = _neighbours(k, top + (cast(i, dtype) + 0.5) * down, bin.image.shape[0])
            xs = _neighbours(k, left + (cast(j, dtype) + 0.5) * across, bin.image.shape[1])
            for c, lanes in bin.channels():
                terms = [
                    bin.image.vector([y, x, c], lanes) * (v * u)
                    for (y, v), (x, u) in itertools.product(ys, xs)
                ]
                value = reduce(partial(binary, "max" if mode == "max_term" else "add"), terms)
                old = bin.out.vector(c, lanes)
                k.store(bin.out, c, old + value * share if mode == "avg" else maximum(old, value))

    return _pool_regions(data, rois, bins, spatial_scale, layout, write_bin)


def roi_pool(
    data: Tensor, rois: Tensor, pooled_size: Sizes, spatial_scale: float, layout: str
) -> Tensor:
    bins = per_axis(pooled_size, 2, "pooled_size")

    def write_bin(bin: _Bin) -> None:
        k, dtype, sides = bin.k, bin.out.dtype, []
        for corners, index, parts, size in zip(
            bin.corners, bin.position, bins, bin.image.shape, strict=False
        ):
            start, stop = (function("round", minimum(maximum(x, -FAR), FAR)) for x in corners)
            length = maximum(stop - start + 1, 1) / parts
            edges = (
                start + function(rounding, cast(index + n, dtype) * length)
                for n, rounding in enumerate(("floor", "ceil"))
            )
            sides.append([k.let(minimum(maximum(x.astype(INDEX), 0), size)) for x in edges])
        (top, bottom), (left, right) = sides
        bin.fill(select((top < bottom) & (left < right), min_value(dtype), 0))
        with k.range(bottom, start=top) as y, k.range(right, start=left) as x:
            for c, lanes in bin.channels():
                pixel = bin.image.vector([y, x, c], lanes)
                k.store(bin.out, c, maximum(bin.out.vector(c, lanes), pixel))

    return _pool_regions(data, rois, bins, spatial_scale, layout, write_bin)
