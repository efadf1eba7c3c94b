"""What converters share for element types, sizes and axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from tvm.error import UnsupportedError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Constant, Expr
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import Number, Scalar, Size, as_expr, kind_of, number
from tvm.runtime.dtype import NARROW, dtype_name
from tvm.topi.checks import accumulator, normalize_axis

Operand: TypeAlias = Expr | Scalar
DType: TypeAlias = torch.dtype | None
HOST = torch.device("cpu")
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16}


@functools.cache
def element_type(dtype: torch.dtype) -> str:
    if dtype.is_complex:
        raise UnsupportedError("complex numbers are not supported")
    return dtype_name(str(dtype).removeprefix("torch."))


def torch_type(dtype: str) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype)
    return result


def chosen_type(dtype: torch.dtype | None, default: str) -> str:
    return default if dtype is None else element_type(dtype)


def default_float() -> str:
    return element_type(torch.get_default_dtype())


def require_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_meta:
        raise UnsupportedError("only dense tensors that have data are supported")


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The same memory, or a copy of a GPU's. NumPy takes the narrow floats only as bits."""
    require_dense(tensor)
    dtype, tensor = element_type(tensor.dtype), tensor.detach().cpu().resolve_neg()
    if dtype not in NARROW:
        return np.from_dlpack(tensor)
    return np.from_dlpack(tensor.view(_SAME_WIDTH[tensor.itemsize])).view(dtype)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """The inverse of `as_array`."""
    if array.dtype.name not in NARROW:
        return torch.from_dlpack(array)
    bits = array.view(element_type(_SAME_WIDTH[array.itemsize]))
    return torch.from_dlpack(bits).view(torch_type(array.dtype.name))


def _category(dtype: str) -> int:
    return 0 if dtype == "bool" else 2 if is_float(dtype) else 1


def result_type(*operands: Operand) -> str:
    """Tensors with axes count most, then those without, then numbers. A higher category wins."""
    tiers: list[list[str]] = [[], [], []]
    for each in operands:
        if isinstance(each, Expr):
            tiers[each.ndim == 0].append(each.dtype)
        else:
            tiers[2].append(default_float() if is_float(kind_of(each)) else kind_of(each))
    widest = (functools.reduce(torch.promote_types, map(torch_type, t)) for t in tiers if t)
    return max(map(element_type, widest), key=_category)


def float_type(*operands: Operand) -> str:
    return dtype if is_float(dtype := result_type(*operands)) else default_float()


def promoted(*operands: Operand) -> list[Expr]:
    dtype = result_type(*operands)
    return [as_expr(each, dtype) for each in operands]


def widened(x: Expr) -> Expr:
    """Narrow floats as float32, which PyTorch does their arithmetic in."""
    return as_expr(x, accumulator(x.dtype)) if is_float(x.dtype) else x


def like(value: Operand, other: Expr) -> Expr:
    return as_expr(value, other.dtype)


def axis_of(x: Expr, dim: int) -> int:
    """A tensor with no axes takes 0 and -1, as if it had one."""
    return normalize_axis(dim, max(x.ndim, 1))


def size(x: Expr, dim: int) -> Any:
    axis = normalize_axis(dim, x.ndim)
    if isinstance(x.shape[axis], int):
        return x.shape[axis]
    return number(op.take(op.shape_of(x, "int64"), as_expr(axis), 0))


def sizes(x: Expr) -> list[Any]:
    return [size(x, axis) for axis in range(x.ndim)]


def count(x: Expr) -> Any:
    return math.prod(sizes(x))


def vector(values: Sequence[Scalar], dtype: str = "int64") -> Expr:
    """Builders take a constant one as a plain attribute."""
    if any(isinstance(value, Number) for value in values):
        return op.stack([as_expr(value, dtype) for value in values], 0)
    return Constant(np.array(values, dtype))


def reshaped(x: Expr, shape: Sequence[Size]) -> Expr:
    if x.checked_type.is_static and list(x.shape) == list(shape):
        return x
    return refined(op.reshape(x, vector(shape), allowzero=True))


def flat(x: Expr) -> Expr:
    return x if x.ndim == 1 else reshaped(x, [count(x)])


def expanded(x: Expr, shape: Sequence[Size]) -> Expr:
    if x.checked_type.is_static and list(x.shape) == list(shape):
        return x
    return refined(op.broadcast_to(x, vector(shape)))


def filled(shape: Sequence[Size], value: Operand, dtype: str) -> Expr:
    fill = as_expr(value, dtype)
    return refined(op.full(fill, vector(shape), dtype)) if shape else fill


def positions(length: Size) -> Expr:
    return refined(op.arange(as_expr(length), dtype="int64"))


def along(values: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along one axis."""
    return op.expand_dims(values, 1, rank - 1 - axis) if axis < rank - 1 else values


def sliced(x: Expr, axis: int, start: Size, stop: Size, step: Size = 1) -> Expr:
    return refined(op.strided_slice(x, vector([start]), vector([stop]), vector([step]), [axis]))
