"""Statistics that are no operators of their own, but a few calls of reductions."""

from __future__ import annotations

from tvm.relay.expr import Expr, Tuple, TupleWrapper, const
from tvm.relay.op import reduction
from tvm.relay.op.creation import ndarray_size, zeros_like
from tvm.relay.op.elementwise import BUILDERS, cast_like, where
from tvm.relay.op.rearranging import reshape_like
from tvm.topi.checks import Axes


def variance(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Expr | None = None,
) -> Expr:
    """The average squared distance from the mean, or from `with_mean`."""
    if with_mean is None:
        return reduction.variance(data, axis, keepdims, exclude, unbiased)
    gap = data - reshape_like(with_mean, reduction.mean(data, axis, True, exclude))
    total = reduction.sum(gap * gap, axis, keepdims, exclude)
    count = ndarray_size(data, "int64") / ndarray_size(total, "int64")
    return total / cast_like(count - const(int(unbiased), "int64"), total)


def std(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Expr:
    """The standard deviation."""
    return BUILDERS["sqrt"](variance(data, axis, keepdims, exclude, unbiased))


def mean_variance(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> TupleWrapper:
    given = data, axis, keepdims, exclude
    return TupleWrapper(Tuple([reduction.mean(*given), variance(*given, unbiased)]), 2)


def mean_std(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> TupleWrapper:
    given = data, axis, keepdims, exclude
    return TupleWrapper(Tuple([reduction.mean(*given), std(*given)]), 2)


def logsumexp(data: Expr, axis: Axes | None = None, keepdims: bool = False) -> Expr:
    """log(sum(exp(data))), without overflow."""
    peak = reduction.max(data, axis, True)
    shift = where(BUILDERS["isfinite"](peak), peak, zeros_like(peak))
    total = reduction.sum(BUILDERS["exp"](data - shift), axis, True)
    result = BUILDERS["log"](total) + shift
    return result if keepdims else reduction.sum(result, axis)
