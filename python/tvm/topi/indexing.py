"""Operators that read or write at positions given by another tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import attrs

from tvm.error import DTypeError
from tvm.ir.arith import product, ravel
from tvm.ir.guards import require
from tvm.ir.intrinsics import checked
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    PrimExpr,
    Size,
    binary,
    if_then_else,
    is_float,
    itemsize,
    maximum,
    minimum,
    select,
)
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi.checks import (
    checked_sizes,
    normalize_axes,
    normalize_axis,
    replaced,
    require_choice,
    require_integer,
    require_rank,
    require_same_dtype,
    require_shape,
    single,
)
from tvm.topi.creation import filled
from tvm.topi.elementwise import apply, cast
from tvm.topi.shape import view


@attrs.frozen
class Scattering:
    """Each point of a box moves `run` consecutive updates to one of the result's `slots`.

    `slot` says which, from the tensor of indices and the point.
    """

    points: Sequence[Size]
    slots: Size
    run: Size
    slot: Callable[[Buffer, Sequence[Size]], Size]
    mode: str


def safe_position(index: PrimExpr, size: Size, mode: str = "raise") -> PrimExpr:
    """A position that is always safe to use. In "raise" mode, negatives count from the end."""
    index = index.astype(INDEX)
    if mode == "wrap":
        return index % size
    if mode != "raise":
        return maximum(minimum(index, size - 1), 0)
    wrapped = select(index < 0, index + size, index)
    valid = (wrapped >= 0) & (wrapped < size)
    return checked(
        select(valid, wrapped, 0), valid, "an index within a size of {0}", "{1}", size, index
    )


def _require_indexable(data: Tensor, indices: Tensor, size: Size) -> None:
    require_integer(indices)
    require((size > 0) | (product(indices.shape) == 0), "elements to index", got=data)


def take(data: Tensor, indices: Tensor, axis: int | None, batch_dims: int, mode: str) -> Tensor:
    require_choice("mode", mode, "clip", "wrap", "fast", "raise")
    if axis is None:
        data, axis = view(data, [product(data.shape)]), 0
    axis = normalize_axis(axis, data.ndim)
    size, batch = data.shape[axis], batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    require(
        0 <= batch <= min(axis, indices.ndim), "batch axes before axis {}", axis, got=batch_dims
    )
    require_shape(indices, [*data.shape[:batch], *indices.shape[batch:]])
    _require_indexable(data, indices, size)
    stop = axis + indices.ndim - batch

    def element(*i: Size) -> PrimExpr:
        return data[
            [*i[:axis], safe_position(indices[i[:batch] + i[axis:stop]], size, mode), *i[stop:]]
        ]

    return compute(replaced(data.shape, axis, *indices.shape[batch:]), element, "take")


def _require_elementwise(data: Tensor, indices: Tensor, axis: int) -> None:
    require_rank(indices, data.ndim)
    _require_indexable(data, indices, data.shape[axis])
    for mine, theirs in zip(replaced(indices.shape, axis), replaced(data.shape, axis), strict=True):
        require(
            mine <= theirs, "indices no larger than {}, except on axis {}", data, axis, got=indices
        )


def gather(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    _require_elementwise(data, indices, axis)
    size = data.shape[axis]
    return compute(
        indices.shape, lambda *i: data[replaced(i, axis, safe_position(indices[i], size))], "gather"
    )


def _coordinate_count(data: Tensor, indices: Tensor, batch_dims: int = 0) -> int:
    count = indices.shape[0] if indices.ndim else None
    fits = isinstance(count, int) and count + batch_dims <= data.ndim
    require(fits, "coordinates into {} along a first axis of fixed size", data, got=indices)
    assert isinstance(count, int)
    _require_indexable(data, indices, product(data.shape[batch_dims : batch_dims + count]))
    return count


def gather_nd(
    data: Tensor, indices: Tensor, batch_dims: int, index_rank: int | None = None
) -> Tensor:
    count, rank = _coordinate_count(data, indices, batch_dims), indices.ndim - 1
    require_shape(indices, [count, *data.shape[:batch_dims], *indices.shape[1 + batch_dims :]])

    def element(*i: Size) -> PrimExpr:
        point = [
            safe_position(indices[n, *i[:rank]], data.shape[batch_dims + n]) for n in range(count)
        ]
        return data[[*i[:batch_dims], *point, *i[rank:]]]

    return compute([*indices.shape[1:], *data.shape[batch_dims + count :]], element, "gather_nd")


def _scatter(data: Tensor, indices: Tensor, updates: Tensor, moves: Scattering) -> Tensor:
    """Updates apply in order, so the last of several to one place wins."""
    require_choice("mode", mode := moves.mode, "update", "add", "mul", "min", "max", "mean")
    require_same_dtype(data, updates)
    if mode == "mean":
        if data.dtype == "bool":
            raise DTypeError("numbers to average", data.dtype)
        wide = "float64" if is_float(data.dtype) else "uint64" if data.dtype == "uint64" else INDEX
        sums = attrs.evolve(moves, mode="add")
        totals = _scatter(cast(data, wide), indices, cast(updates, wide), sums)
        ones = (filled(each.shape, 1, wide) for each in (data, updates))
        counts = _scatter(next(ones), indices, next(ones), sums)
        divide = partial(binary, "div" if is_float(wide) else "floordiv")
        return cast(apply(divide, totals, counts), data.dtype)

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        old, where, new = inputs
        k.call(
            "memcpy", out.data, old.data, product(data.shape) * itemsize(data.dtype), result=HANDLE
        )
        with ExitStack() as loops:
            point = [loops.enter_context(k.range(size)) for size in moves.points]
            slot = k.let(moves.slot(where, point))
            with k.range(moves.run) as i:
                place, value = slot * moves.run + i, new[ravel(point, moves.points) * moves.run + i]
                k.store(out, place, value if mode == "update" else binary(mode, out[place], value))

    inputs = data, indices, updates
    return Extern(data.shape, data.dtype, "scatter", inputs, write, structure=moves)


def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, mode: str) -> Tensor:
    count = _coordinate_count(data, indices)
    require_shape(updates, [*indices.shape[1:], *data.shape[count:]])
    points, sizes, run = product(indices.shape[1:]), data.shape[:count], product(data.shape[count:])

    def slot(where: Buffer, i: Sequence[Size]) -> Size:
        return ravel(
            [safe_position(where[n * points + i[0]], size) for n, size in enumerate(sizes)], sizes
        )

    return _scatter(data, indices, updates, Scattering([points], product(sizes), run, slot, mode))


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    _require_elementwise(data, indices, axis)
    require_shape(updates, indices.shape)

    def slot(where: Buffer, i: Sequence[Size]) -> Size:
        return ravel(replaced(i, axis, safe_position(where[i], data.shape[axis])), data.shape)

    moves = Scattering(indices.shape, product(data.shape), 1, slot, reduction)
    return _scatter(data, indices, updates, moves)


def bounded(value: PrimExpr, most: Size, noun: str) -> PrimExpr:
    """`value`, which has to lie from 0 to `most`."""
    value = value.astype(INDEX)
    fits = (value >= 0) & (value <= most)
    return checked(select(fits, value, 0), fits, noun + " from 0 to {0}", "{1}", most, value)


def overwrite(data: Tensor, update: Tensor, starts: Tensor, axis: int, wraps: bool) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    require(axis > 0, "an axis after the batch", got=axis)
    require_same_dtype(data, update)
    require_integer(starts)
    require_rank(update, data.ndim)
    size, length = data.shape[axis], update.shape[axis]
    require_shape(update, replaced(data.shape, axis, length))
    require_shape(starts, data.shape[:1])
    require(length <= size, "an update no longer than {}", data, got=update)

    def element(*i: Size) -> PrimExpr:
        start = starts[i[0]].astype(INDEX)
        if wraps:
            offset = (i[axis] - start % size) % size
        else:
            offset = i[axis] - bounded(start, size - length, "a start")
        is_new = (offset >= 0) & (offset < length)
        return if_then_else(is_new, update[replaced(i, axis, offset)], data[i])

    return compute(data.shape, element, "overwrite")


def reverse_sequence(data: Tensor, seq_lengths: Tensor, seq_axis: int, batch_axis: int) -> Tensor:
    time, batch = normalize_axes([seq_axis, batch_axis], data.ndim)
    require_integer(seq_lengths)
    require_shape(seq_lengths, [data.shape[batch]])

    def element(*i: Size) -> PrimExpr:
        length = bounded(seq_lengths[i[batch]], data.shape[time], "a sequence length")
        return data[replaced(i, time, select(i[time] < length, length - 1 - i[time], i[time]))]

    return compute(data.shape, element, "reverse_sequence")


def one_hot(
    indices: Tensor, on_value: Tensor, off_value: Tensor, depth: Size, axis: int, dtype: str
) -> Tensor:
    require_rank(on_value, 0)
    require_rank(off_value, 0)
    axis = normalize_axis(axis, indices.ndim + 1)
    (depth,) = checked_sizes(single(depth, "depth"), "depths")

    def element(*i: Size) -> PrimExpr:
        is_on = indices[replaced(i, axis)].astype(INDEX) == i[axis]
        return select(is_on, on_value[()], off_value[()]).astype(dtype)

    return compute([*indices.shape[:axis], depth, *indices.shape[axis:]], element, "one_hot")


def trilu(data: Tensor, k: Tensor, upper: bool) -> Tensor:
    require(data.ndim >= 2, "at least two axes", got=data)
    require(product(k.shape) == 1, "one diagonal", got=k)
    diagonal = k[[0] * k.ndim].astype(INDEX)

    def element(*i: Size) -> PrimExpr:
        return select(i[-1] - i[-2] >= diagonal if upper else i[-1] - i[-2] <= diagonal, data[i], 0)

    return compute(data.shape, element, "trilu")
