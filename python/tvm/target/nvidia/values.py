"""Scalar and vector expressions as CUDA C."""

from __future__ import annotations

import itertools
import math
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir.intrinsics import FUNCTIONS, ROUNDINGS
from tvm.ir.scalar import (
    COMPARISONS,
    HANDLE,
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Var,
    apply,
    binary,
    cast,
    const,
    if_then_else,
    is_float,
    is_signed,
    itemsize,
    select,
)
from tvm.runtime.dtype import NARROW
from tvm.target import math as vector_math
from tvm.target import narrow
from tvm.target.nvidia.facts import Facts
from tvm.target.nvidia.lanes import is_whole, lane
from tvm.target.nvidia.launches import LATCH, STEP
from tvm.tir.stmt import load

MAX_INLINE = 48  # Characters. A longer expression gets a name.
HALVES = ("float16", "bfloat16")
LACKING = frozenset({"float16", *NARROW})
_TYPES = {"float32": "float", "float64": "double", "bool": "bool", HANDLE: "void*"}
_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!="},
}
_LIBRARY = {"larger": "fmax", "abs": "fabs", "mod": "fmod", "nearbyint": "rint"}
_BOOLEAN = {"add": "or", "max": "or", "mul": "and", "min": "and", "div": "and", "sub": "xor"}


def c_type(dtype: str) -> str:
    """A type that C lacks is held as its bits."""
    return _TYPES.get(dtype) or (f"uint{8 * itemsize(dtype)}" if dtype in LACKING else dtype)


def stored_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else c_type(dtype)


def bare(text: str) -> str:
    """Without the brackets around the whole of it."""
    depths = itertools.accumulate((each == "(") - (each == ")") for each in text[:-1])
    return text[1:-1] if text[0] == "(" and all(depths) else text


def _literal(node: Const) -> str:
    value, dtype = node.value, node.dtype
    if dtype in LACKING:
        return f"{c_type(dtype)}({narrow.code_of(value, dtype):#x})"
    if is_float(dtype) and not math.isfinite(value):
        suffix = "ull" if dtype == "float64" else "u"
        return f"bits_as<{c_type(dtype)}>({narrow.code_of(value, dtype):#x}{suffix})"
    if is_float(dtype):
        text = f"{value!r}" if dtype == "float64" else f"{float(f'{value:.9g}')!r}f"
    elif dtype in (INDEX, "int32") and abs(value) < 2**31:
        text = str(value)
    else:
        text = str(value).lower() if dtype == "bool" else f"{c_type(dtype)}({value % 2**64}ull)"
    return f"({text})" if text[0] == "-" else text


