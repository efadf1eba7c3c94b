"""Algebraic data types: their definitions, and matching on their values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from tvm.ir.base import Node, Span
from tvm.ir.type import FuncType, GlobalTypeVar, Type, map_leaves
from tvm.relay.expr import Expr, Var, expressions


class Constructor(Expr):
    """A function that makes a value. It gets its type and its `tag` from a `TypeData`."""

    __slots__ = ("belong_to", "inputs", "name_hint", "tag")
    shared_by_identity = False

    def __init__(self, name_hint: str, inputs: Iterable[Type], belong_to: GlobalTypeVar) -> None:
        super().__init__(None)
        self.name_hint, self.inputs, self.belong_to = name_hint, tuple(inputs), belong_to
        self.tag = -1

    def field_types(self, kind: Type) -> tuple[Type, ...]:
        """The types of the fields, in a value of type `kind` that this constructor made."""
        arguments = dict(zip(self.checked_type.type_params, kind.parts, strict=True))
        return tuple(map_leaves(field, lambda t: arguments.get(t, t)) for field in self.inputs)

    def structure(self) -> Sequence[Any]:
        return [self.name_hint, self.belong_to]


class TypeData(Node):
    """The definition of `header`. A constructor's tag is its position."""

    def __init__(
        self, header: GlobalTypeVar, type_vars: Iterable[Type], constructors: Iterable[Constructor]
    ) -> None:
        self.header, self.type_vars = header, tuple(type_vars)
        self.constructors = tuple(constructors)
        for tag, each in enumerate(self.constructors):
            each.tag = tag
            each.known_type = FuncType(each.inputs, header(*self.type_vars), self.type_vars)

    @property
    def binders(self) -> Sequence[Any]:
        return self.type_vars

    def structure(self) -> Sequence[Any]:
        return [self.header, self.type_vars, [(c.name_hint, c.inputs) for c in self.constructors]]

    def __repr__(self) -> str:
        def listed(brackets: str, types: Sequence[Type]) -> str:
            return ", ".join(map(str, types)).join(brackets) if types else ""

        lines = [f"  {each.name_hint}{listed('()', each.inputs)}," for each in self.constructors]
        return "\n".join([f"type {self.header}{listed('[]', self.type_vars)} {{", *lines, "}"])


class Pattern(Node):
    __slots__ = ()
    __match_args__: tuple[str, ...] = ()

    def structure(self) -> Sequence[Any]:
        return [getattr(self, name) for name in self.__match_args__]


def _patterns(patterns: Iterable[Pattern] | None) -> tuple[Pattern, ...]:
    return tuple(patterns or ())


@attrs.frozen
class PatternWildcard(Pattern):
    pass


@attrs.frozen
class PatternVar(Pattern):
    var: Var


@attrs.frozen
class PatternConstructor(Pattern):
    constructor: Constructor
    patterns: tuple[Pattern, ...] = attrs.field(default=(), converter=_patterns)


@attrs.frozen
class PatternTuple(Pattern):
    patterns: tuple[Pattern, ...] = attrs.field(default=(), converter=_patterns)


def pattern_vars(pattern: Pattern) -> list[Var]:
    if isinstance(pattern, PatternVar):
        return [pattern.var]
    return [var for part in getattr(pattern, "patterns", ()) for var in pattern_vars(part)]


def _renamed(pattern: Pattern, new: Mapping[Var, Var]) -> Pattern:
    match pattern:
        case PatternVar(var):
            return PatternVar(new.get(var, var))
        case PatternConstructor() | PatternTuple():
            return attrs.evolve(pattern, patterns=[_renamed(p, new) for p in pattern.patterns])
    return pattern


@attrs.frozen
class Clause(Node):
    lhs: Pattern
    rhs: Expr

    @property
    def binders(self) -> Sequence[Any]:
        return pattern_vars(self.lhs)

    def structure(self) -> Sequence[Any]:
        return [self.lhs, self.rhs]


class Match(Expr):
    """The first clause that fits `data` is computed. If none does, the run ends in an error."""

    __slots__ = __match_args__ = ("data", "clauses", "complete")

    def __init__(
        self, data: Expr, clauses: Iterable[Clause], complete: bool = True, span: Span | None = None
    ) -> None:
        super().__init__(span)
        (self.data,), self.clauses, self.complete = expressions([data]), tuple(clauses), complete
        if not expressions(clause.rhs for clause in self.clauses):
            raise ValueError("a match needs at least one clause")

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.data, *(clause.rhs for clause in self.clauses))

    @property
    def binders(self) -> Sequence[Any]:
        return [var for clause in self.clauses for var in clause.binders]

    def with_children(self, children: Sequence[Expr]) -> Expr:
        clauses = map(Clause, (clause.lhs for clause in self.clauses), children[1:])
        return Match(children[0], clauses, self.complete, self.span)

    def with_binders(self, new: Mapping[Var, Var]) -> Expr:
        clauses = (Clause(_renamed(clause.lhs, new), clause.rhs) for clause in self.clauses)
        return Match(self.data, clauses, self.complete, self.span)

    def structure(self) -> Sequence[Any]:
        return [self.data, self.clauses]
