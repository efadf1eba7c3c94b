"""What every IR shares: scalar expressions and their algebra, types, modules and passes."""

from tvm._lazy import lazy_names
from tvm.ir import container, expr, instrument, op, tensor_type, transform
from tvm.ir.base import (
    Attrs,
    Node,
    SourceName,
    Span,
    assert_structural_equal,
    make_node,
    structural_equal,
    structural_hash,
)
from tvm.ir.base import Attrs as DictAttrs
from tvm.ir.container import Array, Map
from tvm.ir.module import IRModule
from tvm.ir.scalar import PrimExpr
from tvm.ir.type import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
)
from tvm.ir.type import RefType as RelayRefType

# TVM offers these graph nodes here too.
__getattr__ = lazy_names(
    __name__,
    {
        "Constructor": "tvm.relay.adt:Constructor",
        "GlobalVar": "tvm.relay.expr:GlobalVar",
        "register_op_attr": "tvm.relay.op.op:register_op_attr",
        "Range": "tvm.te.operation:Range",
        "Op": "tvm.relay.op.registry:Op",
        "load_json": "tvm.relay.formats.nodes:load_json",
        "save_json": "tvm.relay.formats.nodes:save_json",
        "RelayExpr": "tvm.relay.expr:Expr",
        "TypeData": "tvm.relay.adt:TypeData",
    },
)
