"""Scalar expressions: sizes, indices and the arithmetic inside kernels.

There are three nodes: `Var`, `Const` and `Apply`. Constants and applications are interned, so
equal expressions are the same object and shared work is visible as sharing. An expression with
`lanes > 1` is a vector. Constructors fold integer constants; `tvm.ir.arith` does the algebra.
"""

from __future__ import annotations

import itertools
import operator
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from tvm.error import DTypeError
from tvm.runtime.dtype import bit_width, dtype_name
from tvm.runtime.locks import awaited_by_fork

INDEX = "int64"
HANDLE = "handle"
ASKED_WIDE = "asked wide"  # A fact about an index that a program has made int64 itself.

Operand: TypeAlias = "PrimExpr | int | float"
Size: TypeAlias = "PrimExpr | int"


@cache
def is_float(dtype: str) -> bool:
    return dtype.startswith(("float", "bfloat"))


def is_signed(dtype: str) -> bool:
    return dtype.startswith("int")


@cache
def itemsize(dtype: str) -> int:
    return 8 if dtype == HANDLE else np.dtype(dtype).itemsize


@cache
def split_lanes(dtype: Any) -> tuple[str, int]:
    """The element type and the number of lanes of a type such as "float32x8"."""
    element, _, lanes = dtype.partition("x") if isinstance(dtype, str) else (dtype, "", "")
    return (HANDLE if element == HANDLE else dtype_name(element)), int(lanes or 1)


def _operator(op: str, reflected: bool = False) -> Callable[[PrimExpr, Operand], PrimExpr]:
    def method(self: PrimExpr, other: Operand) -> PrimExpr:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return binary(op, other, self) if reflected else binary(op, self, other)

    return method


class PrimExpr:
    """`variables` are those it mentions; `pure` means that it neither reads nor changes memory."""

    __slots__ = ("__weakref__", "dtype", "facts", "lanes", "pure", "variables")
    __array_ufunc__ = None
    dtype: str
    lanes: int
    pure: bool
    variables: frozenset[Var]
    facts: dict[str, Any]  # What `arith` has worked out about this node.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __lshift__, __rshift__ = _operator("xor"), _operator("shl"), _operator("shr")
    __rxor__, __rlshift__, __rrshift__ = (_operator(op, True) for op in ("xor", "shl", "shr"))
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        return self * -1 if is_float(self.dtype) else 0 - self

    def __invert__(self) -> PrimExpr:
        return self ^ (True if self.dtype == "bool" else -1)

    def __bool__(self) -> bool:
        """`a == b` is true in Python when the two are the same expression."""
        match self:
            case Const(value):
                return bool(value)
            case Apply("eq" | "ne" as op, (a, b)):
                return (a is b) == (op == "eq")
        raise TypeError(f"{self} is not known until run time: use & and |, or if_then_else")

    def __int__(self) -> int:
        if not isinstance(self, Const):
            raise TypeError(f"{self} is not known until run time")
        return int(self.value)

    def astype(self, dtype: str) -> PrimExpr:
        element, lanes = split_lanes(dtype)
        for var in self.variables if element == INDEX else ():
            var.facts[ASKED_WIDE] = True
        return splat(cast(self, element), lanes)

    def equal(self, other: Operand) -> PrimExpr:
        return binary("eq", self, other)

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return show(self)


class Var(PrimExpr):
    """A named value. A size is never negative; a variable with an `extent` lies in [0, extent)."""

    __slots__ = ("extent", "is_size", "name", "serial")
    _serials = itertools.count()

    def __init__(
        self,
        name: str,
        dtype: str = INDEX,
        *,
        lanes: int = 1,
        extent: Size | None = None,
        is_size: bool = False,
    ) -> None:
        self.name, self.dtype, self.lanes, self.extent = name, dtype, lanes, extent
        self.is_size = is_size or extent is not None
        self.serial = next(self._serials)
        self.pure, self.variables, self.facts = True, frozenset([self]), {}


