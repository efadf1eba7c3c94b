"""Operators that combine elements along axes. No `axis` means all; `exclude` means the others."""

from __future__ import annotations

from functools import partial

from tvm import topi
from tvm.relay.expr import Expr
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi.checks import Axes


@operator(partial(topi.reduction.reduce, "add"), OpPattern.COMM_REDUCE)
def sum(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """The sum."""


@operator(partial(topi.reduction.reduce, "mul"), OpPattern.COMM_REDUCE)
def prod(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """The product."""


@operator(partial(topi.reduction.reduce, "max"), OpPattern.COMM_REDUCE)
def max(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """The maximum, which is NaN if any element is."""


@operator(partial(topi.reduction.reduce, "min"), OpPattern.COMM_REDUCE)
def min(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """The minimum, which is NaN if any element is."""


@operator(partial(topi.reduction.reduce, "and"), OpPattern.COMM_REDUCE)
def all(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """Whether every element is true."""


@operator(partial(topi.reduction.reduce, "or"), OpPattern.COMM_REDUCE)
def any(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """Whether some element is true."""


@operator(topi.reduction.mean, OpPattern.COMM_REDUCE)
def mean(
    data: Expr, axis: Axes | None = None, keepdims: bool = False, exclude: bool = False
) -> Expr:
    """The average."""


@operator(topi.reduction.variance, OpPattern.COMM_REDUCE)
def variance(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Expr:
    """The average squared distance from the mean."""


@operator(partial(topi.reduction.arg_extreme, "max"), OpPattern.COMM_REDUCE)
def argmax(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Expr:
    """The position of the maximum, as int32."""


@operator(partial(topi.reduction.arg_extreme, "min"), OpPattern.COMM_REDUCE)
def argmin(
    data: Expr,
    axis: Axes | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    select_last_index: bool = False,
) -> Expr:
    """The position of the minimum, as int32."""


@operator(partial(topi.reduction.scan, "add"), OpPattern.OPAQUE)
def cumsum(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Expr:
    """Running sums along an axis, or over the flattened tensor."""


@operator(partial(topi.reduction.scan, "mul"), OpPattern.OPAQUE)
def cumprod(
    data: Expr, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None
) -> Expr:
    """Running products along an axis, or over the flattened tensor."""
