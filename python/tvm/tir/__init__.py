"""The loop IR, the kernel language that writes it, and the passes that lower it."""

from tvm.ir.intrinsics import max_value, min_value
from tvm.ir.scalar import PrimExpr, Var, const, if_then_else
from tvm.ir.scalar import all_of as all
from tvm.ir.scalar import any_of as any
from tvm.ir.scalar import select as Select
from tvm.ir.type import Any
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind, PrimFunc
