"""Lists, options and trees, and the usual functions on them, written in Relay."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tvm.ir.module import IRModule
from tvm.ir.type import FuncType, GlobalTypeVar, TupleType, Type, TypeVar, scalar_type
from tvm.relay import adt, op
from tvm.relay.adt import Constructor, TypeData
from tvm.relay.expr import Expr, Function, GlobalVar, If, Let, Tuple, TupleGetItem, Var, const

A, B, C = map(TypeVar, "ABC")
INT, BOOL = scalar_type("int32"), scalar_type("bool")
List, Option, Tree = map(GlobalTypeVar, ("List", "Option", "Tree"))
Cons, Nil = Constructor("Cons", [A, List(A)], List), Constructor("Nil", [], List)
Some, Nothing = Constructor("Some", [A], Option), Constructor("None", [], Option)
Rose = Constructor("Rose", [A, List(Tree(A))], Tree)
DATA_TYPES = {
    header: TypeData(header, [A], constructors)
    for header, constructors in {List: [Cons, Nil], Option: [Some, Nothing], Tree: [Rose]}.items()
}
_definitions: dict[str, Callable[[], Function]] = {}


def _variables(body: Callable[..., Expr], kinds: Sequence[Type | None] = ()) -> list[Var]:
    names = list(inspect.signature(body).parameters)
    return list(map(Var, names, kinds or [None] * len(names)))


def lambda_(body: Callable[..., Expr]) -> Function:
    return Function(params := _variables(body), body(*params))


def cases(data: Expr, clauses: dict[Constructor, Callable[..., Expr]]) -> Expr:
    """A `Match` whose clauses are Python functions of the fields."""

    def clause(constructor: Constructor) -> adt.Clause:
        fields = _variables(clauses[constructor])
        pattern = adt.PatternConstructor(constructor, map(adt.PatternVar, fields))
        return adt.Clause(pattern, clauses[constructor](*fields))

    is_complete = len(clauses) == len(DATA_TYPES[next(iter(clauses)).belong_to].constructors)
    return adt.Match(data, map(clause, clauses), is_complete)


def _fn(*kinds: Type) -> FuncType:
    return FuncType(kinds[:-1], kinds[-1])


def _pair(*kinds: Type) -> TupleType:
    return TupleType(kinds)


def _mentions(kind: Type, var: Type) -> bool:
    return kind is var or any(_mentions(part, var) for part in kind.parts)


def _define(*kinds: Type) -> Callable[[Callable[..., Expr]], GlobalVar]:
    """The types of the parameters, and then of the result."""

    def register(body: Callable[..., Expr]) -> GlobalVar:
        def build() -> Function:
            params = _variables(body, kinds[:-1])
            generic = [var for var in (A, B, C) if _mentions(_fn(*kinds), var)]
            return Function(params, body(*params), kinds[-1], generic, {"Prelude": 1})

        name = body.__name__.rstrip("_")
        _definitions[name] = build
        return GlobalVar(name)

    return register


def _with_parts(pair: Expr, body: Callable[[Expr, Expr], Expr]) -> Expr:
    return Let(both := Var("pair"), pair, body(TupleGetItem(both, 0), TupleGetItem(both, 1)))


def _is_zero(n: Expr) -> Expr:
    return op.equal(n, const(0))


@_define(A, A)
def id_(x: Expr) -> Expr:
    return x


@_define(_fn(B, C), _fn(A, B), _fn(A, C))
def compose(f: Expr, g: Expr) -> Expr:
    return lambda_(lambda x: f(g(x)))


@_define(_fn(A, B, C), _fn(B, A, C))
def flip(f: Expr) -> Expr:
    return lambda_(lambda b, a: f(a, b))


@_define(_fn(A, A), INT, _fn(A, A))
def iterate(f: Expr, n: Expr) -> Expr:
    return If(_is_zero(n), lambda_(lambda x: x), compose(f, iterate(f, n - const(1))))


@_define(List(A), A)
def hd(xs: Expr) -> Expr:
    return cases(xs, {Cons: lambda x, rest: x})


@_define(List(A), List(A))
def tl(xs: Expr) -> Expr:
    return cases(xs, {Cons: lambda x, rest: rest})


@_define(List(A), INT, A)
def nth(xs: Expr, n: Expr) -> Expr:
    return If(_is_zero(n), hd(xs), nth(tl(xs), n - const(1)))


@_define(List(A), INT, A, List(A))
def update(xs: Expr, n: Expr, value: Expr) -> Expr:
    return If(_is_zero(n), Cons(value, tl(xs)), Cons(hd(xs), update(tl(xs), n - const(1), value)))


@_define(_fn(A, B, A), A, List(B), A)
def foldl(f: Expr, total: Expr, xs: Expr) -> Expr:
    return cases(xs, {Cons: lambda x, rest: foldl(f, f(total, x), rest), Nil: lambda: total})


@_define(_fn(A, B, B), B, List(A), B)
def foldr(f: Expr, total: Expr, xs: Expr) -> Expr:
    return cases(xs, {Cons: lambda x, rest: f(x, foldr(f, total, rest)), Nil: lambda: total})


@_define(_fn(A, A, A), List(A), A)
def foldr1(f: Expr, xs: Expr) -> Expr:
    def first(x: Expr, rest: Expr) -> Expr:
        return cases(rest, {Nil: lambda: x, Cons: lambda y, more: f(x, foldr1(f, rest))})

    return cases(xs, {Cons: first})


@_define(List(A), INT)
def length(xs: Expr) -> Expr:
    return foldl(lambda_(lambda count, x: count + const(1)), const(0), xs)


@_define(List(INT), INT)
def sum_(xs: Expr) -> Expr:
    return foldl(lambda_(lambda total, x: total + x), const(0), xs)


@_define(_fn(A, B), List(A), List(B))
def map_(f: Expr, xs: Expr) -> Expr:
    return cases(xs, {Cons: lambda x, rest: Cons(f(x), map_(f, rest)), Nil: lambda: Nil()})


@_define(List(A), List(A), List(A))
def concat(xs: Expr, ys: Expr) -> Expr:
    return foldr(Cons, ys, xs)


@_define(_fn(A, BOOL), List(A), List(A))
def filter_(f: Expr, xs: Expr) -> Expr:
    return foldr(lambda_(lambda x, kept: If(f(x), Cons(x, kept), kept)), Nil(), xs)


@_define(List(A), List(B), List(_pair(A, B)))
def zip_(xs: Expr, ys: Expr) -> Expr:
    def first(x: Expr, rest: Expr) -> Expr:
        return cases(
            ys, {Cons: lambda y, more: Cons(Tuple([x, y]), zip_(rest, more)), Nil: lambda: Nil()}
        )

    return cases(xs, {Cons: first, Nil: lambda: Nil()})


@_define(List(A), List(A))
def rev(xs: Expr) -> Expr:
    return foldl(lambda_(lambda done, x: Cons(x, done)), Nil(), xs)


def _accumulate(f: Expr, state: Expr, x: Expr) -> Expr:
    def step(total: Expr, results: Expr) -> Expr:
        return _with_parts(f(total, x), lambda new, y: Tuple([new, Cons(y, results)]))

    return _with_parts(state, step)


@_define(_fn(A, B, _pair(A, C)), A, List(B), _pair(A, List(C)))
def map_accumr(f: Expr, total: Expr, xs: Expr) -> Expr:
    return foldr(lambda_(lambda x, state: _accumulate(f, state, x)), Tuple([total, Nil()]), xs)


@_define(_fn(A, B, _pair(A, C)), A, List(B), _pair(A, List(C)))
def map_accuml(f: Expr, total: Expr, xs: Expr) -> Expr:
    """The results come last first."""
    return foldl(lambda_(lambda state, x: _accumulate(f, state, x)), Tuple([total, Nil()]), xs)


@_define(_fn(A, Option(_pair(A, B))), A, List(B))
def unfoldr(f: Expr, seed: Expr) -> Expr:
    def more(pair: Expr) -> Expr:
        return _with_parts(pair, lambda following, x: Cons(x, unfoldr(f, following)))

    return cases(f(seed), {Some: more, Nothing: lambda: Nil()})


@_define(_fn(A, Option(_pair(A, B))), A, List(B))
def unfoldl(f: Expr, seed: Expr) -> Expr:
    return rev(unfoldr(f, seed))


@_define(_fn(A, B), Tree(A), Tree(B))
def tmap(f: Expr, tree: Expr) -> Expr:
    return cases(
        tree, {Rose: lambda x, kids: Rose(f(x), map_(lambda_(lambda t: tmap(f, t)), kids))}
    )


@_define(Tree(A), INT)
def size(tree: Expr) -> Expr:
    return cases(tree, {Rose: lambda x, kids: const(1) + sum_(map_(size, kids))})


class Prelude:
    """Adds the definitions to `mod`. Each is an attribute too: `p.map`, `p.cons`, `p.l`."""

    l, cons, nil = List, Cons, Nil  # noqa: E741
    optional, some, none = Option, Some, Nothing
    tree, rose = Tree, Rose

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.mod.update(
            IRModule({name: build() for name, build in _definitions.items()}, DATA_TYPES)
        )

    def __getattr__(self, name: str) -> Any:
        if name not in _definitions:
            raise AttributeError(f"the prelude has no {name!r}")
        return GlobalVar(name)
