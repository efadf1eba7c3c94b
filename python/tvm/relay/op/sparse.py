"""Operators on positions: lists of coordinates, permutations and segments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm.ir.guards import require
from tvm.relay.expr import Expr, const
from tvm.relay.op import reduction
from tvm.relay.op.coordinates import nonzero
from tvm.relay.op.creation import (
    arange,
    full_like,
    ndarray_size,
    ones_like,
    shape_of,
    zeros,
    zeros_like,
)
from tvm.relay.op.elementwise import BUILDERS, cast_like, where
from tvm.relay.op.indexing import gather_nd, scatter_elements, scatter_nd, take
from tvm.relay.op.registry import fields_of, operator
from tvm.relay.op.shape import (
    concatenate,
    expand_dims,
    reshape,
    reverse,
    stack,
    strided_slice,
    transpose,
)
from tvm.relay.op.sorting import argsort
from tvm.topi.checks import require_integer, require_rank

__all__ = [
    "adv_index",
    "invert_permutation",
    "segment_sum",
    "sparse_fill_empty_rows",
    "sparse_reshape",
    "unravel_index",
]


def positions(vector: Expr) -> Expr:
    """0, 1, ... for as many elements as `vector` has, in its type."""
    return arange(ndarray_size(vector, "int64"), dtype="int64").astype(vector.dtype)


def _strides(shape: Expr) -> Expr:
    return reverse(reduction.cumprod(reverse(shape, 0), 0, exclusive=True), 0)


@operator()
def adv_index(inputs: Sequence[Expr]) -> Expr:
    """NumPy's `inputs[0][inputs[1], inputs[2], ...]`, with the indices broadcast."""
    given = fields_of(inputs)
    require(len(given) > 1, "a tensor and at least one index", got=f"{len(given)} inputs")
    data, *indices = given
    for index in indices:
        require_integer(index)
    wide = [index.astype("int64") for index in indices]
    if len(wide) == 1:
        return take(data, wide[0], 0, mode="raise")
    grid = functools.reduce(BUILDERS["add"], map(zeros_like, wide))
    return gather_nd(data, stack([index + grid for index in wide], 0))


@operator()
def invert_permutation(data: Expr) -> Expr:
    """out[data[i]] = i."""
    require_rank(data, 1)
    return scatter_elements(zeros_like(data), data, positions(data))


@operator()
def unravel_index(indices: Expr, shape: Expr) -> Expr:
    """The coordinates of row-major positions, along a new first axis."""
    require_rank(shape, 1)
    sizes, flat = shape.astype("int64"), indices.astype("int64")
    steps, limits = (expand_dims(x, 1, indices.ndim) for x in (_strides(sizes), sizes))
    points = BUILDERS["floor_mod"](BUILDERS["floor_divide"](flat, steps), limits)
    return points.astype(indices.dtype)


@operator(results=lambda _: 2)
def sparse_reshape(sparse_indices: Expr, prev_shape: Expr, new_shape: Expr) -> Any:
    """The same rows of coordinates in `new_shape`, and that shape with its -1 worked out."""
    require_rank(sparse_indices, 2)
    # The dense tensor may have more elements than the type of a coordinate can count.
    points, old, new = (x.astype("int64") for x in (sparse_indices, prev_shape, new_shape))
    is_open, one = new < zeros_like(new), ones_like(new)
    sizes = where(is_open, reduction.prod(old) / reduction.prod(where(is_open, one, new)), new)
    moved = transpose(unravel_index(reduction.sum(points * _strides(old), 1), sizes))
    return [cast_like(moved, sparse_indices), cast_like(sizes, new_shape)]


@operator(results=lambda _: 3)
def sparse_fill_empty_rows(
    sparse_indices: Expr, sparse_values: Expr, dense_shape: Expr, default_value: Expr
) -> Any:
    """Give each empty row a first entry. Returns coordinates, values, and which were empty."""
    require_rank(sparse_indices, 2)
    given = sparse_indices.astype("int64")
    rows = take(given, const(0), 1)
    counts = zeros(take(dense_shape, const([0])), "int64")
    is_empty = scatter_elements(counts, rows, ones_like(rows)) < const(1, "int64")
    empty = take(nonzero(is_empty), const(0), 0)
    is_first = (positions(dense_shape.astype("int64")) < const(1, "int64")).astype("int64")
    coordinates = concatenate([given, expand_dims(empty, 1) * is_first], 0)
    filler = full_like(cast_like(empty, sparse_values), reshape(default_value, []))
    order = argsort(concatenate([rows, empty], 0), dtype="int64")
    return [
        take(coordinates, order, 0),
        take(concatenate([sparse_values, filler], 0), order, 0),
        is_empty,
    ]


def segment_sum(data: Expr, segment_ids: Expr, num_segments: int | Expr | None = None) -> Expr:
    """Add up the rows of `data` that have the same number in `segment_ids`."""
    if num_segments is None:
        highest = reduction.max(segment_ids.astype("int64") + const(1, "int64"))
        num_segments = BUILDERS["maximum"](highest, const(0, "int64"))
    count = num_segments if isinstance(num_segments, Expr) else const(num_segments, "int64")
    rest = strided_slice(shape_of(data, "int64"), [1], [data.ndim])
    shape = concatenate([reshape(count.astype("int64"), [1]), rest], 0)
    return scatter_nd(zeros(shape, data.dtype), expand_dims(segment_ids, 0), data, "add")
