"""Sorting, selection and search. Sorts are stable, and NaN counts as larger than any number."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.ir.arith import ceil_div, product, same, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import reduce_lanes
from tvm.ir.scalar import (
    INDEX,
    Size,
    as_expr,
    const,
    if_then_else,
    maximum,
    minimum,
    select,
)
from tvm.runtime.dtype import dtype_name
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi.checks import (
    checked_sizes,
    normalize_axis,
    replaced,
    require_rank,
    require_same_dtype,
    require_shape,
    single,
)
from tvm.topi.loops import each_row
from tvm.topi.radix import Sorter, key_type, sort_key
from tvm.topi.shape import transpose

LANES = 16
SEARCHES = 8  # At once, so that their cache misses overlap.


@attrs.frozen
class Ordering:
    """For each row, the positions of its first elements in order."""

    is_ascend: bool


@attrs.frozen
class Grouping:
    """The table of `group_rows`."""

    is_sorted: bool


def _select(k: Builder, row: Buffer, count: Size, is_ascend: bool) -> Sorter:
    """Leave the first `count` elements in order, which is at least one, in a sorter.

    Elements gather until the sorter is full, and then it is cut back to the best `count`. The
    worst of those is a bar that most of the rest fail, a vector at a time.
    """
    (length,) = row.shape
    sorter = Sorter.allocate(k, row.dtype, simplify(minimum(2 * count + 4, length)))
    with k.range(sorter.capacity) as i:
        sorter.put(i, sort_key(row[i], is_ascend), i)
    if same(sorter.capacity, length):
        sorter.sort(length)
        return sorter
    held, seen = (k.local(as_expr(sorter.capacity)) for _ in range(2))
    with k.while_(held.value > 0):
        sorter.sort(k.let(held.value))
        bar = k.let(sorter.key(count - 1))
        held.set(count)
        some_pass = reduce_lanes("or", sort_key(row.vector(seen.value, LANES), is_ascend) < bar)
        with k.while_((seen.value < length) & (held.value < sorter.capacity)):
            with k.while_(if_then_else(seen.value + LANES < length, ~some_pass, False)):
                seen.set(seen.value + LANES)
            stop = k.let(minimum(seen.value + LANES, length))
            with k.while_((seen.value < stop) & (held.value < sorter.capacity)):
                key = k.let(sort_key(row[seen.value], is_ascend))
                sorter.put(held.value, key, seen.value)
                held.set(held.value + (key < bar).astype(INDEX))
                seen.set(seen.value + 1)
        held.set(select(held.value > count, held.value, 0))  # With no newcomer, it is finished.
    return sorter


def _order(data: Tensor, axis: int, count: Size, is_ascend: bool, dtype: str) -> Tensor:
    """The positions of the first `count` elements in order."""
    others = [i for i in range(data.ndim) if i != axis]
    rows = transpose(data, [*others, axis])
    length = data.shape[axis]

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        with k.if_(count > 0), each_row(k, product(rows.shape[:-1]), length) as row:
            sorter = _select(k, k.view(inputs[0], row * length, length), count, is_ascend)
            with k.range(count) as i:
                k.store(out, row * count + i, sorter.position(i))

    shape, structure = [*rows.shape[:-1], count], Ordering(is_ascend)
    order = Extern(shape, dtype_name(dtype), "order", (rows,), write, structure=structure)
    return transpose(order, [[*others, axis].index(i) for i in range(data.ndim)])


def argsort(data: Tensor, axis: int, is_ascend: bool, dtype: str) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    return _order(data, axis, data.shape[axis], is_ascend, dtype)


def sort(data: Tensor, axis: int, is_ascend: bool) -> Tensor:
    order, axis = argsort(data, axis, is_ascend, INDEX), axis % data.ndim
    return compute(data.shape, lambda *i: data[replaced(i, axis, order[i])], "sort")


def argtopk(data: Tensor, k: Size, axis: int, is_ascend: bool, allowzero: bool) -> Tensor:
    axis, k = normalize_axis(axis, data.ndim), simplify(single(k, "k"))
    (count,) = checked_sizes(k if allowzero else select(k < 1, data.shape[axis], k))
    require(count <= data.shape[axis], "at least {} elements on axis {}", k, axis, got=data)
    return _order(data, axis, count, is_ascend, INDEX)


def searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool, dtype: str) -> Tensor:
    require_same_dtype(sorted_sequence, values)
    require(sorted_sequence.ndim > 0, "a sequence with at least one axis", got=sorted_sequence)
    *batch, length = sorted_sequence.shape
    if batch:
        require_shape(values, [*batch, values.shape[-1] if values.ndim else 0])
    width = product(values.shape[len(batch) :])
    groups = ceil_div(width, SEARCHES)

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        with each_row(k, product(batch) * groups, 4 * SEARCHES) as task:
            row, first = k.let(task // groups), k.let(task % groups * SEARCHES)
            places = [k.let(row * width + minimum(first + n, width - 1)) for n in range(SEARCHES)]
            keys = [k.let(sort_key(inputs[1][place])) for place in places]
            # Each answer is one of the `left` numbers from its `low` on.
            lows, left = [k.local(const(0)) for _ in places], k.local(as_expr(length + 1))
            with k.while_(left.value > 1):
                step = k.let(left.value >> 1)
                for low, key in zip(lows, keys, strict=True):
                    probe = sort_key(inputs[0][row * length + low.value + step - 1])
                    is_before = probe <= key if right else probe < key
                    low.set(low.value + (step & -is_before.astype(INDEX)))
                left.set(left.value - step)
            for place, low in zip(places, lows, strict=True):
                k.store(out, place, low.value)

    inputs = (sorted_sequence, values)
    return Extern(values.shape, dtype_name(dtype), "searchsorted", inputs, write)


def group_rows(data: Tensor, is_sorted: bool) -> Tensor:
    require_rank(data, 2)
    length, width = data.shape

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        rows, sorter = k.view(inputs[0], 0, length, width), Sorter.allocate(k, data.dtype, length)
        firsts, groups, counts = (k.view(out, n * length) for n in range(3))
        with k.range(length) as i:
            sorter.put(i, const(0, key_type(data.dtype)), i)
            k.store(firsts, i, 0)
            k.store(counts, i, 0)
        with k.range(width) as back:  # A stable sort by each column, the last one first.
            with k.range(length) as i:
                row = k.let(sorter.position(i))
                sorter.put(i, sort_key(rows[row, width - 1 - back]), row)
            sorter.sort(length)

        # First `groups` holds each row's leader: the earliest row that equals it.
        leader = k.local(const(0))
        with k.range(length) as i:
            row, previous = k.let(sorter.position(i)), maximum(i - 1, 0)
            differs = k.local((i == 0) | (sorter.key(i) != sorter.key(previous)))
            with k.range(width, start=1) as column:
                a, b = (sort_key(rows[n, column]) for n in (row, k.let(leader.value)))
                differs.set(differs.value | (a != b))
            leader.set(select(differs.value, row, leader.value))
            k.store(groups, row, leader.value)
        total = k.local(const(0))
        with k.range(length) as i:
            row = k.let(sorter.position(i) if is_sorted else i)
            with k.if_(groups[row] == row):
                k.store(firsts, total.value, row)
                k.store(groups, row, total.value)
                total.set(total.value + 1)
            with k.else_():
                k.store(groups, row, groups[groups[row]])
            k.store(counts, groups[row], counts[groups[row]] + 1)

    return Extern([3, length], INDEX, "groups", (data,), write, structure=Grouping(is_sorted))
