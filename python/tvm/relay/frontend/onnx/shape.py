"""Converters that make, rearrange or cut tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.onnx.operands import (
    Static,
    fixed,
    given,
    integers,
    known,
    like,
    require_supported,
    reshaped,
    scalar,
    sizes_of,
    spread,
    vector,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import normalize_axes, normalize_axis
from tvm.topi.slicing import BEYOND_ANY_SIZE


@converter("Constant")
def constant(
    *,
    sparse_value: Any = None,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Expr:
    choices = zip(
        (sparse_value, value, value_float, value_floats, value_int, value_ints),
        (None, None, "float32", "float32", "int64", "int64"),
        strict=True,
    )
    (array,) = (np.asarray(given, dtype) for given, dtype in choices if given is not None)
    return Constant(array)


@converter("ConstantOfShape")
def constant_of_shape(shape: Static, *, value: np.ndarray | None = None) -> Expr:
    return op.full(Constant(np.zeros((), "float32") if value is None else value.reshape(())), shape)


@converter("OneHot", since=9)
def one_hot(indices: Expr, depth: Static, values: Expr, *, axis: int = -1) -> Expr:
    off, on = map(scalar, op.split(values, 2))
    return op.one_hot(indices, on, off, scalar(depth).astype("int64"), axis, values.dtype)


@converter("OneHot", since=11)  # Negative indices began to count from the end.
def one_hot_wrapping(indices: Expr, depth: Static, values: Expr, *, axis: int = -1) -> Expr:
    indices = indices.astype("int64")
    indices = op.where(indices < integers(0), indices + scalar(depth).astype("int64"), indices)
    return one_hot(indices, depth, values, axis=axis)


@converter("Range")
def arange(start: Static, limit: Static, delta: Static, *, stash_type: int = 1) -> Expr:
    require_supported("stash_type", stash_type, TensorProto.FLOAT)
    return op.arange(scalar(start), scalar(limit), scalar(delta), start.dtype)


@converter("Shape")
def shape_of(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return sizes_of(x, start, end)


@converter("Size")
def size(x: Expr) -> Expr:
    return op.ndarray_size(x, "int64")


@converter("Reshape", since=5)
def reshape(x: Expr, shape: Static, *, allowzero: int = 0) -> Expr:
    if isinstance(shape, Constant):  # Relay gives meanings of its own to -2, -3 and -4.
        require(bool((shape.array >= -1).all()), "sizes of -1 or more", got=shape.array.tolist())
    return op.reshape(x, shape, bool(allowzero))


@converter("Flatten")
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    require(-x.ndim <= axis <= x.ndim, "an axis from {} to {}", -x.ndim, x.ndim, got=axis)
    if axis == 1:
        return op.nn.batch_flatten(x)
    halves = [op.prod(part, keepdims=True) for part in (sizes_of(x, 0, axis), sizes_of(x, axis))]
    return reshaped(x, *halves)


@converter("Squeeze")
def squeeze_by_attribute(x: Expr, *, axes: Sequence[int] | None = None) -> Expr:
    return op.squeeze(x, axes or None)


@converter("Squeeze", since=13)
def squeeze_by_input(x: Expr, axes: Static | None = None) -> Expr:
    return op.squeeze(x, given(axes))


@converter("Unsqueeze")
def unsqueeze_by_attribute(x: Expr, *, axes: Sequence[int]) -> Expr:
    for axis in sorted(normalize_axes(axes, x.ndim + len(axes))):
        x = op.expand_dims(x, axis)
    return x


@converter("Unsqueeze", since=13)
def unsqueeze_by_input(x: Expr, axes: Static) -> Expr:
    if isinstance(axes, Constant):
        return unsqueeze_by_attribute(x, axes=known(axes, "axes"))
    return op.unsqueeze(x, axes)


@converter("Transpose")
def transpose(x: Expr, *, perm: Sequence[int] | None = None) -> Expr:
    return op.transpose(x, perm)


@converter("Concat", since=4)
def concat(*inputs: Expr, axis: int) -> Expr:
    return inputs[0] if len(inputs) == 1 else op.concatenate(inputs, axis)


@converter("Expand")
def expand(x: Expr, shape: Static) -> Expr:
    """Both sides broadcast: a size of 1 in `shape` keeps the input's size."""
    missing = x.ndim - fixed(shape.shape[0], "the rank of the result")
    wanted = op.concatenate([integers([1] * max(missing, 0)), shape], 0)
    own = op.concatenate([integers([1] * max(-missing, 0)), sizes_of(x)], 0)
    return op.broadcast_to(x, op.where(op.equal(wanted, integers(1)), own, wanted))


