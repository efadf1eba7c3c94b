"""Reduce a loop function to what a code generator takes: serial and parallel loops over vectors."""

from __future__ import annotations

import attrs

from tvm.ir.arith import canonical, ceil_div, simplify
from tvm.ir.scalar import Const, Size, Var, itemsize, substitute
from tvm.runtime.abi import ALIGNMENT, Context
from tvm.ir.scalar import HANDLE, INDEX, cast, const
from tvm.tir.builder import Builder
from tvm.tir.stmt import (
    CONTEXT,
    WORKER,
    Allocate,
    Block,
    Buffer,
    For,
    ForKind,
    If,
    Let,
    PrimFunc,
    Stmt,
    map_expressions,
    map_statement,
)
from tvm.tir.vectorize import Vectorizer

# Callers' threads may have small stacks, so anything larger goes to the context's scratch memory.
STACK_BYTES = 16384


def expand_loops(block: Block) -> Block:
    """Unroll and vectorize the loops so marked, and drop branches that are already decided."""
    result: list[Stmt] = []
    for stmt in block:
        match stmt:
            case For(var, Const(start), Const(stop), ForKind.UNROLLED, body):
                for value in range(start, stop):
                    copy = map_expressions(
                        body, lambda e, v={var: value}: canonical(substitute(e, v))
                    )  # type: ignore[misc]
                    result += expand_loops(copy)
            case For(var, kind=ForKind.VECTORIZED, body=body):
                result += Vectorizer(var).block(expand_loops(body))
            case If(Const(holds), body, otherwise):
                result += expand_loops(body if holds else otherwise)
            case For() | If():
                result.append(map_statement(stmt, lambda expr: expr, expand_loops))
            case _:
                result.append(stmt)
    return tuple(result)


def place_scratch(block: Block) -> Block:
    """Move large allocations to scratch memory: a shared part, then one part for each thread."""
    k = Builder()
    shared, private = (Buffer(Var("scratch", HANDLE), "uint8") for _ in range(2))
    stride = Var("stride")
    used: dict[Buffer, Size] = {shared: 0, private: 0}

    def place(stmt: Stmt, region: Buffer) -> Stmt:
        if not isinstance(stmt, Allocate):
            inner = private if isinstance(stmt, For) and stmt.kind is ForKind.PARALLEL else region
            return map_statement(stmt, lambda e: e, lambda b: tuple(place(s, inner) for s in b))
        size = simplify(stmt.count * stmt.lanes * itemsize(stmt.dtype))
        if isinstance(size, int) and size <= STACK_BYTES:
            return stmt
        offset = used[region]
        used[region] = simplify(offset + ceil_div(size, ALIGNMENT) * ALIGNMENT)
        return Let(stmt.var, region.address(offset + (WORKER * stride if region is private else 0)))

    body = tuple(place(stmt, shared) for stmt in block)
    if all(size == 0 for size in used.values()):
        return block
    k.emit(Let(stride, cast(used[private], INDEX)))
    total = used[shared] + stride * Buffer(CONTEXT, INDEX)[Context.THREADS]
    memory = k.call("tvm_reserve_scratch", CONTEXT, total, result=HANDLE)
    with k.if_(cast(memory, INDEX) == 0):
        k.return_(const(1, "int32"))
    k.emit(Let(shared.data, memory), Let(private.data, shared.address(used[shared])), *body)  # type: ignore[arg-type]
    return k.finish()


def lower_function(function: PrimFunc) -> PrimFunc:
    return attrs.evolve(function, body=place_scratch(expand_loops(function.body)))
