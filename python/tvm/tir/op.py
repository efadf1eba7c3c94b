"""Scalar functions under TVM's names, where a bare Python number is an int32 or a float32."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes

from tvm.error import DTypeError, UnsupportedError
from tvm.ir import intrinsics, scalar
from tvm.ir.base import Integer
from tvm.ir.intrinsics import absolute, checked, function
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Operand,
    PrimExpr,
    apply,
    binary,
    is_float,
    splat,
    split_lanes,
    unify,
)
from tvm.runtime.dtype import wide_type
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Block, Buffer, Evaluate, Stmt
from tvm.tir.threads import BARRIER


def const(value: Any, dtype: str | None = None, span: Any = None) -> PrimExpr:
    if dtype is None:
        fits = type(value) in (int, Integer) and -(1 << 31) <= value < 1 << 31
        return scalar.const(value, "int32" if fits else None)
    element, lanes = split_lanes(dtype)
    return splat(scalar.const(value, element), lanes)


def convert(value: Any) -> Any:
    """Numbers as expressions, also inside a list. A tensor with no axes is its element."""
    if isinstance(value, list | tuple):
        return list(map(convert, value))
    if isinstance(value, PrimExpr | str):
        return value
    return value[()] if hasattr(value, "input_tensors") else const(value)


def _pair(a: Operand, b: Operand) -> tuple[PrimExpr, PrimExpr]:
    return unify(a, b) if isinstance(b, PrimExpr) else unify(convert(a), b)


def _binary(op: str) -> Callable[..., PrimExpr]:
    return lambda a, b, span=None: binary(op, *_pair(a, b))


def _unary(name: str) -> Callable[..., PrimExpr]:
    return lambda x, span=None: function(name, convert(x))


def _from_libm(name: str, *operands: Operand) -> PrimExpr:
    args = _pair(*operands)
    if not is_float(dtype := args[0].dtype):
        raise DTypeError("a floating-point type", dtype, name)
    if dtype == "float64":
        return call_extern(dtype, name, *args)
    return call_extern("float32", f"{name}f", *(x.astype("float32") for x in args)).astype(dtype)


def _bits(name: str, *flags: PrimExpr) -> Callable[[PrimExpr], PrimExpr]:
    def count(x: PrimExpr) -> PrimExpr:
        if "int" not in x.dtype:
            raise DTypeError("an integer type", x.dtype)
        return apply("intrinsic", (x, *flags), x.dtype, x.lanes, name)

    return count


def if_then_else(cond: Operand, t: Operand, f: Operand, span: Any = None) -> PrimExpr:
    """Computes only the chosen value, so it can guard a read."""
    return scalar.if_then_else(cond, *_pair(t, f))


def select(condition: Operand, true_value: Operand, false_value: Operand) -> PrimExpr:
    return scalar.select(condition, *_pair(true_value, false_value))


def _limit(side: str, dtype: str, span: Any = None) -> PrimExpr:
    """The extreme of the finite values."""
    if dtype == "bool":
        return const(side == "max", dtype)
    info = (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(split_lanes(dtype)[0])
    return const(getattr(info, side), dtype)


def _magnitude(x: Operand) -> PrimExpr:
    value = convert(x)
    return absolute(value.astype(wide_type(value.dtype)))


def reinterpret(dtype: str, value: PrimExpr, span: Any = None) -> PrimExpr:
    element, lanes = split_lanes(dtype)
    if lanes * scalar.itemsize(element) != value.lanes * scalar.itemsize(value.dtype):
        raise DTypeError(f"a type of the width of {value.lanes} {value.dtype}", dtype)
    return intrinsics.regroup(value, element)


def _symbol(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
        raise UnsupportedError(f"{name!r} is not the name of a function")
    return name


def call_extern(dtype: str, func_name: str, *args: Operand, span: Any = None) -> PrimExpr:
    """Call a C function of this process, or one that the pragma "import_llvm" has linked."""
    result = "int32" if dtype in ("", "void") else dtype
    return apply("extern", tuple(convert(args)), result, detail=_symbol(func_name))


def call_llvm_intrin(dtype: str, name: str, count: Operand, *args: Operand) -> PrimExpr:
    """`count` says how many arguments choose among overloads, which LLVM can see for itself."""
    element, lanes = split_lanes(dtype)
    label = _symbol(name).removeprefix("llvm.")
    return apply("intrinsic", tuple(convert(args)), element, lanes, label)


def tvm_storage_sync(storage_scope: str) -> PrimExpr:
    """A barrier for the threads of a block."""
    if storage_scope not in ("shared", "shared.dyn", "warp"):
        raise UnsupportedError(f"there is no barrier for {storage_scope!r}: start another kernel")
    return BARRIER.value


def call_intrin(dtype: str, func_name: str, *args: Operand, span: Any = None) -> PrimExpr:
    name = func_name.removeprefix("tir.")
    if name == "tvm_storage_sync":
        return tvm_storage_sync(str(args[0]))
    if name == "reinterpret":
        return reinterpret(dtype, convert(args[0]))
    if name not in FUNCTIONS:
        raise UnsupportedError(f"there is no intrinsic {func_name}: see call_pure_extern")
    return FUNCTIONS[name](*args).astype(dtype)


def call_packed(name: str, *args: Any, span: Any = None) -> Block:
    """The statements that call a function from `tvm.register_func`. Buffers arrive as NDArrays."""
    k, words, kinds = Builder(), [], list[Any]()
    for arg in args:
        if isinstance(arg, str):
            kinds.append({"text": arg})
        elif isinstance(arg, Buffer):
            kinds.append({"dtype": arg.dtype, "rank": len(arg.shape)})
            words += [arg.address([0] * len(arg.shape)), *arg.shape]
        else:
            value = convert(arg)
            kinds.append({"dtype": value.dtype})
            is_real = is_float(value.dtype)
            words.append(reinterpret(INDEX, value.astype("float64")) if is_real else value)
    frame = k.allocate(INDEX, [len(words) + 1], "arguments")
    for position, word in enumerate(words):
        k.store(frame, position, word)
    description = apply("string", (), HANDLE, detail=json.dumps([name, kinds]))
    status = k.call("tvm_call_packed", CONTEXT, description, frame.data)
    k.emit(Evaluate(checked(status, status == 0, "a call that returns", "an exception")))
    return k.finish()


def as_block(code: Any) -> Block:
    """Statements, from an expression, a statement, or a nested sequence of those."""
    if isinstance(code, list | tuple):
        return tuple(stmt for part in code for stmt in as_block(part))
    if not isinstance(code, PrimExpr | Stmt):
        raise DTypeError("a statement or an expression", repr(code), "generated code")
    return (Evaluate(code) if isinstance(code, PrimExpr) else code,)


FUNCTIONS: dict[str, Callable[..., PrimExpr]] = {
    **{name: _unary(name) for name in (*intrinsics.FUNCTIONS, *intrinsics.ROUNDINGS)},
    **{name: partial(_from_libm, name) for name in ("atan2", "hypot", "copysign", "nextafter")},
    **{name: _binary(name) for name in ("add", "div", "floordiv", "floormod")},
    **{"subtract": _binary("sub"), "multiply": _binary("mul"), "fmod": _binary("mod")},
    **{"truncdiv": _binary("div"), "truncmod": _binary("mod")},
    **{"indexdiv": _binary("floordiv"), "indexmod": _binary("floormod")},
    **{f"bitwise_{op}": _binary(op) for op in ("and", "or", "xor")},
    **{"shift_left": _binary("shl"), "shift_right": _binary("shr")},
    **{"min_value": partial(_limit, "min"), "max_value": partial(_limit, "max")},
    **{"all": scalar.all_of, "any": scalar.any_of, "if_then_else": if_then_else},
    **{"popcount": _bits("ctpop"), "clz": _bits("ctlz", scalar.const(False))},
    **dict.fromkeys(("power", "pow"), lambda x, y: intrinsics.power(*_pair(x, y))),
    "ceildiv": lambda a, b: (convert(a) + b - 1) // b,
    "bitwise_not": lambda x: ~convert(x),
    "abs": lambda x: absolute(convert(x)),
    "rsqrt": lambda x: 1 / function("sqrt", x),
    "exp2": lambda x: intrinsics.power(2, convert(x)),
    "exp10": lambda x: intrinsics.power(10, convert(x)),
    "ldexp": lambda x, n: x * intrinsics.power(2, convert(n).astype(x.dtype)),
    "isnan": lambda x: _magnitude(x) != _magnitude(x),
    "isinf": lambda x: _magnitude(x) == math.inf,
    "isfinite": lambda x: _magnitude(x) < math.inf,
    "infinity": lambda dtype: const(math.inf, dtype),
    "likely": convert,
}
