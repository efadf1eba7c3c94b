"""The types of graph values."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Sequence

import attrs

from tvm.error import ShapeError
from tvm.ir.arith import simplify
from tvm.ir.base import Node
from tvm.ir.scalar import Size
from tvm.runtime.dtype import dtype_name


@attrs.frozen(repr=False)
class Any:
    """A size that is unknown until run time. It is anonymous, so two may differ."""

    def __repr__(self) -> str:
        return "?"


class Type(Node):
    __slots__ = ()
    __match_args__: typing.ClassVar[tuple[str, ...]] = ()

    def structure(self) -> Sequence[typing.Any]:
        return [getattr(self, name) for name in self.__match_args__]


def _dimensions(shape: Iterable[Size | Any]) -> tuple[typing.Any, ...]:
    sizes = tuple(size if isinstance(size, Any) else simplify(size) for size in shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError("sizes of zero or more", str(list(sizes)))
    return sizes


@attrs.frozen(repr=False, cache_hash=True)
class TensorType(Type):
    """Each entry of `shape` is an int, `Any()` or an expression over size variables."""

    shape: tuple[typing.Any, ...] = attrs.field(converter=_dimensions)
    dtype: str = attrs.field(default="float32", converter=dtype_name)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise ShapeError("a fixed shape", str(self))
        return self.shape

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.shape))
        return f"Tensor[({sizes}), {self.dtype}]" if self.shape else self.dtype


def _types(types: Iterable[Type]) -> tuple[Type, ...]:
    return tuple(types)


@attrs.frozen(repr=False)
class TupleType(Type):
    fields: tuple[Type, ...] = attrs.field(converter=_types)

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.fields))}{',' * (len(self.fields) == 1)})"


@attrs.frozen(repr=False)
class FuncType(Type):
    arg_types: tuple[Type, ...] = attrs.field(converter=_types)
    ret_type: Type

    def __repr__(self) -> str:
        return f"fn ({', '.join(map(str, self.arg_types))}) -> {self.ret_type}"


def compatible(a: Type, b: Type) -> bool:
    """Whether one value can have both types. `Any` agrees with every size."""
    match a, b:
        case TensorType(), TensorType() if a.dtype == b.dtype and len(a.shape) == len(b.shape):
            return all(
                Any() in pair or pair[0] == pair[1] for pair in zip(a.shape, b.shape, strict=True)
            )
        case TupleType(), TupleType() if len(a.fields) == len(b.fields):
            return all(map(compatible, a.fields, b.fields))
    return a == b
