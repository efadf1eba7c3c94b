"""Branches and loops that depend on data, for programs that change tensors and lists in place.

Each path is converted in a scope of its own, and then its changes are undone. What it changed
joins what it returns, as the results of a Relay `If` or the state of a loop.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import attrs

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.type import TupleType, scalar_type
from tvm.relay.expr import Constant, Expr, Function, If, Let, Tuple, TupleWrapper, Var
from tvm.relay.frontend.pytorch import context
from tvm.relay.frontend.pytorch.containers import declared
from tvm.relay.frontend.pytorch.context import Cell, Scope, Unknown, setting, usable
from tvm.relay.frontend.pytorch.merging import (
    held,
    holes,
    is_same,
    merged,
    put_together,
    taken_apart,
)
from tvm.relay.frontend.pytorch.numbers import Number, Size, apply, as_expr, check, usually

MAX_UNROLLED = 32  # A longer loop stays a loop, if its state allows that.
MAX_FORCED = 10_000

Values = Sequence[Any]
Trip = Callable[[Size, Values], tuple[Any, Values]]


@attrs.define
class _Path:
    """A converted branch or trip. `changes` are what it left in older cells."""

    scope: Scope
    values: tuple[Any, ...]
    changes: dict[Cell, Any]

    @classmethod
    def of(cls, convert: Callable[[], Values]) -> _Path:
        with setting(context.scope, Scope()) as scope:
            try:
                values = tuple(convert())
            finally:
                changes = scope.undo()
        return cls(scope, values, changes)

    def taken(self) -> Values:
        """Make the path a part of the enclosing one."""
        for cell, content in self.changes.items():
            cell.set(content)
        context.scope.get().effects += self.scope.effects
        return self.values

    def within(self, ask: Callable[[], Any]) -> Any:
        """Answer a question about the state at the end of the path."""

        def resumed() -> Values:
            for cell, content in self.changes.items():
                cell.set(content)
            return [ask()]

        return _Path.of(resumed).values[0]


def _state(values: Values, cells: Iterable[Cell]) -> tuple[Any, ...]:
    return tuple(values), tuple(held(cell, cell.content) for cell in cells)


def _restore(pattern: Any, parts: Iterable[Expr], cells: Iterable[Cell]) -> tuple[Any, ...]:
    """Fill the cells, and give the values."""
    supply = iter(parts)
    values: tuple[Any, ...] = put_together(pattern[0], supply)
    for cell, content in zip(cells, pattern[1], strict=True):
        cell.set(put_together(content, supply, cell))
    return values


def _types(pattern: Any) -> list[Any]:
    return [kind for hole in holes(pattern) for kind in hole.types]


def _bound(result: Expr, kinds: Sequence[Any], has_checks: bool) -> TupleWrapper:
    """The fields of `result`. If it may end in an error, it is computed even if none is used."""
    result = declared(result, TupleType(kinds))
    if has_checks:
        context.scope.get().effects.append(result)
    return TupleWrapper(result, len(kinds))


def branch(
    condition: bool | Number, first: Callable[[], Values], second: Callable[[], Values]
) -> Values:
    """A branch that raises an error, or cannot work for these shapes, must not be taken."""
    if not isinstance(condition, Number):
        return first() if condition else second()
    paths = []
    for convert, other, avoids in ((first, second, False), (second, first, True)):
        try:
            paths.append(_Path.of(convert))
        except ShapeError as error:
            check(condition if avoids else apply("logical_not", condition), error)
            return other()
    cells = list(paths[0].changes | paths[1].changes)
    # A path's own tensors keep their contents, so only older cells need its changes put back.
    pattern = paths[0].within(lambda: _state(paths[0].values, cells))
    pattern = paths[1].within(lambda: merged(pattern, _state(paths[1].values, cells)))
    if (is_usual := usually(condition)) is not None:
        if lost := [value for value in pattern[0] if isinstance(value, Unknown)]:
            if not any(isinstance(value, Unknown) for path in paths for value in path.values):
                # Code for empty tensors often gives another rank. Only that case is lost.
                rare = ShapeError("the sizes of the usual branch", f"others, and {lost[0].reason}")
                check(apply("equal", condition, is_usual), rare)
                return paths[not is_usual].taken()

    def arm(path: _Path) -> Expr:
        parts = path.within(lambda: taken_apart(pattern, _state(path.values, cells)))
        return path.scope.finished(Tuple(parts))

    has_checks = any(path.scope.effects for path in paths)
    fields = _bound(If(condition.expr, arm(paths[0]), arm(paths[1])), _types(pattern), has_checks)
    return _restore(pattern, fields, cells)


def _run_time_loop(
    trip: Trip, start: int, count: Size, starts: Any, initial: Values, invariants: Iterable[Expr]
) -> Values:
    """Convert a trip again and again, until the pattern of its state stays as it is."""
    index, cells = Var("index", scalar_type("int64")), list[Cell]()
    pattern, trials, began = _state(initial, cells), 0, Scope().serial

    def convert() -> Values:
        again, values = trip(Number(index), _restore(pattern, params, cells))
        return [again, *values]

    def widened() -> Any:
        return merged(before, _state(values, cells))

    while True:
        params = [Var("state", kind) for kind in _types(pattern)]
        path = _Path.of(convert)
        again, *values = path.values
        added = [cell for cell in path.changes if cell.serial < began and cell not in cells]
        cells += added
        before = pattern[0], pattern[1] + _state([], added)[1]
        pattern = path.within(widened)
        # The second trial is the first to know which tensors may share memory.
        if (trials := trials + 1) > 1 and is_same(pattern, before):
            break
    loop, kinds = Var("loop"), _types(pattern)

    def enter(position: Size, goes_on: Any, state: Sequence[Expr]) -> Expr:
        goes_on = as_expr(goes_on & (position < count))
        return If(goes_on, loop(as_expr(position), *state), Tuple(state))

    following = path.within(lambda: taken_apart(pattern, _state(values, cells)))
    body = path.scope.finished(enter(Number(index) + 1, again, following))
    first = enter(start, starts, taken_apart(pattern, _state(initial, cells)))
    result: Expr = Let(loop, Function([index, *params], body, TupleType(kinds)), first)
    for value in (each for each in invariants if not isinstance(each, Constant | Var)):
        result = Let(Var("invariant", value.checked_type), value, result)
    return _restore(pattern, _bound(result, kinds, bool(path.scope.effects)), cells)


def loop(
    trip: Trip,
    count: Size,
    starts: Any,
    values: Values,
    invariants: Callable[[], Iterable[Expr]],
    is_tentative: Callable[[], Any],
) -> Values:
    """At most `count` trips. `trip(index, values)` gives whether to go on, and the next values.

    A short loop whose course is known is unrolled. `invariants` are computed once, before a real
    one. Inside `is_tentative()`, an unsupported operator raises an error at once.
    """
    index, is_long = 0, isinstance(count, int) and MAX_UNROLLED < count < 1 << 62
    while starts is not False and (index < count) is not False:
        if isinstance(starts, Number) or isinstance(count, Number):
            try:
                return _run_time_loop(trip, index, count, starts, values, invariants())
            except ShapeError as error:
                check(apply("logical_not", starts & (index < count)), error)
                return values
        if index == (0 if is_long else MAX_UNROLLED):
            with contextlib.suppress(UnsupportedError, ShapeError), is_tentative():
                return _tentatively(
                    partial(_run_time_loop, trip, index, count, starts, values, invariants())
                )
        if index > MAX_FORCED:
            raise UnsupportedError(f"a loop that has to be unrolled has over {MAX_FORCED} trips")
        starts, values = trip(index, values)
        index += 1
    return values


def _tentatively(convert: Callable[[], Values]) -> Values:
    """Keep a loop only if it loses nothing that unrolling would keep."""
    path = _Path.of(convert)
    for value in (*path.values, *path.changes.values()):
        usable(value.content if isinstance(value, Cell) else value)
    return path.taken()
