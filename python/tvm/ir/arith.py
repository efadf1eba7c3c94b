"""Algebra on sizes and indices: a canonical form, and proofs of inequalities.

A pure index expression becomes a polynomial whose atoms are variables, quotients, remainders and
the like. Variables carry their own bounds, so no context is needed and results stay on the node.
Values read from memory are left as written, because they may overflow.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from tvm.ir.polynomial import Polynomial, order
from tvm.ir.scalar import (
    COMPARISONS,
    INDEX,
    Apply,
    Const,
    Operand,
    PrimExpr,
    Size,
    Var,
    all_of,
    apply,
    as_expr,
    cast,
    const,
    rebuild,
)

ZERO = Polynomial()
# A proof takes a few steps, but a search that fails on a product of atoms grows exponentially.
MAX_PROOF_STEPS = 64


def simplify(size: Size) -> Size:
    """The canonical form of a size or an index: a Python int when it is constant."""
    if not isinstance(size, PrimExpr):
        if (whole := int(size)) != size:
            raise TypeError(f"a size is a whole number, not {size!r}")
        return whole
    result = canonical(cast(size, INDEX))
    return int(result) if isinstance(result, Const) else result


def proves(*conditions: Operand) -> bool:
    return canonical(all_of(*conditions)) is const(True)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are certainly equal."""
    return a is b or bool(simplify(a - b) == 0)


def product(sizes: Iterable[Size]) -> Size:
    return simplify(math.prod(sizes))


