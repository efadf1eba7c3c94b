"""An operator call as tensor expressions, and what follows: its type, its guards and its value."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from tvm.error import DTypeError, MismatchError, UnsupportedError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.arith import simplify
from tvm.ir.base import Attrs
from tvm.ir.guards import Guard, collect_guards
from tvm.ir.type import TensorType, TupleType, Type
from tvm.relay.expr import Call, Constant, Expr, Tuple, spanning
from tvm.relay.op.registry import Op
from tvm.te.tensor import Tensor, placeholder

MAX_VALUES = 1024  # In an argument that gives sizes or axes.


def location(call: Call) -> str:
    if str(call.name).startswith("require"):  # The compiler's own check, not the user's operator.
        return str(call.span or "control flow")
    name = f"op {call.name}" if call.name else "a function call"
    return f"{call.span}, {name}" if call.span else name


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Say where an error in a rule happened, unless it says so already."""
    try:
        yield
    except MismatchError as error:
        error.where = error.where or where
        raise
    except UnsupportedError as error:
        if not vars(error).get("where"):
            error.args, vars(error)["where"] = (f"{where}: {error}",), where
        raise
    except Exception as error:
        error.add_note(where)
        raise


def flatten(value: Any) -> list[Any]:
    """The leaves of nested lists, tuples or `Tuple` nodes."""
    if isinstance(value, list | tuple | Tuple):
        return [
            leaf
            for item in (value.fields if isinstance(value, Tuple) else value)
            for leaf in flatten(item)
        ]
    return [value]


def elements(expr: Expr) -> np.ndarray | None:
    """The elements of a constant or a `sizes` call, as an object array of scalar expressions."""
    match expr:
        case Constant(array):
            values = array.ravel().tolist()
        case Call("sizes", _, given):
            values = given["values"]
        case _:
            return None
    result = np.empty(len(values), object)
    for position, value in enumerate(values):
        result[position] = scalar.as_expr(value, expr.dtype)
    return result.reshape(expr.shape)


def attribute_value(expr: Expr) -> Any:
    """The value of `expr` in the form of an attribute, or None if it is not known."""
    if (known := elements(expr)) is None:
        return None
    if not scalar.is_float(expr.dtype) and not isinstance(expr, Constant):
        known = np.frompyfunc(simplify, 1, 1)(known)
    return Attrs({"value": known})["value"]


def placeholders(kind: Type, unknown: set[scalar.Var]) -> Any:
    """A tensor, or a list of them, of the given type. Each `Any` adds a variable to `unknown`."""
    if isinstance(kind, TupleType):
        return [placeholders(field, unknown) for field in kind.fields]
    if not isinstance(kind, TensorType):
        raise DTypeError("a tensor", str(kind))
    shape = [_fresh(unknown, is_size=True) if isinstance(n, types.Any) else n for n in kind.shape]
    return placeholder(shape, kind.dtype, "input")


def _fresh(
    unknown: set[scalar.Var], dtype: str = scalar.INDEX, is_size: bool = False
) -> scalar.Var:
    unknown.add(var := scalar.Var("?", dtype, is_size=is_size))
    return var


def _unknown_value(kind: Type, unknown: set[scalar.Var]) -> Any:
    if not isinstance(kind, TensorType):
        raise DTypeError("a tensor", str(kind))
    dtype = kind.dtype if scalar.is_float(kind.dtype) else scalar.INDEX

    def nested(shape: Sequence[int]) -> Any:
        return [nested(shape[1:]) for _ in range(shape[0])] if shape else _fresh(unknown, dtype)

    if not kind.is_static or math.prod(kind.shape) > MAX_VALUES:
        raise UnsupportedError(
            f"sizes or axes come from a {kind}, but their number must be fixed, and at most "
            f"{MAX_VALUES}: the rank of a result cannot depend on data"
        )
    return nested(kind.shape)


@attrs.frozen(eq=False)
class Instance:
    """An operator on placeholders. `inputs` has one for each tensor among the arguments."""

    inputs: list[Tensor]
    result: Any  # A tensor or a list of them.
    type: Type
    guards: list[Guard]


@attrs.frozen
class _Signature:
    op: Op
    types: tuple[Type, ...]
    key: Hashable
    values: Attrs = attrs.field(eq=False)
    attrs: Attrs = attrs.field(eq=False)


@functools.lru_cache(maxsize=4096)
def _instantiate(signature: _Signature) -> Instance:
    unknown: set[scalar.Var] = set()
    inputs, args = [], []
    for position, kind in enumerate(signature.types):
        if not signature.op.takes_value(position):
            args.append(placeholders(kind, unknown))
            inputs += flatten(args[-1])
        else:
            value = signature.values[str(position)]
            args.append(_unknown_value(kind, unknown) if value is None else value)
    try:
        with collect_guards() as guards:
            result = signature.op.compute(*args, **signature.attrs)
    except AttributeError as error:  # A rule does not check that its tensors are not tuples.
        for arg, kind in zip(args, signature.types, strict=True):
            if error.obj is arg and isinstance(kind, TupleType):
                raise DTypeError("a tensor", str(kind)) from None
        raise

    def type_of(value: Any) -> Type:
        if isinstance(value, list):
            return TupleType(map(type_of, value))
        hidden = [not unknown.isdisjoint(getattr(size, "variables", ())) for size in value.shape]
        return TensorType(
            [types.Any() if h else n for n, h in zip(value.shape, hidden, strict=True)], value.dtype
        )

    decidable = [guard for guard in guards if unknown.isdisjoint(guard.condition.variables)]
    return Instance(inputs, result, type_of(result), decidable)


def instantiate(call: Call) -> Instance:
    """Memoised, because a model calls few operators on few types."""
    op = call.op
    values = Attrs(
        {str(i): attribute_value(arg) for i, arg in enumerate(call.args) if op.takes_value(i)}
    )
    kinds = tuple(arg.checked_type for arg in call.args)
    with blaming(location(call)):
        return _instantiate(_Signature(op, kinds, (values.key, call.attrs.key), values, call.attrs))


def definition(call: Call) -> Expr:
    """What a call of a composite operator stands for."""
    with spanning(call.span), blaming(location(call)):
        result = call.op.compute(*call.args, **call.attrs)
        result = result if isinstance(result, Expr) else Tuple(result)
        assert result.checked_type
        return result


def tensor_arguments(call: Call) -> list[Expr]:
    """The expressions that match an instance's `inputs`."""
    return flatten(
        [arg for position, arg in enumerate(call.args) if not call.op.takes_value(position)]
    )
