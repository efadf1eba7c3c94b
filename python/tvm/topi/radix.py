"""A stable sort in the kernel language, of positions by unsigned keys."""

from __future__ import annotations

import attrs

from tvm.ir.arith import proves
from tvm.ir.intrinsics import reinterpret
from tvm.ir.scalar import (
    INDEX,
    PrimExpr,
    Size,
    as_expr,
    cast,
    const,
    if_then_else,
    is_float,
    is_signed,
    itemsize,
    select,
)
from tvm.tir.builder import Builder, Local
from tvm.tir.stmt import Buffer

DIGITS = 256
MAX_INSERTION = 48  # Up to here, clearing and summing the histograms costs more than inserting.


def key_type(dtype: str) -> str:
    return "uint64" if itemsize(dtype) == 8 else "uint32"


def sort_key(x: PrimExpr, is_ascend: bool = True) -> PrimExpr:
    """An unsigned integer that orders as `x` does. NaN is the largest, and the zeros are equal."""
    unsigned = key_type(x.dtype)
    bits = 8 * itemsize(unsigned)
    sign = const(1 << bits - 1, unsigned)
    if is_float(x.dtype):
        signed = reinterpret(x.astype(f"float{bits}") + 0.0, f"int{bits}")
        flipped = signed.astype(unsigned) ^ ((signed >> bits - 1).astype(unsigned) | sign)
        key = select(x != x, const(-1, unsigned), flipped)  # noqa: PLR0124
    else:
        key = x.astype(unsigned) ^ sign if is_signed(x.dtype) else x.astype(unsigned)
    return key if is_ascend else ~key


@attrs.frozen
class Sorter:
    """Room for `capacity` pairs of a key and a position, twice: passes go from half to half."""

    k: Builder
    capacity: Size
    keys: Buffer
    positions: Buffer
    half: Local  # Where the pairs start now.

    @staticmethod
    def allocate(k: Builder, dtype: str, capacity: Size) -> Sorter:
        """For the keys of elements of `dtype`."""
        keys = k.allocate(key_type(dtype), [2, capacity], "keys")
        positions = k.allocate(INDEX, [2, capacity], "positions")
        return Sorter(k, capacity, keys, positions, k.local(const(0), "half"))

    def key(self, place: Size) -> PrimExpr:
        return self.keys[self.half.value + place]

    def position(self, place: Size) -> PrimExpr:
        return self.positions[self.half.value + place]

    def put(self, place: Size, key: PrimExpr, position: Size) -> None:
        self.k.store(self.keys, self.half.value + place, key)
        self.k.store(self.positions, self.half.value + place, position)

    def sort(self, count: Size) -> None:
        """Sort the first `count` pairs. Equal keys keep their order."""
        for is_short in self.k.cases(
            proves(self.capacity <= MAX_INSERTION) or count <= MAX_INSERTION
        ):
            self._insert_each(count) if is_short else self._distribute(count)

    def _insert_each(self, count: Size) -> None:
        k = self.k
        with k.range(count) as i:
            key, position = k.let(self.key(i)), k.let(self.position(i))
            gap = k.local(as_expr(i))
            with k.while_(if_then_else(gap.value > 0, self.key(gap.value - 1) > key, False)):
                self.put(gap.value, self.key(gap.value - 1), self.position(gap.value - 1))
                gap.set(gap.value - 1)
            self.put(gap.value, key, position)

    def _distribute(self, count: Size) -> None:
        """One counting pass for each byte, lowest first, unless all keys agree on it."""
        k, width = self.k, itemsize(self.keys.dtype)

        def bucket(key: PrimExpr, byte: Size) -> PrimExpr:
            return byte * DIGITS + (key >> cast(byte * 8, key.dtype) & DIGITS - 1).astype(INDEX)

        counts = k.allocate(INDEX, [width, DIGITS], "counts")
        with k.range(width * DIGITS) as i:
            k.store(counts, i, 0)
        with k.range(count) as i:
            key = k.let(self.key(i))
            for each in range(width):
                k.store(counts, bucket(key, each), counts[bucket(key, each)] + 1)
        with k.range(width, "byte") as byte, k.if_(counts[bucket(self.key(0), byte)] < count):
            source = k.let(self.half.value)
            self.half.set(self.capacity - source)
            total = k.local(self.half.value)
            with k.range(DIGITS) as digit:
                size = k.let(counts[byte, digit])
                k.store(counts, [byte, digit], total.value)
                total.set(total.value + size)
            with k.range(count) as i:
                key = k.let(self.keys[source + i])
                place = k.let(counts[bucket(key, byte)])
                k.store(counts, bucket(key, byte), place + 1)
                k.store(self.keys, place, key)
                k.store(self.positions, place, self.positions[source + i])
