"""PyTorch's symbolic sizes, which are SymPy expressions, as numbers that the program computes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import sympy
import torch

from tvm.error import UnsupportedError
from tvm.relay.frontend.pytorch.numbers import Number, apply, choose, converted

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _folding(name: str) -> Callable[..., Any]:
    return lambda *values: reduce(partial(apply, name), values)


def _to_integer(rounding: str) -> Callable[..., Any]:
    return lambda value: converted(apply(rounding, value), "int64")


def _piecewise(*pairs: Any) -> Any:
    return reduce(lambda rest, pair: choose(pair[1], pair[0], rest), pairs[-2::-1], pairs[-1][0])


_BINARY = {
    "add": ["Add"],
    "multiply": ["Mul"],
    "divide": ["IntTrueDiv", "FloatTrueDiv"],
    "floor_divide": ["FloorDiv", "CleanDiv"],
    "floor_mod": ["Mod", "PythonMod"],
    "power": ["Pow", "PowByNatural", "FloatPow"],
    "maximum": ["Max"],
    "minimum": ["Min"],
    "equal": ["Equality"],
    "not_equal": ["Unequality"],
    "less": ["StrictLessThan"],
    "less_equal": ["LessThan"],
    "greater": ["StrictGreaterThan"],
    "greater_equal": ["GreaterThan"],
    "bitwise_and": ["And", "BitwiseFn_bitwise_and"],
    "bitwise_or": ["Or", "BitwiseFn_bitwise_or"],
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{theirs: _folding(ours) for ours, names in _BINARY.items() for theirs in names},
    **dict.fromkeys(("FloorToInt", "floor"), _to_integer("floor")),
    **dict.fromkeys(("CeilToInt", "ceiling"), _to_integer("ceil")),
    "TruncToInt": _to_integer("trunc"),
    "RoundToInt": _to_integer("nearbyint"),
    "TruncToFloat": lambda x: converted(apply("trunc", x), "float64"),
    "ToFloat": lambda x: converted(x, "float64"),
    "Abs": partial(apply, "abs"),
    "Not": partial(apply, "logical_not"),
    "Identity": lambda x: x,
    "ModularIndexing": lambda x, divisor, modulus: x // divisor % modulus,
    "Where": choose,
    "ExprCondPair": lambda *pair: pair,
    "Piecewise": _piecewise,
    **{
        f"OpaqueUnaryFn_{name}": partial(apply, name)
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh")
    },
}


def value_at_hand(value: Any) -> Any:
    """What a symbolic number was in the example. Dynamo then guards on it."""
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(value)](value)


class Symbols:
    def __init__(self, can_specialize: bool) -> None:
        self.can_specialize = can_specialize
        self.known: dict[Any, Any] = {}

    def is_known(self, expr: Any) -> bool:
        return expr in self.known or expr.free_symbols <= self.known.keys()

    def learn(self, example: Any, value: Callable[[], Any]) -> bool:
        """Note what `example` is, unless that follows from the symbols so far."""
        if not isinstance(example, SYMBOLIC) or self.is_known(expr := example.node.expr):
            return False
        self.known[expr] = given = value()
        symbol, *others = expr.free_symbols - self.known.keys() or [None]
        if symbol is None or others:
            return True
        if isinstance(expr, sympy.Eq):  # PyTorch has no boolean symbols, and compares one with 1.
            self.known[symbol] = converted(given, "int64")
        elif (slope := expr.coeff(symbol)).is_Integer and slope:
            if symbol not in (rest := expr - slope * symbol).free_symbols:
                self.known[symbol] = (given - self.evaluate(rest)) // int(slope)
        return True

    def evaluate(self, expr: Any) -> Any:
        if expr not in self.known:
            self.known[expr] = self._computed(expr)
        return self.known[expr]

    def _computed(self, expr: Any) -> Any:
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if getattr(expr, "is_Number", False):
            return int(expr) if expr.is_Integer else float(expr)
        if (function := _FUNCTIONS.get(type(expr).__name__)) is None:
            raise UnsupportedError(f"the symbolic size {expr} is not supported")
        return function(*map(self.evaluate, expr.args))

    def number(self, value: Any) -> Any:
        """Anything but a symbolic number stays as it is."""
        if not isinstance(value, SYMBOLIC):
            return value
        result = self.evaluate(value.node.expr)
        if isinstance(result, Number) and self.can_specialize and value.node.has_hint():
            return Number(result.expr, partial(value_at_hand, value))
        if isinstance(value, torch.SymBool):
            return converted(result, "bool")
        return converted(result, "float64" if isinstance(value, torch.SymFloat) else "int64")
