"""Python's numbers, as a program computes them: known now if possible, or else at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.scalar import is_float, substitute
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, Tuple
from tvm.relay.frontend.pytorch import context
from tvm.relay.op.control import provided
from tvm.relay.semantics import attribute_value, elements
from tvm.te.evaluate import NotEvaluable, evaluate
from tvm.te.tensor import compute

KINDS: dict[str, type] = {"bool": bool, "int64": int, "float64": float}


def _method(name: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda a, b: apply(name, *((b, a) if is_reflected else (a, b)))


class Number:
    """A bool, an int or a float that only the running program knows.

    `specialize` gives its present value, where the caller can compile again for any other.
    """

    def __init__(self, expr: Expr, specialize: Callable[[], Any] | None = None) -> None:
        self.expr, self.specialize = expr, specialize

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", True)
    __mod__, __rmod__ = _method("floor_mod"), _method("floor_mod", True)
    __and__, __rand__ = _method("bitwise_and"), _method("bitwise_and", True)
    __or__, __ror__ = _method("bitwise_or"), _method("bitwise_or", True)
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return bool(fixed(self, "a condition on its arguments"))

    def __repr__(self) -> str:
        return "?"


Size: TypeAlias = int | Number
Scalar: TypeAlias = float | Number

_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "floor_mod": operator.mod,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": operator.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "power": operator.pow,
    "maximum": max,
    "minimum": min,
    "abs": abs,
    "logical_not": operator.not_,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "nearbyint": round,
}


def kind_of(value: Scalar) -> str:
    if isinstance(value, Number):
        return value.expr.dtype
    if isinstance(value, complex):
        raise UnsupportedError("complex numbers are not supported")
    return "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float64"


def as_expr(value: Expr | Scalar, dtype: str | None = None) -> Expr:
    """A tensor as it is, or a number as one with no axes. Integers wrap around to fit `dtype`."""
    if not isinstance(value, Expr | Number):
        with np.errstate(all="ignore"):
            return Constant(np.array(value).astype(dtype or kind_of(value)))
    expr = value.expr if isinstance(value, Number) else value
    return expr if dtype in (None, expr.dtype) else expr.astype(str(dtype))


def number(expr: Expr) -> Any:
    """The only element of `expr`."""
    kind = "bool" if expr.dtype == "bool" else "float64" if is_float(expr.dtype) else "int64"
    expr = as_expr(op.reshape(expr, []) if expr.ndim else expr, kind)
    value = attribute_value(context.analysis.get().resolve(expr))
    return KINDS[kind](value) if isinstance(value, int | float) else Number(expr)


def converted(value: Scalar, kind: str) -> Any:
    return number(as_expr(value, kind)) if isinstance(value, Number) else KINDS[kind](value)


def _widest(*values: Scalar) -> str:
    return max(map(kind_of, values), key=list(KINDS).index)


def apply(name: str, *values: Scalar) -> Any:
    """What Python does for the elementwise operator that Relay calls `name`."""
    if not any(isinstance(value, Number) for value in values):
        return (_IN_PYTHON.get(name) or getattr(math, name))(*values)
    kind = "float64" if name == "divide" or name not in _IN_PYTHON else _widest(*values)
    if kind == "bool" and name in ("add", "subtract", "multiply"):
        kind = "int64"
    return number(op.BUILDERS[name](*(as_expr(value, kind) for value in values)))


def choose(condition: bool | Number, a: Scalar, b: Scalar) -> Any:
    if not isinstance(condition, Number):
        return a if condition else b
    return number(op.where(condition.expr, as_expr(a, _widest(a, b)), as_expr(b, _widest(a, b))))


def usually(condition: Number) -> bool | None:
    """What a condition on sizes is whenever they are neither 0 nor 1, as far as samples show."""
    if (known := elements(context.analysis.get().resolve(condition.expr))) is None:
        return None
    test = known.item()

    def holds_for(extent: int) -> bool:
        sample = substitute(test, dict.fromkeys(test.variables, extent))
        return bool(evaluate(compute((), lambda: sample), {}))

    try:
        answer, *others = set(map(holds_for, (2, 3, 1 << 20)))
    except (NotEvaluable, ShapeError):
        return None
    return None if others else answer


def fixed(value: Any, purpose: str) -> Any:
    """A number, or a list of them, that has to be known now."""
    if isinstance(value, list | tuple):
        return [fixed(each, purpose) for each in value]
    if not isinstance(value, Number):
        return value
    if value.specialize is None:
        raise UnsupportedError(f"{purpose} must be known at compile time")
    return value.specialize()


def check(condition: bool | Number, error: ShapeError) -> None:
    """End in `error` unless `condition` holds: now, or in the run."""
    if isinstance(condition, Number):
        context.scope.get().effects.append(provided(condition.expr, error, Tuple([])))
    elif not condition:
        raise error
