"""Operators that rearrange or repeat elements."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.error import UnsupportedError
from tvm.ir.arith import product, proves, ravel, same, simplify, unravel
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, if_then_else
from tvm.te.evaluate import Reshaped
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    Axes,
    normalize_axes,
    normalize_axis,
    replaced,
    require_choice,
    require_rank,
    require_same_dtype,
)
from tvm.topi.elementwise import broadcast_indices


@attrs.frozen
class Transposed:
    axes: Sequence[int]


@attrs.frozen
class Concatenation:
    parts: Sequence[Tensor]
    axis: int


def view(data: Tensor, shape: Sequence[Size]) -> Tensor:
    """`data` in a shape that is known to have as many elements."""
    old = data.shape
    # Leading and trailing axes that stay as they are keep their indices.
    lead = trail = 0
    while lead < min(len(old), len(shape)) and same(old[lead], shape[lead]):
        lead += 1
    while lead + trail < min(len(old), len(shape)) and same(old[-1 - trail], shape[-1 - trail]):
        trail += 1
    stop = len(shape) - trail

    def element(*i: Size) -> PrimExpr:
        middle = unravel(ravel(i[lead:stop], shape[lead:stop]), old[lead : len(old) - trail])
        return data[[*i[:lead], *middle, *i[stop:]]]

    return compute(shape, element, "reshape", structure=Reshaped())


def _decode_shape(data: Tensor, newshape: Sequence[Size], allowzero: bool) -> list[Size]:
    """Expand the codes 0, -2, -3 and -4, leaving -1."""
    rest, codes, shape = list(data.shape), list(map(simplify, newshape)), list[Size]()
    while codes:
        code = codes.pop(0)
        if not isinstance(code, int):
            # A computed 0 would copy the input's size, so it is only accepted where that is 0 too.
            copied = rest[0] if rest and not allowzero else 0
            require((code > 0) | (code == 0) & (copied == 0), "sizes above zero", got=newshape)
            shape.append(code)
            del rest[:1]
            continue
        needed = {0: int(not allowzero), -2: len(rest), -3: 2, -4: 1}.get(code, 0)
        is_valid = code >= -4 and needed <= len(rest) and (code != -4 or len(codes) >= 2)
        require(is_valid, "a new shape that suits {}", data, got=newshape)
        if code == -4:
            a, b = codes.pop(0), codes.pop(0)
            shape += [rest[0] // b if a == -1 else a, rest[0] // a if b == -1 else b]
        elif needed or code == -2:
            shape += [rest[0] * rest[1]] if code == -3 else rest[:needed]
        else:
            shape.append(code)
        del rest[: max(needed, 1)]
    return shape


def reshape(data: Tensor, newshape: Sequence[Size] | int, allowzero: bool = False) -> Tensor:
    shape = _decode_shape(data, [newshape] if isinstance(newshape, int) else newshape, allowzero)
    inferred = [position for position, size in enumerate(shape) if size == -1]
    require(len(inferred) <= 1, "at most one size of -1", got=newshape)
    if inferred:
        above, below = list(data.shape), []
        for size in replaced(shape, inferred[0]):
            require(size != 0, "no size of 0 beside a size of -1", got=shape)
            match = next((i for i, old in enumerate(above) if same(old, size)), None)
            below.append(size) if match is None else above.pop(match)
        shape[inferred[0]] = simplify(product(above) // product(below))
    holds = product(shape) == product(data.shape)
    require(holds, "as many elements as in shape {}", newshape, got=data)
    return view(data, shape)


def batch_flatten(data: Tensor) -> Tensor:
    require(data.ndim > 0, "at least one axis", got=data)
    return view(data, [data.shape[0], product(data.shape[1:])])


def squeeze(data: Tensor, axis: Axes | None = None) -> Tensor:
    if axis is None:
        if not all(isinstance(size, int) for size in data.shape):
            raise UnsupportedError("squeeze needs axes when sizes are unknown: rank must be fixed")
        axis = [i for i, size in enumerate(data.shape) if size == 1]
    axes = normalize_axes(axis, data.ndim)
    for i in axes:
        require(data.shape[i] == 1, "size 1 on axis {}", i, got=data)
    return view(data, [size for i, size in enumerate(data.shape) if i not in axes])


def expand_dims(data: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    axis = normalize_axis(axis, data.ndim + 1)
    return view(data, [*data.shape[:axis], *[1] * num_newaxis, *data.shape[axis:]])


def transpose(data: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = normalize_axes(axes or range(data.ndim)[::-1], data.ndim)
    require(len(order) == data.ndim, "an order for all axes of {}", data, got=order)
    if order == sorted(order):
        return data
    return compute(
        [data.shape[axis] for axis in order],
        lambda *i: data[[i[order.index(axis)] for axis in range(data.ndim)]],
        "transpose",
        structure=Transposed(order),
    )


def to_layout(data: Tensor, current: str, wanted: str) -> Tensor:
    """Transpose between layouts, which name each axis with a letter."""
    require(sorted(current) == sorted(wanted), "a layout with the axes {}", wanted, got=current)
    require_rank(data, len(current))
    return transpose(data, [current.index(letter) for letter in wanted])


def broadcast_to(data: Tensor, shape: Sequence[Size]) -> Tensor:
    require(data.ndim <= len(shape), "a shape that broadcasts to {}", shape, got=data)
    for size in shape:
        require(size >= 0, "sizes of zero or more", got=shape)
    for size, full in zip(data.shape[::-1], shape[::-1], strict=False):
        require((size == full) | (size == 1), "a shape that broadcasts to {}", shape, got=data)
    return compute(shape, lambda *i: data[broadcast_indices(data.shape, i, shape)], "broadcast")


def concatenate(data: Sequence[Tensor], axis: int) -> Tensor:
    require_same_dtype(*data)
    first = data[0]
    axis = normalize_axis(axis, first.ndim)
    starts: list[Size] = [0]
    for part in data:
        require(part.ndim == first.ndim, "equal ranks", got=[first, part])
        for a, b in zip(replaced(first.shape, axis), replaced(part.shape, axis), strict=True):
            require(a == b, "equal sizes except on axis {}", axis, got=[first, part])
        starts.append(simplify(starts[-1] + part.shape[axis]))
    filled = [n for n, part in enumerate(data) if not proves(part.shape[axis] == 0)] or [0]

    def element(i: Sequence[Size], parts: list[int]) -> PrimExpr:
        if len(parts) == 1:
            return data[parts[0]][replaced(i, axis, i[axis] - starts[parts[0]])]
        low, high = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return if_then_else(i[axis] < starts[high[0]], element(i, low), element(i, high))

    shape = replaced(first.shape, axis, starts[-1])
    return compute(
        shape, lambda *i: element(i, filled), "concatenate", structure=Concatenation(data, axis)
    )


def stack(data: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([expand_dims(part, axis) for part in data], axis)


def tile(data: Tensor, reps: Sequence[Size]) -> Tensor:
    data = view(data, [*[1] * (len(reps) - data.ndim), *data.shape])
    for count in reps:
        require(count >= 0, "counts of zero or more", got=reps)
    counts = [*[1] * (data.ndim - len(reps)), *reps]
    return compute(
        [size * count for size, count in zip(data.shape, counts, strict=True)],
        lambda *i: data[[index % size for index, size in zip(i, data.shape, strict=True)]],
        "tile",
    )


def repeat(data: Tensor, repeats: int, axis: int) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    require(repeats > 0, "a count above zero", got=repeats)
    shape = replaced(data.shape, axis, data.shape[axis] * repeats)
    return compute(shape, lambda *i: data[replaced(i, axis, i[axis] // repeats)], "repeat")


def reverse(data: Tensor, axis: int) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    last = data.shape[axis] - 1
    return compute(data.shape, lambda *i: data[replaced(i, axis, last - i[axis])], "reverse")


def depth_to_space(data: Tensor, block_size: int, layout: str, mode: str) -> Tensor:
    require_choice("mode", mode, "DCR", "CRD")
    source, b = to_layout(data, layout, "NHWC"), block_size
    n, height, width, depth = source.shape
    require(b > 0 and depth % (b * b) == 0, "channels that divide by {}", b * b, got=data)
    channels = depth // (b * b)

    def element(n: Size, y: Size, x: Size, c: Size) -> PrimExpr:
        within = y % b * b + x % b
        return source[
            n, y // b, x // b, within * channels + c if mode == "DCR" else c * b * b + within
        ]

    return to_layout(compute([n, height * b, width * b, channels], element), "NHWC", layout)


def space_to_depth(data: Tensor, block_size: int, layout: str) -> Tensor:
    source, b = to_layout(data, layout, "NHWC"), block_size
    n, height, width, depth = source.shape
    require(
        b > 0 and (height % b == 0) & (width % b == 0), "an image that divides by {}", b, got=data
    )
    result = compute(
        [n, height // b, width // b, depth * b * b],
        lambda n, y, x, c: source[n, y * b + c // depth // b, x * b + c // depth % b, c % depth],
    )
    return to_layout(result, "NHWC", layout)
