"""Convolution of each channel by itself.

A vector is a run of channels. A strip of neighbouring output pixels stays in registers, so each
input vector is loaded once for all the taps of a row that use it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from tvm.ir.arith import canonical, ceil_div, product, proves, simplify
from tvm.ir.intrinsics import fma
from tvm.ir.scalar import PrimExpr, Size, const, minimum, splat
from tvm.tir.stmt import load
from tvm.topi.convolution import Convolution
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.tile import FLOAT_BYTES, LINE, estimate

MAX_STRIP = 8
MAX_TAPS = 32  # Along the last axis, where they are unrolled.
MAX_PEELED = 4
TASKS_PER_CORE = 6


def applies(conv: Convolution) -> bool:
    *taps, depth, outputs = conv.weight.shape
    return bool(
        depth == 1 and outputs == conv.groups and isinstance(taps[-1], int) and taps[-1] <= MAX_TAPS
    )


class _Writer:
    def __init__(self, k: Kernel, conv: Convolution, epilogue: Epilogue) -> None:
        self.k, self.conv, self.epilogue = k, conv, epilogue
        self.data, self.weight = k.strided(conv.data), k.materialize(conv.weight)
        self.lanes = k.target.vector_bytes // FLOAT_BYTES
        self.is_large = not proves(product(conv.data.shape) * FLOAT_BYTES <= k.target.cache_bytes)

    def strip(
        self,
        row: Sequence[Size],
        left: Size,
        length: int,
        c: Size,
        mask: PrimExpr | None,
        inside: bool,
    ) -> None:
        """`length` outputs from `left` on. Unless `inside`, they may meet the padding or the end."""
        k, lanes = self.k, self.lanes
        *outer, last = self.conv.window
        *sizes, width = self.conv.data.shape[1:-1]
        uses: dict[int, list[tuple[int, int]]] = {}
        for x in range(length):
            for tap in range(estimate(last.size)):
                uses.setdefault(x * last.stride + tap * last.dilation, []).append((x, tap))
        totals = [k.local(splat(const(0.0), lanes)) for _ in range(length)]
        with ExitStack() as stack:
            taps = [stack.enter_context(k.range(axis.size, "tap")) for axis in outer]
            point = [axis.source(y, tap) for axis, y, tap in zip(outer, row[1:], taps, strict=True)]
            for y, size in zip(point, sizes, strict=True):
                stack.enter_context(k.if_((y >= 0) & (y < size)))
            weights = [
                k.let(
                    load(
                        self.weight.data,
                        self.weight.position([*taps, tap, 0, c]),
                        "float32",
                        lanes,
                        mask,
                    )
                )
                for tap in range(estimate(last.size))
            ]
            if self.is_large and outer:
                # Rows that no earlier output row has read: fetch the next strip's share of them.
                advance = length * last.stride
                ahead = self.data.position(
                    [row[0], *point, last.source(left, 0) + advance + last.span - last.stride, 0]
                )
                with k.if_(taps[-1] >= outer[-1].size - outer[-1].stride):
                    for line in range(0, advance * lanes, LINE):
                        k.prefetch(self.data.memory, simplify(ahead + c * advance + line))
            for offset in sorted(uses):
                source = simplify(last.source(left, 0) + offset)
                with k.if_(inside or (source >= 0) & (source < width)):
                    position = self.data.position([row[0], *point, source, c])
                    value = k.let(load(self.data.memory.data, position, "float32", lanes, mask))
                    for x, tap in uses[offset]:
                        totals[x].set(fma(value, weights[tap], totals[x].value))
        count = (
            length if inside else simplify(minimum(self.epilogue.anchor.shape[-2] - left, length))
        )
        self.epilogue.store_tile(
            [[total.value] for total in totals], lambda x: [*row, left + x, c], mask, count
        )


def convolution(k: Kernel, conv: Convolution, epilogue: Epilogue) -> None:
    writer, last = _Writer(k, conv, epilogue), conv.window[-1]
    *rows, width, channels = epilogue.anchor.shape
    length = -(-estimate(width) // -(-estimate(width) // MAX_STRIP))
    strips, vectors = ceil_div(width, length), ceil_div(channels, writer.lanes)
    parts = min(
        -(-TASKS_PER_CORE * k.target.num_cores // estimate(product(rows))),
        -(-estimate(vectors) // 4),
    )
    share = ceil_div(vectors, 2 * parts) * 2

    def is_inside(strip: Size) -> PrimExpr:
        first, final = (
            last.source(strip * length, 0),
            last.source(strip * length + length - 1, last.size - 1),
        )
        return canonical(
            const(True)
            & (first >= 0)
            & (final < conv.data.shape[-2])
            & (strip * length + length <= width)
        )

    def write(left: Size, count: int, inside: bool) -> None:
        for c, mask in k.vectors(
            channels, writer.lanes, part * share, minimum((part + 1) * share, vectors)
        ):
            writer.strip(row, left, count, c, mask, inside)

    edges = None
    if isinstance(strips, int) and isinstance(conv.data.shape[-2], int) and isinstance(width, int):
        edges = [
            n
            for n in {
                *range(min(strips, MAX_PEELED + 1)),
                *range(max(strips - MAX_PEELED - 1, 0), strips),
            }
            if not is_inside(n)
        ]
    cycles = product([*rows, width, vectors, *conv.weight.shape[:-2]])
    with k.tasks([parts, *rows], cycles) as (part, *row), k.range(strips, "strip") as strip:
        for inside in k.cases(
            is_inside(strip) & (edges is None or len(edges) != strips or strips > MAX_PEELED)
        ):
            if inside or edges is None or len(edges) > MAX_PEELED:
                write(strip * length, length, inside)
                continue
            # Strips at the border get code of their own, in which every test is decided.
            for edge in sorted(edges):
                with k.if_(strip == edge):
                    write(edge * length, min(length, estimate(width) - edge * length), False)
