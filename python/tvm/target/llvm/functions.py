"""Lowered loop functions as the text of an LLVM module."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tvm.ir.intrinsics import part_of
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Apply,
    Const,
    PrimExpr,
    Var,
    apply,
    cast,
    const,
    itemsize,
    select,
)
from tvm.runtime.abi import ALIGNMENT
from tvm.target.llvm.values import ModuleText, ValueWriter, llvm_type, stored, type_of
from tvm.target.target import Target
from tvm.tir.lower import lower_function
from tvm.tir.stmt import (
    CONTEXT,
    WORKER,
    Allocate,
    Block,
    Evaluate,
    For,
    ForKind,
    If,
    Let,
    PrimFunc,
    Return,
    Stmt,
    Store,
    While,
    expressions,
    free_variables,
    load,
)

MAX_HELD = 128  # Elements of a stack slot that may as well be read whole.


def _divisions(expr: PrimExpr) -> tuple[Apply, ...]:
    """The quotients and remainders of indices by sizes that are not constant, inner ones first."""
    if not isinstance(expr, Apply):
        return ()
    if "divisions" not in expr.facts:
        found = [each for arg in expr.args for each in _divisions(arg)]
        if expr.op in ("floordiv", "floormod") and (expr.dtype, expr.lanes) == (INDEX, 1):
            found += [expr] * (expr.pure and not isinstance(expr.args[1], Const))
        expr.facts["divisions"] = tuple(dict.fromkeys(found))
    known: tuple[Apply, ...] = expr.facts["divisions"]
    return known


class FunctionWriter(ValueWriter):
    """What a pointer in `distinct` reaches, if it is written, no other parameter reaches."""

    def __init__(self, module: ModuleText, name: str, distinct: Iterable[Var]) -> None:
        super().__init__(module)
        self.name, self.distinct = name, set(distinct)
        self._stack_slots: list[str] = []
        self._capacities: dict[PrimExpr, int] = {}  # Of the stack slots, in elements.

    def define(self, params: Sequence[Var], body: Block, result: str, linkage: str = "") -> None:
        self.known.update({param: self.fresh("%p") for param in params})
        signature = ", ".join(
            f"{type_of(param)}{' noalias' * (param in self.distinct)} {self.known[param]}"
            for param in params
        )
        self.block(body)
        kind = llvm_type(result)
        header = f"define {linkage}{kind} @{self.name}({signature}) #0 {{"
        lines = [
            header,
            "entry:",
            *self._stack_slots,
            *self.lines,
            f"  ret {kind} zeroinitializer",
            "}",
        ]
        self.module.definitions[f"@{self.name}"] = "\n".join(lines)

    def block(self, block: Block) -> None:
        with self.scope():
            for stmt in block:
                self.loaded = {}
                self._statement(stmt)

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Let(var, value):
                self.known[var] = self.value(value)
            case Allocate(var, dtype, count, lanes):
                kind = f"{llvm_type(stored(dtype), lanes)}, {self.typed(count)}"
                self.known[var] = self._stack_slot(kind)
                self._capacities[var] = int(count) * lanes if isinstance(count, Const) else 0
            case Store(pointer, index, value, mask):
                self._store(pointer, index, cast(value, stored(value.dtype)), mask)
            case Evaluate(value):
                self.value(value)
            case Return(value):
                self.do(f"ret {self.typed(value)}")
                self.start(self.fresh("dead"))
            case If(condition, body, otherwise):
                labels, end = [self.fresh("then"), self.fresh("else")], self.fresh("end")
                self.do(f"br {self.typed(condition)}, label %{labels[0]}, label %{labels[1]}")
                for label, branch in zip(labels, (body, otherwise), strict=True):
                    self.start(label)
                    self.block(branch)
                    self.do(f"br label %{end}")
                self.start(end)
            case While(condition, body):
                test, inside, end = self.fresh("while"), self.fresh("body"), self.fresh("end")
                self.do(f"br label %{test}")
                self.start(test)
                self.do(f"br {self.typed(condition)}, label %{inside}, label %{end}")
                self.start(inside)
                self.block(body)
                self.do(f"br label %{test}")
                self.start(end)
            case For(kind=ForKind.PARALLEL) if WORKER not in self.known:
                self._launch(stmt)
            case For():
                self._loop(stmt)

    def _stack_slot(self, kind: str) -> str:
        name = self.fresh("%slot")
        self._stack_slots.append(f"  {name} = alloca {kind}, align {ALIGNMENT}")
        return name

    def _is_in_slot(self, base: PrimExpr, index: PrimExpr, lanes: int) -> bool:
        """Such a vector needs no masked access, which would keep its slot out of registers."""
        room = self._capacities.get(base, 0) - lanes
        return isinstance(index, Const) and 0 <= index.value <= room

    def _load(self, node: Apply) -> str | PrimExpr:
        base, index, *mask = node.args
        capacity = self._capacities.get(base, 0)
        if not mask or not isinstance(index, Const) or not 1 < capacity <= MAX_HELD:
            return super()._load(node)
        whole = load(base, 0, node.dtype, capacity)
        order = tuple(min(max(index.value + n, 0), capacity - 1) for n in range(node.lanes))
        lanes = apply("pick", (whole, whole), node.dtype, node.lanes, order)
        return select(mask[0], lanes, const(0, node.dtype))

    def _store(
        self, base: PrimExpr, index: PrimExpr, value: PrimExpr, mask: PrimExpr | None
    ) -> None:
        if mask is not None and self._is_in_slot(base, index, value.lanes):
            value, mask = select(mask, value, load(base, index, value.dtype, value.lanes)), None
        match mask:
            case Apply("lt", (Apply("ramp", (Const(a), Const(1))), Apply("splat", (Const(b),)))):
                if index.lanes == 1:  # Masked stores are slow on AMD, and narrow ones are not.
                    count = min(max(b - a, 0), value.lanes)
                    for width in (
                        1 << bit for bit in range(count.bit_length()) if count >> bit & 1
                    ):
                        first = count & -2 * width
                        self._store(base, index + first, part_of(value, first, width), None)
                    return
        is_three_bytes = (value.lanes, itemsize(value.dtype), index.lanes) == (3, 1, 1)
        if is_three_bytes and mask is None and self.module.target.arch == "aarch64":
            for first, width in ((0, 2), (2, 1)):  # LLVM aborts if they were narrowed from 64 bits.
                self._store(base, index + first, part_of(value, first, width), None)
            return
        data, pointer = self.typed(value), self.pointer(base, index, value.dtype)
        if mask is None and index.lanes == 1:
            self.do(f"store {data}, {pointer}, align {itemsize(value.dtype)}")
            return
        lanes = f"<{value.lanes} x i1> splat (i1 true)" if mask is None else self.typed(mask)
        name = "scatter" if index.lanes > 1 else "store"
        self.do(
            f"call void @llvm.masked.{name}({data}, {self.aligned(pointer, value.dtype)}, {lanes})"
        )

    def _loop(self, loop: For) -> None:
        # LLVM leaves a division in its loop, for fear of a trap. Ours never do.
        for division in dict.fromkeys(d for e in expressions(loop.body) for d in _divisions(e)):
            if all(var in self.known for var in division.variables):
                self.value(division)
        start, stop = self.value(loop.start), self.value(loop.stop)
        inside, latch, end = self.fresh("loop"), self.fresh("latch"), self.fresh("end")

        def enter_if_below(index: str) -> None:
            is_below = self.compute(f"icmp slt i64 {index}, {stop}")
            self.do(f"br i1 {is_below}, label %{inside}, label %{end}")

        enter_if_below(start)
        before, following = self.label, self.fresh("%next")
        self.start(inside)
        with self.scope():
            index = self.compute(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
            self.known[loop.var] = index
            self.block(loop.body)
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"{following} = add nsw i64 {index}, 1")
        enter_if_below(following)
        self.start(end)

    def _launch(self, loop: For) -> None:
        """Move the body into a function of a range of iterations, and hand that to the pool."""
        captured = [
            CONTEXT,
            *(v for v in free_variables((loop,)) if v is not CONTEXT and v is not WORKER),
        ]
        first, last, name = Var("first"), Var("last"), self.fresh(f"{self.name}.task")
        part = For(loop.var, loop.start + first, loop.start + last, ForKind.SERIAL, loop.body)
        task = FunctionWriter(self.module, name, self.distinct)
        task.define([*captured, first, last, WORKER], (part,), "int32", "internal ")

        layout = f"{{{', '.join(map(type_of, captured))}}}"
        closure, fields, unpack = self._stack_slot(layout), [], []
        for position, var in enumerate(captured):
            field = f"getelementptr {layout}, ptr {{}}, i32 0, i32 {position}"
            self.do(f"store {self.typed(var)}, ptr {self.compute(field.replace('{}', closure))}")
            unpack.append(f"  %a{position} = {field.replace('{}', '%closure')}")
            unpack.append(f"  %c{position} = load {type_of(var)}, ptr %a{position}")
            fields.append(f"{type_of(var)} %c{position}")
        ranges = "i64 %first, i64 %last, i64 %worker"
        self.module.definitions[f"@{name}.entry"] = "\n".join([
            f"define internal i32 @{name}.entry(ptr %closure, {ranges}) #0 {{",
            *unpack,
            f"  %status = call i32 @{name}({', '.join(fields)}, {ranges})",
            "  ret i32 %status",
            "}",
        ])  # fmt: skip
        count = self.typed(loop.stop - loop.start)
        shared, alone, end = self.fresh("shared"), self.fresh("alone"), self.fresh("end")
        self.do(f"br {self.typed(loop.is_worth_sharing)}, label %{shared}, label %{alone}")
        self.start(shared)
        self.call(
            "tvm_launch", "i32", self.typed(CONTEXT), f"ptr @{name}.entry", f"ptr {closure}", count
        )
        self.do(f"br label %{end}")
        self.start(alone)
        self.compute(f"call i32 @{name}.entry(ptr {closure}, i64 0, {count}, i64 0) noinline")
        self.do(f"br label %{end}")
        self.start(end)


def module_text(
    functions: Sequence[PrimFunc], target: Target, distinct_buffers: bool = False
) -> str:
    """With `distinct_buffers`, what one pointer parameter writes is reached through no other."""
    module = ModuleText(target)
    for function in map(lower_function, functions):
        buffers = [p for p in function.params if p.dtype == HANDLE and p is not CONTEXT]
        writer = FunctionWriter(module, function.name, buffers if distinct_buffers else ())
        writer.define(function.params, function.body, function.result)
    external = (
        line for name, line in module.declarations.items() if name not in module.definitions
    )
    features = ",".join(f"+{feature}" for feature in target.features)
    attributes = f'nounwind "tune-cpu"="{target.tune_cpu}" "target-features"="{features}"'
    return "\n".join([
        f'target triple = "{target.triple}"',
        *module.definitions.values(),
        *external,
        f"attributes #0 = {{ {attributes} }}\n",
    ])  # fmt: skip
