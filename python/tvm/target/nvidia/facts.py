"""What is known of the integers and addresses in a kernel: their ranges, and what divides them.

A GPU is much quicker with 32 bits than with 64, and moves a vector at once only if it is aligned.
"""

from __future__ import annotations

import itertools
import math

from tvm.ir.intrinsics import max_value, min_value
from tvm.ir.scalar import HANDLE, INDEX, Apply, Const, PrimExpr, Var, as_expr, is_float, itemsize
from tvm.runtime.cuda.memory import VECTOR_BYTES

Range = tuple[int, int]  # Both ends belong to it.
MAX_SIZE = 1 << 46
INT32 = -(2**31), 2**31 - 1


def _of_type(dtype: str) -> Range:
    kind = INDEX if is_float(dtype) or dtype == HANDLE else dtype
    return int(min_value(kind).value), int(max_value(kind).value)


class Facts:
    """A pointer that was not `bind`-ed is a tensor's start, and so is aligned."""

    def __init__(self) -> None:
        self._bound: dict[PrimExpr, tuple[Range, int]] = {}
        self._ranges: dict[PrimExpr, Range] = {}
        self._factors: dict[PrimExpr, int] = {}

    def bind(self, var: Var, value: PrimExpr, last: PrimExpr | None = None) -> None:
        """`var` is `value` or, with `last`, anything from the one to the other."""
        low, high = self.range(value)[0], self.range(value if last is None else last)[1]
        factor = self.factor(value) if last is None else 1
        if self._bound.pop(var, None) or var in self._ranges:
            self._ranges, self._factors = {}, {}
        promised = self._find_range(var)
        self._bound[var] = (max(low, promised[0]), min(high, promised[1])), factor

    def fits_32_bits(self, node: PrimExpr) -> bool:
        low, high = self.range(node)
        return low >= INT32[0] and high <= INT32[1]

    def range(self, node: PrimExpr) -> Range:
        if node not in self._ranges:
            (low, high), whole = self._find_range(node), _of_type(node.dtype)
            self._ranges[node] = (low, high) if whole[0] <= low and high <= whole[1] else whole
        return self._ranges[node]

    def _find_range(self, node: PrimExpr) -> Range:
        if node.dtype != INDEX:
            return _of_type(node.dtype)
        match node:
            case Const(value):
                return value, value
            case Var() if node in self._bound:
                return self._bound[node][0]
            case Var(extent=extent, is_size=True):
                return 0, MAX_SIZE if extent is None else max(self.range(as_expr(extent))[1] - 1, 0)
            case Apply("thread_index", _, (_, count)):
                return 0, count - 1
            case Apply("cast" | "checked", (x, *_)):
                return self.range(x)
            case Apply("select" | "if_then_else", (_, a, b)):
                lows, highs = zip(self.range(a), self.range(b), strict=True)
                return min(lows), max(highs)
            case Apply(op, (a, b)):
                return self._combined(op, self.range(a), self.range(b))
        return _of_type(INDEX)

    def _combined(self, op: str, a: Range, b: Range) -> Range:
        corners, are_natural = list(itertools.product(a, b)), a[0] >= 0 and b[0] >= 0
        match op:
            case "add" | "min" | "max":
                combine = {"add": sum, "min": min, "max": max}[op]
                return combine(corners[0]), combine(corners[-1])  # type: ignore[operator]
            case "sub":
                return a[0] - b[1], a[1] - b[0]
            case "mul":
                return min(map(math.prod, corners)), max(map(math.prod, corners))
            case "floordiv" | "div" if b[0] > 0 and (op == "floordiv" or are_natural):
                return min(x // y for x, y in corners), max(x // y for x, y in corners)
            case "floordiv" | "div" | "shr" if are_natural:
                return 0, a[1]
            case "floormod" | "mod" if b[0] >= 0 and (op == "floormod" or are_natural):
                return 0, min(max(b[1] - 1, 0), a[1] if are_natural else b[1])
            case "and" | "or" | "xor" if are_natural:
                return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        return _of_type(INDEX)

    def factor(self, node: PrimExpr) -> int:
        """A divisor of an index, or of an address in bytes. It is 0 for 0."""
        if node not in self._factors:
            self._factors[node] = self._find_factor(node)
        return self._factors[node]

    def _find_factor(self, node: PrimExpr) -> int:
        match node:
            case Var() if node in self._bound:
                return self._bound[node][1]
            case Var() | Apply("shared_memory") if node.dtype == HANDLE:
                return VECTOR_BYTES
            case Apply("address", (base, index), dtype):
                return self.alignment(base, index, dtype)
            case Apply("extern", (mine, _), "cluster_peer"):
                return self.factor(mine)
            case Const(value) if node.dtype == INDEX:
                return abs(int(value))
            case Apply("mul", (a, b)):
                return self.factor(a) * self.factor(b)
            case Apply("add" | "sub" | "min" | "max" | "select" | "floormod", (*_, a, b)):
                return math.gcd(self.factor(a), self.factor(b))
        return 1

    def alignment(self, base: PrimExpr, index: PrimExpr, dtype: str) -> int:
        """Of an element, in bytes."""
        return math.gcd(self.factor(base), self.factor(index) * itemsize(dtype), VECTOR_BYTES)
