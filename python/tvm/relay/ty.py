"""The types of graph values, under the name that TVM has for them."""

from tvm.ir.type import (
    Any,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
    scalar_type,
)

__all__ = [
    "Any",
    "FuncType",
    "GlobalTypeVar",
    "IncompleteType",
    "RefType",
    "TensorType",
    "TupleType",
    "Type",
    "TypeCall",
    "TypeKind",
    "TypeVar",
    "is_dynamic",
    "scalar_type",
]


def is_dynamic(tensor_type: Type) -> bool:
    """Whether some size in it is known only at run time."""
    if isinstance(tensor_type, TensorType):
        return not tensor_type.is_static
    return any(map(is_dynamic, tensor_type.parts))
