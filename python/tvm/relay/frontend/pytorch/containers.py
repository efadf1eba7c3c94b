"""TorchScript's lists, dicts and objects. A list whose length depends on data is Relay's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import attrs

from tvm.error import ShapeError, UnsupportedError
from tvm.ir import type as types
from tvm.ir.type import TensorType, scalar_type
from tvm.relay import op, prelude
from tvm.relay.adt import Clause, Match, PatternConstructor, PatternVar
from tvm.relay.command import Action, Command
from tvm.relay.expr import Expr, Function, If, Let, Var
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.pytorch.context import Cell
from tvm.relay.frontend.pytorch.numbers import Number, Size, as_expr, check, choose, number
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor
from tvm.relay.prelude import Cons, Nil
from tvm.relay.unification import widened


class List(Cell):
    """It holds a tuple of values, or a `Chain`."""

    def __init__(self, content: Any, is_old: bool = False) -> None:
        super().__init__(content, is_old)
        self.members: set[Cell] = set()  # The memory of the tensors that went into a chain.

    def hold(self, storages: Iterable[Cell]) -> None:
        """A chain has only the values of its tensors, and would miss a later write to one."""
        for storage in storages:
            self.members.add(storage)
            storage.rivals.add(self)

    def append(self, value: Any) -> None:
        if not isinstance(content := self.get(), Chain):
            return self.write((*content, value))
        self.write(content.appended(value))
        self.hold([value.place.storage] if isinstance(value, Tensor) else [])

    def stacked(self) -> Expr:
        if isinstance(content := self.get(), Chain):
            return content.joined(0, True)
        return op.stack([each.expr for each in content], 0)

    def items(self) -> tuple[Any, ...]:
        if isinstance(content := self.get(), Chain):
            raise UnsupportedError("the length of the list must be known at compile time")
        return tuple(content)


class Dict(Cell):
    """It holds a dict, which is replaced and never changed."""


@attrs.define(eq=False)
class Object:
    """A module or an instance of a class. `source` has the attributes not yet asked for."""

    source: Any
    path: str
    attributes: dict[str, Cell] = attrs.field(factory=dict)


@attrs.frozen
class Maybe:
    """An optional value, where only the running program knows whether it is None."""

    is_present: Any
    value: Any


def declared(value: Expr, kind: types.Type) -> Expr:
    """`value` with a type that may leave more sizes open than its own."""
    return Let(name := Var("value", kind), value, name)


def element_of(value: Any) -> Expr:
    if isinstance(value, Tensor) and not value.quantization:
        return value.expr
    if not isinstance(value, Number | int | float):
        raise UnsupportedError(
            "a list whose length depends on data can hold only tensors or numbers"
        )
    return as_expr(value)


def common_type(a: TensorType | None, b: TensorType) -> TensorType:
    if a is not None and (a.dtype != b.dtype or len(a.shape) != len(b.shape)):
        raise UnsupportedError(f"a value is {a} or {b}, but only sizes can depend on data")
    return types.anonymous(b if a is None else widened(a, b))  # type: ignore[return-value]


@attrs.frozen(eq=False)
class Chain:
    """A Relay list, with the last element first."""

    expr: Expr
    length: Size
    element: TensorType
    has_tensors: bool

    @classmethod
    def of(cls, values: Sequence[Any], element: TensorType, has_tensors: bool) -> Chain:
        empty = declared(Nil(), prelude.List(element))
        return reduce(cls.appended, values, cls(empty, 0, element, has_tensors))

    def appended(self, value: Any) -> Chain:
        element = common_type(self.element, (item := element_of(value)).checked_type)
        longer = Cons(declared(item, element), declared(self.expr, prelude.List(element)))
        return Chain(longer, self.length + 1, element, self.has_tensors)

    def _recursion(
        self, extra: Sequence[Var], kind: Any, empty: Expr | None, step: Callable[..., Expr]
    ) -> Callable[..., Expr]:
        """A function over the list, in which `step(itself, first, rest)` does one element."""
        itself, items = Var("walk"), Var("items", prelude.List(self.element))
        fields = Var("first", self.element), Var("rest", items.checked_type)
        clauses = [Clause(PatternConstructor(Cons, map(PatternVar, fields)), step(itself, *fields))]
        clauses += [] if empty is None else [Clause(PatternConstructor(Nil, []), empty)]
        function = Function([items, *extra], Match(items, clauses, empty is not None), kind)
        return lambda *values: Let(itself, function, itself(self.expr, *values))

    def at(self, index: Size) -> Any:
        place = choose(index < 0, -index - 1, self.length - 1 - index)
        check((place >= 0) & (place < self.length), ShapeError("an index within a list", "another"))
        left = Var("left", scalar_type("int64"))

        def step(walk: Expr, x: Expr, rest: Expr) -> Expr:
            return If(left > as_expr(0), walk(rest, left - as_expr(1)), x)

        found = self._recursion([left], self.element, None, step)(as_expr(place))
        return Tensor(Storage(found)) if self.has_tensors else number(found)

    def _mapped(self, function: Callable[[Expr], Expr]) -> tuple[Expr, TensorType]:
        kind = function(Var("", self.element)).checked_type
        walk = self._recursion(
            [], prelude.List(kind), Nil(), lambda walk, x, rest: Cons(function(x), walk(rest))
        )
        return walk(), kind

    def joined(self, dim: int, is_new_axis: bool) -> Expr:
        """`torch.cat`, or with a new axis `torch.stack`."""
        check(self.length > 0, ShapeError("tensors to join", "an empty list"))
        rows, kind = self._mapped(
            lambda x: op.expand_dims(x, 0) if is_new_axis else moved(x, dim, 0)
        )
        whole = Command(Action.JOIN, [rows], TensorType([types.Any(), *kind.shape[1:]], kind.dtype))
        return moved(whole, 0, dim)

    def in_order(self) -> Expr:
        """The list with its first element first."""
        done = Var("done", kind := prelude.List(self.element))
        walk = self._recursion([done], kind, done, lambda walk, x, rest: walk(rest, Cons(x, done)))
        return walk(Nil())