class Const(PrimExpr):
    """A number. Make one with `const`."""

    __slots__ = ("value",)
    __match_args__ = ("value",)
    value: Any


class Apply(PrimExpr):
    """An operation on `args`. `detail` is an operand that is no expression, such as a tensor."""

    __slots__ = ("args", "detail", "op")
    __match_args__ = ("op", "args", "detail")
    op: str
    args: tuple[PrimExpr, ...]
    detail: Any


EFFECTS = frozenset({"read", "reduce", "load", "extern", "atomic", "checked", "shuffle"})
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_OPERANDS = (PrimExpr, int, float, np.generic)
_PYTHON_TYPES = {bool: "bool", int: INDEX, float: "float32"}
_NO_VARIABLES: frozenset[Var] = frozenset()
_interning = awaited_by_fork(threading.RLock())  # Threads must agree on each node.
_constants: weakref.WeakValueDictionary[Hashable, Const] = weakref.WeakValueDictionary()
_applications: weakref.WeakValueDictionary[Hashable, Apply] = weakref.WeakValueDictionary()


def const(value: Any, dtype: str | None = None) -> Const:
    """A constant, rounded or wrapped to `dtype` as a cast would."""
    if dtype is None:
        dtype = _PYTHON_TYPES.get(type(value)) or str(value.dtype)
    return (_recent_integer if isinstance(value, int) else _constant)(value, dtype)


def _constant(value: Any, dtype: str) -> Const:
    if is_float(dtype):
        with np.errstate(over="ignore"):
            value = float(np.dtype(dtype).type(value))
    elif dtype == "bool":
        value = bool(value)
    else:
        span = 1 << bit_width(dtype)
        lowest = -span // 2 if is_signed(dtype) else 0
        value = (int(value) - lowest) % span + lowest
    key = (dtype, repr(value))
    if (node := _constants.get(key)) is None:
        node = Const()
        node.value, node.dtype, node.lanes = value, dtype, 1
        node.pure, node.variables, node.facts = True, _NO_VARIABLES, {}
        with _interning:
            node = _constants.setdefault(key, node)
    return node


_recent_integer = lru_cache(4096)(_constant)


def as_expr(value: Operand, dtype: str | None = None) -> PrimExpr:
    return value if isinstance(value, PrimExpr) else const(value, dtype)


def apply(
    op: str, args: tuple[PrimExpr, ...], dtype: str, lanes: int = 1, detail: Hashable = None
) -> Apply:
    """The one node for this operation, with no folding."""
    key = (op, dtype, lanes, detail, *map(id, args))
    if (node := _applications.get(key)) is None:
        node = Apply()
        node.op, node.args, node.detail, node.dtype, node.lanes = op, args, detail, dtype, lanes
        pure, variables = op not in EFFECTS, _NO_VARIABLES
        for arg in args:  # Most nodes can share the set of one of their arguments.
            pure = pure and arg.pure
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
        node.pure, node.variables, node.facts = pure, variables, {}
        with _interning:
            node = _applications.setdefault(key, node)
    return node


def splat(value: PrimExpr, lanes: int) -> PrimExpr:
    """`value` in every lane; a vector is returned as it is."""
    return value if value.lanes >= lanes else apply("splat", (value,), value.dtype, lanes)


def lanewise(op: str, args: tuple[PrimExpr, ...], dtype: str) -> Apply:
    for arg in args:
        if arg.lanes > 1:
            lanes = max([each.lanes for each in args])
            return apply(op, tuple([splat(each, lanes) for each in args]), dtype, lanes)
    return apply(op, args, dtype)


def cast(value: Operand, dtype: str) -> PrimExpr:
    if not isinstance(value, PrimExpr):
        return const(value, dtype)
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and (is_float(dtype) or not is_float(value.dtype)):
        return const(value.value, dtype)
    return lanewise("cast", (value,), dtype)


