"""What every IR shares: scalar expressions and their algebra, types, modules and passes."""

from tvm.ir import transform
from tvm.ir.base import (
    Attrs,
    Node,
    SourceName,
    Span,
    assert_structural_equal,
    structural_equal,
    structural_hash,
)
from tvm.ir.module import GlobalVar, IRModule
from tvm.ir.scalar import PrimExpr
from tvm.ir.type import FuncType, TensorType, TupleType, Type
