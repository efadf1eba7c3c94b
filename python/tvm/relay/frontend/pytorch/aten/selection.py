"""Converters that sort, search, or choose elements by their values."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tvm.error import ShapeError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.pytorch.aten.shape import select
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import Size, apply, as_expr, check, number
from tvm.relay.frontend.pytorch.operands import (
    Operand,
    axis_of,
    expanded,
    filled,
    flat,
    positions,
    promoted,
    reshaped,
    size,
    sizes,
    sliced,
    vector,
)
from tvm.relay.frontend.pytorch.registry import converter


@converter("sort.default", "sort.stable")
def sort(x: Expr, dim: int = -1, descending: bool = False, *, stable: Any = None) -> list[Expr]:
    if not x.ndim:
        return [x, as_expr(0)]
    order = op.argsort(x, dim, not descending, "int64")
    return [op.gather(x, dim, order), order]


@converter("topk")
def topk(x: Expr, k: Size, dim: int, largest: bool, is_sorted: bool) -> list[Expr]:
    if not x.ndim:
        return [x, as_expr(0)]
    order = refined(op.argtopk(x, as_expr(k), dim, is_ascend=not largest))
    return [op.gather(x, dim, order), order]


def _ranked(x: Expr, rank: Expr, dim: int, keepdim: bool) -> list[Expr]:
    """The element at `rank` of each sorted row, and its position."""
    picked = [op.gather(each, dim, rank) for each in sort(x, dim)]
    return picked if keepdim else [op.squeeze(each, [dim]) for each in picked]


@converter("kthvalue")
def kth_value(x: Expr, k: Size, dim: int, keepdim: bool) -> list[Expr]:
    if not x.ndim:
        return sort(x)
    check((k >= 1) & (k <= size(x, dim)), ShapeError("a k within the axis", str(k)))
    picked = [select(each, dim, k - 1) for each in sort(x, dim)]
    return [op.expand_dims(each, axis_of(x, dim)) for each in picked] if keepdim else picked


def _median(skips_nan: bool, x: Expr, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two in the middle. NaN sorts last."""
    if dim is None:
        return _median(skips_nan, flat(x), 0)[0]
    if not x.ndim:
        return sort(x)
    numbers = op.sum(op.equal(x, x).astype("int64"), dim, True)
    middle = op.maximum(numbers - as_expr(1), as_expr(0)) / as_expr(2)
    rank = middle if skips_nan else op.where(numbers < as_expr(size(x, dim)), numbers, middle)
    return _ranked(x, rank, dim, keepdim)


converter("median")(partial(_median, False))
converter("nanmedian")(partial(_median, True))


@converter("searchsorted")
def searchsorted(
    sequence: Expr,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Expr | None = None,
) -> Expr:
    sequence = sequence if sorter is None else op.gather(sequence, -1, sorter)
    dtype = "int32" if out_int32 else "int64"
    sequence, values = promoted(sequence, values)
    return op.searchsorted(sequence, values, right or side == "right", dtype)


@converter("bucketize")
def bucketize(values: Operand, bounds: Expr, *, out_int32: bool, right: bool) -> Expr:
    return searchsorted(bounds, values, out_int32=out_int32, right=right)


@converter("nonzero")
def nonzero(x: Expr) -> Expr:
    if not x.ndim:
        return sliced(nonzero(flat(x)), 1, 0, 0)
    return op.transpose(op.nonzero(x))


@converter("masked_select")
def masked_select(x: Expr, mask: Expr) -> Expr:
    shape = sizes(refined(op.where(mask, x, x)))
    places = op.squeeze(op.nonzero(flat(expanded(mask, shape))), [0])
    return op.take(flat(expanded(x, shape)), places, 0)


def _unique(x: Expr, dim: int | None, wants_inverse: bool, wants_counts: bool) -> list[Expr]:
    """On the CPU, PyTorch always sorts. No NaN equals another."""
    data, axis = (flat(x), 0) if dim is None else (x, axis_of(x, dim))
    rows = moved(data, axis, 0)
    rows = reshaped(rows, [size(rows, 0), math.prod(sizes(rows)[1:])])
    if is_float(x.dtype):
        has_nan = op.any(op.isnan(rows), 1, True)
        marks = op.where(has_nan, op.expand_dims(positions(size(rows, 0)), 1), as_expr(0))
        rows = op.concatenate([rows.astype("float64"), marks.astype("float64")], 1)
    table = op.group_rows(rows)
    firsts, groups, counts = (select(table, 0, n) for n in range(3))
    found, nothing = number(op.sum((counts > as_expr(0)).astype("int64"))), vector([])
    return [
        op.take(data, sliced(firsts, 0, 0, found), axis),
        (reshaped(groups, sizes(x)) if dim is None else groups) if wants_inverse else nothing,
        sliced(counts, 0, 0, found) if wants_counts else nothing,
    ]


@converter("_unique2")
def unique(x: Expr, is_sorted: bool, wants_inverse: bool, wants_counts: bool) -> list[Expr]:
    return _unique(x, None, wants_inverse, wants_counts)


@converter("unique_dim")
def unique_along(x: Expr, dim: int, is_sorted: bool, *wanted: bool) -> list[Expr]:
    return _unique(x, dim, True, True)


@converter("bincount")
def bincount(x: Expr, weights: Expr | None, shortest: Size) -> Expr:
    x = as_expr(x, "int64")
    check(number(op.all(x >= as_expr(0))), ShapeError("values of 0 or more", "negative ones"))
    length = apply("maximum", number(op.max(op.nn.pad(x, [(1, 0)], -1))) + 1, shortest)
    if weights is None:
        weights = filled(sizes(x), 1, "int64")
    elif weights.dtype != "float32":
        weights = as_expr(weights, "float64")
    return op.scatter_elements(filled([length], 0, weights.dtype), x, weights, 0, "add")
