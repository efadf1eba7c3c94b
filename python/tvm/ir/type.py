"""The types of graph values."""

from __future__ import annotations

import enum
import typing
from collections.abc import Callable, Iterable, Sequence

import attrs

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.arith import simplify
from tvm.ir.base import Binder, Integer, Node
from tvm.ir.scalar import Size
from tvm.runtime.abi import MAX_RANK
from tvm.runtime.dtype import dtype_name

# Walks over a type recurse, and visit a shared part once for each of its uses.
MAX_NESTING, MAX_PARTS = 64, 100_000


@attrs.frozen(repr=False)
class Any:
    """A size that is unknown until run time. It is anonymous, so two may differ."""

    def __repr__(self) -> str:
        return "?"

    def _unknown(self, _: object) -> Any:
        """Arithmetic on an unknown size, as in a user's type relation, gives another."""
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unknown
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unknown


class Type(Node):
    __slots__ = ()
    __match_args__: typing.ClassVar[tuple[str, ...]] = ()
    nesting = part_count = 1

    def structure(self) -> Sequence[typing.Any]:
        return [getattr(self, name) for name in self.__match_args__]

    @property
    def parts(self) -> tuple[Type, ...]:
        """The types that this one is made of."""
        return ()

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return self


@attrs.frozen(repr=False)
class _Compound(Type):
    nesting: int = attrs.field(init=False, eq=False)
    part_count: int = attrs.field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        nesting, count = 0, 0
        for part in self.parts:
            if not isinstance(part, Type):
                raise TypeError(f"a type is made of types, not of a {type(part).__name__}")
            nesting, count = max(nesting, part.nesting), count + part.part_count
        if nesting >= MAX_NESTING or count >= MAX_PARTS:
            raise UnsupportedError(
                f"a type nests at most {MAX_NESTING} deep, and has at most {MAX_PARTS} parts"
            )
        object.__setattr__(self, "nesting", nesting + 1)
        object.__setattr__(self, "part_count", count + 1)


def _dimensions(shape: Iterable[Size | Any]) -> tuple[typing.Any, ...]:
    sizes = tuple(size if isinstance(size, Any) else simplify(size) for size in shape)
    if len(sizes) > MAX_RANK:
        raise ShapeError(f"at most {MAX_RANK} axes", str(len(sizes)))
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError("sizes of zero or more", str(list(sizes)))
    if any(isinstance(size, int) and size >> 63 for size in sizes):
        raise ShapeError("sizes below 2**63", str(list(sizes)))
    return tuple(Integer(size) if isinstance(size, int) else size for size in sizes)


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
        return tuple(map(int, self.shape))

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.shape))
        return f"Tensor[({sizes}), {self.dtype}]" if self.shape else self.dtype


def _types(types: Iterable[Type] | None) -> tuple[Type, ...]:
    return tuple(types or ())


def _listed(types: Iterable[Type]) -> str:
    return ", ".join(map(str, types))


@attrs.frozen(repr=False)
class TupleType(_Compound):
    fields: tuple[Type, ...] = attrs.field(converter=_types)

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.fields

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TupleType(parts)

    def __repr__(self) -> str:
        return f"({_listed(self.fields)}{',' * (len(self.fields) == 1)})"


@attrs.frozen(repr=False)
class FuncType(_Compound):
    arg_types: tuple[Type, ...] = attrs.field(converter=_types)
    ret_type: Type
    type_params: tuple[Type, ...] = attrs.field(default=(), converter=_types)

    @property
    def binders(self) -> Sequence[Type]:
        return self.type_params

    @property
    def parts(self) -> tuple[Type, ...]:
        return (*self.arg_types, self.ret_type)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return FuncType(parts[:-1], parts[-1], self.type_params)

    def __repr__(self) -> str:
        generic = f"[{_listed(self.type_params)}]" if self.type_params else ""
        return f"fn {generic}({_listed(self.arg_types)}) -> {self.ret_type}"


@attrs.frozen(repr=False)
class RefType(_Compound):
    value: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.value,)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return RefType(parts[0])

    def __repr__(self) -> str:
        return f"ref({self.value})"


class TypeKind(enum.IntEnum):
    Type = 0
    AdtHandle = 5


@attrs.frozen(repr=False, eq=False)
class TypeVar(Type, Binder):
    """A parameter of a function or of a data type."""

    name_hint: str
    kind: TypeKind = TypeKind.Type

    def structure(self) -> Sequence[typing.Any]:
        return []

    def __repr__(self) -> str:
        return self.name_hint


@attrs.frozen(repr=False)
class GlobalTypeVar(Type):
    """The name of a data type. Calling it gives the type: `List(element)`."""

    name_hint: str
    kind: TypeKind = TypeKind.AdtHandle

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)

    def __repr__(self) -> str:
        return self.name_hint


@attrs.frozen(repr=False)
class TypeCall(_Compound):
    func: GlobalTypeVar
    args: tuple[Type, ...] = attrs.field(converter=_types)

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.args

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TypeCall(self.func, parts)

    def __repr__(self) -> str:
        return f"{self.func}[{_listed(self.args)}]"


@attrs.frozen(repr=False, eq=False)
class IncompleteType(Type):
    """A type that inference has yet to find."""

    kind: TypeKind = TypeKind.Type

    def __repr__(self) -> str:
        return "_"


def map_leaves(kind: Type, change: Callable[[Type], Type]) -> Type:
    """`kind` with `change` applied to each type in it that has no parts."""
    parts = kind.parts
    return kind.with_parts([map_leaves(part, change) for part in parts]) if parts else change(kind)


def map_sizes(kind: Type, change: Callable[[typing.Any], typing.Any]) -> Type:
    def resized(leaf: Type) -> Type:
        if not isinstance(leaf, TensorType):
            return leaf
        return TensorType(map(change, leaf.shape), leaf.dtype)

    return map_leaves(kind, resized)


def anonymous(kind: Type) -> Type:
    """`kind` with `Any` for every size that is not a number."""
    return map_sizes(kind, lambda size: size if isinstance(size, int) else Any())


def scalar_type(dtype: str) -> TensorType:
    return TensorType((), dtype)


def compatible(a: TensorType, b: TensorType) -> bool:
    """Whether one tensor can have both types. A size that is not a number agrees with any."""
    pairs = zip(a.shape, b.shape, strict=False)
    differ = any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs)
    return a.dtype == b.dtype and len(a.shape) == len(b.shape) and not differ
