"""Reductions: `sum`, `min`, `max`, and those that `comm_reducer` defines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm.error import DTypeError, ScheduleError
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import PrimExpr, Var, apply, binary, cast, if_then_else
from tvm.te.indices import narrowed
from tvm.te.tensor import Axis, Reducer, bundle, reduce
from tvm.tir.op import convert


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]


def _reducer(
    fcombine: Callable[..., Any],
    fidentity: Callable[..., Any],
    dtypes: Sequence[str],
    is_tuple: bool,
    has_start: bool,
) -> Reducer:
    lhs, rhs = (tuple(Var(side, dtype) for dtype in dtypes) for side in "xy")
    parts = _listed(fcombine(lhs, rhs) if is_tuple else fcombine(lhs[0], rhs[0]))
    blanks = _listed(fidentity(*dtypes))
    if {len(parts), len(blanks)} != {len(dtypes)}:
        got = f"{len(parts)} results and {len(blanks)} identities"
        raise DTypeError(f"{len(dtypes)} values", got, "a reducer")
    result, identities = (tuple(map(cast, values, dtypes)) for values in (parts, blanks))
    if not all(value.pure for value in (*result, *identities)):
        raise ScheduleError("a reducer may use its operands and sizes, but not read a tensor")
    return Reducer(lhs, rhs, result, identities, has_start)


def _reduction(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str, builtin: str = ""
) -> Callable[..., Any]:
    def reduction(
        expr: Any, axis: Any = None, where: Any = None, init: Any = None, *args: Any
    ) -> Any:
        """Combine `expr` over axes from `reduce_axis`. Given values instead, combine those."""
        if axis is None:
            raise ScheduleError(f"{name} needs an axis, or a second value")
        axes = _listed(axis)
        if not all(isinstance(each, Axis) and each.is_reduction for each in axes):
            if isinstance(axis, Sequence):
                raise ScheduleError(f"{name} runs over axes made by reduce_axis, not {axis}")
            operands = [x for x in (expr, axis, where, init, *args) if x is not None]
            return functools.reduce(fcombine, operands)
        if len(set(axes)) < len(axes):
            raise ScheduleError(f"{name} names an axis twice")
        terms, holds = list(map(narrowed, convert(_listed(expr)))), True if where is None else where
        if builtin and init is None and len(terms) == 1:
            return reduce(builtin, terms[0], axes, holds)
        dtypes, is_tuple = [term.dtype for term in terms], isinstance(expr, Sequence)
        reducer = _reducer(fcombine, fidentity, dtypes, is_tuple, init is not None)
        values = [if_then_else(holds, *pair) for pair in zip(terms, reducer.identity, strict=True)]
        if init is not None:
            values += [cast(*pair) for pair in zip(_listed(init), dtypes, strict=True)]
        whole = apply("reduce", (bundle(values), *axes), dtypes[0], detail=reducer)
        if not is_tuple:
            return whole
        return tuple(apply("field", (whole,), dtype, detail=n) for n, dtype in enumerate(dtypes))

    reduction.__name__ = name
    return reduction


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction by `fcombine(x, y)`, which starts from `fidentity(*dtypes)`.

    It has to be commutative and associative. Over a tuple of values, `x` and `y` are tuples too.
    """
    return _reduction(fcombine, fidentity, name)


def _builtin(op: str, name: str) -> Callable[..., PrimExpr]:
    return _reduction(functools.partial(binary, op), functools.partial(identity, op), name, op)


sum, min, max = _builtin("add", "sum"), _builtin("min", "min"), _builtin("max", "max")
