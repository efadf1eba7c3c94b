"""The loop IR: statements over flat memory, and functions made of them.

A block is a tuple of statements. `Let` and `Allocate` bind a name until the end of their block.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
from attrs import evolve

from tvm.ir.arith import canonical, ravel
from tvm.ir.scalar import HANDLE, INDEX, PrimExpr, Size, Var, apply, as_expr, const, show


class ForKind(enum.Enum):
    SERIAL = "range"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unrolled"
    THREAD_BINDING = "thread_binding"  # To the index that its variable is named after, on a GPU.


@attrs.frozen(eq=False)
class Let:
    var: Var
    value: PrimExpr


@attrs.frozen(eq=False)
class Allocate:
    """Uninitialised memory for `count` elements. In a parallel loop, each thread has its own.

    On a GPU, the threads of a block have one between them if its `scope` is "shared".
    """

    var: Var
    dtype: str
    count: PrimExpr
    lanes: int = 1
    scope: str = ""


@attrs.frozen(eq=False)
class Store:
    """A vector goes to consecutive elements, or is scattered if `index` is a vector too."""

    pointer: PrimExpr
    index: PrimExpr
    value: PrimExpr
    mask: PrimExpr | None = None


@attrs.frozen(eq=False)
class Evaluate:
    value: PrimExpr


@attrs.frozen(eq=False)
class For:
    """A parallel loop stays on the calling thread unless `is_worth_sharing` holds.

    A GPU's compiler puts `unrolling` iterations into one, or at 0, as many as it likes.
    """

    var: Var
    start: PrimExpr
    stop: PrimExpr
    kind: ForKind
    body: Block
    is_worth_sharing: PrimExpr = attrs.field(default=const(True))
    unrolling: int = 0

    @property
    def loop_var(self) -> Var:
        return self.var

    @property
    def min(self) -> PrimExpr:
        return self.start

    @property
    def extent(self) -> PrimExpr:
        return canonical(self.stop - self.start)


@attrs.frozen(eq=False)
class While:
    condition: PrimExpr
    body: Block


@attrs.frozen(eq=False)
class If:
    condition: PrimExpr
    body: Block
    otherwise: Block = ()


@attrs.frozen(eq=False)
class Return:
    value: PrimExpr


Stmt: TypeAlias = Let | Allocate | Store | Evaluate | For | While | If | Return
Block: TypeAlias = tuple[Stmt, ...]

# The running model's context (see `tvm.runtime.abi`), and the number of the current thread.
CONTEXT = Var("context", HANDLE)
WORKER = Var("worker", is_size=True)


def load(
    pointer: PrimExpr, index: Size, dtype: str, lanes: int = 1, mask: PrimExpr | None = None
) -> PrimExpr:
    """Consecutive elements, or a gather if `index` is a vector. Masked-off lanes read as zero."""
    args = (pointer, as_expr(index, INDEX))
    return apply("load", args if mask is None else (*args, mask), dtype, lanes)


@attrs.frozen(eq=False)
class Buffer:
    """A typed, row-major view of memory."""

    data: PrimExpr
    dtype: str
    shape: tuple[Size, ...] = ()

    def position(self, indices: Size | Sequence[Size]) -> Size:
        """A sequence has one index per axis; a lone index counts elements from the start."""
        return ravel(indices, self.shape) if isinstance(indices, Sequence) else indices

    def __getitem__(self, indices: Size | Sequence[Size]) -> PrimExpr:
        return self.vector(indices, 1)

    def vector(self, indices: Size | Sequence[Size], lanes: int) -> PrimExpr:
        return load(self.data, self.position(indices), self.dtype, lanes)

    def address(self, indices: Size | Sequence[Size]) -> PrimExpr:
        position = as_expr(self.position(indices), INDEX)
        return apply("address", (self.data, position), HANDLE, detail=self.dtype)


@attrs.frozen(eq=False)
class PrimFunc:
    """A function that returns an integer or a pointer; 0 when its body runs to the end.

    `buffer_map` says what the pointers are, for a function that Python is to call.
    """

    name: str
    params: tuple[Var, ...]
    body: Block
    result: str = "int32"
    buffer_map: Mapping[Var, Buffer] = {}
    attrs: Mapping[str, Any] = {}

    def with_body(self, new_body: Block | Stmt) -> PrimFunc:
        return evolve(self, body=new_body if isinstance(new_body, tuple) else (new_body,))

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> PrimFunc:
        return evolve(self, attrs={**self.attrs, **({key: value} if isinstance(key, str) else key)})

    def script(self) -> str:
        return repr(self)

    def show(self) -> None:
        print(self)

    def as_function(self) -> PrimFunc:
        return self

    def reference(self, name: str) -> str:
        return name

    def definition(self, name: str, annotate: Any = None) -> str:
        names: dict[Var, str] = {}
        counts: dict[str, int] = {}

        def unique(var: Var) -> str:
            if var not in names:
                counts[var.name] = count = counts.get(var.name, 0) + 1
                names[var] = var.name if count == 1 else f"{var.name}_{count}"
            return names[var]

        def declared(param: Var) -> str:
            buffer = self.buffer_map.get(param)
            kind = f"{buffer.dtype}{list(buffer.shape)}" if buffer else param.dtype
            return f"{unique(param)}: {kind}"

        header = f"def {name}({', '.join(map(declared, self.params))}):"
        return "\n".join([header, *_lines(self.body, lambda expr: show(expr, unique))])

    def __repr__(self) -> str:
        return self.definition(self.name)


def _lines(block: Block, text: Callable[[PrimExpr], str]) -> Iterator[str]:
    for stmt in block:
        yield from (f"    {line}" for line in _statement_lines(stmt, text))


def _statement_lines(stmt: Stmt, text: Callable[[PrimExpr], str]) -> Iterator[str]:
    match stmt:
        case Let(var, value):
            yield f"{text(var)} = {text(value)}"
        case Allocate(var, dtype, count, lanes, scope):
            yield f"{text(var)} = allocate({dtype}, {text(count * lanes)}{scope and f', {scope}'})"
        case Store(pointer, index, value, mask):
            place = text(load(pointer, index, value.dtype, value.lanes))
            yield f"{place} = {text(value)}" + ("" if mask is None else f" where {text(mask)}")
        case Evaluate(value):
            yield text(value)
        case Return(value):
            yield f"return {text(value)}"
        case For(var, start, stop, kind, body):
            yield f"for {text(var)} in {kind.value}({text(start)}, {text(stop)}):"
            yield from _lines(body, text)
        case While(condition, body):
            yield f"while {text(condition)}:"
            yield from _lines(body, text)
        case If(condition, body, otherwise):
            yield f"if {text(condition)}:"
            yield from _lines(body, text)
            if otherwise:
                yield "else:"
                yield from _lines(otherwise, text)


def _parts(stmt: Stmt) -> list[Any]:
    """Its fields in order, but for the variable that it binds, which comes first."""
    return [getattr(stmt, name) for name in stmt.__match_args__ if name != "var"]


def map_statement(
    stmt: Stmt, on_expr: Callable[[PrimExpr], PrimExpr], on_block: Callable[[Block], Block]
) -> Stmt:
    """`stmt` with its own expressions and its nested blocks transformed."""
    fields: list[Any] = [stmt.var] if isinstance(stmt, (Let, Allocate, For)) else []
    for part in _parts(stmt):
        if isinstance(part, PrimExpr):
            fields.append(on_expr(part))
        else:
            fields.append(on_block(part) if isinstance(part, tuple) else part)
    return type(stmt)(*fields)


def map_expressions(block: Block, on_expr: Callable[[PrimExpr], PrimExpr]) -> Block:
    return tuple(map_statement(s, on_expr, lambda b: map_expressions(b, on_expr)) for s in block)


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, each after those inside it."""
    for stmt in block:
        for part in _parts(stmt):
            if isinstance(part, tuple):
                yield from statements(part)
        yield stmt


def expressions(block: Block) -> Iterator[PrimExpr]:
    """The operands of every statement."""
    parts = (part for stmt in statements(block) for part in _parts(stmt))
    return (part for part in parts if isinstance(part, PrimExpr))


def free_variables(block: Block) -> list[Var]:
    """The variables that `block` uses and does not bind, oldest first."""
    used: set[Var] = set()
    bound: set[Var | None] = set()
    stack = list(block)
    while stack:
        stmt = stack.pop()
        bound.add(getattr(stmt, "var", None))
        for part in _parts(stmt):
            if isinstance(part, tuple):
                stack.extend(part)
            elif isinstance(part, PrimExpr):
                used |= part.variables
    return sorted(used - bound, key=lambda var: var.serial)
