"""Rules on arguments that many operators share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

from tvm.error import DTypeError
from tvm.ir.arith import simplify
from tvm.ir.guards import require
from tvm.ir.scalar import Operand, Size, cast, is_float, maximum
from tvm.te.tensor import Tensor

Axes = int | Sequence[int]
Index = TypeVar("Index", int, Size)  # Some operators also take axes that are known at run time.
MAX_ELEMENTS = 1 << 46  # Beyond any machine, and far from overflow.


class TensorLike(Protocol):
    """A tensor, or a Relay expression."""

    @property
    def ndim(self) -> int: ...

    @property
    def dtype(self) -> str: ...


def normalize_axis(axis: Index, rank: int) -> Index:
    require((-rank <= axis) & (axis < rank), "an axis from {} to {}", -rank, rank - 1, got=axis)
    return axis % rank


def normalize_axes(axes: Index | Sequence[Index], rank: int) -> list[Index]:
    result = [normalize_axis(axis, rank) for axis in whole_numbers(axes)]
    for a, b in itertools.combinations(result, 2):
        require(a != b, "each axis at most once", got=axes)
    return result


def as_list(values: Any) -> list[Any]:
    """An attribute that may be one number or several."""
    return list(values) if isinstance(values, Iterable) else [values]


def whole_numbers(values: Any) -> list[Any]:
    """Sizes or axes as a list of indices, whatever the type of the tensor that they came in."""
    is_flat = not any(isinstance(value, Sequence) for value in as_list(values))
    require(is_flat, "a number or a vector of them", got=values)
    return list(map(simplify, as_list(values)))


def single(value: Any, name: str) -> Any:
    """A number that may have come in a tensor with one element."""
    while isinstance(value, Sequence):
        require(len(value) == 1, "one number for {}", name, got=value)
        value = value[0]
    return value


def is_from_data(*values: Operand) -> bool:
    """Whether a value was read from a tensor, and so may be anything, unlike one made of sizes."""
    return any(not var.is_size for value in values for var in getattr(value, "variables", ()))


def checked_sizes(sizes: Size | Sequence[Size], noun: str = "sizes") -> list[Size]:
    """`sizes`, guarded, and in a form from which later proofs can see that none is negative."""
    given = whole_numbers(sizes)
    for size in given:
        require(size >= 0, "{} of zero or more", noun, got=given)
    if is_from_data(*given):  # In floating point, where the product cannot wrap around.
        total = math.prod(cast(maximum(size, 1), "float64") for size in given)
        require(total < MAX_ELEMENTS, "{} that fit in memory", noun, got=given)
    return [simplify(maximum(size, 0)) if is_from_data(size) else size for size in given]


def require_rank(data: TensorLike, rank: int) -> None:
    require(data.ndim == rank, "{} axes", rank, got=data)


def require_shape(data: Tensor, shape: Sequence[Size]) -> None:
    require(data.ndim == len(shape), "shape {}", shape, got=data)
    for size, wanted in zip(data.shape, shape, strict=True):
        require(size == wanted, "shape {}", shape, got=data)


def require_same_dtype(*tensors: TensorLike) -> None:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise DTypeError("one element type", " and ".join(tensor.dtype for tensor in tensors))


def require_float(data: TensorLike) -> None:
    if not is_float(data.dtype):
        raise DTypeError("a floating-point type", data.dtype)


def require_integer(data: TensorLike) -> None:
    if "int" not in data.dtype:
        raise DTypeError("an integer type", data.dtype)


def require_choice(name: str, value: str, *choices: str) -> None:
    require(value in choices, "{} to be one of {}", name, choices, got=repr(value))


def accumulator(dtype: str) -> str:
    """The type that sums of `dtype` are kept in."""
    return "float32" if is_float(dtype) and dtype != "float64" else dtype


def replaced(items: Sequence[Size], position: int, *new: Size) -> list[Size]:
    """A shape or an index with one entry replaced by any number of others."""
    return [*items[:position], *new, *items[position + 1 :]]
