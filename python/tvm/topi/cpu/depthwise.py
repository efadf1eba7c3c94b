"""Convolution of each channel by itself.

A vector is a run of channels. A strip of neighbouring output pixels stays in registers, so each
input vector is loaded once for all the taps of a row that use it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack

from tvm.ir.arith import canonical, ceil_div, product, proves, simplify
from tvm.ir.intrinsics import dot, fma, regroup
from tvm.ir.scalar import PrimExpr, Size, all_of, const, is_float, itemsize, minimum, splat
from tvm.topi.convolution import Convolution
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import TASKS_PER_CORE, Kernel, Strided
from tvm.topi.cpu.tile import LINE
from tvm.topi.elementwise import cast
from tvm.topi.estimates import estimate
from tvm.topi.window import WindowAxis

MAX_STRIP = 8
MAX_TAPS = 32  # Along the last axis, where they are unrolled.
MAX_PEELED = 4


def applies(conv: Convolution) -> bool:
    *taps, depth, outputs = conv.weight.shape
    return bool(
        depth == 1 and outputs == conv.groups and isinstance(taps[-1], int) and taps[-1] <= MAX_TAPS
    )


def _add_product(total: PrimExpr, x: PrimExpr, weight: PrimExpr) -> PrimExpr:
    """An integer weight is an int16 beside a zero: that multiplies faster than an int32."""
    if is_float(total.dtype):
        return fma(x, weight, total)
    return dot(total, regroup(x, "int16"), regroup(weight, "int16"))


class Strips:
    """Writes rows of output. With `prefetches`, `data` is taken to lie beyond the cache."""

    def __init__(
        self, k: Kernel, conv: Convolution, data: Strided, epilogue: Epilogue, prefetches: bool
    ) -> None:
        self.k, self.conv, self.data, self.epilogue = k, conv, data, epilogue
        self.dtype, self.prefetches = epilogue.anchor.dtype, prefetches
        weight = conv.weight if is_float(self.dtype) else cast(conv.weight, "uint16")
        self.weight = Strided.of(k.materialize(cast(weight, self.dtype)))
        self.lanes = k.target.lanes("float32")
        self.width, self.channels = epilogue.anchor.shape[-2:]
        self.length = math.ceil(estimate(self.width) / math.ceil(estimate(self.width) / MAX_STRIP))

    def row(self, row: Sequence[Size], first: Size, stop: Size) -> None:
        """One row of pixels, for a range of the vectors of channels."""
        k, length, edges = self.k, self.length, self._edges()
        strips = ceil_div(self.width, length)

        def write(left: Size, count: Size, inside: bool) -> None:
            for c, mask in k.vectors(self.channels, self.lanes, first, stop):
                totals = self._totals(row, left, estimate(count), c, mask, inside)
                stored = count if inside else simplify(minimum(self.width - left, count))
                self.epilogue.store_tile(totals, lambda x: [*row, left + x], c, mask, stored)

        with k.range(strips, "strip") as strip:
            has_inside = edges is None or len(edges) != strips
            for inside in k.cases(has_inside and self._is_inside(strip)):
                if inside or edges is None:
                    write(strip * length, length, inside)
                    continue
                for edge in edges:
                    with k.if_(strip == edge):
                        write(edge * length, minimum(length, self.width - edge * length), False)

    def _is_inside(self, strip: Size) -> PrimExpr:
        """Whether a strip is whole, and keeps clear of the padding."""
        axis, left, right = self.conv.window[-1], strip * self.length, (strip + 1) * self.length - 1
        reach = axis.source(right, axis.size - 1)
        return canonical(
            all_of(axis.source(left, 0) >= 0, reach < self.conv.data.shape[-2], right < self.width)
        )

    def _edges(self) -> list[int] | None:
        """The other strips, if they are known and few: each gets code with every test decided."""
        strips = ceil_div(self.width, self.length)
        if not isinstance(strips, int) or not isinstance(self.conv.data.shape[-2], int):
            return None
        outermost = {*range(strips)[: MAX_PEELED + 1], *range(strips)[-MAX_PEELED - 1 :]}
        edges = [strip for strip in sorted(outermost) if not self._is_inside(strip)]
        return edges if len(edges) <= MAX_PEELED else None

    def _totals(
        self,
        row: Sequence[Size],
        left: Size,
        length: int,
        c: Size,
        mask: PrimExpr | None,
        inside: bool,
    ) -> list[list[PrimExpr]]:
        k, lanes = self.k, self.lanes
        *outer, last = self.conv.window
        *sizes, width = self.conv.data.shape[1:-1]
        columns = range(estimate(last.size))
        uses: dict[int, list[tuple[int, int]]] = {}
        for x, column in itertools.product(range(length), columns):
            uses.setdefault(x * last.stride + column * last.dilation, []).append((x, column))
        totals = [k.local(splat(const(0, self.dtype), lanes)) for _ in range(length)]
        with ExitStack() as stack:
            taps = [stack.enter_context(k.range(axis.size, "tap")) for axis in outer]
            point = list(map(WindowAxis.source, outer, row[1:], taps))
            for y, size in zip(point, sizes, strict=True):
                stack.enter_context(k.if_((y >= 0) & (y < size)))
            weights = [k.let(self.weight.vector([*taps, j, 0, c], lanes, mask)) for j in columns]
            if self.prefetches and outer:
                # In rows that no earlier output row has read, fetch what the next strip adds.
                new = last.source(left + length, last.size - 1) - last.stride + 1
                start = self.data.position([row[0], *point, new, 0]) + c * length * last.stride
                with k.if_(taps[-1] >= outer[-1].size - outer[-1].stride):
                    for line in range(0, length * last.stride * lanes, LINE):
                        k.prefetch(self.data.memory, simplify(start + line))
            for offset in sorted(uses):
                source = simplify(last.source(left, 0) + offset)
                with k.if_(inside or (source >= 0) & (source < width)):
                    value = self.data.vector([row[0], *point, source, c], lanes, mask)
                    value = k.let(value.astype(self.dtype))
                    for x, column in uses[offset]:
                        totals[x].set(_add_product(totals[x].value, value, weights[column]))
        return [[total.value] for total in totals]


def convolution(k: Kernel, conv: Convolution, epilogue: Epilogue) -> None:
    """A task is a row or, if rows are few, a part of its channels."""
    size = product(conv.data.shape) * itemsize(conv.data.dtype)
    is_large = not proves(size <= k.target.cache_bytes)
    strips = Strips(k, conv, k.strided(conv.data), epilogue, is_large)
    *rows, width, channels = epilogue.anchor.shape
    vectors = ceil_div(channels, strips.lanes)
    wanted = TASKS_PER_CORE * k.target.num_cores / estimate(product(rows))
    parts = math.ceil(min(wanted, estimate(vectors) / 4))
    share = ceil_div(vectors, 2 * parts) * 2  # Even, so that no two threads write one cache line.
    cycles = product([*rows, width, vectors, *conv.weight.shape[:-2]])
    with k.tasks([parts, *rows], cycles) as (part, *row):
        strips.row(row, part * share, minimum((part + 1) * share, vectors))
