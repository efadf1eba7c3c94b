"""Reduce a loop function to what a code generator takes: plain or parallel loops over vectors."""

from __future__ import annotations

from functools import partial

import attrs

from tvm.ir.arith import canonical, ceil_div, simplify
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Const,
    PrimExpr,
    Size,
    Var,
    cast,
    const,
    itemsize,
    substitute,
)
from tvm.runtime.abi import ALIGNMENT, Context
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


def _at(var: Var, value: int, expr: PrimExpr) -> PrimExpr:
    return canonical(substitute(expr, {var: value}))


def expand_loops(block: Block, unrolls: bool = True) -> Block:
    """Unroll and vectorize the loops so marked, and drop branches that are already decided."""
    result: list[Stmt] = []
    for stmt in block:
        match stmt:
            case For(var, Const(start), Const(stop), ForKind.UNROLLED, body) if unrolls:
                for value in range(start, stop):
                    copy = expand_loops(map_expressions(body, partial(_at, var, value)))
                    # The copies bind the same variables, so each needs a scope of its own.
                    binds = any(isinstance(inner, Let | Allocate) for inner in copy)
                    result += [If(const(True), copy)] if binds else copy
            case For(var, kind=ForKind.VECTORIZED, body=body):
                result += Vectorizer(var).block(expand_loops(body))
            case If(Const(holds), body, otherwise):
                result += expand_loops(body if holds else otherwise, unrolls)
            case For() | If():
                result.append(
                    map_statement(stmt, lambda expr: expr, partial(expand_loops, unrolls=unrolls))
                )
            case _:
                result.append(stmt)
    return tuple(result)


def place_scratch(block: Block) -> Block:
    """Move large allocations to scratch memory: a shared part, then one part for each thread."""
    k = Builder()
    bases = Var("scratch", HANDLE), Var("scratch", HANDLE)
    shared, private = (Buffer(base, "uint8") for base in bases)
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
    k.emit(Let(bases[0], memory), Let(bases[1], shared.address(used[shared])), *body)
    return k.finish()


def lower_function(function: PrimFunc) -> PrimFunc:
    return attrs.evolve(function, body=place_scratch(expand_loops(function.body)))
