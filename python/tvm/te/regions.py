"""Which part of a tensor one iteration of a loop reads.

A region moves with the loops around it, but keeps its length, so that one buffer serves them all.
It may be larger than needed, and may reach beyond the tensor.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import reduce

from tvm.ir.arith import ceil_div, polynomial, proves, simplify
from tvm.ir.scalar import Apply, PrimExpr, Size, Var, as_expr, maximum, minimum
from tvm.te.tensor import Axis, Range

Span = tuple[Size, Size]  # The lowest value, and how far above it the highest lies at most.


class _Unbounded(Exception):
    pass


def _loops(size: Size) -> set[Var]:
    return {var for var in as_expr(size).variables if isinstance(var, Axis)}


def _steady(size: Size) -> Size:
    if _loops(size := simplify(size)) or not as_expr(size).pure:
        raise _Unbounded
    return size


def _union(a: Span, b: Span) -> Span:
    gap = _steady(b[0] - a[0])
    low = simplify(minimum(gap, 0))
    return simplify(a[0] + low), simplify(maximum(a[1], gap + b[1]) - low)


def _atom_span(atom: PrimExpr, outer: Set[Var]) -> Span:
    match atom:
        case Axis():
            return 0, _steady(atom.length - 1)
        case Apply("floordiv" | "floormod" as op, (a, divisor)) if proves(_steady(divisor) >= 0):
            low, width = _span(a, outer)
            crossed = simplify((low + width) // divisor - low // divisor)
            if op == "floormod":
                return (low % divisor, width) if crossed == 0 else (0, divisor - 1)
            return low // divisor, ceil_div(width, divisor) if _loops(crossed) else crossed
        case Apply("min" | "max" as op, (a, b)):
            (x, p), (y, q) = _span(a, outer), _span(b, outer)
            return (minimum if op == "min" else maximum)(x, y), maximum(p, q)
        case Apply("select", (_, a, b)):
            return _union(_span(a, outer), _span(b, outer))
    raise _Unbounded


def _span(index: PrimExpr, outer: Set[Var]) -> Span:
    """The values of `index` while the loops that are not among `outer` run."""
    low: Size = 0
    width: Size = 0
    for atoms, coefficient in polynomial(index).terms.items():
        moving = [atom for atom in atoms if not _loops(atom) <= outer]
        scale: Size = coefficient
        for atom in atoms:
            scale = scale * atom if _loops(atom) <= outer else scale
        if len(moving) > 1:
            raise _Unbounded
        start, reach = _atom_span(moving[0], outer) if moving else (1, 0)
        if moving and not proves(scale >= 0):
            if not proves(scale <= 0):
                raise _Unbounded
            start, reach = start + reach, -reach
        low, width = low + scale * start, width + scale * reach
    return simplify(low), _steady(width)


def covering(indices: Sequence[PrimExpr], length: Size, outer: Set[Var]) -> Range | None:
    """A range that has all of `indices` in it. None stands for the whole axis, of `length`."""
    first = indices[0]
    if not all(index.pure for index in indices):
        return None
    if _loops(first) <= outer and all(index is first for index in indices):
        return Range(simplify(first), 1)
    if all(outer.isdisjoint(index.variables) for index in indices):
        return None
    try:
        low, width = reduce(_union, (_span(index, outer) for index in indices))
    except _Unbounded:
        return None
    return None if proves(width + 1 >= length) else Range(low, simplify(maximum(width + 1, 0)))
