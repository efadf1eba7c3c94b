"""Scalar and vector expressions as LLVM instructions, written straight out as text."""

from __future__ import annotations

import itertools
import math
import struct
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvm.ir.arith import proves
from tvm.ir.intrinsics import (
    FUNCTIONS,
    ROUNDINGS,
    identity,
    reduce_lanes,
    regroup,
    reinterpret,
)
from tvm.ir.scalar import (
    COMPARISONS,
    HANDLE,
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Var,
    apply,
    cast,
    const,
    is_float,
    is_signed,
    itemsize,
    select,
    splat,
)
from tvm.runtime.dtype import NARROW
from tvm.target import math as vector_math
from tvm.target import narrow
from tvm.target.llvm.vectors import extreme_lane, in_32_bits, scale
from tvm.target.target import Target
from tvm.tir.stmt import CONTEXT, load
from tvm.tir.vectorize import lane_of

_TYPES = {"float16": "half", "float32": "float", "float64": "double", "bool": "i1", HANDLE: "ptr"}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "nearbyint": "roundeven"}
# By vector width: the x86 feature and the intrinsic that add up products of pairs of int16.
_PAIRS = {
    128: ("sse2", "x86.sse2.pmadd.wd"),
    256: ("avx2", "x86.avx2.pmadd.wd"),
    512: ("avx512bw", "x86.avx512.pmaddw.d.512"),
}


def llvm_type(dtype: str, lanes: int = 1) -> str:
    element = _TYPES.get(dtype) or f"i{8 * itemsize(dtype)}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_of(expr: PrimExpr) -> str:
    return llvm_type(expr.dtype, expr.lanes)


def stored(dtype: str) -> str:
    """A boolean takes a byte in memory."""
    return "uint8" if dtype == "bool" else dtype


def _literal(node: Const) -> str:
    if node.dtype in NARROW:
        return str(narrow.code_of(node.value, node.dtype))
    if is_float(node.dtype):
        return f"0x{struct.pack('>d', node.value).hex()}"
    return str(node.value).lower()


def _uniform(node: PrimExpr) -> PrimExpr:
    return node.args[0] if isinstance(node, Apply) and node.op == "splat" else node


def _pack(lanes: list[PrimExpr]) -> PrimExpr:
    return apply("pack", tuple(lanes), lanes[0].dtype, len(lanes))


class ModuleText:
    """What a module holds besides its functions' bodies."""

    def __init__(self, target: Target) -> None:
        self.target = target
        has_half = target.converts_halves
        self.lacking_types = {*NARROW} if has_half else {*NARROW, "float16"}
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self._strings: dict[str, str] = {}

    def string(self, text: str) -> str:
        if text not in self._strings:
            name = self._strings[text] = f"@.text{len(self._strings)}"
            data = text.encode() + b"\0"
            escaped = "".join(f"\\{byte:02x}" for byte in data)
            self.definitions[name] = f'{name} = private constant [{len(data)} x i8] c"{escaped}"'
        return self._strings[text]


