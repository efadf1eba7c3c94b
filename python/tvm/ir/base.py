"""What graph nodes and types share: immutability, spans, attributes and structural equality."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from tvm.error import UnsupportedError
from tvm.ir import scalar

T = TypeVar("T")
Nested = Generator[Any, Any, T]


@attrs.frozen
class SourceName:
    name: str


@attrs.frozen
class Span:
    """Where an expression came from. `origin` is a note such as "ONNX Squeeze, opset 13"."""

    source_name: SourceName
    line: int = 0
    end_line: int = 0
    column: int = 0
    end_column: int = 0
    origin: str = ""

    def __str__(self) -> str:
        return f'node "{self.source_name.name}"' + (f" ({self.origin})" if self.origin else "")


class Node:
    """An immutable IR node, hashed by identity."""

    __slots__ = ()

    def structure(self) -> Sequence[Any]:
        """The parts that structural equality compares."""
        raise NotImplementedError

    @property
    def binders(self) -> Sequence[Any]:
        """The variables that this node binds."""
        return ()

    def same_as(self, other: object) -> bool:
        return self is other


class Binder(Node):
    """A variable. Two are structurally equal when they are bound in the same place."""

    __slots__ = ()
    shared_by_identity = True


def dependency_order(
    roots: Sequence[T],
    children: Callable[[T], Sequence[T]],
    skip: Callable[[T], bool] = lambda _: False,
) -> Iterator[T]:
    """Each node once, after its children, without recursion. `skip` keeps nodes out."""
    seen: set[T] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            yield node
        elif node not in seen and not skip(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))


def run_nested(task: Nested[T]) -> T:
    """Recursion without Python's stack: where a task would call another, it yields it."""
    stack: list[Nested[Any]] = [task]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result  # type: ignore[no-any-return]


class Integer(int):
    """A fixed size or a whole attribute, with the members that TVM programs read on those."""

    __slots__ = ()
    dtype = scalar.INDEX

    @property
    def value(self) -> int:
        return int(self)

    def astype(self, dtype: str) -> scalar.PrimExpr:
        return scalar.const(int(self)).astype(dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Only a plain int adapts to an array's type. NumPy would take this one for an int64."""
        plain = (int(each) if isinstance(each, Integer) else each for each in inputs)
        return getattr(ufunc, method)(*plain, **options)


def _freeze(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_freeze, value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return Attrs(value)
    if isinstance(value, scalar.Const):
        value = value.value
    if type(value) is int:
        return Integer(value)
    is_numpy_type = isinstance(value, type) and issubclass(value, np.generic)
    return np.dtype(value).name if is_numpy_type or isinstance(value, np.dtype) else value


def _key(value: Any) -> Hashable:
    """Tells apart what Python's equality does not: 1 and 1.0, 0.0 and -0.0."""
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    if isinstance(value, Attrs):
        return value.key
    return repr(value) if isinstance(value, float | str) else value


class Attrs(Mapping[str, Any]):
    """Named constants on a node, read as `attrs.axis` or `attrs["axis"]`. Lists become tuples."""

    __slots__ = ("_values", "key")

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = {name: _freeze(value) for name, value in (values or {}).items()}
        self.key = tuple((name, _key(value)) for name, value in sorted(self._values.items()))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def get_int(self, key: str) -> int:
        return int(self[key])

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(map(int, self[key]))

    def get_str(self, key: str) -> str:
        return str(self[key])


def make_node(type_key: str, **fields: Any) -> Attrs:
    """Attributes, given one of TVM's names for them such as "relay.attrs.ReduceAttrs"."""
    if not type_key.endswith("Attrs"):
        raise UnsupportedError(f"make_node makes only attributes, not {type_key}")
    return Attrs(fields)


class Closed(tuple):
    """In a structure, parts that share no variable or node with what comes before them."""


def _tokens(root: Any, map_free_vars: bool, sizes: list[scalar.Var]) -> Iterator[Hashable]:
    """Flatten a structure, without recursion, so that equal structures give equal tokens.

    A shared node appears once and is numbered afterwards, so sharing is part of the structure.
    Size variables are added to `sizes` as they are met.
    """
    numbers: dict[int, int] = {}
    bound: set[int] = set()
    stack = [root]
    while stack:
        item = stack.pop()
        if id(item) in numbers:
            yield ("seen", numbers[id(item)])
        elif isinstance(item, Node):
            bound.update(map(id, item.binders))
            if getattr(item, "shared_by_identity", False):
                numbers[id(item)] = len(numbers)
            free = isinstance(item, Binder) and id(item) not in bound and not map_free_vars
            yield id(item) if free else type(item).__name__
            stack.extend(reversed(item.structure()))
        elif isinstance(item, scalar.Var):
            numbers[id(item)] = len(numbers)
            sizes.append(item)
            yield ("size", item.dtype, item.is_size)
        elif isinstance(item, scalar.Apply):
            numbers[id(item)] = len(numbers)
            stack.append((item.op, item.dtype, item.args))
        elif isinstance(item, scalar.Const):
            stack.append((item.dtype, item.value))
        elif isinstance(item, np.ndarray):
            yield (item.dtype.name, item.shape, hashlib.sha256(item.tobytes()).digest())
        elif isinstance(item, Mapping):
            stack.append(sorted(item.items()))
        elif isinstance(item, list | tuple):
            if isinstance(item, Closed):
                numbers.clear()
            yield ("items", len(item))
            stack.extend(reversed(item))
        else:
            yield _key(item)


def structure_key(node: Any) -> tuple[Hashable, list[scalar.Var]]:
    """Equal for nodes that are structurally equal; and the size variables, in matching order."""
    sizes: list[scalar.Var] = []
    return tuple(_tokens(node, False, sizes)), sizes


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two nodes are the same up to the names of bound variables, and spans."""
    return list(_tokens(lhs, map_free_vars, [])) == list(_tokens(rhs, map_free_vars, []))


def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    return hash(tuple(_tokens(node, map_free_vars, [])))


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if not structural_equal(lhs, rhs, map_free_vars):
        raise ValueError(f"the two differ in structure:\n{lhs}\nand\n{rhs}")