class ValueWriter:
    """A value is reused in its scope if it reads only `unchanging` memory, or else its statement.

    `messages` has the parameter that holds the text of each check.
    """

    def __init__(self, version: int, unchanging: Set[Var], messages: Mapping[Any, Var]) -> None:
        self.version, self.unchanging, self.messages = version, unchanging, messages
        self.lines: list[str] = []
        self.is_coarse = False  # All results have 16 bits, which hide an error of a few dozen ulp.
        self.facts, self.depth = Facts(), 1
        self.known: ChainMap[PrimExpr, list[str]] = ChainMap()
        self.loaded: dict[PrimExpr, list[str]] = {}
        self.pointees: dict[PrimExpr, str] = {}  # The C type that a pointer is declared with.
        self.private: set[PrimExpr] = set()  # Pointers to what ends up in registers.
        self._numbers, self._stable = itertools.count(), dict[PrimExpr, bool]()

    def fresh(self, hint: str = "v") -> str:
        word = "_".join(re.findall(r"[a-z\d]+", hint.lower()[:32]))
        return f"{word if word[:1].isalpha() else 'v'}_{next(self._numbers)}"

    def do(self, line: str) -> None:
        self.lines.append("  " * self.depth + line)

    def declare(self, kind: str, text: str, hint: str = "v") -> str:
        self.do(f"{kind} {(name := self.fresh(hint))} = {bare(text)};")
        return name

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        self.do(f"{header} {{".lstrip())
        outer = self.known, self.loaded
        self.known, self.loaded, self.depth = outer[0].new_child(), dict(outer[1]), self.depth + 1
        yield
        (self.known, self.loaded), self.depth = outer, self.depth - 1
        self.do("}")

    def type_of(self, node: PrimExpr) -> str:
        return (
            "int" if node.dtype == INDEX and self.facts.fits_32_bits(node) else c_type(node.dtype)
        )

    def _is_stable(self, node: PrimExpr) -> bool:
        if node.pure or not isinstance(node, Apply):
            return True
        if node not in self._stable:
            may_change = node.args[0] not in self.unchanging if node.op == "load" else False
            self._stable[node] = not (may_change or node.op in ("extern", "shuffle")) and all(
                map(self._is_stable, node.args)
            )
        return self._stable[node]

    def value(self, node: PrimExpr) -> str:
        """Of a scalar. Its C type is `type_of(node)`."""
        (text,) = self.values(node)
        return text

    def exact(self, node: PrimExpr) -> str:
        """In the whole width of its type."""
        return f"int64({bare(self.value(node))})" if node.dtype == INDEX else self.value(node)

    def values(self, node: PrimExpr) -> list[str]:
        """One for each lane."""
        if isinstance(node, Const):
            return [_literal(node)]
        if not isinstance(node, Apply):
            return self.known[node]
        if node.lanes > 1 and not is_whole(node):
            return [self.value(lane(node, number)) for number in range(node.lanes)]
        if (found := self.known.get(node) or self.loaded.get(node)) is None:
            found = self._named(node, self._translate(node))
            (self.known if self._is_stable(node) else self.loaded)[node] = found
        return found

    def _named(self, node: Apply, result: str | list[str] | PrimExpr) -> list[str]:
        if isinstance(result, PrimExpr):
            if node.lanes > 1 or self.type_of(node) == self.type_of(result):
                return self.values(result)
            result = f"{self.type_of(node)}({bare(self.value(result))})"
        if isinstance(result, list):
            return result
        is_brief = len(result) <= MAX_INLINE and node.op not in ("load", "extern")
        return [
            result if is_brief or node.dtype == HANDLE else self.declare(self.type_of(node), result)
        ]

    def pointer(self, base: PrimExpr, dtype: str) -> str:
        kind, text = stored_type(dtype), self.value(base)
        return text if self.pointees.get(base) == kind else f"(({kind}*){text})"

    def element(self, base: PrimExpr, index: PrimExpr, dtype: str) -> str:
        return f"{self.pointer(base, dtype)}[{bare(self.value(index))}]"

    def _is_private(self, base: PrimExpr) -> bool:
        """Such an array is aligned only as its elements are."""
        while isinstance(base, Apply) and base.op == "address":
            base = base.args[0]
        return base in self.private

    def pieces(self, base: PrimExpr, index: PrimExpr, like: PrimExpr) -> tuple[int, str]:
        """How many consecutive elements can be moved at a time, and the C type of so many."""
        size = itemsize(like.dtype)
        alignment = math.gcd(self.facts.alignment(base, index, like.dtype), like.lanes * size)
        count = 1 if self._is_private(base) else max(alignment // size, 1)
        return count, f"Vector<{stored_type(like.dtype)}, {count}, {alignment}>"

    def _translate(self, node: Apply) -> str | list[str] | PrimExpr:
        op, args = node.op, node.args
        if (simpler := self._widened(node)) is not None:
            for arg in args:  # First, so that recursion is no deeper than the expression as given.
                self.values(arg)
            return simpler
        if handler := getattr(self, f"_{op}", None):
            return handler(node)  # type: ignore[no-any-return]
        if op in COMPARISONS:
            return self._infix(op, *args)
        if is_float(node.dtype):
            return self._real(node)
        if node.dtype == "bool":
            return f"bool{self._infix(_BOOLEAN.get(op, op), *args)}"
        if node.dtype == INDEX and (text := self._index(node)):
            return text
        if (simpler := vector_math.expand(node)) is not None:
            return simpler
        text = self._integer(op, *args)
        return f"{self.type_of(node)}({bare(text)})"

    def _widened(self, node: Apply) -> str | PrimExpr | None:
        """Arithmetic on 16-bit floats is done in float32, and rounded."""
        native = HALVES if self.version >= 80 else HALVES[:1]
        types = [each.dtype for each in (node, *node.args)]
        if node.op in (*narrow.MOVES, "lanes", "shuffle") or LACKING.isdisjoint(types):
            return None
        match node:  # Rounding keeps the order of numbers, so it can come last.
            case Apply("min" | "max", (Apply("cast", (x,)), Const(bound))) if x.dtype == "float32":
                if node.dtype in HALVES:
                    return cast(binary(node.op, x, bound), node.dtype)
        match node.op, *types[:2]:
            case "cast", "float32", "float16":
                return f"float16_to_float({bare(self.value(node.args[0]))})"
            case "cast", goal, "float32" if goal in native:
                return f"float_to_{goal}({bare(self.value(node.args[0]))})"
            case "cast", goal, source if source == "float16" or (
                goal in native and source != "float64"
            ):
                return cast(cast(node.args[0], "float32"), goal)
            case op, *_ if op != "cast" and not set(HALVES).isdisjoint(types):
                wide = tuple(cast(x, "float32") if x.dtype in HALVES else x for x in node.args)
                result = "bool" if op in COMPARISONS else "float32"
                return cast(apply(op, wide, result), node.dtype)
        return narrow.expand(node, LACKING)

    def _infix(self, op: str, a: PrimExpr, b: PrimExpr) -> str:
        return f"({self.value(a)} {_INFIX[op]} {self.value(b)})"

    def _call(self, name: str, args: Sequence[PrimExpr]) -> str:
        return f"{name}({', '.join(bare(self.value(arg)) for arg in args)})"

    def _real(self, node: Apply) -> str | PrimExpr:
        op, args = node.op, node.args
        if op in _INFIX:
            return self._infix(op, *args)
        if op in ("min", "max"):  # NaN wins.
            a, b = args[::-1] if isinstance(args[0], Const) else args
            wins = b < a if op == "min" else b > a
            is_number = isinstance(b, Const) and not math.isnan(b.value)
            return select(wins if is_number else wins | (b != b), b, a)  # noqa: PLR0124
        if (op, node.dtype) == ("sigmoid", "float32"):
            return self._call("quick_reciprocal", [1 + apply("exp", (-args[0],), node.dtype)])
        if (op, node.dtype) == ("exp", "float32") and self.is_coarse:
            return self._call("quick_exp2", [args[0] * math.log2(math.e)])
        if (op, node.dtype) == ("pow", "float64"):
            return self._call("exact_pow", args)
        if op in {*FUNCTIONS, *ROUNDINGS, *_LIBRARY, "pow", "fma", "copysign"} - {"sigmoid"}:
            return self._call(_LIBRARY.get(op, op) + "f" * (node.dtype == "float32"), args)
        if (simpler := vector_math.expand(node)) is None:
            raise UnsupportedError(f"a GPU has no operation {op}")
        return simpler

    def _index(self, node: Apply) -> str | None:
        """Plain arithmetic, in 32 bits if possible, where the ranges show that it is safe."""
        if len(node.args) != 2:
            return None
        (a, b), op, kind = node.args, node.op, self.type_of(node)
        is_narrow = self.type_of(a) == self.type_of(b) == "int"
        if op in ("add", "sub", "mul", "and", "or", "xor") and (node.pure or kind == "int"):
            left = self.exact(a) if is_narrow and kind != "int" else self.value(a)
            text = f"({left} {_INFIX[op]} {self.value(b)})"
            return text if is_narrow or kind != "int" else f"int{text}"
        is_natural = self.facts.range(a)[0] >= 0 and self.facts.range(b)[0] >= 0
        if op not in ("floordiv", "div", "floormod", "mod") or not is_natural:
            return None
        x, y = (f"uint{32 if is_narrow else 64}({bare(self.value(each))})" for each in node.args)
        if self.facts.range(b)[0] == 0:
            return f"{kind}({'quotient' if 'div' in op else 'modulo'}({x}, {y}))"
        return f"{kind}({x} {'/' if 'div' in op else '%'} {f'{b}u' if isinstance(b, Const) else y})"

    def _integer(self, op: str, a: PrimExpr, b: PrimExpr) -> str:
        """Sums wrap around, and a count beyond the width shifts every bit out."""
        kind, bits = c_type(a.dtype), 8 * itemsize(a.dtype)
        x, y, unsigned = self.value(a), self.value(b), f"uint{max(bits, 32)}"
        if op in ("min", "max"):
            return f"({x} {'<' if op == 'min' else '>'} {y} ? {x} : {y})"
        if op in ("div", "mod"):
            return f"{'quotient' if op == 'div' else 'modulo'}<{kind}>({x}, {y})"
        if op in _INFIX:
            return f"({unsigned}({bare(x)}) {_INFIX[op]} {unsigned}({bare(y)}))"
        if op not in ("shl", "shr"):
            raise UnsupportedError(f"a GPU has no operation {op}")
        shifted = f"{unsigned}({bare(x)}) << {y}" if op == "shl" else f"{self.exact(a)} >> {y}"
        if isinstance(b, Const) and 0 <= b.value < bits:
            return f"({shifted})"
        beyond = f"-({x} < 0)" if op == "shr" and is_signed(a.dtype) else "0"
        return f"(uint64({bare(y)}) < {bits} ? {shifted} : {beyond})"

    def _cast(self, node: Apply) -> str | PrimExpr:
        (x,) = node.args
        if node.dtype == "bool":
            return x != 0
        if is_float(x.dtype) and not is_float(node.dtype) and itemsize(node.dtype) < 4:
            return cast(cast(x, "int32"), node.dtype)
        return f"(({self.type_of(node)}){self.exact(x) if node.dtype == HANDLE else self.value(x)})"

    def _reinterpret(self, node: Apply) -> str | list[str]:
        (x,) = node.args
        if x.lanes == node.lanes:
            return f"bits_as<{c_type(node.dtype)}>({c_type(x.dtype)}({bare(self.value(x))}))"
        source, goal = (
            f"Vector<{c_type(v.dtype)}, {v.lanes}, {itemsize(v.dtype)}>" for v in (x, node)
        )
        name = self.declare(goal, f"bits_as<{goal}>({source}{{{{{', '.join(self.values(x))}}}}})")
        return [f"{name}.at[{n}]" for n in range(node.lanes)]

    def _select(self, node: Apply) -> str:
        text = "({} ? {} : {})".format(*map(self.value, node.args))
        are_alike = self.type_of(node) in map(self.type_of, node.args[1:])
        return text if are_alike else f"{self.type_of(node)}{text}"

    def _if_then_else(self, node: Apply) -> list[str]:
        condition, names = self.value(node.args[0]), [self.fresh() for _ in range(node.lanes)]
        self.do(f"{self.type_of(node)} {', '.join(names)};")
        for header, branch in zip((f"if ({bare(condition)})", "else"), node.args[1:], strict=True):
            with self.scope(header):
                pairs = zip(names, self.values(branch), strict=True)
                self.do(" ".join(f"{name} = {bare(text)};" for name, text in pairs))
        return names

    def _extract(self, node: Apply) -> list[str] | PrimExpr:
        (whole,) = node.args
        return [self.values(whole)[node.detail]] if is_whole(whole) else lane(whole, node.detail)

    def _lanes(self, node: Apply) -> PrimExpr:
        (vector,) = node.args
        return reduce(partial(binary, node.detail), [lane(vector, n) for n in range(vector.lanes)])

    def _address(self, node: Apply) -> str:
        return f"({self.pointer(node.args[0], node.detail)} + {self.value(node.args[1])})"

    def _load(self, node: Apply) -> str | list[str] | PrimExpr:
        base, index, *mask = node.args
        if mask:
            plain = load(base, index, node.dtype)
            return if_then_else(mask[0], plain, const(0, node.dtype))
        if node.lanes == 1:
            return self.element(base, index, node.dtype)
        count, kind = self.pieces(base, index, node)
        if count == 1:
            return [self.value(load(base, index + n, node.dtype)) for n in range(node.lanes)]
        places = (self.element(base, index + n, node.dtype) for n in range(0, node.lanes, count))
        names = [self.declare(kind, f"*({kind}*)&{place}") for place in places]
        parts = [f"{name}.at[{n}]" for name in names for n in range(count)]
        return [f"bool({each})" for each in parts] if node.dtype == "bool" else parts

    def _extern(self, node: Apply) -> str:
        if node.detail in (None, "tvm_call_packed"):
            raise UnsupportedError("a GPU kernel cannot call a function of the host")
        if not re.fullmatch(r"\w+(<\d+>)?", node.detail, re.ASCII):
            raise UnsupportedError(f"{node.detail!r} is not the name of a function")
        return self._call(node.detail, node.args)

    def _shuffle(self, node: Apply) -> list[str]:
        """Every lane of the warp has to come here."""
        value, source = node.args
        kind = "int32" if itemsize(value.dtype) < 4 else self.type_of(value)
        operands = f"0xffffffff, {kind}({bare(self.value(value))}), {bare(self.value(source))}"
        return [self.declare(self.type_of(node), f"{node.detail}({operands})")]

    def _intrinsic(self, node: Apply) -> str:
        if node.detail not in ("ctpop", "ctlz"):
            raise UnsupportedError(f"a GPU has no LLVM intrinsic {node.detail}")
        bits = 8 * itemsize(node.dtype)
        word = f"uint64(uint{bits}({bare(self.value(node.args[0]))}))"
        count = f"__popcll({word})" if node.detail == "ctpop" else f"__clzll({word}) - {64 - bits}"
        return f"{self.type_of(node)}({count})"

    def _thread_index(self, node: Apply) -> str:
        return f"int({node.detail[0]})"

    def _shared_memory(self, node: Apply) -> str:
        return "shared_memory"

    def _checked(self, node: Apply) -> PrimExpr:
        value, holds, *sizes = node.args
        with self.scope(f"if (!{self.value(holds)})"):
            given = list(map(self.value, sizes))
            failure = self._call("first_failure", [LATCH, self.messages[node.detail], STEP])
            with self.scope(f"if (int64* sizes = {failure})"):
                for position, size in enumerate(given):
                    self.do(f"sizes[{position}] = {bare(size)};")
        return value
