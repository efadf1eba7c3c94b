"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tvm.ir.arith import ceil_div, product, ravel, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute, function
from tvm.ir.scalar import (
    INDEX,
    Operand,
    PrimExpr,
    Size,
    as_expr,
    cast,
    is_float,
    maximum,
    minimum,
    select,
)
from tvm.runtime.abi import MAX_RANK
from tvm.runtime.dtype import dtype_name
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    MAX_ELEMENTS,
    accumulator,
    as_list,
    checked_sizes,
    is_from_data,
    normalize_axes,
    require_choice,
    require_rank,
    single,
)


def filled(shape: Sequence[Size] | int, value: Operand, dtype: str) -> Tensor:
    return compute(checked_sizes(shape), lambda *_: cast(value, dtype_name(dtype)), "full")


def full(fill_value: Tensor, shape: Sequence[Size] | int, dtype: str) -> Tensor:
    require_rank(fill_value, 0)
    return filled(shape, fill_value[()], dtype or fill_value.dtype)


def tensor_of(values: Sequence[Operand], shape: Sequence[int], dtype: str) -> Tensor:
    """A small tensor of numbers or of expressions over sizes, given in row-major order."""

    def element(*i: Size) -> PrimExpr:
        result = cast(values[0] if values else 0, dtype)
        for position, value in enumerate(values[1:], 1):
            result = select(ravel(i, shape) == position, cast(value, dtype), result)
        return result

    return compute(shape, element, "values")


def meshgrid(data: Sequence[Tensor], indexing: str) -> list[Tensor]:
    require_choice("indexing", indexing, "ij", "xy")
    require(all(each.ndim <= 1 for each in data), "scalars or vectors", got=data)
    axes = list(range(len(data)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shape = [product(data[n].shape) for n in axes]
    return [
        compute(shape, lambda *i, x=x, axis=axis: x[[i[axis]][: x.ndim]], "meshgrid")
        for x, axis in zip(data, axes, strict=True)
    ]


def shape_of(data: Tensor, dtype: str) -> Tensor:
    return tensor_of(data.shape, [data.ndim], dtype_name(dtype))


def ndarray_size(data: Tensor, dtype: str) -> Tensor:
    return tensor_of([product(data.shape)], [], dtype_name(dtype))


def axis_positions(axes: Size | Sequence[Size], rank: int) -> Tensor:
    require(rank <= MAX_RANK, "at most {} axes", MAX_RANK, got=rank)
    chosen: list[Size] = normalize_axes(as_list(axes), rank)
    positions: list[Size] = [len(chosen)] * rank
    for n, axis in enumerate(chosen):
        positions = [select(axis == i, n, other) for i, other in enumerate(positions)]
    return tensor_of(positions, [rank], INDEX)


def _count_steps(start: Operand, stop: Operand, step: Operand) -> Size:
    """How many steps come before `stop`; negative if they lead away from it."""
    bounds = [start, stop, step]
    span = cast(stop, "float64") - cast(start, "float64")
    if not any(is_float(as_expr(x).dtype) for x in bounds):
        length = cast(stop, INDEX) - start
        pace = maximum(minimum(cast(step, INDEX), 1 << 62), -(1 << 62))
        if is_from_data(start, stop):
            require(absolute(span) < 1 << 62, "a range that fits in memory", got=bounds)
        elif isinstance(exact := stop - start, int):
            require(abs(exact) < 1 << 62, "a range that fits in memory", got=bounds)
        return select(pace > 0, ceil_div(length, pace), ceil_div(-length, -pace))
    expected = "finite bounds, and a range that fits in memory"
    if not any(isinstance(x, PrimExpr) for x in bounds):
        steps: Any = (stop - start) / step
        require(-math.inf < steps < MAX_ELEMENTS, expected, got=bounds)
        return math.ceil(max(float(steps), 0))
    steps = span / cast(step, "float64")
    require((steps > -math.inf) & (steps < MAX_ELEMENTS), expected, got="others")
    return function("ceil", maximum(steps, 0)).astype(INDEX)


def arange(start: Operand, stop: Operand, step: Operand, dtype: str) -> Tensor:
    start, stop, step = single(start, "start"), single(stop, "stop"), single(step, "step")
    require(step != 0, "a step other than 0", got=0)
    count, working = _count_steps(start, stop, step), accumulator(dtype_name(dtype))

    def element(i: Size) -> PrimExpr:
        value = cast(start, working) + cast(i, working) * cast(step, working)
        return value.astype(dtype_name(dtype))

    return compute([simplify(maximum(count, 0))], element, "arange")
