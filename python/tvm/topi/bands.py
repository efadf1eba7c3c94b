"""Operators that keep a tensor's shape, and replace a part of it that attributes describe."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, all_of, cast, if_then_else, maximum, minimum, select
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    as_list,
    normalize_axis,
    replaced,
    require_choice,
    require_same_dtype,
    require_shape,
)
from tvm.topi.slicing import slice_box
from tvm.topi.window import within


def strided_set(
    data: Tensor,
    v: Tensor,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None,
) -> Tensor:
    require_same_dtype(data, v)
    shape, starts, steps = slice_box(data, begin, end, strides)
    require_shape(v, shape)

    def element(*i: Size) -> PrimExpr:
        pairs = [(index - start, step) for index, start, step in zip(i, starts, steps, strict=True)]
        point = [gap // step for gap, step in pairs]
        is_set = all_of(within(point, v.shape), *(gap % step == 0 for gap, step in pairs))
        return if_then_else(is_set, v[point], data[i])

    return compute(data.shape, element, "strided_set")


def matrix_set_diag(data: Tensor, diagonal: Tensor, k: int | Sequence[int], align: str) -> Tensor:
    require_choice("align", align, "RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
    require(data.ndim >= 2, "matrices", got=data)
    require_same_dtype(data, diagonal)
    *batch, rows, columns = data.shape
    require(len(as_list(k)) in (1, 2), "one diagonal, or the lowest and the highest", got=k)
    low, high = as_list(k)[0], as_list(k)[-1]
    require(low <= high and (-rows < low) & (high < columns), "diagonals of {}", data, got=k)
    longest = minimum(rows + min(high, 0), columns - max(low, 0))
    require_shape(diagonal, [*batch, *[high - low + 1] * (low < high), longest])

    def element(*i: Size) -> PrimExpr:
        offset = i[-1] - i[-2]
        slack = longest - minimum(columns - maximum(offset, 0), rows + minimum(offset, 0))
        above, below = (slack if side == "RIGHT" else 0 for side in align.split("_"))
        position = minimum(i[-2], i[-1]) + select(offset >= 0, above, below)
        value = diagonal[[*i[:-2], *[high - offset] * (low < high), position]]
        return if_then_else((low <= offset) & (offset <= high), value, data[i])

    return compute(data.shape, element, "matrix_set_diag")


def sequence_mask(data: Tensor, valid_length: Tensor, mask_value: float, axis: int) -> Tensor:
    require(axis in (0, 1), "time on axis 0 or 1", got=axis)
    require(data.ndim >= 2, "axes for time and for the batch", got=data)
    require_shape(valid_length, [data.shape[1 - axis]])
    blank = cast(mask_value, data.dtype)
    return compute(
        data.shape, lambda *i: select(i[axis] < valid_length[i[1 - axis]], data[i], blank), "mask"
    )


def fifo_buffer(data: Tensor, buffer: Tensor, axis: int) -> Tensor:
    require_same_dtype(data, buffer)
    axis = normalize_axis(axis, data.ndim)
    require(buffer.ndim == data.ndim, "equal ranks", got=[data, buffer])
    require_shape(buffer, replaced(data.shape, axis, buffer.shape[axis]))
    kept = buffer.shape[axis] - data.shape[axis]
    require(kept >= 0, "no more new elements than {} holds", buffer, got=data)

    def element(*i: Size) -> PrimExpr:
        older = buffer[replaced(i, axis, i[axis] + data.shape[axis])]
        return if_then_else(i[axis] < kept, older, data[replaced(i, axis, i[axis] - kept)])

    return compute(buffer.shape, element, "fifo_buffer")
