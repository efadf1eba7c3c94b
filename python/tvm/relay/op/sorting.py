"""Sorting, selection and search. Sorts are stable, and NaN counts as larger than any number."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvm import topi
from tvm.relay.expr import Expr, const
from tvm.relay.op import reduction
from tvm.relay.op.indexing import gather, take
from tvm.relay.op.registry import operator
from tvm.relay.op.shape import expand_dims
from tvm.topi.checks import require_choice, require_rank


@operator(topi.sorting.sort)
def sort(data: Expr, axis: int = -1, is_ascend: bool | int = 1) -> Expr:
    """The elements in order along an axis."""


@operator(topi.sorting.argsort)
def argsort(data: Expr, axis: int = -1, is_ascend: bool | int = 1, dtype: str = "int32") -> Expr:
    """The positions that would sort an axis."""


@operator(topi.sorting.argtopk)
def argtopk(
    data: Expr, k: int | Expr, axis: int = -1, is_ascend: bool = False, allowzero: bool = True
) -> Expr:
    """The first `k` of `argsort`, as int64. Without `allowzero`, a `k` below 1 means all."""


@operator(results=lambda given: 2 * (given["ret_type"] == "both"))
def topk(
    data: Expr,
    k: int | Expr = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Any:
    """The "values" or "indices" of the `k` largest elements, or "both". A `k` below 1 means all."""
    require_choice("ret_type", ret_type, "both", "values", "indices")
    order = argtopk(data, k, axis, is_ascend, allowzero=False)
    values, indices = gather(data, axis, order), order.astype(dtype)
    return {"values": values, "indices": indices, "both": [values, indices]}[ret_type]


@operator(topi.sorting.searchsorted)
def searchsorted(
    sorted_sequence: Expr, values: Expr, right: bool = False, dtype: str = "int32"
) -> Expr:
    """Where to insert each value in a rising sequence: a lone one, or one for each row."""


@operator(topi.sorting.group_rows)
def group_rows(data: Expr, is_sorted: bool = True) -> Expr:
    """Three int64 rows: each group's first row, each row's group, and each group's size.

    Equal rows of a matrix form a group. Groups are numbered in sorted order, or else as they
    first occur, and zeros follow the last.
    """


def _unique_results(given: Mapping[str, Any]) -> int:
    return 4 + bool(given["return_counts"])


@operator(results=_unique_results)
def unique(data: Expr, is_sorted: bool = True, return_counts: bool = False) -> Any:
    """A vector's distinct values, where each first is, which each element is, and their number.

    With `return_counts`, also how often each occurs. All but the number are as long as `data`.
    """
    require_rank(data, 1)
    table = group_rows(expand_dims(data, 1), is_sorted).astype("int32")
    firsts, groups, counts = (take(table, const(n), 0) for n in range(3))
    number = reduction.sum((counts > const(0)).astype("int32"), keepdims=True)
    return [take(data, firsts, 0), firsts, groups, number, counts][: 4 + bool(return_counts)]
