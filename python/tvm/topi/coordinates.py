"""Between dense tensors and lists of coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from tvm.ir.arith import ravel
from tvm.ir.guards import require
from tvm.ir.scalar import INDEX, Size, const
from tvm.te.tensor import Extern, Tensor
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi import elementwise
from tvm.topi.checks import checked_sizes, require_shape, single
from tvm.topi.creation import filled, full
from tvm.topi.indexing import scatter_nd
from tvm.topi.loops import each_candidate
from tvm.topi.shape import broadcast_to, transpose, view


class Nonzero:
    """The coordinates of the first flags that are set, and then zeros."""


def first_nonzero(data: Tensor, count: Size) -> Tensor:
    mask = elementwise.cast(data, "bool")
    (count,) = checked_sizes(single(count, "count"))

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        found = k.local(const(0))
        with ExitStack() as loops:
            row = [loops.enter_context(k.range(size)) for size in data.shape[:-1]]
            start = ravel([*row, 0], data.shape)
            for column, flag in each_candidate(k, inputs[0], start, data.shape[-1]):
                # Writing always and advancing by the flag leaves no branch to mispredict.
                with k.if_((place := k.let(found.value)) < count):
                    for axis, index in enumerate([*row, column]):
                        k.store(out, axis * count + place, index)
                    found.set(place + flag.astype(INDEX))
        with k.range(count, start=k.let(found.value)) as spare:
            for axis in range(data.ndim):
                k.store(out, axis * count + spare, 0)

    if not data.ndim:
        return filled([0, count], 0, INDEX)
    return Extern([data.ndim, count], INDEX, "nonzero", (mask,), write, structure=Nonzero())


def sparse_to_dense(
    sparse_indices: Tensor,
    sparse_values: Tensor,
    default_value: Tensor,
    output_shape: Sequence[Size] | int,
) -> Tensor:
    dense = full(default_value, output_shape, sparse_values.dtype)
    require(sparse_indices.ndim <= 2, "indices with at most two axes", got=sparse_indices)
    count, width = [*sparse_indices.shape, 1, 1][:2]
    require(width == dense.ndim, "a coordinate for each axis of {}", dense, got=sparse_indices)
    if sparse_values.ndim:
        require_shape(sparse_values, [count])
    points = transpose(view(sparse_indices, [count, dense.ndim]))
    return scatter_nd(dense, points, broadcast_to(sparse_values, [count]), "update")
