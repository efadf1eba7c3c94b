"""Converters that read or write at given positions. An index out of range is an error."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import attrs
import numpy as np

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.aten.shape import permute
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import Size, apply, as_expr, check, number
from tvm.relay.frontend.pytorch.operands import (
    Operand,
    along,
    axis_of,
    count,
    expanded,
    filled,
    flat,
    like,
    positions,
    reshaped,
    size,
    sizes,
    vector,
)
from tvm.relay.frontend.pytorch.registry import converter

Indices = Sequence[Expr | None]
REDUCTIONS = {
    **{"": "update", "add": "add", "sum": "add", "mean": "add"},
    **{"multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"},
}


def _from_start(index: Expr, extent: Size) -> Expr:
    """Relay counts a negative index from the end. These operators do not, so put it further out."""
    index = as_expr(index, "int64")
    return op.where(index < as_expr(0), index - as_expr(extent), index)


def _with_axis(x: Expr) -> Expr:
    return x if x.ndim else flat(x)


@converter("embedding")
def embedding(
    weight: Expr, index: Expr, padding: Size, scales_gradient: bool, is_sparse: bool
) -> Expr:
    return op.take(weight, _from_start(index, size(weight, 0)), 0, mode="raise")


@converter("index_select")
def index_select(x: Expr, dim: int, index: Expr) -> Expr:
    data = _with_axis(x)
    result = op.take(data, _from_start(flat(index), size(data, dim)), dim, mode="raise")
    return result if x.ndim else reshaped(result, [])


@converter("gather")
def gather(x: Expr, dim: int, index: Expr) -> Expr:
    if 0 in index.shape:
        return filled(sizes(index), 0, x.dtype)
    data = _with_axis(x)
    result = op.gather(data, dim, _from_start(_with_axis(index), size(data, dim)))
    return result if index.ndim else reshaped(result, [])


@converter("scatter")
def scatter(x: Expr, dim: int, index: Expr, source: Operand, *, reduce: str = "") -> Expr:
    if 0 in index.shape:
        return x
    data, index = _with_axis(x), _with_axis(index)
    if isinstance(source, Expr) and source.ndim:
        updates = refined(op.strided_slice(source, [0] * index.ndim, vector(sizes(index))))
    else:
        updates = filled(sizes(index), source, x.dtype)
    mode = REDUCTIONS[reduce]
    if x.dtype == "bool":
        mode = {"add": "max", "mul": "min"}.get(mode, mode)
    places = _from_start(index, size(data, dim))
    return reshaped(op.scatter_elements(data, places, like(updates, x), dim, mode), sizes(x))


converter("scatter_add")(partial(scatter, reduce="add"))


@converter("scatter_reduce")
def scatter_reduce(
    x: Expr, dim: int, index: Expr, source: Expr, reduce: str, *, include_self: bool = True
) -> Expr:
    if not include_self:
        x = scatter(x, dim, index, identity(REDUCTIONS[reduce], x.dtype).value)
    result = scatter(x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return result
    counts = scatter(filled(sizes(x), include_self, x.dtype), dim, index, 1, reduce="add")
    divide = op.divide if is_float(x.dtype) else op.floor_divide
    return divide(result, op.maximum(counts, like(1, x)))


@converter("index_reduce")
def index_reduce(
    x: Expr, dim: int, index: Expr, source: Expr, reduce: str, *, include_self: bool = True
) -> Expr:
    source = _with_axis(source)
    places = expanded(along(flat(index), axis_of(x, dim), source.ndim), sizes(source))
    return scatter_reduce(x, dim, places, source, reduce, include_self=include_self)


@attrs.frozen
class _Selection:
    """Advanced indexing: `points` has a coordinate for each of `axes`.

    The points' own axes come at `start` in the result: in place if `axes` are neighbours, and else
    first.
    """

    axes: list[int]
    points: list[Expr]
    others: list[int]

    @classmethod
    def of(cls, x: Expr, indices: Indices) -> _Selection:
        spelled: list[Expr | None] = []
        for index in indices:
            if index is None or index.dtype not in ("bool", "uint8"):
                spelled.append(index)
                continue
            covered = sizes(x)[len(spelled) : len(spelled) + index.ndim]
            for mine, theirs in zip(sizes(index), covered, strict=True):
                check(apply("equal", mine, theirs), ShapeError("a mask that fits", "another"))
            columns = refined(op.nonzero(index))
            spelled += [op.take(columns, as_expr(n), 0) for n in range(index.ndim)]
        axes = [axis for axis, index in enumerate(spelled) if index is not None]
        points = [as_expr(index, "int64") for index in spelled if index is not None]
        return cls(axes, points, [axis for axis in range(x.ndim) if axis not in axes])

    @property
    def start(self) -> int:
        return self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0

    def coordinates(self) -> Expr:
        shape = sizes(refined(reduce(op.add, self.points)))
        return refined(op.stack([expanded(point, shape) for point in self.points], 0))

    def order(self, rank: int) -> list[int]:
        """The result's axes, among those of a tensor that has the points' `rank` axes first."""
        rest = list(range(rank, rank + len(self.others)))
        return [*rest[: self.start], *range(rank), *rest[self.start :]]


def _has_scalar_mask(indices: Indices) -> bool:
    return any(i is not None and i.dtype in ("bool", "uint8") and not i.ndim for i in indices)


@converter("index.Tensor", "_unsafe_index")
def index(x: Expr, indices: Indices) -> Expr:
    if _has_scalar_mask(indices):
        raise UnsupportedError("a mask with no axes is not supported")
    chosen = _Selection.of(x, indices)
    if len(chosen.axes) == 1:
        return op.take(x, chosen.points[0], chosen.axes[0], mode="raise")
    coordinates = chosen.coordinates()
    picked = op.gather_nd(permute(x, chosen.axes + chosen.others), coordinates)
    return permute(picked, chosen.order(coordinates.ndim - 1))


@converter("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    x: Expr, indices: Indices, values: Expr, accumulate: bool, unsafe: bool = False
) -> Expr:
    values, (*skipped, last) = like(values, x), indices
    is_one_value = all(extent == 1 for extent in values.shape) and not accumulate
    if is_one_value and last is not None and last.dtype == "bool" and not any(skipped):
        # No size depends on data this way.
        mask = op.expand_dims(last, last.ndim, x.ndim - last.ndim - len(skipped))
        return reshaped(op.where(mask, reshaped(values, []), x), sizes(x))
    if _has_scalar_mask(indices):
        raise UnsupportedError("a mask with no axes is not supported")
    chosen = _Selection.of(x, indices)
    coordinates, front = chosen.coordinates(), chosen.axes + chosen.others
    shape = [*sizes(coordinates)[1:], *(size(x, axis) for axis in chosen.others)]
    order = chosen.order(coordinates.ndim - 1)
    if values.ndim > len(shape):
        values = op.squeeze(values, list(range(values.ndim - len(shape))))
    updates = permute(expanded(values, [shape[n] for n in order]), np.argsort(order).tolist())
    mode = "update" if not accumulate else "max" if x.dtype == "bool" else "add"
    result = op.scatter_nd(permute(x, front), coordinates, updates, mode)
    return permute(result, np.argsort(front).tolist())


@converter("masked_scatter")
def masked_scatter(x: Expr, mask: Expr, source: Expr) -> Expr:
    shape = sizes(refined(op.where(mask, x, x)))
    flags = flat(expanded(mask, shape))
    ranks = op.cumsum(flags, 0, "int64")
    enough = number(op.sum(flags.astype("int64"))) <= count(source)
    check(enough, ShapeError("an element of the source for each true one of the mask", "fewer"))
    picked = op.take(op.nn.pad(flat(source), [(1, 0)]), ranks, 0)
    return op.where(mask, reshaped(picked, shape), x)


@converter("one_hot")
def one_hot(index: Expr, classes: Size) -> Expr:
    depth = number(op.max(index)) + 1 if classes == -1 else classes
    fits = op.logical_and(index >= like(0, index), index < like(depth, index))
    check(number(op.all(fits)), ShapeError(f"classes from 0 to below {depth}", "others"))
    return op.equal(op.expand_dims(index, index.ndim), like(positions(depth), index)).astype(
        "int64"
    )


@converter("repeat_interleave.self_int")
def repeat_each(x: Expr, repeats: Size, dim: int | None, *, output_size: Any = None) -> Expr:
    x, axis = (flat(x), 0) if dim is None else (x, axis_of(x, dim))
    shape = sizes(x)
    copies = expanded(
        op.expand_dims(x, axis + 1), [*shape[: axis + 1], repeats, *shape[axis + 1 :]]
    )
    return reshaped(copies, [*shape[:axis], shape[axis] * repeats, *shape[axis + 1 :]])


@converter("repeat_interleave.Tensor")
def repeated_positions(repeats: Expr, *, output_size: Size | None = None) -> Expr:
    counts = as_expr(repeats, "int64")
    check(number(op.all(counts >= as_expr(0))), ShapeError("repeats of 0 or more", "fewer"))
    total = number(op.sum(counts))
    if output_size is not None:
        check(apply("equal", total, output_size), ShapeError(f"{output_size} repeats", "others"))
    places = positions(total if output_size is None else output_size)
    return op.searchsorted(op.cumsum(counts, 0), places, True, repeats.dtype)