def unify(a: Operand, b: Operand) -> tuple[PrimExpr, PrimExpr]:
    """Give two operands one type: a Python number adapts, otherwise the wider type wins."""
    if not isinstance(a, PrimExpr):
        if not isinstance(b, PrimExpr):
            return unify(const(a), b)
        return unify(b, a)[::-1]
    if not isinstance(b, PrimExpr):
        is_wider = isinstance(b, (float, np.floating)) and not is_float(a.dtype)
        b = const(b, "float32" if is_wider else a.dtype)
    if a.dtype == b.dtype:
        return a, b
    dtype = max(a.dtype, b.dtype, key=lambda d: (is_float(d), itemsize(d), d != "bool"))
    return cast(a, dtype), cast(b, dtype)


def _wrapped(given: Operand, result: PrimExpr) -> bool:
    """Whether `unify` changed an integer to make it fit, as 300 beside a uint8."""
    return isinstance(given, int) and not is_float(result.dtype) and int(result) != given


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


_FOLD: dict[str, Callable[[Any, Any], Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "xor", *COMPARISONS)},
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "div": _truncated,
    "mod": lambda a, b: a - _truncated(a, b) * b if b else 0,
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
}
_BITWISE = frozenset({"and", "or", "xor", "shl", "shr"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or"})


def binary(op: str, left: Operand, right: Operand) -> PrimExpr:
    """Integer `div` and `mod` truncate, and give 0 for a zero divisor. `min` and `max` keep NaN."""
    a, b = unify(left, right)
    if op in COMPARISONS and (_wrapped(left, a) or _wrapped(right, b)):
        # The number is out of the type's range, so every value compares with it as 0 does.
        numbers = (x if isinstance(x, int) else 0 for x in (left, right))
        return splat(const(_FOLD[op](*numbers)), max(a.lanes, b.lanes))
    if (op, a.dtype) == ("sub", "bool"):
        op = "xor"
    dtype = "bool" if op in COMPARISONS else a.dtype
    if is_float(a.dtype):
        if op in _BITWISE:
            raise DTypeError("integers or booleans", a.dtype)
        if op in ("mul", "div") and isinstance(b, Const) and b.value == 1:
            return a
        return lanewise(op, (a, b), dtype)
    if isinstance(a, Const):
        if isinstance(b, Const) and op in _FOLD:
            return const(_FOLD[op](a.value, b.value), dtype)
        if op in _COMMUTATIVE:
            a, b = b, a
    if isinstance(b, Const):
        match op, b.value:
            case (
                ("add" | "sub" | "or" | "xor", 0) | ("mul" | "div" | "floordiv", 1) | ("and", True)
            ):
                return a
            case ("mul" | "and", 0) | ("or", True):
                return splat(b, a.lanes)
    return lanewise(op, (a, b), dtype)


def minimum(a: Operand, b: Operand) -> PrimExpr:
    return binary("min", a, b)


def maximum(a: Operand, b: Operand) -> PrimExpr:
    return binary("max", a, b)


def all_of(*conditions: Operand) -> PrimExpr:
    return reduce(operator.and_, conditions, const(True))


def any_of(*conditions: Operand) -> PrimExpr:
    return reduce(operator.or_, conditions, const(False))


def select(condition: Operand, if_true: Operand, if_false: Operand) -> PrimExpr:
    """Choose between two values that are both safe to compute."""
    condition, (a, b) = cast(condition, "bool"), unify(if_true, if_false)
    if isinstance(condition, Const) or a is b:
        return splat(a if a is b or condition else b, max(condition.lanes, a.lanes, b.lanes))
    if condition.lanes == 1:
        lanes = max(a.lanes, b.lanes)
        return apply("select", (condition, splat(a, lanes), splat(b, lanes)), a.dtype, lanes)
    return lanewise("select", (condition, a, b), a.dtype)


def if_then_else(condition: Operand, if_true: Operand, if_false: Operand) -> PrimExpr:
    """Like `select`, but computes only the chosen value, so it can guard a read."""
    condition = cast(condition, "bool")
    chosen = select(condition, if_true, if_false)
    match chosen:
        case Apply("select", (test, a, b)) if test is condition and not (a.pure and b.pure):
            return apply("if_then_else", chosen.args, chosen.dtype, chosen.lanes)
    return chosen


def rebuild(node: Apply, args: tuple[PrimExpr, ...]) -> PrimExpr:
    """`node` over other arguments, folded again."""
    if all(map(operator.is_, args, node.args)):
        return node
    if node.op in _FOLD:
        return binary(node.op, *args)
    if node.op == "cast":
        return cast(args[0], node.dtype)
    if node.op == "checked" and args[1] is const(True):
        return args[0]
    if node.op in ("select", "if_then_else"):
        return (select if node.op == "select" else if_then_else)(*args)
    return apply(node.op, args, node.dtype, node.lanes, node.detail)


def rewrite(
    expr: PrimExpr,
    rule: Callable[[PrimExpr], PrimExpr],
    enter: Callable[[PrimExpr], bool] = lambda _: True,
) -> PrimExpr:
    """Apply `rule` from the leaves up, once per node, skipping subtrees that `enter` rejects."""
    done: dict[PrimExpr, PrimExpr] = {}

    def visit(node: PrimExpr) -> PrimExpr:
        if not enter(node):
            return node
        if node not in done:
            new = rebuild(node, tuple(map(visit, node.args))) if isinstance(node, Apply) else node
            done[node] = rule(new)
        return done[node]

    return visit(expr)


def substitute(expr: PrimExpr, values: Mapping[Var, Operand]) -> PrimExpr:
    """Replace variables, all at once."""
    done: dict[PrimExpr, PrimExpr] = {var: as_expr(new, var.dtype) for var, new in values.items()}

    def visit(node: PrimExpr) -> PrimExpr:
        if node not in done:
            if not isinstance(node, Apply) or node.variables.isdisjoint(values):
                return node
            done[node] = rebuild(node, tuple(map(visit, node.args)))
        return done[node]

    return visit(expr)


def applications(expr: PrimExpr) -> Iterator[Apply]:
    """Each distinct application inside `expr`, parents first."""
    seen, stack = set(), [expr]
    while stack:
        node = stack.pop()
        if isinstance(node, Apply) and node not in seen:
            seen.add(node)
            yield node
            stack.extend(reversed(node.args))


MAX_SHOWN = 2000
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
}


def show(expr: PrimExpr, name: Callable[[Var], str] = lambda var: var.name) -> str:
    """Shared parts are written out each time, so a text that grows too long is cut short."""
    shown = itertools.count()

    def text(node: PrimExpr, nested: bool = False) -> str:
        if next(shown) > MAX_SHOWN:
            return "..."
        match node:
            case Var():
                return name(node)
            case Const(value):
                return repr(value)
            case Apply(op, (a, b)) if op in _INFIX:
                chained = isinstance(a, Apply) and a.op == op and op in ("add", "mul")
                infix = f"{text(a, not chained)} {_INFIX[op]} {text(b, True)}"
                return f"({infix})" if nested else infix
            case Apply("read", indices, tensor):
                return f"{tensor.name}[{', '.join(map(text, indices))}]"
            case Apply("load", (pointer, index)):
                width = f":+{node.lanes}" if node.lanes > index.lanes else ""
                return f"{text(pointer)}[{text(index)}{width}]"
        assert isinstance(node, Apply)
        label = node.dtype if node.op == "cast" else node.op
        details = [] if node.detail is None else [repr(node.detail)]
        return f"{label}({', '.join([*details, *map(text, node.args)])})"

    return text(expr)
