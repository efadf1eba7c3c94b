"""Fourier transforms of any length in O(n log n), computed in float64.

Several signals go through each step side by side, as the lanes of a vector. A length with a large
prime factor becomes, by Bluestein's algorithm, a convolution whose length is a power of two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs

from tvm.ir.arith import ceil_div, product, proves
from tvm.ir.guards import require
from tvm.ir.intrinsics import fma, function
from tvm.ir.scalar import INDEX, PrimExpr, Size, cast, const, if_then_else, minimum, select, splat
from tvm.te.tensor import Extern, Tensor
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind
from tvm.topi.checks import checked_sizes, require_float, require_rank, single

LANES = 8
MAX_RADIX = 128  # A pass costs its radix for each point. Beyond this, a convolution is cheaper.
_ZERO = const(0, "float64")
Complex = tuple[PrimExpr, PrimExpr]


def _multiply_add(a: Complex, b: Complex, total: Complex) -> Complex:
    return fma(a[0], b[0], fma(a[1], -b[1], total[0])), fma(a[0], b[1], fma(a[1], b[0], total[1]))


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _conjugate(a: Complex) -> Complex:
    return a[0], -a[1]


@attrs.frozen
class _Signals:
    """Memory for [points, 2, lanes] numbers."""

    k: Builder
    memory: Buffer
    lanes: int

    @staticmethod
    def allocate(k: Builder, points: Size, lanes: int = 1) -> _Signals:
        return _Signals(k, k.allocate("float64", [points, 2, lanes], "signals"), lanes)

    def after(self, point: Size) -> _Signals:
        return attrs.evolve(
            self, memory=self.k.view(self.memory, [point, 0, 0], *self.memory.shape)
        )

    def __getitem__(self, point: Size) -> Complex:
        real, imaginary = (self.memory.vector([point, part, 0], self.lanes) for part in (0, 1))
        return self.k.let(real), self.k.let(imaginary)

    def __setitem__(self, point: Size, value: Complex) -> None:
        for part, x in enumerate(value):
            self.k.store(self.memory, [point, part, 0], splat(x, self.lanes))


def _working_length(k: Builder, length: Size) -> PrimExpr:
    """`length` if its factors are small, or else a power of two that holds two such signals."""
    rest, factor, size = k.local(cast(length, INDEX)), k.local(const(2)), k.local(const(1))
    with k.while_((rest.value > 1) & (factor.value <= MAX_RADIX)):
        divides = k.let(rest.value % factor.value == 0)
        rest.set(select(divides, rest.value // factor.value, rest.value))
        factor.set(select(divides, factor.value, factor.value + 1))
    with k.while_(size.value < 2 * length):
        size.set(2 * size.value)
    return k.let(select(rest.value > 1, size.value, length), "size")


def _next_radix(k: Builder, rest: PrimExpr) -> PrimExpr:
    """4, or else the smallest factor of `rest`."""
    radix = k.local(select(rest % 4 == 0, const(4), 2))
    with k.while_(rest % radix.value != 0):
        radix.set(radix.value + 1)
    return k.let(radix.value)


class _Plan:
    """The tables that all signals share. A transform needs `room` for twice its `size`."""

    def __init__(self, k: Builder, length: Size, inverse: bool) -> None:
        self.k, self.length, self.turn = k, length, math.tau if inverse else -math.tau
        self.size, self.room = _working_length(k, length), 8 * length
        self.roots, self.chirp = _Signals.allocate(k, 4 * length), _Signals.allocate(k, length)
        self.filter = _Signals.allocate(k, self.room)
        with k.range(self.size, kind=ForKind.PARALLEL) as n:
            self.roots[n] = self._root(n, self.size)
        with k.if_(self.size != length):
            self._clear(self.filter, 0)
            with k.range(length) as n:
                self.chirp[n] = self._root(n * n % (2 * length), 2 * length)
                self.filter[n] = self.filter[(self.size - n) % self.size] = _conjugate(
                    self.chirp[n]
                )
            spectrum = self._stockham(self.filter)
            with k.range(self.size) as n:
                self.filter[n] = _times(spectrum[n], (1 / cast(self.size, "float64"), _ZERO))

    def _root(self, n: Size, count: Size) -> Complex:
        angle = self.k.let(cast(n, "float64") / cast(count, "float64") * self.turn)
        return function("cos", angle), function("sin", angle)

    def _clear(self, work: _Signals, start: Size) -> None:
        with self.k.range(self.size, start=start) as n:
            work[n] = _ZERO, _ZERO

    def _stockham(self, work: _Signals) -> _Signals:
        """Each pass joins `radix` of the interleaved transforms of `done` points into one.

        The passes go back and forth between two stretches of `work`. Gives the last one.
        """
        k, size, zeros = self.k, self.size, splat(_ZERO, work.lanes)
        done, start = k.local(const(1)), k.local(const(0))
        with k.while_(done.value < size):
            source, goal = work.after(start.value), work.after(size - start.value)
            points = k.let(done.value)
            radix = _next_radix(k, k.let(size // points))
            rest = k.let(size // (points * radix))
            with k.range(radix) as turn, k.range(points) as old, k.range(rest) as signal:
                new = turn * points + old
                real, imaginary, phase = k.local(zeros), k.local(zeros), k.local(const(0))
                with k.range(radix) as term:
                    x, root = source[(old * radix + term) * rest + signal], self.roots[phase.value]
                    total = _multiply_add(x, root, (real.value, imaginary.value))
                    real.set(total[0])
                    imaginary.set(total[1])
                    advanced = phase.value + new * rest
                    phase.set(select(advanced < size, advanced, advanced - size))
                goal[new * rest + signal] = real.value, imaginary.value
            done.set(points * radix)
            start.set(size - start.value)
        return work.after(start.value)

    def transform(self, work: _Signals) -> _Signals:
        """Of the signals at the start of `work`."""
        k, is_convolved = self.k, self.size != self.length
        with k.if_(is_convolved):
            with k.range(self.length) as n:
                work[n] = _times(work[n], self.chirp[n])
            self._clear(work, self.length)
            spectrum = self._stockham(work)
            with k.range(self.size) as n:  # Between two conjugates, a transform goes backwards.
                work[n] = _conjugate(_times(spectrum[n], self.filter[n]))
        result = self._stockham(work)
        with k.if_(is_convolved), k.range(self.length) as n:
            result[n] = _times(_conjugate(result[n]), self.chirp[n])
        return result


def fourier(data: Tensor, length: Size, inverse: bool, onesided: bool) -> Tensor:
    require_float(data)
    require_rank(data, 4)
    outer, given, inner, parts = data.shape
    require((parts == 1) | (parts == 2), "a last axis of size 1 or 2", got=data)
    (length,) = checked_sizes(single(length, "length"), "lengths")
    require((length > 0) & (length < 1 << 31), "a length from 1 to 2^31", got=length)
    is_real, count = inverse and onesided, product([outer, inner])
    shape = outer, length // 2 + 1 if onesided and not inverse else length, inner, 2 - is_real
    lanes = 1 if proves(count < LANES // 2) else LANES

    def each_point(k: Builder, block: Size, points: Size) -> Iterator[Sequence[Size]]:
        """A block that is not full repeats the last signal."""
        with k.range(lanes, "lane") as lane:
            signal = minimum(block * lanes + lane, count - 1)
            before, after = k.let(signal // inner), k.let(signal % inner)
            with k.range(points, "point") as point:
                yield lane, before, point, after

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        source, goal = attrs.evolve(inputs[0], shape=data.shape), attrs.evolve(out, shape=shape)
        plan, scale = _Plan(k, length, inverse), 1 / cast(length if inverse else 1, "float64")
        with k.range(ceil_div(count, lanes), "block", kind=ForKind.PARALLEL) as block:
            work = _Signals.allocate(k, plan.room, lanes)
            for lane, before, point, after in each_point(k, block, length):
                is_mirrored = is_real and point > length // 2  # And so the conjugate.
                at = k.let(select(is_mirrored, length - point, point))
                for part in (0, 1):
                    exists = (at < given) & (part < parts)
                    x = if_then_else(exists, source[before, at, after, part], 0)
                    k.store(work.memory, [point, part, lane], select(part and is_mirrored, -x, x))
            result = plan.transform(work).memory
            for lane, before, point, after in each_point(k, block, shape[1]):
                for part in range(2 - is_real):
                    k.store(goal, [before, point, after, part], result[point, part, lane] * scale)

    return Extern(shape, data.dtype, "fourier", (data,), write)
