"""The kernel language under TVM's names, for the bodies of `te.extern` and tensor intrinsics.

ib = ir_builder.create()
x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
with ib.for_range(0, n, name="i") as i:
    y[i] = x[i] + 1
return ib.get()
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import attrs

from tvm.error import ScheduleError, UnsupportedError
from tvm.ir.arith import proves, simplify
from tvm.ir.scalar import INDEX, Operand, PrimExpr, Size, Var, as_expr, cast, split_lanes
from tvm.tir import nodes
from tvm.tir.buffer import DeclaredBuffer, decl_buffer
from tvm.tir.builder import Builder
from tvm.tir.op import as_block, convert
from tvm.tir.stmt import Allocate, Block, For, ForKind, If, Stmt
from tvm.tir.threads import ThreadAxis, memory_scope

_KINDS = {
    **{"serial": ForKind.SERIAL, "parallel": ForKind.PARALLEL},
    **{"vectorize": ForKind.VECTORIZED, "unroll": ForKind.UNROLLED},
    "thread_binding": ForKind.THREAD_BINDING,  # To the index that the loop is named after.
}


@attrs.frozen(eq=False)
class BufferVar:
    """Reads and writes by subscript: one index for each axis, or one that counts elements."""

    builder: IRBuilder
    buffer: DeclaredBuffer

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def asobject(self) -> DeclaredBuffer:
        return self.buffer

    def __getitem__(self, index: Size | Sequence[Size]) -> PrimExpr:
        return self.buffer[index]

    def __setitem__(self, index: Size | Sequence[Size], value: Operand) -> None:
        self.builder.emit(self.buffer.vstore(index, value))


class IRBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._bound: set[Var] = set()
        self._launches: set[Stmt] = set()  # Loops that have yet to take in the rest of their block.

    def _close(self, block: list[Stmt]) -> None:
        for position, stmt in reversed(list(enumerate(block))):
            if stmt in self._launches:
                assert isinstance(stmt, For)
                block[position:] = [attrs.evolve(stmt, body=tuple(block[position + 1 :]))]

    @contextmanager
    def _nested(self) -> Iterator[list[Stmt]]:
        with super()._nested() as block:
            yield block
        self._close(block)

    def emit(self, *statements: Any) -> None:
        super().emit(*as_block(statements))

    @property
    def current_block(self) -> list[Stmt]:
        return self._blocks[-1]

    def get(self) -> Block:
        if len(self._blocks) > 1:
            raise ScheduleError("get() comes after the end of every loop and scope")
        self._close(self.current_block)
        return self.finish()

    def let(self, var_name: Any, value: Any = "t", extent: Size | None = None) -> PrimExpr:  # type: ignore[override]
        """Takes the name first, as in TVM, or the value first."""
        name, given = (var_name, value) if isinstance(var_name, str) else (value, var_name)
        result = super().let(convert(given), name, extent)
        self._bound |= result.variables - convert(given).variables
        return result

    @contextmanager
    def for_range(
        self, begin: Size, end: Size, name: str = "i", dtype: str = "int32", kind: str = "serial"
    ) -> Iterator[PrimExpr]:
        if kind not in _KINDS:
            raise ScheduleError(f"a loop's kind is one of {', '.join(_KINDS)}, not {kind!r}")
        # The body may change the memory that the bounds were read from.
        bounds = (cast(bound, INDEX) for bound in (begin, end))
        start, stop = (simplify(x if x.pure else self.let("bound", x)) for x in bounds)
        var = Var(name, extent=stop if proves(start >= 0) else None)
        self._bound.add(var)
        with self._nested() as body:
            yield var
        if not proves(stop <= start):
            self.emit(nodes.loop(var, start, stop - start, _KINDS[kind], body))

    def while_loop(self, condition: Operand) -> AbstractContextManager[None]:
        return self.while_(cast(condition, "bool"))

    def if_scope(self, cond: Operand) -> AbstractContextManager[None]:
        return self.if_(cast(cond, "bool"))

    def else_scope(self) -> AbstractContextManager[None]:
        last = self.current_block[-1:]
        if not last or not isinstance(last[0], If) or last[0].otherwise:
            raise ScheduleError("else_scope can only follow an if_scope")
        return self.else_()

    def new_scope(self) -> AbstractContextManager[None]:
        return self.if_(True)

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """After "thread_extent", `value` threads run the rest of the scope. Others are hints."""
        if attr_key == "pragma_import_llvm":
            raise UnsupportedError(f'the attribute "{attr_key}" is not supported in ir_builder')
        if attr_key in ("thread_extent", "virtual_thread"):
            if not isinstance(node, ThreadAxis):
                raise ScheduleError(f"{node} was not made by thread_axis")
            self._bound.add(node)
            self._launches.add(loop := nodes.loop(node, 0, value, ForKind.THREAD_BINDING, ()))
            self.emit(loop)

    def require_known(self, shape: Sequence[Size], name: str) -> None:
        """Memory is set aside before a function starts."""
        for size in map(as_expr, shape):
            if not size.pure or not self._bound.isdisjoint(size.variables):
                raise UnsupportedError(f"the size {size} of {name} does not follow from shapes")

    def allocate(  # type: ignore[override]
        self,
        dtype: str,
        shape: Size | Sequence[Size],
        name: str = "buf",
        axis_separators: Sequence[int] | None = None,
        scope: str = "",
    ) -> BufferVar:
        if split_lanes(dtype)[1] > 1:
            raise UnsupportedError(f"allocate elements, not {dtype}, and use vload and vstore")
        buffer = decl_buffer(shape, dtype, name, axis_separators=axis_separators)
        self.require_known(buffer.shape, name)
        count = as_expr(simplify(buffer.shape[0] * buffer.steps[0] if buffer.shape else 1), INDEX)
        assert isinstance(buffer.data, Var)
        self.emit(Allocate(buffer.data, buffer.dtype, count, scope=memory_scope(scope)))
        return BufferVar(self, buffer)

    def pointer(self, content_type: str, name: str = "ptr", scope: str = "") -> BufferVar:
        return BufferVar(self, decl_buffer([nodes.variable("length")], content_type, name))

    def buffer_ptr(self, buf: DeclaredBuffer) -> BufferVar:
        return BufferVar(self, buf)

    def likely(self, expr: PrimExpr) -> PrimExpr:
        return expr


def create() -> IRBuilder:
    return IRBuilder()