@converter("Tile", since=6)
def tile(x: Expr, repeats: Static) -> Expr:
    return op.tile(x, repeats)


@converter("Slice")
def slice_by_attributes(
    x: Expr, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Expr:
    return op.strided_slice(x, starts, ends, axes=axes)


def _clamped_starts(x: Expr, starts: Expr, axes: Expr | None, steps: Expr) -> Expr:
    """Going backwards, a start before the first element means that one. In NumPy it means none."""
    if isinstance(steps, Constant) and (steps.array > 0).all():
        return starts
    if isinstance(starts, Constant) and (starts.array >= -1).all():
        return starts
    axes = axes or integers(range(fixed(vector(starts).shape[0], "the list of starts")))
    lowest = -op.take(sizes_of(x), vector(axes), 0, mode="wrap")
    starts, is_backwards = vector(starts).astype("int64"), vector(steps) < like(0, steps)
    return op.where(is_backwards, op.maximum(starts, lowest), starts)


@converter("Slice", since=10)
def slice_by_inputs(
    x: Expr, starts: Static, ends: Static, axes: Static | None = None, steps: Static | None = None
) -> Expr:
    starts = _clamped_starts(x, starts, axes, steps) if steps else starts
    if axes is None or isinstance(axes, Constant):
        return op.strided_slice(x, starts, ends, steps, known(axes, "axes") if axes else None)
    starts, ends = spread(starts, axes, x.ndim, 0), spread(ends, axes, x.ndim, BEYOND_ANY_SIZE)
    return op.strided_slice(x, starts, ends, steps and spread(steps, axes, x.ndim, 1))


@converter("Split", since=2)
def split_by_attribute(
    x: Expr, *, axis: int = 0, split: Sequence[int] | None = None, outputs: int
) -> Sequence[Expr]:
    if split is None:
        return op.split(x, outputs, axis)
    require(len(split) == outputs, "a size for each of {} outputs", outputs, got=split)
    if isinstance(size := x.shape[normalize_axis(axis, x.ndim)], int):
        require(sum(split) == size, "parts that add up to {}", size, got=split)
    return op.split(x, list(itertools.accumulate(split))[:-1], axis)


@converter("Split", since=13)
def split_by_input(
    x: Expr, split: Static | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Sequence[Expr]:
    if isinstance(split, Constant):
        return split_by_attribute(x, axis=axis, split=known(split, "split"), outputs=outputs)
    if split is not None:
        return [op.split_part(x, split, axis, n) for n in range(outputs)]
    if not num_outputs:
        return op.split(x, outputs, axis)
    require(num_outputs == outputs, "num_outputs={}", outputs, got=num_outputs)
    axis = normalize_axis(axis, x.ndim)
    length = (sizes_of(x, axis, axis + 1) + integers(num_outputs - 1)) / integers(num_outputs)
    cuts = [length * integers(n) for n in range(num_outputs + 1)]  # The last part is the short one.
    return [
        op.strided_slice(x, start, stop, axes=[axis]) for start, stop in itertools.pairwise(cuts)
    ]


@converter("Pad", since=2)
def pad_by_attributes(
    x: Expr, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Expr:
    return op.nn.pad(x, np.reshape(pads, (2, -1)).T.tolist(), like(value, x), mode)


@converter("Pad", since=11)
def pad_by_inputs(
    x: Expr,
    pads: Static,
    value: Expr | None = None,
    axes: Static | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    widths = op.transpose(op.reshape(pads, [2, -1]))
    if axes is not None:
        widths = spread(widths, vector(axes), x.ndim, 0)
    value = given(value)
    return op.nn.pad(x, widths, like(0, x) if value is None else scalar(value), mode)


@converter("CenterCropPad")
def center_crop_pad(x: Expr, shape: Static, *, axes: Sequence[int] | None = None) -> Expr:
    chosen = integers(range(x.ndim) if axes is None else axes)
    growth = shape.astype("int64") - op.take(sizes_of(x), chosen, 0, mode="raise")
    before = growth / integers(2)  # Truncation puts the odd pixel last, to pad or to crop.
    return op.nn.pad(x, spread(op.stack([before, growth - before], 1), chosen, x.ndim, 0))


@converter("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    return op.nn.depth_to_space(x, blocksize, mode=mode)


@converter("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    require_supported("mode", mode, "DCR", "CRD")
    y = op.nn.space_to_depth(x, blocksize)
    if mode == "DCR":
        return y
    by_offset = op.reshape(y, [0, -4, blocksize * blocksize, -1, -2])
    return op.reshape(op.transpose(by_offset, [0, 2, 1, 3, 4]), [0, -3, -2])
