"""Converters that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvm.ir.guards import require
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, If
from tvm.relay.frontend.onnx.operands import (
    Static,
    given,
    integers,
    known,
    like,
    reshaped,
    sizes_of,
    spread,
    vector,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import single

Reducer = Callable[[Expr, Sequence[int] | None, bool], Expr]


def _in_floats(reducer: Reducer) -> Reducer:
    """Compute in a floating-point type that is wide enough for the sum on the way."""

    def reduce(x: Expr, axes: Sequence[int] | None, keep: bool) -> Expr:
        wide = widened(x) if is_float(x.dtype) else x.astype("float64")
        return reducer(wide, axes, keep).astype(x.dtype)

    return reduce


def _log_sum_exp(x: Expr, axes: Sequence[int] | None, keep: bool) -> Expr:
    """Subtracting the maximum avoids overflow, unless that is infinite itself."""
    peak = op.max(x, axes, True)
    peak = op.where(op.isfinite(peak), peak, like(0, x))
    return op.log(op.sum(op.exp(x - peak), axes, keep)) + op.max(peak, axes, keep)


REDUCERS: dict[str, Reducer] = {
    **{"ReduceSum": op.sum, "ReduceProd": op.prod, "ReduceMean": op.mean},
    **{"ReduceMax": op.max, "ReduceMin": op.min, "ReduceLogSumExp": _in_floats(_log_sum_exp)},
    "ReduceL1": lambda x, axes, keep: op.sum(op.abs(x), axes, keep),
    "ReduceL2": _in_floats(lambda x, axes, keep: op.sqrt(op.sum(x * x, axes, keep))),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: op.log(op.sum(x, axes, keep))),
    "ReduceSumSquare": lambda x, axes, keep: op.sum(x * x, axes, keep),
}


def reduce_by_attribute(
    reducer: Reducer, x: Expr, *, axes: Sequence[int] | None = None, keepdims: int = 1
) -> Expr:
    return reducer(x, axes or None, bool(keepdims))


def _reduce_at_run_time(reducer: Reducer, x: Expr, axes: Expr) -> Expr:
    """Each axis becomes two, one of size 1, so that the second of each pair is the one to reduce.

    Vectors run along the last axis, so that one stays whole, and has a branch for each case.
    """
    require(x.ndim > 0, "an axis to reduce", got=x)
    sizes, one, last = sizes_of(x), integers(1), 2 * x.ndim - 2
    is_kept = op.equal(spread(op.ones_like(axes), axes, x.ndim, 0), integers(0))
    kept, summed = op.where(is_kept, sizes, one), op.where(is_kept, one, sizes)
    pairs = op.strided_slice(vector(op.stack([kept, summed], 1)), [0], [last])
    y, seconds = reshaped(x, pairs, sizes_of(x, -1)), range(1, last, 2)
    y = op.expand_dims(y, -1)  # Without it, a vector would have no axis to name.
    across, along = (reducer(y, [*seconds, *rest], True) for rest in ([last + 1], [last, last + 1]))
    return reshaped(If(op.take(is_kept, integers(x.ndim - 1), 0), across, along), kept)


def reduce_by_input(
    reducer: Reducer,
    x: Expr,
    axes: Static | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Expr:
    axes = given(axes)
    if axes is None and noop_with_empty_axes:  # The steps before and after it still apply.
        return reducer(op.expand_dims(x, 0), [0], False)
    if axes is None or isinstance(axes, Constant):
        return reducer(x, known(axes, "axes") if axes else None, bool(keepdims))
    result = _reduce_at_run_time(reducer, x, vector(axes))
    return result if keepdims else op.squeeze(result, vector(axes))


def arg_extreme(
    find: Callable[..., Expr],
    x: Expr,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Expr:
    return find(x, axis, bool(keepdims), select_last_index=bool(select_last_index)).astype("int64")


for _name, _reducer in REDUCERS.items():
    converter(_name)(partial(reduce_by_attribute, _reducer))
    converter(_name, since=13 if _name == "ReduceSum" else 18)(partial(reduce_by_input, _reducer))
converter("ArgMax")(partial(arg_extreme, op.argmax))
converter("ArgMin")(partial(arg_extreme, op.argmin))


def scan(
    running: Callable[..., Expr], x: Expr, axis: Static, *, exclusive: int = 0, reverse: int = 0
) -> Expr:
    def along(data: Expr, axis: int) -> Expr:
        if not reverse:
            return running(data, axis, exclusive=bool(exclusive))
        return op.reverse(running(op.reverse(data, axis), axis, exclusive=bool(exclusive)), axis)

    if isinstance(axis, Constant):
        return along(x, single(known(axis, "axis"), "axis"))
    # The axes before it and those after it each merge into one.
    places, sizes = integers(range(x.ndim)), sizes_of(x)
    chosen = op.sum(spread(integers([1]), vector(axis), x.ndim, 0) * places)
    groups = (places < chosen, op.equal(places, chosen), places > chosen)
    merged = (op.prod(op.where(group, sizes, integers(1)), keepdims=True) for group in groups)
    return reshaped(along(reshaped(x, *merged), 1), sizes)


converter("CumSum")(partial(scan, op.cumsum))
converter("CumProd", since=26)(partial(scan, op.cumprod))
