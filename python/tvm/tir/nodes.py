"""TVM's node classes. Here each is a way to make a node, and a test for `isinstance`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.error import ScheduleError
from tvm.ir import intrinsics, scalar
from tvm.ir.arith import simplify
from tvm.ir.scalar import INDEX, Apply, Const, PrimExpr, Size, as_expr, is_float, split_lanes
from tvm.tir import op, stmt
from tvm.tir.stmt import Buffer, ForKind, map_expressions
from tvm.tir.vectorize import Vectorizer


def node_class(name: str, make: Callable[..., Any], test: Callable[[Any], bool]) -> Any:
    methods = {
        "__call__": lambda _, *args, span=None, **named: make(*args, **named),
        "__instancecheck__": lambda _, value: test(value),
    }
    return type(f"{name}Type", (type,), methods)(name, (), {"__module__": "tvm.tir"})


def _applies(*names: str) -> Callable[[Any], bool]:
    return lambda node: isinstance(node, Apply) and node.op in names


def _binary(name: str, operation: str, swapped: bool = False) -> Any:
    def make(a: Any, b: Any) -> PrimExpr:
        return scalar.binary(operation, *((b, a) if swapped else (a, b)))

    return node_class(name, make, lambda node: not swapped and _applies(operation)(node))


def variable(name: str, dtype: str = "int32", is_size: bool = False) -> scalar.Var:
    """Sizes and indices have 64 bits, whichever integer type they were declared with."""
    element = dtype if dtype == scalar.HANDLE else split_lanes(dtype)[0]
    is_index = element in ("int32", INDEX)
    var = scalar.Var(name, INDEX if is_index else element, is_size=is_size and is_index)
    if element == INDEX:
        var.facts[scalar.ASKED_WIDE] = True
    return var


def loop(
    loop_var: scalar.Var, min: Size, extent: Size, kind: ForKind, body: Any, **_: Any
) -> stmt.For:
    block, start, length = op.as_block(body), simplify(min), simplify(extent)
    if kind in (ForKind.VECTORIZED, ForKind.UNROLLED):
        if not isinstance(length, int):
            raise ScheduleError(f"only a loop of fixed length can be {kind.value}, not {loop_var}")
        values = {loop_var: start + (loop_var := scalar.Var(loop_var.name, extent=length))}
        block, start = map_expressions(block, lambda e: scalar.substitute(e, values)), 0
    if kind is ForKind.VECTORIZED:
        try:
            Vectorizer(loop_var).block(block)
        except ScheduleError:  # Lanes that need variables or loops of their own run in turn.
            kind = ForKind.SERIAL
    return stmt.For(loop_var, as_expr(start, INDEX), as_expr(start + length, INDEX), kind, block)


def _function(
    params: Sequence[Any],
    body: Any,
    ret_type: Any = None,
    buffer_map: Mapping[scalar.Var, Buffer] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> stmt.PrimFunc:
    given: list[Any] = [(buffer_map or {}).get(param, param) for param in params]
    buffers: dict[Any, Buffer] = {each.data: each for each in given if isinstance(each, Buffer)}
    names = tuple(getattr(each, "data", each) for each in given)
    return stmt.PrimFunc("main", names, op.as_block(body), buffer_map=buffers, attrs=attrs or {})


def _is_integer(node: Any) -> bool:
    """The sizes in a shape are Python's integers."""
    return isinstance(node, int) or (isinstance(node, Const) and not is_float(node.dtype))


_MAKERS: dict[str, tuple[Callable[..., Any], Callable[[Any], bool]]] = {
    "Var": (variable, lambda node: isinstance(node, scalar.Var)),
    "SizeVar": (
        lambda name, dtype="int32": variable(name, dtype, is_size=True),
        lambda node: isinstance(node, scalar.Var) and node.is_size,
    ),
    "IntImm": (lambda dtype, value: op.const(value, dtype), _is_integer),
    "FloatImm": (
        lambda dtype, value: op.const(value, dtype),
        lambda node: isinstance(node, Const) and is_float(node.dtype),
    ),
    "StringImm": (str, lambda node: isinstance(node, str)),
    "Cast": (lambda dtype, value: op.convert(value).astype(dtype), _applies("cast")),
    "Call": (lambda dtype, name, args: op.call_intrin(dtype, name, *args), _applies("extern")),
    "Select": (op.select, _applies("select")),
    "Let": (lambda var, value, body: scalar.substitute(body, {var: value}), lambda _: False),
    "Not": (lambda a: ~op.convert(a), _applies("xor")),
    "Ramp": (intrinsics.ramp, _applies("ramp")),
    "Broadcast": (lambda value, lanes: scalar.splat(op.convert(value), lanes), _applies("splat")),
    "BufferLoad": (lambda buffer, indices: buffer[indices], _applies("load")),
    "BufferStore": (
        lambda buffer, value, indices: buffer.vstore(indices, value)[0],
        lambda node: isinstance(node, stmt.Store),
    ),
    "For": (loop, lambda node: isinstance(node, stmt.For)),
    "IfThenElse": (
        lambda condition, then_case, else_case=None: stmt.If(
            op.convert(condition), op.as_block(then_case), op.as_block(else_case or ())
        ),
        lambda node: isinstance(node, stmt.If),
    ),
    "Evaluate": (
        lambda value: op.as_block(op.convert(value) if isinstance(value, int) else value),
        lambda node: isinstance(node, stmt.Evaluate),
    ),
    "SeqStmt": (op.as_block, lambda node: isinstance(node, tuple)),
    "PrimFunc": (_function, lambda node: isinstance(node, stmt.PrimFunc)),
}
_OPERATORS = ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max", "And", "Or")

NODES: dict[str, Any] = {
    **{name: node_class(name, *pair) for name, pair in _MAKERS.items()},
    **{name: _binary(name, name.lower()) for name in (*_OPERATORS, "EQ", "NE", "LT", "LE")},
    **{"GT": _binary("GT", "lt", swapped=True), "GE": _binary("GE", "le", swapped=True)},
}
