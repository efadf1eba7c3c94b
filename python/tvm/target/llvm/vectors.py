"""Vector operations in terms of simpler ones, where LLVM's own choice is slow."""

from __future__ import annotations

import math

from tvm.ir.intrinsics import part_of, ramp, reduce_lanes
from tvm.ir.scalar import (
    Apply,
    Const,
    PrimExpr,
    apply,
    cast,
    const,
    is_float,
    maximum,
    minimum,
    select,
    splat,
)

_SCALE, CURRENT_ROUNDING = "x86.avx512.mask.scalef.ps.512", 4


def in_32_bits(positions: PrimExpr, bound: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """Operands that compare as these do, in half as many registers."""
    match positions, bound:
        case Apply("ramp", (base, Const(step))), Apply("splat", (limit,)) if base.pure:
            if (reach := abs(step) * positions.lanes + 1) < 1 << 30:
                gap = maximum(minimum(limit, base + reach), base - reach) - base
                steps = ramp(const(0, "int32"), step, positions.lanes)
                return steps, splat(cast(gap, "int32"), positions.lanes)
    return None


def extreme_lane(op: str, vector: PrimExpr) -> PrimExpr:
    """Fold halves, which may overlap, together. One test on the side finds a NaN."""
    best = vector
    while best.lanes > 1:
        half = 1 << (best.lanes - 1).bit_length() - 1
        a, b = (part_of(best, first, half) for first in (0, best.lanes - half))
        best = select(b < a if op == "min" else b > a, b, a)
    if not is_float(vector.dtype):
        return best
    return select(reduce_lanes("or", vector != vector), math.nan, best)  # noqa: PLR0124


def scale(node: Apply) -> PrimExpr:
    """x * 2^n, by AVX-512's instruction, which takes 16 lanes."""
    lanes, sources = max(node.lanes, 2), [splat(arg, 2) for arg in node.args]
    pieces = []
    for first in range(0, max(1 << (lanes - 1).bit_length(), 16), 16):
        order = tuple(min(first + n, lanes - 1) for n in range(16))
        x, n = (apply("pick", (each, each), node.dtype, 16, order) for each in sources)
        operands = x, n, x, const(-1, "int16"), const(CURRENT_ROUNDING, "int32")
        pieces.append(apply("intrinsic", operands, node.dtype, 16, _SCALE))
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [apply("join", pair, node.dtype, 2 * pair[0].lanes) for pair in pairs]
    return part_of(pieces[0], 0, node.lanes)
