"""The pattern language. A pattern that is used twice must match the same node both times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tvm.ir.base import Attrs
from tvm.ir.type import Type
from tvm.relay.expr import Expr
from tvm.relay.op.registry import Op, get


def _operator(name: str) -> Callable[[DFPattern, DFPattern], DFPattern]:
    return lambda lhs, rhs: is_op(name)(lhs, rhs)


class DFPattern:
    def __call__(self, *args: Any) -> CallPattern:
        """A call of what this matches. `pattern(None)` takes any arguments."""
        return CallPattern(self, None if len(args) == 1 and args[0] is None else args)

    def __or__(self, other: DFPattern) -> AltPattern:
        return AltPattern(self, other)

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")

    @property
    def parts(self) -> list[DFPattern]:
        fields = (each if isinstance(each, tuple) else [each] for each in vars(self).values())
        return [part for field in fields for part in field if isinstance(part, DFPattern)]

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        """Of a call, a function or an operator."""
        return AttrPattern(self, attrs)

    def has_type(self, ttype: Type) -> DFPattern:
        return TypePattern(self, ttype)

    def has_dtype(self, dtype: str) -> DFPattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Iterable[Any]) -> DFPattern:
        return ShapePattern(self, shape)

    def dominates(self, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
        return DominatorPattern(parent, wildcard() if path is None else path, self)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        """This pattern, with or without what `option_constructor` puts after it."""
        return self | option_constructor(self)

    def match(self, expr: Expr) -> bool:
        from tvm.relay.dataflow_pattern.matcher import match

        return match(self, expr)

    def partition(
        self,
        expr: Expr,
        attrs: Mapping[str, Any] | None = None,
        check: Callable[[Expr], bool] = lambda _: True,
    ) -> Expr:
        from tvm.relay.dataflow_pattern.rewriting import partition

        return partition(self, expr, attrs, check)


def _one(given: Any) -> DFPattern:
    if not isinstance(given, DFPattern):
        raise TypeError(f"expected a pattern, not {type(given).__name__}: see is_expr")
    return given


def _several(given: Iterable[Any] | None) -> tuple[DFPattern, ...] | None:
    return None if given is None else tuple(map(_one, given))


def _index(index: int | None) -> int:
    return -1 if index is None else index


def _sizes(shape: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(shape)


@attrs.define(eq=False, slots=False)
class WildcardPattern(DFPattern):
    """Anything."""

    redirected: DFPattern | None = attrs.field(default=None, repr=False)

    def redirect_to(self, pat: DFPattern) -> None:
        """From now on, match what `pat` matches. That is how a pattern can contain itself."""
        self.redirected = _one(pat)


@attrs.frozen(eq=False, slots=False)
class ExprPattern(DFPattern):
    """An operator, or what is structurally equal to an expression."""

    expr: Expr | Op


@attrs.frozen(eq=False, slots=False)
class VarPattern(DFPattern):
    """A variable of this name, or of any if that is empty."""

    name: str = ""


@attrs.frozen(eq=False, slots=False)
class ConstantPattern(DFPattern):
    pass


@attrs.frozen(eq=False, slots=False)
class CallPattern(DFPattern):
    op: DFPattern = attrs.field(converter=_one)
    args: Sequence[DFPattern] | None = attrs.field(converter=_several)


@attrs.frozen(eq=False, slots=False)
class FunctionPattern(DFPattern):
    params: Sequence[DFPattern] | None = attrs.field(converter=_several)
    body: DFPattern = attrs.field(converter=_one)


@attrs.frozen(eq=False, slots=False)
class IfPattern(DFPattern):
    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern


@attrs.frozen(eq=False, slots=False)
class LetPattern(DFPattern):
    var: DFPattern
    value: DFPattern
    body: DFPattern


@attrs.frozen(eq=False, slots=False)
class TuplePattern(DFPattern):
    fields: Sequence[DFPattern] | None = attrs.field(converter=_several)

    def __getitem__(self, index: int) -> DFPattern:
        return (self.fields or ())[index]

    def __len__(self) -> int:
        return len(self.fields or ())


@attrs.frozen(eq=False, slots=False)
class TupleGetItemPattern(DFPattern):
    """An `index` of None or -1 stands for any."""

    tuple: DFPattern = attrs.field(converter=_one)
    index: int = attrs.field(default=-1, converter=_index)


@attrs.frozen(eq=False, slots=False)
class AltPattern(DFPattern):
    left: DFPattern = attrs.field(converter=_one)
    right: DFPattern = attrs.field(converter=_one)


@attrs.frozen(eq=False, slots=False)
class TypePattern(DFPattern):
    pattern: DFPattern
    type: Type


@attrs.frozen(eq=False, slots=False)
class DataTypePattern(DFPattern):
    pattern: DFPattern
    dtype: str


@attrs.frozen(eq=False, slots=False)
class ShapePattern(DFPattern):
    pattern: DFPattern
    shape: Sequence[Any] = attrs.field(converter=_sizes)


@attrs.frozen(eq=False, slots=False)
class AttrPattern(DFPattern):
    pattern: DFPattern
    attrs: Attrs = attrs.field(converter=Attrs)


@attrs.frozen(eq=False, slots=False)
class DominatorPattern(DFPattern):
    """`child`, if every use of a `parent` reaches it, through nodes that match `path`."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern


wildcard, is_var, is_constant, is_expr = WildcardPattern, VarPattern, ConstantPattern, ExprPattern
is_tuple, is_if, is_let, dominates = TuplePattern, IfPattern, LetPattern, DominatorPattern


def is_op(op_name: str) -> DFPattern:
    return ExprPattern(get(op_name))


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> DFPattern:
    return TupleGetItemPattern(tuple_value, index)


def _or_anything(pattern: DFPattern | None) -> DFPattern:
    return wildcard() if pattern is None else pattern


def has_type(ttype: Type, pattern: DFPattern | None = None) -> DFPattern:
    return _or_anything(pattern).has_type(ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return _or_anything(pattern).has_dtype(dtype)


def has_shape(shape: Iterable[Any], pattern: DFPattern | None = None) -> DFPattern:
    return _or_anything(pattern).has_shape(shape)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return _or_anything(pattern).has_attr(attrs)


__all__ = [
    *(name for name in list(globals()) if name.endswith("Pattern")),
    *(name for name in list(globals()) if name.startswith(("is_", "has_"))),
    *("wildcard", "dominates"),
]
