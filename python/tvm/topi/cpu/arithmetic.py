"""How a tile multiplies, for each kind of operand: what its panels hold, and what one step does.

Totals are always 32 bits wide. Narrow integers lie side by side in a *word*, so a step still
broadcasts one word of A against one line of words, and covers several elements of the depth.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import attrs

from tvm.ir.arith import ceil_div, proves, simplify
from tvm.ir.intrinsics import dot, fma, regroup, reinterpret
from tvm.ir.scalar import PrimExpr, Size, is_float, itemsize, maximum, select, splat
from tvm.target.target import Target
from tvm.te.tensor import Computed, Tensor, compute
from tvm.tir.builder import Builder, Local
from tvm.tir.stmt import Buffer
from tvm.topi.checks import replaced
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.elementwise import cast
from tvm.topi.estimates import FEWEST, estimate
from tvm.topi.quantization import PackedBlocks
from tvm.topi.shape import transpose, view
from tvm.topi.slicing import pad_constant

Totals = Sequence[Sequence[Local]]
FMA_PORTS, FMA_LATENCY, LOAD_PORTS = 2, 4, 2
MANY_ROWS = 24  # From here on, widening B in each tile costs more than reading twice the bytes.


def in_steps(data: Tensor, axis: int, group: int) -> Tensor:
    """`data` with enough zeros after `axis` for whole steps."""
    widths: list[tuple[Size, Size]] = [(0, 0)] * data.ndim
    widths[axis] = (0, simplify(ceil_div(data.shape[axis], group) * group - data.shape[axis]))
    return pad_constant(data, widths)


def words(data: Tensor, axis: int, group: int) -> Tensor:
    """Each `group` of integers along `axis` as one wider integer, the first in the lowest bits."""
    padded, bits, axis = in_steps(data, axis, group), 8 * itemsize(data.dtype), axis % data.ndim

    def word(*i: Size) -> PrimExpr:
        parts = (padded[replaced(i, axis, i[axis] * group + j)] for j in range(group))
        wide = (part.astype(f"uint{bits}").astype(f"int{bits * group}") for part in parts)
        return reduce(operator.or_, (part << bits * j for j, part in enumerate(wide)))

    return compute(replaced(data.shape, axis, padded.shape[axis] // group), word, "words")


@attrs.frozen
class Arithmetic:
    """In float32. A panel of 16-bit floats is widened as it is read."""

    total = "float32"
    a_dtype: str = "float32"
    group: int = 1  # The elements of a row of A that one step takes.
    lines: int = 1  # The lines of a panel that it takes.
    temporaries: int = 0  # Registers besides the totals, one line and one broadcast.
    unroll: int = 4

    def most_rows(self, registers: int, vectors: int) -> int:
        """Registers hold the totals, a line of the panel and a broadcast; one row needs no line."""
        return (registers - self.temporaries - 1) // vectors - 1

    def fewest_rows(self, vectors: int) -> int:
        """That are worth a tile of their own: with fewer, it waits on its own additions."""
        return FMA_PORTS * FMA_LATENCY // vectors

    def step_cycles(self, rows: int, vectors: int) -> float:
        """Loads cost a little even when hidden; the panel's cost most."""
        bound = max(rows * vectors / FMA_PORTS, (rows + vectors) / LOAD_PORTS, FMA_LATENCY)
        return bound + 0.02 * rows + 0.15 * vectors

    def encode(self, b: Tensor) -> Tensor:
        """b[..., depth, N] as the lines that the steps read."""
        return b

    def element(self, row: Buffer, position: Size) -> PrimExpr:
        return row[position]

    def widen(self, stored: PrimExpr) -> PrimExpr:
        return stored.astype(self.total)

    def add_product(self, total: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        return fma(a, b, total)

    def step(
        self, k: Builder, totals: Totals, rows: Sequence[Buffer], at: Size, panel: Buffer, on: Size
    ) -> None:
        """Multiply the rows from position `at` by the panel from position `on`."""
        line = [k.let(self.widen(vector)) for vector in line_of(totals, panel, on)]
        self._accumulate(k, totals, rows, at, line)

    def _accumulate(
        self, k: Builder, totals: Totals, rows: Sequence[Buffer], at: Size, line: list[PrimExpr]
    ) -> None:
        for row, sums in zip(rows, totals, strict=True):
            a = k.let(splat(self.element(row, simplify(at)), sums[0].lanes))
            for b, total in zip(line, sums, strict=True):
                total.set(self.add_product(total.value, a, b))


def line_of(totals: Totals, panel: Buffer, start: Size, line: Size = 0) -> list[PrimExpr]:
    vectors, lanes = len(totals[0]), totals[0][0].lanes
    first = start + line * vectors * lanes
    return [panel.vector(simplify(first + j * lanes), lanes) for j in range(vectors)]


@attrs.frozen
class Narrowed(Arithmetic):
    """For float32 weights that a 16-bit type holds exactly: half the bytes to read."""

    stored: str = attrs.field(kw_only=True)

    def encode(self, b: Tensor) -> Tensor:
        return cast(b, self.stored)


@attrs.frozen
class Integers(Arithmetic):
    """Four bytes to a word where the machine can multiply them, and otherwise two int16."""

    total = "int32"
    b_dtype: str = "int16"

    def encode(self, b: Tensor) -> Tensor:
        return words(cast(b, self.b_dtype), -2, self.group)

    def element(self, row: Buffer, position: Size) -> PrimExpr:
        return regroup(row.vector(position, self.group), "int32")

    def widen(self, stored: PrimExpr) -> PrimExpr:
        if stored.dtype == "int32":
            return stored
        return regroup(regroup(stored, self.b_dtype).astype("int16"), "int32")

    def add_product(self, total: PrimExpr, a: PrimExpr, b: PrimExpr) -> PrimExpr:
        b_dtype = self.b_dtype if self.group == 4 else "int16"
        return dot(total, regroup(a, self.a_dtype), regroup(b, b_dtype))


@attrs.frozen
class Blocks(Arithmetic):
    """Packed weights, decoded in registers. A step is a block: scales, zeros, and then words."""

    blocks: PackedBlocks = attrs.field(kw_only=True)
    zero: PrimExpr | None = attrs.field(kw_only=True)  # If it is the same for all blocks.

    @staticmethod
    def of(blocks: PackedBlocks, zero: PrimExpr | None) -> Blocks:
        size = int(blocks.block_size)
        lines = 1 + (zero is None) + size * blocks.bits // 32
        return Blocks(group=size, lines=lines, temporaries=2, unroll=1, blocks=blocks, zero=zero)

    def fewest_rows(self, vectors: int) -> int:
        return 1  # Decoding fills that wait.

    @property
    def _header(self) -> int:
        return 1 + (self.zero is None)

    def encode(self, b: Tensor) -> Tensor:
        blocks, packed = self.blocks, words(self.blocks.packed, -1, 4)
        columns, count, _ = packed.shape

        def word(n: Size, block: Size, line: Size) -> PrimExpr:
            scale = blocks.scales[n, block].astype("float32")
            header = reinterpret(select(line == 0, scale, blocks.zero(n, block)), "int32")
            return select(
                line < self._header, header, packed[n, block, maximum(line - self._header, 0)]
            )

        lines = transpose(compute([columns, count, self.lines], word, "blocks"), [1, 2, 0])
        return view(lines, [*b.shape[:-2], count * self.lines, columns])

    def step(
        self, k: Builder, totals: Totals, rows: Sequence[Buffer], at: Size, panel: Buffer, on: Size
    ) -> None:
        bits, fields = self.blocks.bits, 32 // self.blocks.bits
        scales, zeros = (
            [reinterpret(vector, "float32") for vector in line_of(totals, panel, on, line)]
            for line in (0, self._header - 1)
        )
        shifts = [
            k.let(-(zero if self.zero is None else self.zero) * scale)
            for scale, zero in zip(scales, zeros, strict=True)
        ]
        with k.range(self.group // fields, "word") as word:
            stored = line_of(totals, panel, on, self._header + word)
            for field in range(fields):
                numbers = (((each >> field * bits) & ((1 << bits) - 1)) for each in stored)
                line = [
                    k.let(fma(q.astype("float32"), scale, shift))
                    for q, scale, shift in zip(numbers, scales, shifts, strict=True)
                ]
                self._accumulate(k, totals, rows, at + word * fields + field, line)


def choose(k: Kernel, a: Tensor, b: Tensor, rows: Size) -> Arithmetic:
    if isinstance(b, Computed) and isinstance(blocks := b.structure, PackedBlocks):
        if isinstance(size := blocks.packed.shape[-1], int) and size % 4 == 0:
            return Blocks.of(
                blocks,
                None if blocks.zeros.ndim else k.let(k.element(blocks.zeros, []).astype("float32")),
            )
    if is_float(a.dtype):
        stored = k.traits(b).narrow_dtype
        if (
            stored
            and (stored == "bfloat16" or k.target.converts_halves)
            and estimate(rows, FEWEST) < MANY_ROWS
        ):
            return Narrowed(stored=stored)
        return Arithmetic()
    if k.target.has_dot_product and {a.dtype, b.dtype} == {"int8", "uint8"}:
        return Integers(a.dtype, group=4, b_dtype=b.dtype)
    stored = "int16" if not proves(rows < MANY_ROWS) else b.dtype
    return pairs(k.target, stored)


def pairs(target: Target, b_dtype: str = "int16") -> Integers:
    if target.has_dot_product:
        return Integers("int16", group=2, b_dtype=b_dtype)
    # Given several steps, LLVM adds their products to each other first, and runs out of registers.
    return Integers("int16", group=2, temporaries=1, unroll=1, b_dtype=b_dtype)
