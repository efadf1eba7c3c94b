"""Device functions as CUDA C."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Var, applications, const
from tvm.target.nvidia.gpu import MAX_THREADS, Gpu
from tvm.target.nvidia.lanes import lane
from tvm.target.nvidia.launches import DeviceFunction
from tvm.target.nvidia.prelude import with_prelude
from tvm.target.nvidia.values import HALVES, ValueWriter, bare, c_type, stored_type
from tvm.tir.stmt import (
    Allocate,
    Block,
    Evaluate,
    For,
    ForKind,
    If,
    Let,
    Stmt,
    Store,
    While,
    expressions,
    statements,
)


def _pointer_uses(body: Block) -> tuple[dict[PrimExpr, str], set[PrimExpr]]:
    """The first type that each pointer is used with, and those that may be written through."""
    types: dict[PrimExpr, str] = {}
    written: set[PrimExpr] = set()
    for node in {each: None for expr in expressions(body) for each in applications(expr)}:
        if node.op in ("load", "address"):
            types.setdefault(node.args[0], node.detail or node.dtype)
            written.update(node.args[:1] if node.op == "address" else ())
        elif node.op == "extern":
            written.update(node.args)
    for stmt in statements(body):
        if isinstance(stmt, Store):
            types.setdefault(stmt.pointer, stmt.value.dtype)
            written.add(stmt.pointer)
    return types, written


class _FunctionWriter(ValueWriter):
    def __init__(self, function: DeviceFunction, version: int, distinct_buffers: bool) -> None:
        self.types, written = _pointer_uses(function.body)
        stored = {stmt.pointer for stmt in statements(function.body) if isinstance(stmt, Store)}
        unchanging = {p for p in function.params if distinct_buffers and p not in written}
        super().__init__(version, unchanging, function.messages)
        self.function = function
        results = {self.types.get(param) for param in function.params if param in stored}
        self.is_coarse = bool(results) and results <= {*HALVES}

    def _declared_type(self, var: Var) -> str:
        if var.dtype != HANDLE or var not in self.types:
            return self.type_of(var)
        self.pointees[var] = stored_type(self.types[var])
        return f"{self.pointees[var]}*"

    def text(self) -> str:
        function, params = self.function, []
        for param in function.params:
            self.known[param] = [self.fresh(param.name)]
            kind = self._declared_type(param) if param.dtype == HANDLE else c_type(param.dtype)
            params.append(f"{kind} {self.value(param)}")
        self.block(function.body)
        # Without a bound, a thread may get more registers than the largest block has for it.
        bounds = function.threads or MAX_THREADS, function.resident_blocks
        limits = f"__launch_bounds__({', '.join(str(n) for n in bounds if n)}) "
        limits += f"__cluster_dims__({function.cluster}, 1, 1) " * (function.cluster > 1)
        header = f'extern "C" __global__ void {limits}{function.name}({", ".join(params)}) {{'
        return "\n".join([header, *self.lines, "}"])

    def block(self, block: Block) -> None:
        for stmt in block:
            self.loaded = {}
            self._statement(stmt)

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Let(var, value):
                self._let(var, value)
            case Allocate(var, dtype, count, lanes):
                self.known[var], self.pointees[var] = [self.fresh(var.name)], stored_type(dtype)
                self.private.add(var)
                self.do(f"{stored_type(dtype)} {self.value(var)}[{max(int(count) * lanes, 1)}];")
            case Store(pointer, index, value, mask):
                self._store(pointer, index, value, mask)
            case Evaluate(Apply("extern") as call):
                self.do(f"{self._extern(call)};")
            case Evaluate(Apply("prefetch" | "pause")):
                pass
            case Evaluate(value):
                self.values(value)
            case If(condition, body, otherwise):
                test = "" if condition is const(True) else f"if ({bare(self.value(condition))})"
                with self.scope(test):
                    self.block(body)
                if test and otherwise:
                    with self.scope("else"):
                        self.block(otherwise)
            case While(condition, body):
                with self.scope("while (true)"):
                    self.do(f"if (!{self.value(condition)}) break;")
                    self.block(body)
            case For():
                self._loop(stmt)
            case _:
                raise AssertionError(f"a kernel cannot have {stmt}")

    def _let(self, var: Var, value: PrimExpr) -> None:
        texts = self.values(value)
        if var.lanes > 1:
            self.known[var] = [self.declare(c_type(var.dtype), text, var.name) for text in texts]
            return
        self.facts.bind(var, value)
        if var.dtype == HANDLE and not self.private.isdisjoint(value.variables):
            self.private.add(var)
        kind = self._declared_type(var)
        self.known[var] = [
            self.declare(kind, f"({kind})" * (var.dtype == HANDLE) + texts[0], var.name)
        ]

    def _store(
        self, base: PrimExpr, index: PrimExpr, value: PrimExpr, mask: PrimExpr | None
    ) -> None:
        texts, dtype = self.values(value), value.dtype
        count, kind = self.pieces(base, index, value)
        if mask is None and index.lanes == 1 and count > 1:
            for first in range(0, value.lanes, count):
                parts = (f"{stored_type(dtype)}({bare(x)})" for x in texts[first : first + count])
                place = self.element(base, index + first, dtype)
                self.do(f"*({kind}*)&{place} = {{{{{', '.join(parts)}}}}};")
            return
        places = [lane(index, n) + n * (index.lanes == 1) for n in range(value.lanes)]
        targets = [self.element(base, place, dtype) for place in places]
        tests = (
            [""] * value.lanes if mask is None else [f"if ({bare(t)}) " for t in self.values(mask)]
        )
        for test, target, text in zip(tests, targets, texts, strict=True):
            self.do(f"{test}{target} = {bare(text)};")

    def _loop(self, loop: For) -> None:
        start, stop, name = self.value(loop.start), self.value(loop.stop), self.fresh(loop.var.name)
        self.facts.bind(loop.var, loop.start, loop.stop - 1)
        fits = self.type_of(loop.start) == self.type_of(loop.stop) == "int"
        if loop.kind is ForKind.UNROLLED:
            self.do("#pragma unroll")
        elif loop.unrolling:
            self.do(f"#pragma unroll {loop.unrolling}")
        kind = "int" if fits else "int64"
        with self.scope(f"for ({kind} {name} = {bare(start)}; {name} < {stop}; ++{name})"):
            is_exact = kind == self.type_of(loop.var)
            self.known[loop.var] = [name if is_exact else f"{self.type_of(loop.var)}({name})"]
            self.block(loop.body)


def source_text(
    functions: Sequence[DeviceFunction], gpu: Gpu, distinct_buffers: bool = False
) -> str:
    """With `distinct_buffers`, what one pointer parameter writes is reached through no other."""
    kernels = (_FunctionWriter(each, gpu.version, distinct_buffers).text() for each in functions)
    return with_prelude("\n\n".join(kernels), gpu.version)
