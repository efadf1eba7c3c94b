"""Rules on arguments that many operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from tvm.error import DTypeError
from tvm.ir.guards import require
from tvm.ir.scalar import Size, is_float
from tvm.te.tensor import Tensor

Axes = int | Sequence[int]


class Ranked(Protocol):
    """A tensor, or a Relay expression."""

    @property
    def ndim(self) -> int: ...


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, "an axis from {} to {}", -rank, rank - 1, got=axis)
    return axis % rank


def normalize_axes(axes: Axes, rank: int) -> list[int]:
    result = [normalize_axis(axis, rank) for axis in ([axes] if isinstance(axes, int) else axes)]
    require(len(set(result)) == len(result), "each axis at most once", got=axes)
    return result


def require_rank(data: Ranked, rank: int) -> None:
    require(data.ndim == rank, "{} axes", rank, got=data)


def require_shape(data: Tensor, shape: Sequence[Size]) -> None:
    require(data.ndim == len(shape), "shape {}", shape, got=data)
    for size, wanted in zip(data.shape, shape, strict=True):
        require(size == wanted, "shape {}", shape, got=data)


def require_same_dtype(*tensors: Tensor) -> None:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise DTypeError("one element type", " and ".join(tensor.dtype for tensor in tensors))


def require_float(data: Tensor) -> None:
    if not is_float(data.dtype):
        raise DTypeError("a floating-point type", data.dtype)


def require_integer(data: Tensor) -> None:
    if "int" not in data.dtype:
        raise DTypeError("an integer type", data.dtype)


def require_choice(name: str, value: str, *choices: str) -> None:
    require(value in choices, "{} to be one of {}", name, choices, got=repr(value))


def accumulator(dtype: str) -> str:
    """The type that sums of `dtype` are kept in."""
    return "float32" if dtype == "float16" else dtype


def replaced(items: Sequence[Size], position: int, *new: Size) -> list[Size]:
    """A shape or an index with one entry replaced by any number of others."""
    return [*items[:position], *new, *items[position + 1 :]]
