"""Fourier transforms of any length, and the frames that short-time ones are taken of."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tvm.ir.arith import ceil_div, product, proves, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import fma, function
from tvm.ir.scalar import PrimExpr, Size, cast, const, if_then_else, minimum, select, splat
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind
from tvm.topi.checks import checked_sizes, normalize_axis, require_float, require_rank, single

LANES = 8  # Transforms that go through each step side by side.


def sliding_window(
    data: Tensor, axis: int, window_shape: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    rank = data.ndim - axis
    require(
        len(window_shape) == len(strides) == rank, "{} sizes and strides", rank, got=window_shape
    )
    sizes, counts = checked_sizes(window_shape), []
    for whole, size, stride in zip(data.shape[axis:], sizes, strides, strict=True):
        require(stride > 0, "strides above zero", got=strides)
        require(size <= whole, "room for a window of {}", window_shape, got=data)
        counts.append(simplify((whole - size) // stride + 1))

    def element(*i: Size) -> PrimExpr:
        steps = zip(i[axis:-rank], strides, i[-rank:], strict=True)
        return data[[*i[:axis], *(n * stride + offset for n, stride, offset in steps)]]

    return compute([*data.shape[:axis], *checked_sizes(counts), *sizes], element, "windows")


def _next_radix(k: Builder, rest: PrimExpr) -> PrimExpr:
    """4, or else the smallest factor of `rest`."""
    radix = k.local(select(rest % 4 == 0, const(4), 2))
    with k.while_(rest % radix.value != 0):
        radix.set(radix.value + 1)
    return k.let(radix.value)


def _transform(k: Builder, work: Buffer, roots: Buffer) -> Buffer:
    """Stockham's algorithm on work[2, length, 2, lanes], from its first half. Gives the result.

    Each pass joins `radix` of the interleaved transforms of `done` points into a longer one.
    """
    _, length, _, lanes = work.shape
    assert isinstance(lanes, int)
    done, side = k.local(const(1)), k.local(const(0))

    def half(which: PrimExpr) -> Buffer:
        return k.view(work, [which, 0, 0, 0], *work.shape[1:])

    with k.while_(done.value < length):
        points, source, goal = k.let(done.value), half(side.value), half(1 - side.value)
        radix = _next_radix(k, k.let(length // points))
        rest = k.let(length // (points * radix))
        with k.range(radix) as turn, k.range(points) as old, k.range(rest) as signal:
            new = turn * points + old
            real, imaginary = (k.local(splat(const(0, work.dtype), lanes)) for _ in range(2))
            phase = k.local(const(0))
            with k.range(radix) as term:
                place = (old * radix + term) * rest + signal
                a, b = (k.let(source.vector([place, part, 0], lanes)) for part in (0, 1))
                cos, sin = (k.let(splat(roots[2 * phase.value + part], lanes)) for part in (0, 1))
                real.set(fma(a, cos, fma(b, -sin, real.value)))
                imaginary.set(fma(a, sin, fma(b, cos, imaginary.value)))
                advanced = phase.value + new * rest
                phase.set(select(advanced < length, advanced, advanced - length))
            k.store(goal, [new * rest + signal, 0, 0], real.value)
            k.store(goal, [new * rest + signal, 1, 0], imaginary.value)
        done.set(points * radix)
        side.set(1 - side.value)
    return half(side.value)


def fourier(data: Tensor, length: Size, inverse: bool, onesided: bool) -> Tensor:
    """In float64, at a cost of the length times the sum of its prime factors."""
    require_float(data)
    require_rank(data, 4)
    outer, given, inner, parts = data.shape
    require((parts == 1) | (parts == 2), "a last axis of size 1 or 2", got=data)
    (length,) = checked_sizes(single(length, "length"), "lengths")
    require(length > 0, "a length above zero", got=length)
    is_real = inverse and onesided
    shape = [outer, length // 2 + 1 if onesided and not inverse else length, inner, 2 - is_real]
    count = product([outer, inner])
    lanes = 1 if proves(count < LANES // 2) else LANES

    def root(n: Size, part: Size) -> PrimExpr:
        angle = cast(n, "float64") / cast(length, "float64") * (math.tau if inverse else -math.tau)
        return select(part == 0, function("cos", angle), function("sin", angle))

    def each_point(
        k: Builder, block: Size, points: Size
    ) -> Iterator[tuple[Size, Size, Size, Size]]:
        """A block that is not full repeats the last signal."""
        with k.range(lanes, "lane") as lane:
            signal = minimum(block * lanes + lane, count - 1)
            before, after = k.let(signal // inner), k.let(signal % inner)
            with k.range(points, "point") as point:
                yield lane, before, point, after

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        source, out = (
            Buffer(inputs[0].data, data.dtype, data.shape),
            Buffer(out.data, out.dtype, tuple(shape)),
        )
        with k.range(ceil_div(count, lanes), "block", kind=ForKind.PARALLEL) as block:
            work = k.allocate("float64", [2, length, 2, lanes], "work")
            for lane, before, point, after in each_point(k, block, length):
                is_mirrored = is_real and point > length // 2  # And so the conjugate.
                at = k.let(select(is_mirrored, length - point, point))
                for part in (0, 1):
                    x = if_then_else(
                        (at < given) & (part < parts), source[before, at, after, part], 0
                    )
                    k.store(work, [0, point, part, lane], select(is_mirrored, -x, x) if part else x)
            result = _transform(k, work, inputs[1])
            scale = k.let(1 / cast(length if inverse else 1, "float64"))
            for lane, before, point, after in each_point(k, block, shape[1]):
                for part in range(2 - is_real):
                    k.store(out, [before, point, after, part], result[point, part, lane] * scale)

    roots = compute([length, 2], root, "roots")
    return Extern(shape, data.dtype, "fourier", (data, roots), write)
