"""Operators between dense tensors and lists of coordinates."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import topi
from tvm.relay.expr import Expr
from tvm.relay.op import reduction
from tvm.relay.op.registry import numbers_as_constants, operator
from tvm.relay.op.shape import transpose


@operator(topi.coordinates.first_nonzero)
def first_nonzero(data: Expr, count: int | Expr) -> Expr:
    """The int64 coordinates of the first `count` elements other than 0, as columns; then zeros."""


@operator()
def nonzero(data: Expr) -> Expr:
    """The int64 coordinates of the elements other than 0, as columns."""
    return first_nonzero(data, reduction.sum(data.astype("bool").astype("int64")))


@operator()
def argwhere(condition: Expr) -> Expr:
    """The int32 coordinates of the elements other than 0, as rows."""
    return transpose(nonzero(condition)).astype("int32")


@operator(topi.coordinates.sparse_to_dense, normalize=numbers_as_constants("default_value"))
def sparse_to_dense(
    sparse_indices: Expr,
    output_shape: Sequence[int] | Expr,
    sparse_values: Expr,
    default_value: Expr | float = 0,
) -> Expr:
    """`sparse_values` at the coordinates in the rows of `sparse_indices`, the default elsewhere."""
