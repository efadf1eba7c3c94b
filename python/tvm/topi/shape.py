"""Operators that rearrange or repeat elements."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.error import UnsupportedError
from tvm.ir.arith import canonical, product, proves, ravel, same, simplify, unravel
from tvm.ir.guards import require
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    all_of,
    any_of,
    applications,
    as_expr,
    cast,
    if_then_else,
    select,
)
from tvm.runtime.abi import MAX_RANK
from tvm.te.evaluate import Reshaped
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    as_list,
    checked_sizes,
    is_from_data,
    normalize_axes,
    normalize_axis,
    replaced,
    require_choice,
    require_rank,
    require_same_dtype,
    single,
    whole_numbers,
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


def _is_plain_size(code: PrimExpr) -> bool:
    """Whether a computed entry of a new shape is arithmetic on sizes, and so no special code."""
    chooses = any(node.op == "select" for node in applications(code))
    return proves(code >= 0) or not (chooses or is_from_data(code))


def _decode_shape(data: Tensor, newshape: Sequence[Size], allowzero: bool) -> list[Size]:
    """Expand the codes 0, -2, -3 and -4, leaving -1."""
    rest, codes, shape = list(data.shape), list(newshape), list[Size]()
    while codes:
        code = codes.pop(0)
        if not isinstance(code, int):
            copied = rest[0] if rest and not allowzero else 0
            if _is_plain_size(code):
                # Later sizes stay simple because a 0 is only accepted where it would copy a 0.
                require((code > 0) | (code == 0) & (copied == 0), "sizes above zero", got=newshape)
            else:
                expected = "sizes of -1 or more, since -2, -3 and -4 must be constants"
                require(code >= -1, expected, got=newshape)
                require(bool(rest) or allowzero or code != 0, "an axis for 0 to copy", got=newshape)
                code = simplify(select(code == 0, copied, code))
            shape.append(code)
            del rest[:1]
            continue
        needed = {0: int(not allowzero), -2: len(rest), -3: 2, -4: 1}.get(code, 0)
        is_valid = code >= -4 and needed <= len(rest) and (code != -4 or len(codes) >= 2)
        require(is_valid, "a new shape that suits {}", data, got=newshape)
        if code == -4:
            a, b = codes.pop(0), codes.pop(0)
            can_infer = all_of((a != -1) | (b > 0), (b != -1) | (a > 0))
            require(can_infer, "a size above zero beside the -1 of a split", got=newshape)
            shape += [rest[0] // b if a == -1 else a, rest[0] // a if b == -1 else b]
        elif needed or code == -2:
            shape += [rest[0] * rest[1]] if code == -3 else rest[:needed]
        else:
            shape.append(code)
        del rest[: max(needed, 1)]
    return list(map(simplify, shape))


def _quotient(above: Sequence[Size], below: Sequence[Size]) -> Size:
    """One product over another, with equal factors cancelled."""
    left, divisors = list(above), []
    for size in below:
        match = next((i for i, old in enumerate(left) if same(old, size)), None)
        divisors.append(size) if match is None else left.pop(match)
    return simplify(product(left) // product(divisors))


def reshape(data: Tensor, newshape: Sequence[Size] | Size, allowzero: bool = False) -> Tensor:
    codes = _decode_shape(data, whole_numbers(newshape), allowzero)
    inferred = [
        canonical(as_expr((isinstance(n, int) or not _is_plain_size(n)) and n == -1)) for n in codes
    ]
    require(sum(cast(x, INDEX) for x in inferred) <= 1, "at most one size of -1", got=newshape)
    shape = checked_sizes([select(x, 1, n) for x, n in zip(inferred, codes, strict=True)])
    if not proves(~(infers := any_of(*inferred))):
        for size in shape:
            require(~infers | (size != 0), "no size of 0 beside a size of -1", got=codes)
        rest = _quotient(data.shape, [size for size in shape if not same(size, 1)])
        shape = [simplify(select(x, rest, n)) for x, n in zip(inferred, shape, strict=True)]
    holds = product(shape) == product(data.shape)
    require(holds, "as many elements as in shape {}", newshape, got=data)
    return view(data, shape)


def batch_flatten(data: Tensor) -> Tensor:
    require(data.ndim > 0, "at least one axis", got=data)
    return view(data, [data.shape[0], product(data.shape[1:])])


def _count_up_to(axes: Sequence[Size], last: int) -> Size:
    return simplify(sum(cast(axis <= last, INDEX) for axis in axes))


def _pick(sizes: Sequence[Size], conditions: Sequence[Operand]) -> Size:
    """The first size whose condition holds, or else the last."""
    result = sizes[-1]
    for size, condition in zip(sizes[-2::-1], conditions[-2::-1], strict=True):
        result = select(condition, size, result)
    return simplify(result)


def squeeze(data: Tensor, axis: Size | Sequence[Size] | None = None) -> Tensor:
    if axis is None:
        if not all(isinstance(size, int) for size in data.shape):
            raise UnsupportedError("squeeze needs axes when sizes are unknown: rank must be fixed")
        axis = [i for i, size in enumerate(data.shape) if size == 1]
    require(len(as_list(axis)) <= data.ndim, "at most {} axes", data.ndim, got=axis)
    axes: list[Size] = normalize_axes(as_list(axis), data.ndim)
    for i, size in enumerate(data.shape):
        is_kept = all_of(*(each != i for each in axes))
        require(is_kept | (size == 1), "size 1 on axis {}", i, got=data)

    def kept_size(n: int) -> Size:
        sources = range(n, n + len(axes) + 1)
        reached = [i - _count_up_to(axes, i) >= n for i in sources]
        return _pick([data.shape[i] for i in sources], reached)

    return view(data, list(map(kept_size, range(data.ndim - len(axes)))))


def unsqueeze(data: Tensor, axes: Size | Sequence[Size]) -> Tensor:
    rank = data.ndim + len(as_list(axes))
    added: list[Size] = normalize_axes(as_list(axes), rank)

    def size(n: int) -> Size:
        sources = range(max(n - len(added), 0), min(n + 1, data.ndim))
        source, is_new = n - _count_up_to(added, n), any_of(*(axis == n for axis in added))
        conditions = [is_new, *(source == i for i in sources)]
        return _pick([1, *(data.shape[i] for i in sources)], conditions)

    return view(data, list(map(size, range(rank))))


def expand_dims(data: Tensor, axis: Size, num_newaxis: int = 1) -> Tensor:
    require(num_newaxis >= 0, "zero or more new axes", got=num_newaxis)
    require(num_newaxis <= MAX_RANK, "at most {} axes", MAX_RANK, got=num_newaxis)
    first: Size = normalize_axis(simplify(single(axis, "axis")), data.ndim + 1)
    return unsqueeze(data, [first + n for n in range(num_newaxis)])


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
    shape = checked_sizes(shape)
    require(data.ndim <= len(shape), "a shape that broadcasts to {}", shape, got=data)
    for size, full in zip(data.shape[::-1], shape[::-1], strict=False):
        require((size == full) | (size == 1), "a shape that broadcasts to {}", shape, got=data)
    return compute(shape, lambda *i: data[broadcast_indices(data.shape, i, shape)], "broadcast")


def concatenate(data: Sequence[Tensor], axis: int) -> Tensor:
    require_same_dtype(*data)
    require(len(data) > 0, "at least one tensor", got="none")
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
    reps = checked_sizes(reps, "counts")
    data = view(data, [*[1] * (len(reps) - data.ndim), *data.shape])
    counts = [*[1] * (data.ndim - len(reps)), *reps]
    pairs = list(zip(counts, data.shape, strict=True))
    copies = compute([n for pair in pairs for n in pair], lambda *i: data[i[1::2]], "tile")
    return view(copies, [count * size for count, size in pairs])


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
