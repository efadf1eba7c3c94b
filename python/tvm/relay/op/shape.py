"""Operators that rearrange, repeat or cut out elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tvm import topi
from tvm.relay.expr import Expr, TupleWrapper
from tvm.relay.op.registry import OpPattern, operator


@operator(topi.shape.reshape, OpPattern.INJECTIVE, is_reshape=True)
def reshape(data: Expr, newshape: Sequence[Any] | int | Expr, allowzero: bool = False) -> Expr:
    """A size of -1 is inferred, 0 copies one, -2 the rest, -3 joins two and -4 splits one."""


@operator(topi.shape.squeeze, OpPattern.INJECTIVE, is_reshape=True)
def squeeze(data: Expr, axis: Sequence[int] | int | Expr | None = None) -> Expr:
    """Drop axes of size 1: (1, 3, 1) with axis=[0] becomes (3, 1)."""


@operator(topi.shape.expand_dims, OpPattern.INJECTIVE, is_reshape=True)
def expand_dims(data: Expr, axis: int | Expr, num_newaxis: int = 1) -> Expr:
    """Insert axes of size 1, side by side."""


@operator(topi.shape.unsqueeze, OpPattern.INJECTIVE, is_reshape=True)
def unsqueeze(data: Expr, axes: Sequence[int] | Expr) -> Expr:
    """Insert axes of size 1 that become `axes` of the result: the inverse of `squeeze`."""


@operator(topi.shape.transpose, OpPattern.INJECTIVE)
def transpose(data: Expr, axes: Sequence[int] | None = None) -> Expr:
    """Permute the axes; by default, reverse them."""


@operator(topi.shape.broadcast_to, OpPattern.BROADCAST)
def broadcast_to(data: Expr, shape: Sequence[Any] | Expr) -> Expr:
    """Repeat along axes of size 1, and along new leading axes."""


@operator(topi.shape.concatenate, OpPattern.OUT_ELEMWISE_FUSABLE)
def concatenate(data: Sequence[Expr], axis: int) -> Expr:
    """Join along an existing axis."""


@operator(topi.shape.stack, OpPattern.OUT_ELEMWISE_FUSABLE)
def stack(data: Sequence[Expr], axis: int) -> Expr:
    """Join along a new axis."""


@operator(topi.shape.tile, OpPattern.INJECTIVE)
def tile(data: Expr, reps: Sequence[int] | Expr) -> Expr:
    """Repeat the whole tensor along each axis."""


@operator(topi.shape.repeat, OpPattern.INJECTIVE)
def repeat(data: Expr, repeats: int, axis: int) -> Expr:
    """Repeat each element along an axis."""


@operator(topi.shape.reverse, OpPattern.INJECTIVE)
def reverse(data: Expr, axis: int) -> Expr:
    """Reverse the order along an axis."""


@operator(topi.slicing.strided_slice, OpPattern.INJECTIVE)
def strided_slice(
    data: Expr,
    begin: Sequence[int] | Expr,
    end: Sequence[int] | Expr,
    strides: Sequence[int] | Expr | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Expr:
    """Slice as Python does. With `slice_mode="size"`, `end` holds lengths."""


def _pieces(attrs: Mapping[str, Any]) -> int:
    cuts = attrs["indices_or_sections"]
    return cuts if isinstance(cuts, int) else len(cuts) + 1


@operator(topi.slicing.split, OpPattern.INJECTIVE, results=_pieces)
def split(data: Expr, indices_or_sections: int | Sequence[int], axis: int = 0) -> TupleWrapper:
    """Cut into a number of equal parts, or at the given positions."""


@operator(topi.slicing.split_part, OpPattern.INJECTIVE)
def split_part(data: Expr, sizes: Sequence[int] | Expr, axis: int, index: int) -> Expr:
    """One of the parts that an axis falls into, given the sizes of them all."""
