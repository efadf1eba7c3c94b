"""Give each node its type. Types stay on the nodes, so only new nodes cost anything."""

from __future__ import annotations

from typing import cast

from tvm.error import DTypeError, ModelError, ShapeError
from tvm.ir.type import FuncType, TupleType, Type, compatible
from tvm.relay.analysis import post_order
from tvm.relay.expr import Call, Expr, Function, Tuple, TupleGetItem, Var
from tvm.relay.semantics import definition, instantiate, location


def infer(root: Expr) -> None:
    for node in post_order(root, skip=lambda node: node.known_type is not None):
        node.known_type = _type_of(node)


def _type_of(node: Expr) -> Type:
    match node:
        case Call(None, args):
            kind: FuncType = node.op.checked_type
            given = TupleType(arg.checked_type for arg in args)
            if not compatible(given, TupleType(kind.arg_types)):
                raise ShapeError(
                    f"arguments {TupleType(kind.arg_types)}", str(given), location(node)
                )
            return kind.ret_type
        case Call() if node.op.is_composite:
            return cast(Type, definition(node).checked_type)
        case Call():
            return instantiate(node).type
        case Tuple(fields):
            return TupleType(field.checked_type for field in fields)
        case TupleGetItem(value, index):
            whole = value.checked_type
            if not isinstance(whole, TupleType) or not 0 <= index < len(whole.fields):
                where = str(node.span or "TupleGetItem")
                raise DTypeError(f"a tuple with a field {index}", str(whole), where)
            return whole.fields[index]
        case Function(params, body, declared):
            if declared is not None and not compatible(declared, body.checked_type):
                raise ShapeError(str(declared), str(body.checked_type), "a function's result")
            return FuncType((param.checked_type for param in params), body.checked_type)
    assert isinstance(node, Var)
    raise ModelError(f'the variable "{node.name_hint}" has no type: give it a shape')
