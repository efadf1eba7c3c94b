"""The kernel language: Python that writes loop IR as it runs.

k = Builder()
total = k.local(const(0.0))
with k.range(n) as i:            # A loop in the kernel. A Python `for` unrolls instead.
    total.set(total.value + x[i])
k.store(out, 0, total.value)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from tvm.ir.arith import canonical, product, same, simplify
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Const,
    Operand,
    PrimExpr,
    Size,
    Var,
    apply,
    as_expr,
    cast,
    const,
    splat,
)
from tvm.tir.stmt import (
    Allocate,
    Block,
    Buffer,
    Evaluate,
    For,
    ForKind,
    If,
    Let,
    Return,
    Stmt,
    Store,
    While,
)


@attrs.frozen
class Local:
    """A mutable scalar or vector, which ends up in a register."""

    builder: Builder
    cell: Buffer
    lanes: int

    @property
    def value(self) -> PrimExpr:
        return self.cell.vector(0, self.lanes)

    def set(self, value: Operand) -> None:
        self.builder.store(self.cell, 0, splat(cast(value, self.cell.dtype), self.lanes))


class Builder:
    def __init__(self) -> None:
        self._blocks: list[list[Stmt]] = [[]]

    def emit(self, *statements: Stmt) -> None:
        self._blocks[-1].extend(statements)

    def finish(self) -> Block:
        (block,) = self._blocks
        return tuple(block)

    @contextmanager
    def _nested(self) -> Iterator[list[Stmt]]:
        self._blocks.append([])
        yield self._blocks[-1]
        self._blocks.pop()

    def let(self, value: Operand, name: str = "t", extent: Size | None = None) -> PrimExpr:
        """Compute `value` here, once. `extent` promises that it lies in [0, extent)."""
        value = as_expr(value)
        if isinstance(value, Const) or (isinstance(value, Var) and extent is None):
            return value
        var = Var(name, value.dtype, lanes=value.lanes, extent=extent)
        self.emit(Let(var, value))
        return var

    def allocate(
        self, dtype: str, shape: Sequence[Size], name: str = "scratch", scope: str = ""
    ) -> Buffer:
        """Memory for the rest of this block. Its size may depend on the function's sizes only."""
        var = Var(name, HANDLE)
        self.emit(Allocate(var, dtype, as_expr(product(shape), INDEX), 1, scope))
        return Buffer(var, dtype, tuple(shape))

    def local(self, initial: Operand, name: str = "local") -> Local:
        initial, var = as_expr(initial), Var(name, HANDLE)
        self.emit(Allocate(var, initial.dtype, const(1), initial.lanes))
        local = Local(self, Buffer(var, initial.dtype), initial.lanes)
        local.set(initial)
        return local

    def view(self, buffer: Buffer, start: Size | Sequence[Size], *shape: Size) -> Buffer:
        """The part of `buffer` from `start` on."""
        return Buffer(self.let(buffer.address(start), "view"), buffer.dtype, shape)

    def store(
        self,
        buffer: Buffer,
        indices: Size | Sequence[Size],
        value: Operand,
        mask: PrimExpr | None = None,
    ) -> None:
        position = as_expr(buffer.position(indices), INDEX)
        self.emit(Store(buffer.data, position, cast(value, buffer.dtype), mask))

    @contextmanager
    def loop(self, var: Var, start: Size, stop: Size, kind: ForKind) -> Iterator[None]:
        with self._nested() as body:
            yield
        if not same(start, stop):
            self.emit(For(var, as_expr(start, INDEX), as_expr(stop, INDEX), kind, tuple(body)))

    @contextmanager
    def range(
        self, stop: Size, name: str = "i", *, start: Size = 0, kind: ForKind = ForKind.SERIAL
    ) -> Iterator[Size]:
        """Count from `start`, which is not negative, up to `stop`."""
        start, stop = simplify(start), simplify(stop)
        if same(stop - start, 1):
            yield start
            return
        var = Var(name, extent=stop)
        with self.loop(var, start, stop, kind):
            yield var

    @contextmanager
    def bound(self, tag: str, extent: Size) -> Iterator[Var]:
        """A loop that is spread over an index of a GPU's grid, such as "threadIdx.x"."""
        var = Var(tag, extent=simplify(extent))
        with self.loop(var, 0, simplify(extent), ForKind.THREAD_BINDING):
            yield var

    @contextmanager
    def sharing_only_if(self, condition: Operand) -> Iterator[None]:
        """The parallel loops written directly inside use other threads only if `condition`."""
        block, test = self._blocks[-1], canonical(as_expr(condition))
        first = len(block)
        yield
        for position, stmt in enumerate(block[first:], first):
            if isinstance(stmt, For) and stmt.kind is ForKind.PARALLEL:
                block[position] = attrs.evolve(stmt, is_worth_sharing=stmt.is_worth_sharing & test)

    @contextmanager
    def while_(self, condition: Operand) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(While(as_expr(condition), tuple(body)))

    @contextmanager
    def if_(self, condition: Operand) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(If(canonical(as_expr(condition)), tuple(body)))

    @contextmanager
    def else_(self) -> Iterator[None]:
        branch = self._blocks[-1].pop()
        assert isinstance(branch, If), "else_ must follow if_"
        with self._nested() as body:
            yield
        self.emit(attrs.evolve(branch, otherwise=tuple(body)))

    def cases(self, condition: Operand) -> Iterator[bool]:
        """Write code for each way that `condition` can go: `for holds in k.cases(...)`."""
        condition = canonical(as_expr(condition))
        if isinstance(condition, Const):
            yield bool(condition)
            return
        with self.if_(condition):
            yield True
        with self.else_():
            yield False

    def return_(self, value: PrimExpr) -> None:
        self.emit(Return(value))

    def call(self, function: str | PrimExpr, *args: Operand, result: str = "int32") -> PrimExpr:
        """Call a C function, by name or through a pointer."""
        values = tuple(map(as_expr, args))
        if isinstance(function, str):
            return self.let(apply("extern", values, result, detail=function))
        return self.let(apply("extern", (function, *values), result))

    def atomic(self, op: str, buffer: Buffer, index: Size, *values: Operand) -> PrimExpr:
        """A sequentially consistent load, xchg, add or cmpxchg. Returns the old value."""
        args = (buffer.address(index), *(cast(value, buffer.dtype) for value in values))
        return self.let(apply("atomic", args, buffer.dtype, detail=op))

    def prefetch(self, buffer: Buffer, index: Size, level: int = 2) -> None:
        """Start bringing a line into the cache of that level. The address need not be valid."""
        self.emit(Evaluate(apply("prefetch", (buffer.address(index),), "int32", detail=level)))

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        self.emit(Evaluate(apply("pause", (), "int32")))
