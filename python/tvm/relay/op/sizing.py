"""Shapes as tensors, for composites and importers that have to work with unknown sizes."""

from __future__ import annotations

from tvm.relay.expr import Expr, const
from tvm.relay.op.creation import shape_of
from tvm.relay.op.shape import concatenate, reshape, strided_slice


def sizes_of(data: Expr, start: int = 0, stop: int | None = None) -> Expr:
    """data.shape[start:stop] as a tensor."""
    shape = data.shape[start:stop]
    if all(isinstance(size, int) for size in shape):
        return const(list(shape), "int64")
    end = data.ndim if stop is None else stop
    return strided_slice(shape_of(data, "int64"), [start], [end])


def reshaped(data: Expr, *sizes: Expr) -> Expr:
    """`data` in the shape that the vectors `sizes` spell together."""
    return reshape(data, concatenate(sizes, 0), allowzero=True)
