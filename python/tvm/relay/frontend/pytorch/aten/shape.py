"""Converters for views, and for operators that join, repeat or pad tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.guards import require
from tvm.ir.scalar import itemsize
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.pytorch.numbers import (
    Number,
    Scalar,
    Size,
    apply,
    as_expr,
    check,
    choose,
    fixed,
)
from tvm.relay.frontend.pytorch.operands import (
    along,
    axis_of,
    element_type,
    expanded,
    flat,
    like,
    positions,
    promoted,
    reshaped,
    size,
    sizes,
    sliced,
    vector,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.relay.frontend.pytorch.tensors import Tensor, View, keeps_order
from tvm.topi.checks import normalize_axes, normalize_axis
from tvm.topi.slicing import BEYOND_ANY_SIZE

view = partial(converter, is_view=True)
in_order = partial(view, inverse=keeps_order)


@in_order("alias", "detach", "prims::view_of")
def alias(x: Expr) -> Expr:
    return x


in_order("contiguous", may_copy=True)(alias)


@in_order("view.default", "_unsafe_view")
@in_order("reshape", may_copy=True)
def reshape(x: Expr, shape: Sequence[Size]) -> Expr:
    return reshaped(x, shape)


@converter("view.dtype", is_view=True, inverse=lambda x, new, _: op.reinterpret(new, x.dtype))
def view_as_type(x: Expr, dtype: torch.dtype) -> Expr:
    if itemsize(x.dtype) != dtype.itemsize or "bool" in (x.dtype, element_type(dtype)):
        raise UnsupportedError(f"a view of {x.dtype} as {dtype} is not supported")
    return op.reinterpret(x, element_type(dtype))


@in_order("view_as")
@in_order("reshape_as", may_copy=True)
def reshape_as(x: Expr, other: Expr) -> Expr:
    return reshaped(x, sizes(other))


@in_order("flatten.using_ints", may_copy=True)
def flatten(x: Expr, start: int, end: int) -> Expr:
    shape, start, end = sizes(x), axis_of(x, start), axis_of(x, end) + 1
    return reshaped(x, [*shape[:start], math.prod(shape[start:end]), *shape[end:]])


@in_order("unflatten.int")
def unflatten(x: Expr, dim: int, parts: Sequence[Size]) -> Expr:
    shape, axis = sizes(x), axis_of(x, dim)
    others = math.prod(part for part in parts if part != -1)
    parts = [shape[axis] // others if part == -1 else part for part in parts]
    return reshaped(x, [*shape[:axis], *parts, *shape[axis + 1 :]])


@in_order("squeeze")
def squeeze(x: Expr, dims: int | Sequence[int] | None = None) -> Expr:
    """An axis that is named and may be 1 is taken to stay, since rank cannot depend on data."""
    named = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = [axis_of(x, dim) for dim in named] if x.ndim else []
    for axis in axes:
        if isinstance(extent := size(x, axis), Number):
            error = ShapeError(f"a size other than 1 on axis {axis}, which decides the rank", "1")
            check(apply("not_equal", extent, 1), error)
    dropped = [axis for axis in axes if x.shape[axis] == 1]
    return op.squeeze(x, dropped) if dropped else x


@in_order("unsqueeze")
def unsqueeze(x: Expr, dim: int) -> Expr:
    return op.expand_dims(x, normalize_axis(dim, x.ndim + 1))


def _unpermuted(x: Expr, new: Expr, dims: Sequence[int]) -> Expr:
    return permute(new, np.argsort([axis_of(x, dim) for dim in dims]).tolist())


@view("permute", "prims::transpose", inverse=_unpermuted)
def permute(x: Expr, dims: Sequence[int]) -> Expr:
    return op.transpose(x, normalize_axes(dims, x.ndim)) if x.ndim > 1 else x


def _transposed_back(_: Expr, new: Expr, *dims: int) -> Expr:
    return transpose(new, *dims)


@view("transpose.int", "t", inverse=_transposed_back)
def transpose(x: Expr, first: int = 0, second: int = -1) -> Expr:
    a, b = axis_of(x, first), axis_of(x, second)
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@view("expand")
def expand(x: Expr, shape: Sequence[Size]) -> Expr:
    added = len(shape) - x.ndim
    return expanded(x, [size(x, n - added) if to == -1 else to for n, to in enumerate(shape)])


@view("expand_as")
def expand_as(x: Expr, other: Expr) -> Expr:
    return expanded(x, sizes(other))


@converter("slice_scatter")
def slice_scatter(
    x: Expr, new: Expr, dim: int, start: Size | None, end: Size | None, step: Size = 1
) -> Expr:
    axis, new = axis_of(x, dim), like(new, x)
    if step != 1:
        places = slice_(positions(size(x, axis)), 0, start, end, step)
        rows = op.scatter_nd(moved(x, axis, 0), op.expand_dims(places, 0), moved(new, axis, 0))
        return moved(rows, 0, axis)
    before = sliced(x, axis, 0, 0 if start is None else start)
    after = sliced(x, axis, size(before, axis) + size(new, axis), BEYOND_ANY_SIZE)
    return concatenate([before, new, after], axis)


@view("slice.Tensor", inverse=slice_scatter)
def slice_(x: Expr, dim: int, start: Size | None, end: Size | None, step: Size = 1) -> Expr:
    check(step > 0, ShapeError("a step above 0", "another"))
    start, end = 0 if start is None else start, BEYOND_ANY_SIZE if end is None else end
    if isinstance(end, int) and end >= BEYOND_ANY_SIZE and (start, step) == (0, 1):
        return x
    return sliced(x, axis_of(x, dim), start, end, step)


def _wrapped(x: Expr, dim: int, index: Size) -> Any:
    return choose(index < 0, index + size(x, dim), index)


@converter("select_scatter")
def select_scatter(x: Expr, new: Expr, dim: int, index: Size) -> Expr:
    axis, start = axis_of(x, dim), _wrapped(x, dim, index)
    check((start >= 0) & (start < size(x, axis)), ShapeError("an index in range", str(index)))
    return slice_scatter(x, op.expand_dims(new, axis), axis, start, None)


@view("select.int", inverse=select_scatter)
def select(x: Expr, dim: int, index: Size) -> Expr:
    if isinstance(index, Number) or not isinstance(extent := size(x, dim), int):
        return op.take(x, as_expr(index), dim, mode="raise")
    require(-extent <= index < extent, "an index within a size of {}", extent, got=index)
    return op.squeeze(sliced(x, dim, index % extent, index % extent + 1), [dim])


@view("narrow.default")
def narrow(x: Expr, dim: int, start: Size, length: Size) -> Expr:
    first = _wrapped(x, dim, start)
    fits = (first >= 0) & (length >= 0) & (first + length <= size(x, dim))
    check(fits, ShapeError(f"a range within axis {dim}", f"{length} from {start}"))
    return sliced(x, dim, first, first + length)


@view("split_with_sizes", "unsafe_split_with_sizes", "split.sizes", "split.default")
def split_with_sizes(x: Expr, lengths: Sequence[Size], dim: int) -> list[Expr]:
    return [op.split_part(x, vector(lengths), dim, n) for n in range(len(lengths))]


@view("split.Tensor", "unsafe_split")
def split(x: Expr, length: Size, dim: int) -> list[Expr]:
    total = size(x, dim)
    pieces = fixed((total + length - 1) // apply("maximum", length, 1), "the number of parts")
    whole = max(pieces, 1) - 1
    return split_with_sizes(x, [*[length] * whole, total - length * whole], dim)


@view("chunk", "unsafe_chunk")
def chunk(x: Expr, chunks: int, dim: int) -> list[Expr]:
    """A size that is not fixed has to give as many parts as were asked for."""
    total = size(x, dim)
    length = (total + chunks - 1) // chunks
    if isinstance(total, int) and total:
        return split(x, length, dim)
    rest = total - length * (chunks - 1)
    check((rest > 0) | (total <= 0), ShapeError(f"a size that gives {chunks} chunks", "fewer"))
    return split_with_sizes(x, [*[length] * (chunks - 1), rest], dim)


@view("unbind.int")
def unbind(x: Expr, dim: int) -> list[Expr]:
    return [select(x, dim, n) for n in range(fixed(size(x, dim), "the number of parts"))]


@view("diagonal.default")
def diagonal(x: Expr, offset: int, first: int, second: int) -> Expr:
    pair = normalize_axes([first, second], x.ndim)
    x = op.transpose(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    *others, rows, columns = sizes(x)
    length = apply("minimum", rows + min(offset, 0), columns - max(offset, 0))
    start = offset if offset >= 0 else -offset * columns
    places = positions(apply("maximum", length, 0)) * as_expr(columns + 1) + as_expr(start)
    return op.take(reshaped(x, [*others, rows * columns]), places, -1)


@view("unfold")
def unfold(x: Expr, dim: int, length: int, step: int) -> Expr:
    if not x.ndim:
        return sliced(flat(x), 0, 0, length)
    axis = axis_of(x, dim)
    starts = positions((size(x, axis) - length) // step + 1) * as_expr(step)
    places = op.expand_dims(starts, 1) + positions(length)
    return moved(op.take(x, places, axis), axis + 1, -1)


@converter("cat", "concat", "concatenate")
def concatenate(tensors: Sequence[Expr], dim: int) -> Expr:
    """An empty vector goes with tensors of any shape."""
    parts = [x for x in promoted(*tensors) if x.shape != (0,)] or promoted(*tensors)[:1]
    parts = [x for x in parts if x.shape[axis_of(x, dim)] != 0] or parts[:1]
    return parts[0] if len(parts) == 1 else op.concatenate(parts, dim)


@converter("stack")
def stack(tensors: Sequence[Expr], dim: int) -> Expr:
    return op.stack(promoted(*tensors), dim)


@converter("repeat")
def repeat(x: Expr, repeats: Sequence[Size]) -> Expr:
    return op.tile(x, vector(repeats)) if repeats else x


@converter("flip", "prims::rev")
def flip(x: Expr, dims: Sequence[int]) -> Expr:
    return reduce(op.reverse, dims, x) if x.ndim else x


@converter("roll")
def roll(x: Expr, shifts: Sequence[Size], dims: Sequence[int]) -> Expr:
    if not dims:
        return reshaped(roll(flat(x), shifts, [0]), sizes(x))
    shape = sizes(x)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % apply("maximum", size(x, dim), 1)
        x = concatenate([slice_(x, dim, cut, None), slice_(x, dim, 0, cut)], dim)
    return reshaped(x, shape)


@converter("pad")
def pad(x: Expr, widths: Sequence[Size], mode: str, value: Scalar | None = None) -> Expr:
    """The widths start from the last axis."""
    pairs = [widths[n : n + 2] for n in range(0, len(widths), 2)][::-1]
    flattened = [*[0, 0] * (x.ndim - len(pairs)), *itertools.chain(*pairs)]
    if not flattened:
        return x
    if mode != "constant" and any(isinstance(n, int) and n < 0 for n in widths):
        if mode == "circular":
            return NotImplemented  # type: ignore[no-any-return]
        grown = pad(x, [apply("maximum", n, 0) for n in widths], mode)  # Cropping comes second.
        return pad(grown, [apply("minimum", n, 0) for n in widths], "constant")
    table = vector(flattened)
    table = Constant(table.array.reshape(-1, 2)) if isinstance(table, Constant) else table
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return op.nn.pad(x, reshaped(table, [x.ndim, 2]), like(0 if value is None else value, x), mode)


@converter("constant_pad_nd")
def constant_pad(x: Expr, widths: Sequence[Size], value: Scalar) -> Expr:
    return pad(x, widths, "constant", value)


for _rank in (1, 2, 3):
    converter(f"reflection_pad{_rank}d")(partial(pad, mode="reflect"))
    converter(f"replication_pad{_rank}d")(partial(pad, mode="replicate"))


@converter("triu")
def upper_triangle(x: Expr, diagonal: Size) -> Expr:
    return op.trilu(x, as_expr(diagonal), True)


@converter("tril")
def lower_triangle(x: Expr, diagonal: Size) -> Expr:
    return op.trilu(x, as_expr(diagonal), False)


# The primitives that PyTorch's decompositions end in.


@view("prims::broadcast_in_dim")
def broadcast_in_dim(x: Expr, shape: Sequence[Size], dims: Sequence[int]) -> Expr:
    added = [axis for axis in range(len(shape)) if axis not in dims]
    return expanded(op.unsqueeze(x, added) if added else x, shape)


@in_order("prims::split_dim")
def split_dim(x: Expr, dim: int, outer: Size) -> Expr:
    return unflatten(x, dim, [outer, -1])


in_order("prims::collapse_view")(flatten)
in_order("prims::squeeze")(squeeze)


@view("as_strided", "prims::as_strided", takes_tensors=True)
def as_strided(
    x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None = None
) -> Tensor:
    """Strides refer to all the memory that `x` is a view of, so its layout has to be known."""
    whole = x.place.storage.example
    order = [] if whole is None else list(whole.dim_order())
    if whole is None or whole.storage_offset() or not whole.permute(order).is_contiguous():
        raise UnsupportedError("as_strided needs a tensor whose layout in memory is known")
    if offset is None and not isinstance(offset := x.example.storage_offset(), int):
        raise UnsupportedError("as_strided needs an offset that is known at compile time")
    places = as_expr(offset)
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + along(positions(extent) * as_expr(stride), axis, len(shape))

    def read(memory: Expr) -> Expr:
        return op.take(flat(permute(memory, order)), places, 0, mode="raise")

    return Tensor(View(x.place.storage, read, None, False))
