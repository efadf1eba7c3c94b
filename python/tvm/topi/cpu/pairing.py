"""Products with a third fewer multiplies, for machines whose adders would otherwise idle.

Winograd's inner product of 1968 gets two terms of a sum from one multiplication:

    (a1 + b2) * (a2 + b1) = a1 * b1 + a2 * b2 + a1 * a2 + b1 * b2

Over a whole sum, the third term belongs to a row of A and the fourth to a column of B, so both are
taken away at the end. Part of a tile's vectors work this way and the rest plainly, so that adders
and multipliers are equally busy.

It is accurate only when a and b are alike in size. So B has to be even (see `weights.py`) and is
balanced, and each row of A is scaled by its own norm, all by powers of two. Every other pair
changes its sign, so that the unwanted terms do not pile up. Rows never mix, and one with no usable
norm, because of an infinity for example, is multiplied plainly.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

import attrs

from tvm.ir.arith import ceil_div, product, proves, same, simplify, unravel
from tvm.ir.intrinsics import fma, reduce_lanes, reinterpret
from tvm.ir.scalar import INDEX, PrimExpr, Size, apply, const, select, splat
from tvm.runtime.abi import LINE, Context
from tvm.te import tensor as te
from tvm.te.tensor import Shape, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, load
from tvm.topi.choices import decide
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.arithmetic import (
    FMA_LATENCY,
    FMA_PORTS,
    LOAD_PORTS,
    Narrowed,
    Totals,
    in_steps,
    line_of,
)
from tvm.topi.cpu.contraction import Contraction, Place, most_tiles, write_tasks
from tvm.topi.cpu.epilogue import Epilogue, Rows
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.problems import Indices, Problem
from tvm.topi.cpu.tile import MAX_ROWS, PLAIN, Tiling, multiply, store_totals
from tvm.topi.cpu.weights import balance, power_of_two
from tvm.topi.matmul import MatrixProduct
from tvm.topi.shape import view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

MIN_ROWS = 24  # With fewer, the time goes to reading the weights.
# The cycles that a row costs beyond its products: in all, for each element, and for each result.
ROW_CYCLES, ELEMENT_CYCLES, RESULT_CYCLES = 40, 0.3, 0.1
PANEL_CYCLES = 2  # To read a vector of B from level 2, as measured on Zen 5.
REQUIRED_GAIN = 0.93
ONE = 0x3F800000  # The bits of 1.0.
LOWEST_SQUARE, HIGHEST_SQUARE = 2.0**-100, 2.0**100
SCALE, SURPLUS, IS_PLAIN = range(3)  # What is noted of a row, after its elements.
BLOCK, HAS_PLAIN = range(2)  # And of the rows that a thread holds.


def _paired(vectors: int) -> int:
    """How many of a tile's vectors use the adders. Each takes two additions for a multiply."""
    return 2 * vectors // 3


@attrs.frozen
class Pairs(Narrowed):
    group: int = 2
    lines: int = 2
    unroll: int = 1

    def most_rows(self, registers: int, vectors: int) -> int:
        return (registers - 4) // vectors - 2

    def fewest_rows(self, vectors: int) -> int:
        return 2 * FMA_PORTS * FMA_LATENCY // (2 * vectors - _paired(vectors))

    def step_cycles(self, rows: int, vectors: int) -> float:
        multiplies = rows * (2 * vectors - _paired(vectors)) / FMA_PORTS
        bound = max(multiplies, 2 * (rows + vectors) / LOAD_PORTS, 2 * FMA_LATENCY)
        bound = max(bound, 2 * vectors * PANEL_CYCLES)
        return bound + 0.04 * rows + 0.3 * vectors

    def step(
        self, k: Builder, totals: Totals, rows: Sequence[Buffer], at: Size, panel: Buffer, on: Size
    ) -> None:
        first, second = (
            [k.let(self.widen(b)) for b in line_of(totals, panel, on, line)] for line in (0, 1)
        )
        for row, sums in zip(rows, totals, strict=True):
            a1, a2 = (k.let(splat(row[simplify(at + n)], sums[0].lanes)) for n in (0, 1))
            for j, (b1, b2, total) in enumerate(zip(first, second, sums, strict=True)):
                if j < _paired(len(sums)):
                    total.set(fma(a1 + b2, a2 + b1, total.value))
                else:
                    total.set(fma(a2, b2, fma(a1, b1, total.value)))