def ceil_div(size: Size, divisor: Size) -> Size:
    return simplify((size + divisor - 1) // divisor)


def ravel(indices: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The row-major position of an element."""
    position: Size = 0
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return simplify(position)


def unravel(position: Size, shape: Sequence[Size]) -> list[Size]:
    """The indices of the element at a row-major position."""
    indices = []
    for extent in reversed(shape[1:]):
        extent = extent or 1 if isinstance(extent, int) else extent
        indices.append(simplify(position % extent))
        position = position // extent
    return [simplify(position), *reversed(indices)][: len(shape)]


def broadcast_size(*sizes: Size) -> Size:
    """The one among `sizes` that is not 1, given that they broadcast."""
    return simplify(apply("broadcast", tuple(as_expr(size, INDEX) for size in sizes), INDEX))


def linear_in(index: Size, var: Var) -> tuple[Size, Size] | None:
    """(base, stride) such that `index` is base + var * stride, if there are any."""
    index = as_expr(index, INDEX)
    if not index.pure:
        return None if var in index.variables else (index, 0)
    stride, base = (part.expr() for part in polynomial(index).split(Polynomial.of(var)))
    return None if var in base.variables | stride.variables else (simplify(base), simplify(stride))


def solved(condition: PrimExpr) -> dict[Var, PrimExpr]:
    """If `condition` says that a size variable equals another size, the newest such variable."""
    match canonical(condition):
        case Apply("eq", (a, b)) if _is_index(a) and _is_index(b):
            gap = polynomial(a) - polynomial(b)
            for atom in gap.atoms():
                factor, rest = gap.split(Polynomial.of(atom))
                if isinstance(atom, Var) and atom.is_size and factor.constant in (1, -1):
                    value = rest * factor * -1
                    if atom not in value.expr().variables and _nonnegative(value):
                        return {atom: value.expr()}
    return {}


def canonical(expr: PrimExpr) -> PrimExpr:
    """`expr` with its index arithmetic in canonical form and its provable comparisons folded."""
    if not isinstance(expr, Apply):
        return expr
    if "canonical" not in expr.facts:
        result = _recombine(polynomial(expr)).expr() if _is_index(expr) else _decide(expr)
        expr.facts["canonical"] = None if result is expr else result
    known: PrimExpr | None = expr.facts["canonical"]
    return expr if known is None else known


def _is_index(expr: PrimExpr) -> bool:
    return expr.dtype == INDEX and expr.pure and expr.lanes == 1


def _decide(expr: Apply) -> PrimExpr:
    result = rebuild(expr, tuple(map(canonical, expr.args)))
    match result:
        case Apply(op, (a, b)) if op in COMPARISONS and _is_index(a) and _is_index(b):
            gap = polynomial(b) - polynomial(a)
            if op in ("lt", "le"):
                slack = gap - int(op == "lt")
                if _nonnegative(slack) or _nonnegative(slack * -1 - 1):
                    return const(_nonnegative(slack))
            elif not gap.terms or _nonnegative(gap - 1) or _nonnegative(gap * -1 - 1):
                return const((op == "eq") == (not gap.terms))
    return result


def polynomial(expr: PrimExpr) -> Polynomial:
    if not isinstance(expr, Apply):
        return Polynomial.of(expr)
    if "polynomial" not in expr.facts:
        expr.facts["polynomial"] = _expand(expr)
    known: Polynomial = expr.facts["polynomial"]
    return known


def _expand(expr: Apply) -> Polynomial:
    match expr:
        case Apply("add", (a, b)):
            return polynomial(a) + polynomial(b)
        case Apply("sub", (a, b)):
            return polynomial(a) - polynomial(b)
        case Apply("mul", (a, b)):
            return polynomial(a) * polynomial(b)
        case Apply("floordiv" | "floormod" | "div" | "mod" as op, (a, b)):
            x, divisor = _recombine(polynomial(a)), polynomial(b)
            if _nonnegative(divisor) and divisor.terms and ("floor" in op or _nonnegative(x)):
                return _divide(x, divisor)["mod" in op]
        case Apply("min" | "max" as op, (a, b)):
            x, y = polynomial(a), polynomial(b)
            for low, high in ((x, y), (y, x)):
                if _nonnegative(high - low):
                    return low if op == "min" else high
            return _atom(op, *sorted((x, y), key=lambda side: order(side.expr())))
        case Apply("broadcast", args):
            return _broadcast(map(canonical, args))
        case Apply("cast", (Apply("cast", (size,)) as narrow,)) if _is_index(size):
            x = polynomial(size)  # Sizes pass through int32 in `shape_of`, and are taken to fit.
            if narrow.dtype == "int32" and _nonnegative(x):
                if (_extreme(x, upper=True).constant or 0) < 1 << 31:
                    return x
    result = rebuild(expr, tuple(map(canonical, expr.args)))
    folded = not isinstance(result, Apply) or result.op != expr.op
    return polynomial(result) if folded else Polynomial.of(result)


def _atom(op: str, *args: Polynomial) -> Polynomial:
    return Polynomial.of(apply(op, tuple(arg.expr() for arg in args), INDEX))


def _broadcast(sizes: Iterable[PrimExpr]) -> Polynomial:
    """Broadcasting is associative, commutative and idempotent, so it is a function of a set."""
    members: set[PrimExpr] = set()
    for size in sizes:
        members.update(size.args if isinstance(size, Apply) and size.op == "broadcast" else [size])
    match sorted(members - {const(1)}, key=order):
        case []:
            return Polynomial.of(1)
        case [size] | [Const() as size, *_]:
            return polynomial(size)
        case several:
            return _atom("broadcast", *map(polynomial, several))


def _divide(x: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The floored quotient and the remainder, for a positive divisor."""
    whole, rest = x.split(divisor)
    if not rest.terms or (_nonnegative(rest) and _nonnegative(divisor - rest - 1)):
        return whole, rest
    if (scale := divisor.constant) is not None:
        if carry := rest.terms.get((), 0) // scale:
            quotient, remainder = _divide(rest - carry * scale, divisor)
            return whole + quotient + carry, remainder
    # With b < g, (a * g + b) // (c * g) is a // c: b is too small to carry.
    content = math.gcd(*divisor.terms.values())
    for factor in sorted({math.gcd(content, c) for c in rest.terms.values()} - {1})[::-1]:
        high, low = rest.split(Polynomial.of(factor))
        if _nonnegative(low) and _nonnegative(low * -1 + (factor - 1)):
            quotient, remainder = _divide(high, divisor.split(Polynomial.of(factor))[0])
            return whole + quotient, remainder * factor + low
    match rest.sole_atom:
        case Apply("floordiv", (a, inner)) if _nonnegative(polynomial(inner)):
            quotient = _divide(polynomial(a), polynomial(inner) * divisor)[0]
            return whole + quotient, _atom("floormod", rest, divisor)
        case Apply("floormod", (a, modulus)) if _nonnegative(polynomial(modulus)):
            times, uneven = polynomial(modulus).split(divisor)
            if not uneven.terms:
                quotient, remainder = _divide(polynomial(a), divisor)
                return whole + _divide(quotient, times)[1], remainder
    return whole + _atom("floordiv", rest, divisor), _atom("floormod", rest, divisor)


def _recombine(x: Polynomial) -> Polynomial:
    """Undo `unravel`: write a % c as a - a // c * c wherever the quotients then cancel."""

    def divisions(p: Polynomial) -> list[Apply]:
        return [a for a in p.atoms() if isinstance(a, Apply) and a.op in ("floordiv", "floormod")]

    present = divisions(x)
    if len(present) < 2:
        return x
    for atom in present:
        a, divisor = map(polynomial, atom.args)
        if atom.op == "floormod" and _nonnegative(divisor):
            expanded = x.replace(atom, a - _divide(a, divisor)[0] * divisor)
            if len(divisions(expanded)) < len(present):
                return _recombine(expanded)
    return x


def _nonnegative(x: Polynomial, steps: Iterator[int] | None = None) -> bool:
    """Replace atoms, newest first, by their worst-case bounds until the sign is evident."""
    steps = steps or itertools.count()
    if (value := x.constant) is not None:
        return value >= 0
    if all(c > 0 and all(map(_is_nonnegative, m)) for m, c in x.terms.items()):
        return True
    for atom in x.atoms():
        if next(steps) > MAX_PROOF_STEPS:
            return False
        factor, rest = x.split(Polynomial.of(atom))
        rising = _nonnegative(factor, steps)
        if (rising or _nonnegative(factor * -1, steps)) and (bounds := _bounds(atom, not rising)):
            return any(_nonnegative(factor * bound + rest, steps) for bound in bounds)
    return False


def _is_nonnegative(atom: PrimExpr) -> bool:
    if "nonnegative" not in atom.facts:
        atom.facts["nonnegative"] = any(map(_nonnegative, _bounds(atom, upper=False)))
    return bool(atom.facts["nonnegative"])


def _bounds(atom: PrimExpr, upper: bool) -> list[Polynomial]:
    """Bounds on one side of an atom, in terms of older or simpler atoms."""
    side = "upper" if upper else "lower"
    if side not in atom.facts:
        atom.facts[side] = _find_bounds(atom, upper)
    bounds: list[Polynomial] = atom.facts[side]
    return bounds


def _find_bounds(atom: PrimExpr, upper: bool) -> list[Polynomial]:
    match atom:
        case Var(extent=extent) if upper:
            return [] if extent is None else [polynomial(as_expr(extent, INDEX)) - 1]
        case Var(is_size=True):
            return [ZERO]
        case Apply("broadcast") if not upper:
            return [ZERO]
        case Apply("floormod", (_, divisor)) if _nonnegative(polynomial(divisor)):
            return [polynomial(divisor) - 1 if upper else ZERO]
        case Apply("floordiv", (a, divisor)) if _nonnegative(polynomial(divisor)):
            return _quotient_bounds(polynomial(a), polynomial(divisor), upper)
        case Apply("min" | "max" as op, args) if upper == (op == "min"):
            return [polynomial(arg) for arg in args]
        case Apply("min" | "max" | "select" as op, (*_, a, b)):
            ends = [_extreme(polynomial(side), upper).constant for side in (a, b)]
            if ends[0] is not None and ends[1] is not None:
                return [Polynomial.of((max if upper else min)(ends[0], ends[1]))]
    return []


def _quotient_bounds(x: Polynomial, divisor: Polynomial, upper: bool) -> list[Polynomial]:
    end = _extreme(x, upper)
    if end.constant is not None and divisor.constant:
        return [Polynomial.of(end.constant // divisor.constant)]
    if not upper:
        return [ZERO] if _nonnegative(x) else []
    times, uneven = (end + 1).split(divisor)
    return [] if uneven.terms else [times - 1]


def _extreme(x: Polynomial, upper: bool) -> Polynomial:
    """A bound on one side of `x`, with as few atoms left as can be managed."""
    for atom in x.atoms():
        factor, rest = x.split(Polynomial.of(atom))
        rising = _nonnegative(factor)
        if (rising or _nonnegative(factor * -1)) and (bounds := _bounds(atom, upper == rising)):
            return _extreme(factor * bounds[0] + rest, upper)
    return x
