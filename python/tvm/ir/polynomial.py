"""Polynomials with integer coefficients, over scalar expressions treated as opaque atoms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir.scalar import INDEX, Apply, Const, PrimExpr, Var, binary, const

Monomial = tuple[PrimExpr, ...]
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

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        self.terms = {monomial: total for monomial, total in sums.items() if total}

    @staticmethod
    def of(value: PrimExpr | int) -> Polynomial:
        if isinstance(value, int | Const):
            return Polynomial([((), int(value))])
        return Polynomial([((value,), 1)])

    def __add__(self, other: Polynomial | int) -> Polynomial:
        other = Polynomial.of(other) if isinstance(other, int) else other
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial((monomial, c * other) for monomial, c in self.terms.items())
        mine, theirs = sum(map(len, self.terms)), sum(map(len, other.terms))
        if mine * len(other.terms) + theirs * len(self.terms) > MAX_FACTORS:
            raise UnsupportedError(f"a size, multiplied out, has at most {MAX_FACTORS} factors")
        return Polynomial(
            (tuple(sorted(left + right, key=order)), a * b)
            for left, a in self.terms.items()
            for right, b in other.terms.items()
        )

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
        return sorted({atom for monomial in self.terms for atom in monomial}, key=order)[::-1]

    def split(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """(q, r) with self = q * divisor + r, where q takes the terms that a monomial divides."""
        if len(divisor.terms) != 1:
            exact = self.terms == divisor.terms
            return (Polynomial.of(1), Polynomial()) if exact else (Polynomial(), self)
        ((factors, scale),) = divisor.terms.items()
        quotient, remainder = [], []
        for monomial, coefficient in self.terms.items():
            rest = list(monomial)
            for factor in factors:
                position = next((i for i, atom in enumerate(rest) if atom is factor), None)
                if position is not None:
                    del rest[position]
            if len(rest) + len(factors) == len(monomial) and coefficient % scale == 0:
                quotient.append((tuple(rest), coefficient // scale))
            else:
                remainder.append((monomial, coefficient))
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
