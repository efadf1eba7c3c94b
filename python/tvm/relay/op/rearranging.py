"""Operators that take a shape from another tensor, repack axes, or replace part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import topi
from tvm.relay.expr import Expr, TupleWrapper
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi import bands


@operator(lambda data, like: topi.shape.broadcast_to(data, like.shape), OpPattern.INJECTIVE)
def broadcast_to_like(data: Expr, broadcast_type: Expr) -> Expr:
    """Broadcast to the shape of another tensor."""


@operator(lambda data, like: topi.reduction.collapse_sum(data, like.shape), OpPattern.COMM_REDUCE)
def collapse_sum_like(data: Expr, collapse_type: Expr) -> Expr:
    """Sum over the axes along which another tensor would broadcast to `data`."""


@operator(lambda data, shape: topi.reduction.collapse_sum(data, shape), OpPattern.COMM_REDUCE)
def collapse_sum_to(data: Expr, shape: Sequence[int] | Expr) -> Expr:
    """Sum over the axes along which `shape` would broadcast to `data`."""


@operator(topi.layouts.reshape_like, OpPattern.INJECTIVE)
def reshape_like(
    data: Expr,
    shape_like: Expr,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Expr:
    """Replace a stretch of the shape by one from the shape of another tensor."""


@operator(topi.slicing.slice_like, OpPattern.INJECTIVE)
def slice_like(data: Expr, shape_like: Expr, axes: Sequence[int] | None = None) -> Expr:
    """Cut `axes`, or all that both tensors have, down to the sizes of `shape_like`."""


@operator(topi.layouts.reverse_reshape, OpPattern.INJECTIVE, is_reshape=True)
def contrib_reverse_reshape(data: Expr, newshape: Sequence[int]) -> Expr:
    """`reshape`, with the special sizes read from the right."""


reverse_reshape = contrib_reverse_reshape


@operator(topi.layouts.layout_transform, OpPattern.INJECTIVE)
def layout_transform(data: Expr, src_layout: str, dst_layout: str) -> Expr:
    """Reorder axes by their letters. "NCHW16c" has blocks of 16 channels as its last axis."""


@operator(topi.creation.meshgrid, OpPattern.INJECTIVE, results=lambda given: len(given["data"]))
def meshgrid(data: Sequence[Expr], indexing: str = "ij") -> TupleWrapper:
    """Each vector, repeated along the axes of the others. "xy" swaps the first two axes."""


@operator(bands.strided_set, OpPattern.INJECTIVE)
def strided_set(
    data: Expr,
    v: Expr,
    begin: Sequence[int] | Expr,
    end: Sequence[int] | Expr,
    strides: Sequence[int] | Expr | None = None,
) -> Expr:
    """`data`, with `v` in the place that `strided_slice` would cut out."""


@operator(bands.matrix_set_diag, OpPattern.INJECTIVE)
def matrix_set_diag(
    data: Expr, diagonal: Expr, k: int | Sequence[int] = 0, align: str = "RIGHT_LEFT"
) -> Expr:
    """Replace the diagonal `k`, or a band of them, highest first.

    `align` says at which end of its row a short diagonal lies: above the main one, and below it.
    """


@operator(bands.sequence_mask, OpPattern.INJECTIVE)
def sequence_mask(data: Expr, valid_length: Expr, mask_value: float = 0, axis: int = 0) -> Expr:
    """Blank each sample beyond its length. Of axes 0 and 1, `axis` is time, the other batch."""