class ValueWriter:
    """Writes each expression once. A pure value is reused in its scope, a load in its statement."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.lines: list[str] = []
        self.label = "entry"
        self.known: ChainMap[PrimExpr, str] = ChainMap()
        self.loaded: dict[PrimExpr, str] = {}
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def compute(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self.known, self.loaded
        self.known, self.loaded = self.known.new_child(), dict(self.loaded)
        yield
        self.known, self.loaded = outer

    def typed(self, node: PrimExpr) -> str:
        return f"{type_of(node)} {self.value(node)}"

    def value(self, node: PrimExpr) -> str:
        if isinstance(node, Const):
            return _literal(node)
        if isinstance(node, Var):
            return self.known[node]
        assert isinstance(node, Apply)
        name = (self.known if node.pure else self.loaded).get(node)
        if name is None:
            result = self._translate(node)
            name = result if isinstance(result, str) else self.value(result)
            (self.known if node.pure else self.loaded)[node] = name
        return name

    def intrinsic(self, name: str, result: str, *args: PrimExpr) -> str:
        return self.compute(f"call {result} @llvm.{name}({', '.join(map(self.typed, args))})")

    def call(self, name: str, result: str, *args: str) -> str:
        """Call an external function with typed arguments."""
        types = ", ".join(arg.split()[0] for arg in args)
        self.module.declarations[f"@{name}"] = f"declare {result} @{name}({types})"
        return self.compute(f"call {result} @{name}({', '.join(args)})")

    def pointer(self, base: PrimExpr, index: PrimExpr, dtype: str) -> str:
        """A typed pointer to an element, or a vector of them."""
        element = llvm_type(stored(dtype))
        address = self.compute(f"getelementptr {element}, {self.typed(base)}, {self.typed(index)}")
        return f"{llvm_type(HANDLE, index.lanes)} {address}"

    def aligned(self, pointer: str, dtype: str) -> str:
        kind, _, name = pointer.rpartition(" ")
        return f"{kind} align {itemsize(dtype)} {name}"

    def _translate(self, node: Apply) -> str | PrimExpr:
        """The name of the result, or a simpler expression for it."""
        op, args, kind = node.op, node.args, type_of(node)
        if op in ("floordiv", "floormod") and node.dtype == INDEX and node.pure:
            if node.lanes == 1 and proves(args[0] >= 0, args[1] >= 0):
                return self._divide("udiv" if op == "floordiv" else "urem", *args)
        simpler = narrow.expand(node, self.module.lacking_types)
        if (op, node.dtype) == ("exp", "float32") and "avx512f" in self.module.target.features:
            simpler = vector_math.exp_by_scaling(*args)
        if simpler is not None or (simpler := vector_math.expand(node)) is not None:
            for arg in args:  # First, so that recursion is no deeper than the expression as given.
                self.value(arg)
            return simpler
        if handler := getattr(self, f"_{op}", None):
            result: str | PrimExpr = handler(node)
            return result
        if op in COMPARISONS:
            return self._compare(op, *args)
        if op in (*ROUNDINGS, *_INTRINSICS, "sqrt", "copysign"):
            return self.intrinsic(_INTRINSICS.get(op, op), kind, *args)
        if op in (*FUNCTIONS, "pow"):
            if node.lanes > 1:
                columns = (tuple(lane_of(arg, i) for arg in args) for i in range(node.lanes))
                return _pack([apply(op, column, node.dtype) for column in columns])
            return self.call(op + "f" * (node.dtype == "float32"), kind, *map(self.typed, args))
        return self._arithmetic(op, *args)

    def _compare(self, op: str, a: PrimExpr, b: PrimExpr) -> str:
        if a.dtype == INDEX:
            a, b = in_32_bits(a, b) or (in_32_bits(b, a) or (b, a))[::-1]
        if is_float(a.dtype):
            test = "fcmp une" if op == "ne" else f"fcmp o{op}"
        else:
            test = f"icmp {'' if op in ('eq', 'ne') else 's' if is_signed(a.dtype) else 'u'}{op}"
        return self.compute(f"{test} {self.typed(a)}, {self.value(b)}")

    def _arithmetic(self, op: str, a: PrimExpr, b: PrimExpr) -> str | PrimExpr:
        sign = "s" if is_signed(a.dtype) else "u"
        if op in ("min", "max"):
            return (
                self._extremum(op, a, b)
                if is_float(a.dtype)
                else self.intrinsic(sign + op, type_of(a), a, b)
            )
        if is_float(a.dtype):
            name = "frem" if op == "mod" else f"f{op} contract"
        elif op in ("div", "mod"):
            return self._divide(sign + ("div" if op == "div" else "rem"), a, b)
        elif op in ("shl", "shr"):
            return self._shift(op, a, b)
        else:
            name = "or" if (op, a.dtype) == ("add", "bool") else op
        return self.compute(f"{name} {self.typed(a)}, {self.value(b)}")

    def _shift(self, op: str, a: PrimExpr, b: PrimExpr) -> str:
        """A negative count, or one beyond the width, shifts every bit out, as in NumPy."""
        bits = 1 if a.dtype == "bool" else 8 * itemsize(a.dtype)
        name = op if op == "shl" else "ashr" if is_signed(a.dtype) else "lshr"
        if isinstance(count := _uniform(b), Const) and 0 <= count.value < bits:
            return self.compute(f"{name} {self.typed(a)}, {self.value(b)}")
        fits = (b >= 0) & (b < bits)
        result = self.compute(f"{name} {self.typed(a)}, {self.value(select(fits, b, bits - 1))}")
        if name == "ashr":
            return result
        kind = type_of(a)
        return self.compute(f"select {self.typed(fits)}, {kind} {result}, {kind} zeroinitializer")

    def _extremum(self, op: str, a: PrimExpr, b: PrimExpr) -> str | PrimExpr:
        """x86's instruction gives its second operand if either is NaN, as this select does."""
        if self.module.target.arch == "aarch64":
            return self.intrinsic(f"{op}imum", type_of(a), a, b)
        if isinstance(_uniform(a), Const):
            a, b = b, a
        result = select(b < a if op == "min" else b > a, b, a)
        if isinstance(bound := _uniform(b), Const) and not math.isnan(bound.value):
            return result
        bits = f"int{8 * itemsize(a.dtype)}"  # All ones is a NaN.
        poison = select(b != b, const(-1, bits), 0)  # noqa: PLR0124
        return reinterpret(reinterpret(result, bits) | poison, a.dtype)

    def _divide(self, instruction: str, a: PrimExpr, b: PrimExpr) -> str:
        """Never traps: a zero divisor gives 0, and the lowest integer over -1 wraps."""
        if isinstance(divisor := _uniform(b), Const) and divisor.value > 0:
            return self.compute(f"{instruction} {self.typed(a)}, {self.value(b)}")
        special = (b == 0) | (b == -1) if instruction[0] == "s" else b == 0
        result = self.compute(f"{instruction} {self.typed(a)}, {self.value(select(special, 1, b))}")
        if instruction.endswith("rem"):
            return result
        return self.compute(
            f"select {self.typed(special)}, {self.typed(a * b)}, {type_of(a)} {result}"
        )

    def _cast(self, node: Apply) -> str | PrimExpr:
        (x,) = node.args
        source, goal = x.dtype, node.dtype
        if goal == "bool":
            return x != 0
        if "float16" in (source, goal) and "float32" not in (source, goal):
            return cast(cast(x, "float32"), goal)
        if is_float(source) and not is_float(goal) and itemsize(goal) < 4:
            return cast(cast(x, "int32"), goal)
        if llvm_type(source) == llvm_type(goal):
            return x
        grows = source == "bool" or itemsize(goal) > itemsize(source)
        if HANDLE in (source, goal):
            name = "ptrtoint" if source == HANDLE else "inttoptr"
        elif is_float(source) and is_float(goal):
            name = "fpext" if grows else "fptrunc"
        elif is_float(source):
            name = "fptosi" if is_signed(goal) else "fptoui"
        elif is_float(goal):
            name = "sitofp" if is_signed(source) else "uitofp"
        else:
            name = "trunc" if not grows else "sext" if is_signed(source) else "zext"
        result = self.compute(f"{name} {self.typed(x)} to {type_of(node)}")
        # Out of range, the result is poison, which must not reach an address.
        return (
            self.compute(f"freeze {type_of(node)} {result}") if name.startswith("fpto") else result
        )

    def _reinterpret(self, node: Apply) -> str:
        return self.compute(f"bitcast {self.typed(node.args[0])} to {type_of(node)}")

    def _dot(self, node: Apply) -> str | PrimExpr:
        """Never by an instruction that saturates."""
        total, a, b = node.args
        target, kind, bits = self.module.target, type_of(node), 32 * node.lanes
        feature, multiply_pairs = _PAIRS.get(bits, ("", ""))
        if target.arch == "x86_64" and feature in ("sse2", *target.features):
            if a.dtype == b.dtype == "int16":
                if target.has_dot_product:
                    return self.intrinsic(f"x86.avx512.vpdpwssd.{bits}", kind, total, a, b)
                pairs = self.intrinsic(multiply_pairs, kind, a, b)
                return self.compute(f"add {self.typed(total)}, {pairs}")
            if target.has_dot_product and {a.dtype, b.dtype} == {"uint8", "int8"}:
                unsigned, signed = (a, b) if a.dtype == "uint8" else (b, a)
                return self.intrinsic(f"x86.avx512.vpdpbusd.{bits}", kind, total, unsigned, signed)
        width = 8 * itemsize(a.dtype)

        def field(vector: PrimExpr, first: int) -> PrimExpr:
            word = regroup(vector, "int32" if is_signed(vector.dtype) else "uint32")
            return cast((word << (32 - width - first)) >> (32 - width), "int32")

        return sum((field(a, first) * field(b, first) for first in range(0, 32, width)), total)

    def _scale(self, node: Apply) -> PrimExpr:
        return scale(node)

    def _select(self, node: Apply) -> str:
        return self.compute(f"select {', '.join(map(self.typed, node.args))}")

    def _if_then_else(self, node: Apply) -> str:
        labels, end = [self.fresh("then"), self.fresh("else")], self.fresh("end")
        self.do(f"br {self.typed(node.args[0])}, label %{labels[0]}, label %{labels[1]}")
        incoming = []
        for label, branch in zip(labels, node.args[1:], strict=True):
            self.start(label)
            with self.scope():
                incoming.append(f"[{self.value(branch)}, %{self.label}]")
            self.do(f"br label %{end}")
        self.start(end)
        return self.compute(f"phi {type_of(node)} {', '.join(incoming)}")

    def _splat(self, node: Apply) -> str:
        (x,), kind = node.args, type_of(node)
        if isinstance(x, Const):
            return f"splat ({self.typed(x)})"
        first = self.compute(f"insertelement {kind} poison, {self.typed(x)}, i32 0")
        zeros = f"<{node.lanes} x i32> zeroinitializer"
        return self.compute(f"shufflevector {kind} {first}, {kind} poison, {zeros}")

    def _ramp(self, node: Apply) -> PrimExpr:
        base, stride = node.args
        return _pack([const(i, node.dtype) for i in range(node.lanes)]) * stride + base

    def _pack(self, node: Apply) -> str:
        if all(isinstance(arg, Const) for arg in node.args):
            return f"<{', '.join(map(self.typed, node.args))}>"
        result, kind = "poison", type_of(node)
        for lane, arg in enumerate(node.args):
            result = self.compute(f"insertelement {kind} {result}, {self.typed(arg)}, i32 {lane}")
        return result

    def _join(self, node: Apply) -> str:
        """Two vectors of one length, end to end."""
        return self._shuffle(node.args[0], node.args[1], range(node.lanes))

    def _part(self, node: Apply) -> str:
        """The lanes from `detail` on."""
        (whole,) = node.args
        return self._shuffle(whole, whole, range(node.detail, node.detail + node.lanes))

    def _pick(self, node: Apply) -> str:
        """The lanes that `detail` lists, of two vectors end to end."""
        return self._shuffle(node.args[0], node.args[1], node.detail)

    def _shuffle(self, a: PrimExpr, b: PrimExpr, lanes: Sequence[int]) -> str:
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.compute(f"shufflevector {self.typed(a)}, {self.typed(b)}, {order}")

    def _extract(self, node: Apply) -> str:
        return self.compute(f"extractelement {self.typed(node.args[0])}, i32 {node.detail}")

    def _lanes(self, node: Apply) -> str | PrimExpr:
        (vector,), op = node.args, node.detail
        if op in ("min", "max") and node.dtype != "bool" and self.module.target.arch == "x86_64":
            return extreme_lane(op, vector)
        if (lanes := 1 << (vector.lanes - 1).bit_length()) > vector.lanes:
            # LLVM would combine an odd number of lanes one by one.
            sources = vector, splat(identity(op, node.dtype), vector.lanes)
            return reduce_lanes(op, apply("pick", sources, node.dtype, lanes, range(lanes)))
        if not is_float(node.dtype):
            op = "or" if (op, node.dtype) == ("add", "bool") else op
            sign = ("s" if is_signed(node.dtype) else "u") * (op in ("min", "max"))
            return self.intrinsic(f"vector.reduce.{sign}{op}", type_of(node), vector)
        if op in ("min", "max"):
            return self.intrinsic(f"vector.reduce.f{op}imum", type_of(node), vector)
        operands = f"{self.typed(identity(op, node.dtype))}, {self.typed(vector)}"
        return self.compute(f"call reassoc {type_of(node)} @llvm.vector.reduce.f{op}({operands})")

    def _address(self, node: Apply) -> str:
        return self.pointer(node.args[0], node.args[1], node.detail).split()[1]

    def _load(self, node: Apply) -> str | PrimExpr:
        base, index, *mask = node.args
        kind = type_of(node)
        if node.dtype == "bool":
            return load(base, index, "uint8", node.lanes, *mask) != 0
        if index.lanes > 1 and not mask:
            return _pack([load(base, lane_of(index, i), node.dtype) for i in range(node.lanes)])
        pointer = self.pointer(base, index, node.dtype)
        if not mask:
            return self.compute(f"load {kind}, {pointer}, align {itemsize(node.dtype)}")
        name = "gather" if index.lanes > 1 else "load"
        operands = (
            f"{self.aligned(pointer, node.dtype)}, {self.typed(mask[0])}, {kind} zeroinitializer"
        )
        return self.compute(f"call {kind} @llvm.masked.{name}({operands})")

    def _extern(self, node: Apply) -> str:
        args = list(map(self.typed, node.args))
        if node.detail is not None:
            return self.call(node.detail, type_of(node), *args)
        return self.compute(f"call {type_of(node)} {args[0].split()[1]}({', '.join(args[1:])})")

    def _intrinsic(self, node: Apply) -> str:
        return self.intrinsic(node.detail, type_of(node), *node.args)

    def _string(self, node: Apply) -> str:
        return self.module.string(node.detail)

    def _function(self, node: Apply) -> str:
        self.module.declarations.setdefault(f"@{node.detail}", f"declare void @{node.detail}()")
        return f"@{node.detail}"

    def _atomic(self, node: Apply) -> str:
        operands, kind = ", ".join(map(self.typed, node.args)), type_of(node)
        if node.detail == "load":
            return self.compute(f"load atomic {kind}, {operands} seq_cst, align 8")
        if node.detail == "cmpxchg":
            pair = self.compute(f"cmpxchg {operands} seq_cst seq_cst")
            return self.compute(f"extractvalue {{{kind}, i1}} {pair}, 0")
        return self.compute(f"atomicrmw {node.detail} {operands} seq_cst")

    def _prefetch(self, node: Apply) -> str:
        address, locality = self.typed(node.args[0]), 4 - node.detail
        self.do(f"call void @llvm.prefetch({address}, i32 0, i32 {locality}, i32 1)")
        return "0"

    def _pause(self, node: Apply) -> str:
        on_arm = self.module.target.arch == "aarch64"
        self.do(f"call void @llvm.{'aarch64.hint(i32 1)' if on_arm else 'x86.sse2.pause()'}")
        return "0"

    def _checked(self, node: Apply) -> PrimExpr:
        value, holds, *sizes = node.args
        failed, end = self.fresh("failed"), self.fresh("end")
        self.do(f"br {self.typed(holds)}, label %{end}, label %{failed}")
        self.start(failed)
        with self.scope():
            message = self.module.string("\n".join(node.detail))
            record = self.call("tvm_fail", "ptr", self.typed(CONTEXT), f"ptr {message}")
            for position, size in enumerate(sizes):
                word = self.compute(f"getelementptr i64, ptr {record}, i64 {position}")
                self.do(f"store {self.typed(size)}, ptr {word}")
        self.do(f"br label %{end}")
        self.start(end)
        return value
