"""The loop IR, the kernel language that writes it, and the passes that lower it."""

from tvm._lazy import also_known_as, lazy_names
from tvm.ir.scalar import PrimExpr
from tvm.ir.type import Any
from tvm.tir import ir_builder, op, stmt_functor
from tvm.tir.buffer import decl_buffer
from tvm.tir.builder import Builder
from tvm.tir.nodes import NODES
from tvm.tir.op import (
    FUNCTIONS,
    call_extern,
    call_intrin,
    call_llvm_intrin,
    call_packed,
    const,
    convert,
    reinterpret,
    tvm_storage_sync,
)
from tvm.tir.stmt import Allocate, Buffer, ForKind, Stmt, While

call_pure_extern, call_llvm_pure_intrin, stmt_seq = call_extern, call_llvm_intrin, NODES["SeqStmt"]
also_known_as(__name__, "expr")
globals().update(FUNCTIONS | NODES)

__getattr__ = lazy_names(
    __name__,
    {
        "transform": ".transform",
        "IterVar": "tvm.te.tensor:Axis",
        **{name: f"tvm.te.reducers:{name}" for name in ("comm_reducer", "sum", "min", "max")},
    },
)
