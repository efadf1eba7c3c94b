"""Loops, as functions that call themselves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir import type as types
from tvm.ir.type import TensorType, TupleType, Type, anonymous, scalar_type
from tvm.relay import op
from tvm.relay.command import Action, Command
from tvm.relay.expr import Constant, Expr, Function, If, Let, Tuple, TupleWrapper, Var, const
from tvm.relay.prelude import Cons, List, Nil
from tvm.relay.sequences import coerced, common_type
from tvm.relay.unification import Unifier


def while_loop(
    cond: Callable[..., Expr], loop_vars: Sequence[Expr], loop_bodies: Callable[..., Sequence[Expr]]
) -> Expr:
    """A function from the first values of `loop_vars` to a tuple of their last.

    `cond` and `loop_bodies` get the current values. A size that changes has to be `Any`.
    """
    loop = Var("while_loop")
    params = [
        Var(each.name_hint, each.type_annotation)
        if isinstance(each, Var)
        else Var(f"arg{position}", each.checked_type)
        for position, each in enumerate(loop_vars)
    ]
    body = If(cond(*params), loop(*loop_bodies(*params)), Tuple(params))
    return Let(loop, Function(params, body), loop)


Trip = Callable[..., tuple[Expr, Sequence[Expr], Sequence[Expr]]]


def _settled(trip: Trip, index: Var, initial: Sequence[Expr]) -> tuple[list[Var], Any]:
    """Build a trip until its state's types stay as they are. Sizes that change become `Any`."""
    kinds: list[Type] = [value.checked_type for value in initial]
    while True:
        state = [Var("state", kind) for kind in kinds]
        again, following, items = trip(index, *state)
        wider = TupleType(map(common_type, kinds, (value.checked_type for value in following)))
        following = list(map(coerced, following, wider.fields))
        unifier, before = Unifier(), TupleType(kinds)
        after = TupleType(value.checked_type for value in following)
        if not unifier.flow(after, wider, None):
            raise UnsupportedError(
                f"a loop's values go from {before} to {after}: only sizes may change"
            )
        if (kinds := list(unifier.resolve(wider).parts)) == list(before.fields):
            return state, (again, following, items)


def repeat(
    trip: Trip,
    initial: Sequence[Expr],
    count: Expr | None,
    starts: Expr,
    invariants: Iterable[Expr] = (),
) -> list[Expr]:
    """A loop that also stacks something from each trip. Gives the last state, then the stacks.

    `trip(index, *state)` gives whether to go on, the next state, and what to stack. There are at
    most `count` trips, and none unless `starts`. `invariants` are computed once, before the first.
    """
    index, loop = Var("index", scalar_type("int64")), Var("loop")
    state, (again, following, items) = _settled(trip, index, initial)
    rows = [op.expand_dims(item, 0) for item in items]
    lists = [Var("stack", List(row.checked_type)) for row in rows]

    def enter(position: Expr, goes_on: Expr, *values: Expr) -> Expr:
        if count is not None:
            goes_on = (
                position < count if _is_true(goes_on) else op.logical_and(goes_on, position < count)
            )
        return If(goes_on, loop(position, *values), Tuple(values))

    body = enter(index + const(1, "int64"), again, *following, *map(Cons, rows, lists))
    kind = TupleType(var.checked_type for var in (*state, *lists))
    initial = list(map(coerced, initial, kind.fields))
    first = enter(const(0, "int64"), starts, *initial, *(Nil() for _ in rows))
    result: Expr = Let(loop, Function([index, *state, *lists], body, kind), first)
    for value in (value for value in invariants if not isinstance(value, Constant | Var)):
        result = Let(Var("invariant", value.checked_type), value, result)
    is_counted = isinstance(count, Constant) and _is_true(starts) and _is_true(again)
    length = (
        max(count.array.item(), 0) if isinstance(count, Constant) and is_counted else types.Any()
    )
    last = list(TupleWrapper(result, len(kind.fields)))
    stacks = (
        Command(Action.JOIN, [items], anonymous(TensorType([length, *row.shape[1:]], row.dtype)))
        for items, row in zip(last[len(state) :], rows, strict=True)
    )
    return [*last[: len(state)], *stacks]


def _is_true(condition: Expr) -> bool:
    return isinstance(condition, Constant) and bool(condition.array.item())
