"""Finding the types that a program leaves out, from the places where values meet."""

from __future__ import annotations

from collections.abc import Hashable

from tvm.ir.type import (
    Any,
    FuncType,
    IncompleteType,
    TensorType,
    Type,
    TypeCall,
    compatible,
    map_leaves,
)


def is_complete(kind: Type) -> bool:
    return not isinstance(kind, IncompleteType) and all(map(is_complete, kind.parts))


def _mentions(kind: Type, hole: Type) -> bool:
    return kind is hole or any(_mentions(part, hole) for part in kind.parts)


def _have_same_form(a: Type, b: Type) -> bool:
    same_name = not isinstance(a, TypeCall) or (isinstance(b, TypeCall) and a.func == b.func)
    return type(a) is type(b) and same_name and len(a.parts) == len(b.parts)


def widened(a: Type, b: Type) -> Type:
    """`a`, with `Any` for each size where `b` has another."""
    if isinstance(a, TensorType) and isinstance(b, TensorType) and len(a.shape) == len(b.shape):
        pairs = zip(a.shape, b.shape, strict=True)
        return TensorType(
            [x if type(x) is type(y) and x == y else Any() for x, y in pairs], a.dtype
        )
    if a.parts and _have_same_form(a, b):
        return a.with_parts(list(map(widened, a.parts, b.parts)))
    return a


class Unifier:
    """A *hole* is an `IncompleteType`. Once it is filled, its sizes can only widen to `Any`."""

    def __init__(self) -> None:
        self.changes = 0
        self._holes: dict[Hashable, IncompleteType] = {}
        self._filled: dict[Type, Type] = {}

    def hole(self, *key: Hashable) -> Type:
        """The same one each time for one key."""
        return self._holes.setdefault(key, IncompleteType())

    def has_hole(self, *key: Hashable) -> bool:
        return key in self._holes

    def resolve(self, kind: Type) -> Type:
        def content(leaf: Type) -> Type:
            return self.resolve(self._filled[leaf]) if leaf in self._filled else leaf

        return map_leaves(kind, content) if self._filled else kind

    def instance(self, kind: FuncType, key: Hashable) -> FuncType:
        """A generic function's type at one use, with a hole for each type parameter."""
        holes = {param: self.hole(key, param) for param in kind.type_params}
        *args, result = (map_leaves(part, lambda t: holes.get(t, t)) for part in kind.parts)
        return FuncType(args, result)

    def _fill(self, hole: Type, kind: Type) -> None:
        if self._filled.get(hole) != kind:
            self._filled[hole] = kind
            self.changes += 1

    def widen(self, hole: Type, kind: Type) -> None:
        """Make room in a filled hole for the sizes of `kind`."""
        while isinstance(self._filled.get(hole), IncompleteType):
            hole = self._filled[hole]
        if hole in self._filled:
            self._fill(hole, widened(self._filled[hole], self.resolve(kind)))

    def flow(self, source: Type, target: Type, key: Hashable) -> bool:
        """Whether a value of one type can go where another is wanted. Fills holes to that end."""
        if self.resolve(source) == self.resolve(target):
            return True
        if target in self._filled:
            if fits := self.flow(source, self._filled[target], key):
                self.widen(target, source)
            return fits
        if source in self._filled:
            return self.flow(self._filled[source], target, key)
        for hole, other in ((target, source), (source, target)):
            if isinstance(hole, IncompleteType):
                if _mentions(self.resolve(other), hole):
                    return False
                self._fill(hole, other)
                return True
        match source, target:
            case TensorType(), TensorType():
                return compatible(source, target)
            case FuncType(), FuncType() if _have_same_form(source, target):
                given = self.instance(source, key)
                pairs = [*zip(target.arg_types, given.arg_types, strict=True)]
                pairs.append((given.ret_type, target.ret_type))
            case _ if source.parts and _have_same_form(source, target):
                pairs = [*zip(source.parts, target.parts, strict=True)]
            case _:
                return source == target
        return all(self.flow(a, b, (key, position)) for position, (a, b) in enumerate(pairs))
