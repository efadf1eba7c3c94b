"""Operators that regroup or spread out axes: packed layouts, blocks of pixels, and dilation."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tvm.ir.arith import ceil_div, product, ravel, unravel
from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size, all_of, cast, if_then_else, maximum, minimum
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import require_choice, require_rank
from tvm.topi.shape import reshape, transpose, view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import within


def _parse(layout: str) -> dict[str, int]:
    """Each axis by its letter. A small letter is the inner part of its capital, and has a size."""
    axes = {text[-1]: int(text[:-1] or 0) for text in re.findall(r"[A-Z]|[1-9]\d*[a-z]", layout)}
    is_valid = "".join(f"{size or ''}{letter}" for letter, size in axes.items()) == layout
    is_valid &= all(letter.upper() in axes for letter in axes)
    require(is_valid, 'a layout such as "NCHW" or "NCHW16c"', got=repr(layout))
    return axes


def layout_transform(data: Tensor, src_layout: str, dst_layout: str) -> Tensor:
    """An axis that does not fill its last block is padded with zeros."""
    old, new = _parse(src_layout), _parse(dst_layout)
    whole = [letter for letter in old if letter.isupper()]
    is_same = sorted(whole) == sorted(filter(str.isupper, new))
    require(is_same, "a layout with the axes of {}", src_layout, got=dst_layout)
    require_rank(data, len(old))
    given = dict(zip(old, data.shape, strict=True))
    for letter, block in old.items():
        require(not block or given[letter] == block, "the layout {}", src_layout, got=data)
    sizes = {letter: given[letter] * old.get(letter.lower(), 1) for letter in whole}

    def element(*i: Size) -> PrimExpr:
        at = dict(zip(new, i, strict=True))
        point = {n: at[n] * new.get(n.lower(), 1) + at.get(n.lower(), 0) for n in whole}
        source = [
            point[n.upper()] % block if block else point[n] // old.get(n.lower(), 1)
            for n, block in old.items()
        ]
        inside = within(list(point.values()), list(sizes.values()))
        return if_then_else(inside, data[source], cast(0, data.dtype))

    shape = [block or ceil_div(sizes[n], new.get(n.lower(), 1)) for n, block in new.items()]
    return compute(shape, element, "layout_transform")


def reverse_reshape(data: Tensor, newshape: Sequence[Size]) -> Tensor:
    mirrored = reshape(view(data, data.shape[::-1]), newshape[::-1])
    return view(data, mirrored.shape[::-1])


def reshape_like(
    data: Tensor,
    shape_like: Tensor,
    lhs_begin: int,
    lhs_end: int | None,
    rhs_begin: int,
    rhs_end: int | None,
) -> Tensor:
    def span(tensor: Tensor, begin: int, end: int | None) -> range:
        axes = range(tensor.ndim)[begin:end]
        is_valid = all(-tensor.ndim <= (n or 0) <= tensor.ndim for n in (begin, end))
        require(is_valid and axes.start <= axes.stop, "axes of {}", tensor, got=[begin, end])
        return axes

    mine, theirs = span(data, lhs_begin, lhs_end), span(shape_like, rhs_begin, rhs_end)
    middle = [shape_like.shape[axis] for axis in theirs]
    shape = [*data.shape[: mine.start], *middle, *data.shape[mine.stop :]]
    require(product(shape) == product(data.shape), "as many elements as in {}", shape, got=data)
    return view(data, shape)


def dilate(data: Tensor, strides: Sequence[int], dilation_value: float) -> Tensor:
    require_rank(data, len(strides))
    require(all(step > 0 for step in strides), "strides above zero", got=strides)

    def element(*i: Size) -> PrimExpr:
        pairs = list(zip(i, strides, strict=True))
        is_kept = all_of(*(index % step == 0 for index, step in pairs))
        source = [index // step for index, step in pairs]
        return if_then_else(is_kept, data[source], cast(dilation_value, data.dtype))

    shape = [maximum((n - 1) * step + 1, 0) for n, step in zip(data.shape, strides, strict=True)]
    return compute(shape, element, "dilate")


def mirror_pad(data: Tensor, pad_width: Sequence[Sequence[int]], mode: str) -> Tensor:
    require_choice("mode", mode, "SYMMETRIC", "REFLECT")
    require_rank(data, len(pad_width))
    skipped = int(mode == "REFLECT")
    for size, widths in zip(data.shape, pad_width, strict=True):
        require(len(widths) == 2 and min(widths) >= 0, "pairs of zero or more", got=pad_width)
        fits = not any(widths) or max(widths) + skipped <= size
        require(fits, "enough elements to mirror {}", pad_width, got=data)

    def source(index: Size, size: Size, widths: Sequence[int]) -> Size:
        x = index - widths[0]
        return (
            minimum(maximum(x, skipped - 1 - x), 2 * size - 1 - skipped - x) if any(widths) else x
        )

    shape = [size + sum(widths) for size, widths in zip(data.shape, pad_width, strict=True)]
    return compute(shape, lambda *i: data[list(map(source, i, data.shape, pad_width))], "pad")


def _check_blocks(data: Tensor, block_shape: Sequence[int], pairs: Sequence[Sequence[int]]) -> None:
    require(len(block_shape) < data.ndim, "a batch and {} more axes", len(block_shape), got=data)
    require(all(block > 0 for block in block_shape), "blocks above zero", got=block_shape)
    is_valid = len(pairs) == len(block_shape) and all(len(p) == 2 and min(p) >= 0 for p in pairs)
    require(is_valid, "a pair of zero or more for each block", got=pairs)


def space_to_batch_nd(
    data: Tensor, block_shape: Sequence[int], paddings: Sequence[Sequence[int]], pad_value: float
) -> Tensor:
    _check_blocks(data, block_shape, paddings)
    rank = len(block_shape)
    padded = pad_constant(data, [(0, 0), *paddings, *[(0, 0)] * (data.ndim - 1 - rank)], pad_value)
    pairs = list(zip(padded.shape[1:], block_shape, strict=False))
    for size, block in pairs:
        require(size % block == 0, "padded sizes that divide by {}", block_shape, got=padded)

    def element(n: Size, *i: Size) -> PrimExpr:
        *offsets, sample = unravel(n, [*block_shape, data.shape[0]])
        point = (
            x * block + offset for x, block, offset in zip(i, block_shape, offsets, strict=False)
        )
        return padded[sample, *point, *i[rank:]]

    batch, rest = data.shape[0] * product(block_shape), data.shape[1 + rank :]
    return compute([batch, *(size // block for size, block in pairs), *rest], element, "to_batch")


def batch_to_space_nd(
    data: Tensor, block_shape: Sequence[int], crops: Sequence[Sequence[int]]
) -> Tensor:
    _check_blocks(data, block_shape, crops)
    rank, count = len(block_shape), product(block_shape)
    require(data.shape[0] % count == 0, "a batch that divides by {}", count, got=data)
    batch = data.shape[0] // count
    triples = zip(data.shape[1:], block_shape, crops, strict=False)
    sizes = [size * block - sum(crop) for size, block, crop in triples]
    for size in sizes:
        require(size >= 0, "enough elements to crop {}", crops, got=data)

    def element(n: Size, *i: Size) -> PrimExpr:
        pairs = [
            (x + crop[0], block) for x, crop, block in zip(i, crops, block_shape, strict=False)
        ]
        sample = ravel([*(x % block for x, block in pairs), n], [*block_shape, batch])
        return data[sample, *(x // block for x, block in pairs), *i[rank:]]

    return compute([batch, *sizes, *data.shape[1 + rank :]], element, "to_space")


def yolo_reorg(data: Tensor, stride: int) -> Tensor:
    """Darknet's order, which reads the input's memory as if it had the shape of a larger image."""
    require_rank(data, 4)
    n, depth, height, width = data.shape
    divides = stride > 0 and all_of(
        depth % stride**2 == 0, height % stride == 0, width % stride == 0
    )
    require(divides, "sizes that divide by the stride {}, channels twice", stride, got=data)
    blocks = view(data, [n, depth // stride**2, height, stride, width, stride])
    shape = [n, depth * stride**2, height // stride, width // stride]
    return view(transpose(blocks, [0, 3, 5, 1, 2, 4]), shape)
