"""Polynomials with integer coefficients, over scalar expressions treated as opaque atoms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir.scalar import INDEX, Apply, Const, PrimExpr, Var, binary, const

Monomial = tuple[PrimExpr, ...]
Terms = dict[Monomial, int]
MAX_FACTORS = 100_000  # In all the terms of a product, which can double with each multiplication.


def order(expr: PrimExpr) -> tuple[Any, ...]:
    """A sort key that is the same in every run. An atom sorts after the variables inside it."""
    if "order" not in expr.facts:
        newest = max((var.serial for var in expr.variables), default=-1)
        match expr:
            case Apply(op, args):
                keys = tuple(map(order, args))
                depth = 1 + max((key[1] for key in keys), default=0)
                expr.facts["order"] = (newest, depth, op, keys)
            case Const(value):
                expr.facts["order"] = (newest, 0, "const", value)
            case Var():
                expr.facts["order"] = (newest, 0, "var", 0)
    key: tuple[Any, ...] = expr.facts["order"]
    return key


class Polynomial:
    """A map from products of atoms to their non-zero coefficients. The empty product is 1."""

    __slots__ = ("_atoms", "terms")

    def __init__(self, terms: Terms | None = None) -> None:
        self.terms = terms or {}
        self._atoms: list[PrimExpr] | None = None

    @staticmethod
    def of(value: PrimExpr | int) -> Polynomial:
        if isinstance(value, (int, Const)):
            return Polynomial({(): number} if (number := int(value)) else None)
        return Polynomial({(value,): 1})

    def __add__(self, other: Polynomial | int) -> Polynomial:
        other = Polynomial.of(other) if isinstance(other, int) else other
        return _collected(other.terms.items(), self.terms.copy())

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial({m: c * other for m, c in self.terms.items()} if other else None)
        if (number := other.constant) is not None:
            return self * number
        mine, theirs = sum(map(len, self.terms)), sum(map(len, other.terms))
        if mine * len(other.terms) + theirs * len(self.terms) > MAX_FACTORS:
            raise UnsupportedError(f"a size, multiplied out, has at most {MAX_FACTORS} factors")
        products = (
            (tuple(sorted(left + right, key=order)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )
        return _collected(products, {})

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def sole_atom(self) -> PrimExpr | None:
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
        return None

    def atoms(self) -> list[PrimExpr]:
        """Newest first."""
        if self._atoms is None:
            self._atoms = sorted(set().union(*self.terms), key=order)[::-1]
        return self._atoms

    def split(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """(q, r) with self = q * divisor + r, where q takes the terms that a monomial divides."""
        if len(divisor.terms) != 1:
            exact = self.terms == divisor.terms
            return (Polynomial.of(1), Polynomial()) if exact else (Polynomial(), self)
        ((factors, scale),) = divisor.terms.items()
        quotient, remainder = {}, {}
        for monomial, coefficient in self.terms.items():
            rest = monomial
            for factor in factors:
                for position, atom in enumerate(rest):
                    if atom is factor:
                        rest = rest[:position] + rest[position + 1 :]
                        break
            if len(rest) + len(factors) == len(monomial) and coefficient % scale == 0:
                quotient[rest] = coefficient // scale
            else:
                remainder[monomial] = coefficient
        return Polynomial(quotient), Polynomial(remainder)

    def replace(self, atom: PrimExpr, value: Polynomial) -> Polynomial:
        """Replace one power of `atom` in each term."""
        quotient, remainder = self.split(Polynomial.of(atom))
        return quotient * value + remainder

    def expr(self) -> PrimExpr:
        """Older atoms come first, so that a loop's invariant part is a subexpression."""
        total: PrimExpr = const(0, INDEX)
        for monomial in sorted(self.terms, key=lambda m: (not m, [order(a) for a in m[::-1]])):
            coefficient = self.terms[monomial]
            subtract = coefficient < 0 and not isinstance(total, Const)
            term: PrimExpr = const(-coefficient if subtract else coefficient, INDEX)
            for atom in monomial:
                term = binary("mul", term, atom)
            total = binary("sub" if subtract else "add", total, term)
        return total


def _collected(terms: Iterable[tuple[Monomial, int]], sums: Terms) -> Polynomial:
    """Add `terms` into `sums`."""
    for monomial, coefficient in terms:
        if total := sums.get(monomial, 0) + coefficient:
            sums[monomial] = total
        else:
            del sums[monomial]
    return Polynomial(sums)
