"""Random numbers. Each is a hash of a key and its position, so threads need no state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm.ir.arith import ravel
from tvm.ir.intrinsics import function
from tvm.ir.scalar import INDEX, PrimExpr, Size, cast
from tvm.runtime.abi import Context
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer
from tvm.topi.checks import checked_sizes, require_choice, require_rank

PRECISIONS = {"float32": 24, "float64": 53}


def _hash(key: PrimExpr, position: Size) -> PrimExpr:
    """The number at a position in the stream of the SplitMix64 generator."""
    z = key + (cast(position, "uint64") + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def next_key(seed: int | None) -> Tensor:
    """The low half of the context's counter starts at 0, and a seed stands in for the high half."""

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        count = k.atomic("add", Buffer(CONTEXT, INDEX), Context.RANDOM, 1).astype("uint64")
        if seed is not None:
            count = _hash(cast(seed, "uint64"), count & 0xFFFFFFFF)
        k.store(out, 0, _hash(count, 0))

    return Extern([], "uint64", "key", (), write)


def draw(key: Tensor, shape: Sequence[Size], distribution: str, dtype: str) -> Tensor:
    require_choice("distribution", distribution, "uniform", "normal")
    require_choice("dtype", dtype, *PRECISIONS)
    require_rank(key, 0)
    sizes, bits = checked_sizes(shape), PRECISIONS[dtype]

    def uniform(position: Size) -> PrimExpr:
        whole = _hash(key[()].astype("uint64"), position) >> 64 - bits
        return whole.astype("int32" if bits < 32 else INDEX).astype(dtype) * 2.0**-bits

    def element(*i: Size) -> PrimExpr:
        position = ravel(i, sizes)
        if distribution == "uniform":
            return uniform(position)
        # The transform of Box and Muller.
        radius = function("sqrt", function("log", 1 - uniform(2 * position)) * -2)
        return radius * function("cos", uniform(2 * position + 1) * math.tau)

    return compute(sizes, element, distribution)