def _sign(position: Size) -> PrimExpr:
    return select(position % 4 == 3, -1.0, 1.0)


@attrs.frozen
class PairedProduct:
    """a[..., K] times b[K, N], with the cycles that this takes for one row."""

    a: Tensor
    b: Tensor
    tiling: Tiling
    cycles: float
    pays: bool  # Whether that beats the plain product.


def _operands(k: Kernel, structure: MatrixProduct | Convolution, shape: Shape) -> list[Tensor]:
    """A convolution's windows are its rows, if vectors of channels do not straddle pixels."""
    if isinstance(structure, MatrixProduct):
        a, b = structure.a, structure.b
        is_shared = a.ndim == len(shape) and all(size == 1 for size in b.shape[:-2])
        return [a, view(b, b.shape[-2:])] if is_shared else []
    *taps, depth, columns = structure.weight.shape
    is_aligned = product(taps) == 1 or same(depth % k.target.lanes("float32"), 0)
    if structure.groups != 1 or not is_aligned:
        return []

    def element(n: Size, *i: Size) -> PrimExpr:
        *tap, channel = unravel(i[-1], [*taps, depth])
        point = map(WindowAxis.source, structure.window, i, tap)
        return structure.padded[n, *map(operator.add, point, befores), channel]

    befores, length = [axis.before for axis in structure.window], product([*taps, depth])
    return [compute([*shape[:-1], length], element), view(structure.weight, [length, columns])]


def choose(k: Kernel, structure: MatrixProduct | Convolution, shape: Shape) -> PairedProduct | None:
    """None unless it is safe."""
    rows, columns = product(shape[:-1]), shape[-1]
    if not k.target.has_spare_adders or proves(rows < MIN_ROWS):
        return None
    if not (operands := _operands(k, structure, shape)) or not k.traits(operands[1]).is_even:
        return None
    a, b = operands
    stored = getattr(arithmetics.choose(k, a, b, rows), "stored", b.dtype)
    # Balancing could push a float16 out of its range.
    if (
        a.dtype != "float32"
        or stored not in ("float32", "bfloat16")
        or not same(a.shape[-1], b.shape[0])
    ):
        return None
    depth, tiling = (
        int(b.shape[0]),
        Tiling.choose(rows, columns, k.target, arithmetic=Pairs(stored=stored)),
    )
    extra = ROW_CYCLES + depth * ELEMENT_CYCLES + int(columns) * RESULT_CYCLES
    cycles = depth / 2 * tiling.cycles_per_row + extra
    plain = depth * Tiling.choose(rows, columns, k.target).cycles_per_row
    return PairedProduct(a, b, tiling, cycles, cycles <= REQUIRED_GAIN * plain)


def is_used(paired: PairedProduct) -> bool:
    return decide("product", paired.pays, lambda: {"plain": False, "paired": True})


