"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm.ir.arith import ceil_div, product, ravel, simplify
from tvm.ir.guards import require
from tvm.ir.intrinsics import function
from tvm.ir.scalar import INDEX, Operand, PrimExpr, Size, cast, is_float, maximum, select
from tvm.runtime.dtype import dtype_name
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import require_rank


def filled(shape: Sequence[Size] | int, value: Operand, dtype: str) -> Tensor:
    shape = [shape] if isinstance(shape, int) else shape
    for size in shape:
        require(size >= 0, "sizes of zero or more", got=shape)
    return compute(shape, lambda *_: cast(value, dtype_name(dtype)), "full")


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


def shape_of(data: Tensor, dtype: str) -> Tensor:
    return tensor_of(data.shape, [data.ndim], dtype_name(dtype))


def ndarray_size(data: Tensor, dtype: str) -> Tensor:
    return tensor_of([product(data.shape)], [], dtype_name(dtype))


def arange(start: Operand, stop: Operand, step: Operand, dtype: str) -> Tensor:
    require(step != 0, "a step other than 0", got=0)
    if not any(
        isinstance(x, float) or is_float(getattr(x, "dtype", INDEX)) for x in (start, stop, step)
    ):
        span, pace = cast(stop, INDEX) - start, cast(step, INDEX)
        count: Size = select(pace > 0, ceil_div(span, pace), ceil_div(-span, -pace))
    elif isinstance(steps := (stop - start) / step, float):
        require(math.isfinite(steps), "finite bounds", got=[start, stop, step])
        count = math.ceil(steps)
    else:
        count = function("ceil", steps).astype(INDEX)
    dtype = dtype_name(dtype)
    return compute(
        [simplify(maximum(count, 0))],
        lambda i: cast(start, dtype) + cast(i, dtype) * cast(step, dtype),
        "arange",
    )
