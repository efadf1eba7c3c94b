"""Vector loads of elements that are not consecutive, without fetching each by itself."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir.arith import simplify
from tvm.ir.intrinsics import ramp
from tvm.ir.scalar import (
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Size,
    Var,
    apply,
    as_expr,
    const,
    splat,
    substitute,
)
from tvm.tir.stmt import load

MAX_WINDOWS = 4
MAX_REPEATS = 4  # Lanes that read one element.


def is_zero_or_one(stride: Size) -> bool:
    """Whether it is the stride along an axis that may turn out to be broadcast."""
    match stride:
        case Apply("cast", (flag,)):
            return flag.dtype == "bool"
        case Apply("mul", factors):
            return all(map(is_zero_or_one, factors))
    return False


def _windows(offsets: Sequence[int]) -> list[range]:
    """Runs of equal length that cover `offsets`, and stay between the least and the greatest."""
    end, windows = max(offsets) + 1, list[range]()
    width = min(len(offsets), end - min(offsets))
    for offset in sorted(offsets):
        if not windows or offset not in windows[-1]:
            windows.append(range(start := min(offset, end - width), start + width))
    return windows


def fixed_pattern(index: Size, lane: Var) -> tuple[Size, list[int]] | None:
    """The first lane's position and each lane's distance from it, if a few loads have them all."""
    if not (index := as_expr(index)).pure:
        return None
    assert isinstance(lane.extent, int)
    first = simplify(substitute(index, {lane: 0}))
    if (distance := as_expr(simplify(index - first))).variables != {lane}:
        return None
    distances = [simplify(substitute(distance, {lane: n})) for n in range(lane.extent)]
    offsets = [offset for offset in distances if isinstance(offset, int)]
    if len(offsets) < lane.extent or len(_windows(offsets)) > min(MAX_WINDOWS, lane.extent // 2):
        return None
    return first, offsets


def _pick(a: PrimExpr, b: PrimExpr, order: Sequence[int]) -> PrimExpr:
    return apply("pick", (a, b), a.dtype, len(order), tuple(order))


def _window_mask(window: range, offsets: Sequence[int], mask: PrimExpr) -> PrimExpr:
    """An element is needed if a lane that reads it is on. Those between do no harm."""
    step = offsets[1]
    match mask:
        case Apply("lt", (Apply("ramp", (base, Const(1))), Apply("splat", (stop,)))):
            is_even = step > 0 and list(offsets) == list(range(0, step * len(offsets), step))
            if is_even and stop.dtype == INDEX and stop.pure and base.pure:
                return ramp(window.start, 1, len(window)) <= (stop - base - 1) * step
    readers = [[n for n, offset in enumerate(offsets) if offset == place] for place in window]
    off, result = splat(const(False), mask.lanes), None
    for turn in range(max(map(len, readers))):
        some = _pick(mask, off, [each[turn] if each[turn:] else mask.lanes for each in readers])
        result = some if result is None else result | some
    assert result is not None
    return result


def shuffled_load(
    pointer: PrimExpr, index: PrimExpr, lane: Var, dtype: str, mask: PrimExpr | None
) -> PrimExpr | None:
    """Load the runs of memory that hold the lanes' elements, and pick those out."""
    if (pattern := fixed_pattern(index, lane)) is None:
        return None
    (first, offsets), result = pattern, None
    if len(set(offsets)) == 1 or (
        mask is not None and max(map(offsets.count, offsets)) > MAX_REPEATS
    ):
        return None
    for window in _windows(offsets):
        needed = None if mask is None else _window_mask(window, offsets, mask)
        run = load(pointer, simplify(first + window.start), dtype, len(window), needed)
        order = [
            len(window) + offset - window.start if offset in window else n % len(window)
            for n, offset in enumerate(offsets)
        ]
        result = _pick(run if result is None else result, run, order)
    return result