class _Weights:
    """B as it is packed, with what A's columns and the result's have to be multiplied by."""

    def __init__(self, k: Kernel, paired: PairedProduct) -> None:
        tiling, balanced, (depth, columns) = paired.tiling, balance(paired.b), paired.b.shape
        b = in_steps(compute(paired.b.shape, lambda r, j: balanced.matrix[r, j] * _sign(r)), 0, 2)
        pair = te.reduce_axis((0, b.shape[0] // 2))
        products = compute(
            [columns], lambda j: te.reduce("add", b[2 * pair, j] * b[2 * pair + 1, j], pair)
        )
        is_paired = _paired(tiling.vectors) * tiling.lanes

        def by_panel(values: Tensor) -> Buffer:
            return k.materialize(
                pad_constant(values, [(0, tiling.panels * tiling.width - columns)])
            )

        self.factors = k.materialize(compute([depth], lambda r: balanced.row_scales[r] * _sign(r)))
        self.starts = by_panel(
            compute([columns], lambda j: select(j % tiling.width < is_paired, -products[j], 0.0))
        )
        self.scales = by_panel(balanced.column_scales)
        self.b = view(tiling.arithmetic.encode(b), [1, *b.shape])
        self.packed = k.materialize(tiling.pack(self.b))


class _Writer(Contraction):
    """Each thread has its own scaled copy of one block of rows, and knows which block that is."""

    def __init__(self, k: Kernel, a: Tensor, weights: _Weights, tiling: Tiling) -> None:
        self.a, self.weights, group = a, weights, tiling.arithmetic.group
        self.notes = ceil_div(a.shape[-1], tiling.lanes) * tiling.lanes
        rows, leading = Buffer(const(0), "float32"), self.a.shape[:-1]
        problem = Problem(
            [], leading, rows, lambda _, r: group * r[0], weights.b, 1, 0, tiling.arithmetic
        )
        super().__init__(k, problem, tiling, weights.packed)
        threads, most = Buffer(CONTEXT, INDEX)[Context.THREADS], most_tiles(k, problem, tiling)
        self.copies = k.allocate(
            "float32", [threads, most * tiling.height, self.notes + tiling.lanes], "rows"
        )
        self.states = k.allocate(INDEX, [threads, LINE], "states")
        with k.range(threads, "thread") as thread:
            k.store(self.states, thread * LINE + BLOCK, -1)

    def prepare(self, block: Size, first: Size, stop: Size) -> None:
        k, (_, count, length) = self.k, self.copies.shape
        self.copy = k.view(self.copies, k.worker * count * length, count, length)
        self.origin = k.let(self.tiling.first_row(first), "origin", self.tiling.rows)
        self.state = k.view(self.states, k.worker * LINE)
        with k.if_(self.state[BLOCK] != block):
            k.store(self.state, BLOCK, block)
            k.store(self.state, HAS_PLAIN, 0)
            with k.range(self.tiling.first_row(stop), "row", start=self.origin) as row:
                indices = unravel(k.let(row, "row", self.tiling.rows), self.problem.rows)
                self._scale_row(list(map(k.size, indices, "i" * len(indices))), self._copy_of(row))

    def _copy_of(self, row: Size) -> Buffer:
        return self.k.view(self.copy, [row - self.origin, 0])

    def _copy_row(self, indices: Indices, into: Buffer) -> Iterator[PrimExpr]:
        """A loop that stores each vector of the row, and gives it."""
        k, lanes = self.k, self.tiling.lanes
        for start, mask in k.vectors(self.a.shape[-1], lanes):
            factors = load(self.weights.factors.data, start, "float32", lanes, mask)
            x = k.vector(self.a, [*indices, start], lanes, mask) * factors
            x = k.let(x if mask is None else select(mask, x, 0.0))
            k.store(into, start, x)
            yield x

    def _scale_row(self, indices: Indices, into: Buffer) -> None:
        list(self._copy_row(indices, into))

    def _spills(self, epilogue: Epilogue) -> bool:
        return True

    def _rows(self, batch: Indices, origin: Size, first: Size, height: int) -> list[Buffer]:
        return [self._copy_of(self.tiling.row(self.k, first, i)) for i in range(height)]

    def _results(self, totals: Buffer, place: Place, first: Size, count: Size) -> Rows:
        plain, lanes = Rows.of(totals, self.tiling.lanes), self.tiling.lanes
        scales = self.k.view(self.weights.scales, place.panel * self.tiling.width)
        return attrs.evolve(plain, vector=lambda i, j: plain.vector(i, j) * scales.vector(j, lanes))


class _PairWriter(_Writer):
    def _scale_row(self, indices: Indices, into: Buffer) -> None:
        k, lanes, depth = self.k, self.tiling.lanes, self.a.shape[-1]
        squares, products = (k.local(splat(const(0.0), lanes)) for _ in range(2))
        for x in self._copy_row(indices, into):
            partner = apply(
                "pick", (x, x), x.dtype, lanes, tuple(lane ^ 1 for lane in range(lanes))
            )
            squares.set(fma(x, x, squares.value))
            products.set(fma(x, partner, products.value))
        square = k.let(reduce_lanes("add", squares.value) * (1 / int(depth)))
        notes = k.view(into, self.notes)
        with k.if_((square > LOWEST_SQUARE) & (square < HIGHEST_SQUARE)):
            # Halving the exponent takes the square root, and negating it the reciprocal.
            scale = k.let(
                power_of_two(reinterpret((reinterpret(square, "int32") >> 1) + ONE // 2, "float32"))
            )
            shrink = k.let(reinterpret(2 * ONE - reinterpret(scale, "int32"), "float32"))
            with k.range(self.notes // lanes, "vector") as vector:
                k.store(into, vector * lanes, into.vector(vector * lanes, lanes) * shrink)
            k.store(notes, SCALE, scale)
            k.store(notes, SURPLUS, reduce_lanes("add", products.value) * 0.5 * shrink * shrink)
            k.store(notes, IS_PLAIN, 0.0)
        with k.else_():  # For a row of zeros, a scale of zero gives the exact result.
            used = k.local(splat(const(False), lanes))
            with k.range(self.notes // lanes, "vector") as vector:
                used.set(used.value | (into.vector(vector * lanes, lanes) != 0))
            for note in (SCALE, IS_PLAIN):
                k.store(notes, note, reduce_lanes("or", used.value))
            k.store(notes, SURPLUS, 0.0)
            k.store(self.state, HAS_PLAIN, self.state[HAS_PLAIN] | notes[IS_PLAIN].astype(INDEX))

    def _initial(self, place: Place) -> Sequence[PrimExpr]:
        lanes, width = self.tiling.lanes, self.tiling.width
        return [
            self.k.let(self.weights.starts.vector(place.panel * width + j, lanes))
            for j in range(0, width, lanes)
        ]

    def _results(self, totals: Buffer, place: Place, first: Size, count: Size) -> Rows:
        k, tiling, lanes = self.k, self.tiling, self.tiling.lanes
        rows, scales = self._copy_of(first), k.view(self.weights.scales, place.panel * tiling.width)

        def note(i: Size, which: int) -> PrimExpr:
            return rows[i * self.copy.shape[1] + self.notes + which]

        with (
            k.if_(self.state[HAS_PLAIN] != 0),
            k.range(count, "row") as i,
            k.if_(note(i, IS_PLAIN) != 0),
        ):
            plain = attrs.evolve(tiling, arithmetic=attrs.evolve(PLAIN, unroll=1))
            sums = multiply(k, plain, [self._copy_of(first + i)], [(self.a.shape[-1], 1)], place.b)
            store_totals(k, k.view(totals, [i, 0], 1, tiling.width), sums)

        def vector(i: Size, column: Size) -> PrimExpr:
            total = totals.vector([i, column], lanes)
            total = select(
                column < _paired(tiling.vectors) * lanes, total - note(i, SURPLUS), total
            )
            return total * scales.vector(column, lanes) * note(i, SCALE)

        return Rows(tiling.height, tiling.width, lanes, vector)


def contract(k: Kernel, paired: PairedProduct, epilogue: Epilogue) -> None:
    """If a matrix turns out to have few rows, tall and plain tiles pass over B least often."""
    tiling = paired.tiling.tuned(k.target)
    weights = _Weights(k, attrs.evolve(paired, tiling=tiling))
    height = min(PLAIN.most_rows(k.target.registers, tiling.vectors), MAX_ROWS)
    tall = attrs.evolve(
        tiling, tiles=ceil_div(tiling.rows, height), height=height, arithmetic=PLAIN
    )
    is_matrix = isinstance(epilogue.anchor.structure, MatrixProduct)
    for are_few in k.cases(is_matrix and tiling.rows < MIN_ROWS):
        kind, chosen = (_Writer, tall) if are_few else (_PairWriter, tiling)
        write_tasks(kind(k, paired.a, weights, chosen), epilogue)
