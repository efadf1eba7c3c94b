"""Operators. One TOPI function gives an operator its type, its run-time shape and its kernel."""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from tvm.error import DTypeError, UnsupportedError
from tvm.ir.base import Attrs
from tvm.ir.type import TupleType, Type
from tvm.relay.expr import Call, Constant, Expr, Tuple, TupleWrapper
from tvm.relay.op.attributes import as_annotated

Builder = TypeVar("Builder", bound=Callable[..., Any])


class OpPattern(enum.IntEnum):
    """What fusion may assume of an operator."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


@attrs.frozen(eq=False, repr=False)
class Op:
    """`compute(*args, **attrs)` gets a tensor for each argument, but numbers from `values_from` on.

    A `dyn.*` operator has a `static` twin, some of whose attributes it takes as extra arguments.
    A composite one's `compute` gets expressions instead, and builds its result from other calls.
    A call that is not pure is never folded, or merged with an equal one.
    """

    name: str
    compute: Callable[..., Any]
    pattern: OpPattern
    defaults: Mapping[str, Any] = attrs.field(factory=dict)
    values_from: int | None = None
    static: Op | None = None
    is_reshape: bool = False
    is_composite: bool = False
    is_pure: bool = True
    # What a builder's signature says: how many arguments, and each attribute's annotation.
    num_inputs: int = -1
    attribute_kinds: Mapping[str, str] = attrs.field(factory=dict)
    tidied: Callable[[Sequence[Expr], dict[str, Any]], dict[str, Any]] = lambda _, given: given
    # What users and passes attach by name, such as "FTVMLegalize", each with its level.
    attached: dict[str, tuple[int, Any]] = attrs.field(factory=dict, init=False)

    @staticmethod
    def get(op_name: str) -> Op:
        return get(op_name)

    def get_attr(self, attr_name: str) -> Any:
        built_in = self.pattern if attr_name == "TOpPattern" else None
        return self.attached.get(attr_name, (0, built_in))[1]

    def has_attr(self, attr_name: str) -> bool:
        return self.get_attr(attr_name) is not None

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        """The value of the highest level holds."""
        if plevel >= self.attached.get(attr_name, (plevel, None))[0]:
            self.attached[attr_name] = plevel, value

    def reset_attr(self, attr_name: str) -> None:
        self.attached.pop(attr_name, None)

    def declared_type(self, kinds: Sequence[Type], given: Attrs) -> Type | None:
        """Only a user's operator has a rule for its type apart from `compute`."""
        return None

    def takes_value(self, position: int) -> bool:
        return self.values_from is not None and position >= self.values_from

    def __call__(self, *args: Expr) -> Call:
        return Call(self, args, self.defaults)

    def __repr__(self) -> str:
        return f"Op({self.name})"


_operators: dict[str, Op] = {}


def is_registered(op_name: str) -> bool:
    return op_name in _operators


def operator_names() -> list[str]:
    return sorted(_operators)


def get(op_name: str) -> Op:
    if not is_registered(op_name):
        raise UnsupportedError(f"there is no operator {op_name}")
    return _operators[op_name]


def register_op(op: Op) -> Op:
    _operators[op.name] = op
    return op


def _dynamic_twin(op: Op, tensors: int) -> Op:
    def compute(*args: Any, dynamic: Sequence[str], **others: Any) -> Any:
        return op.compute(
            *args[:tensors], **dict(zip(dynamic, args[tensors:], strict=True)), **others
        )

    changes: dict[str, Any] = {"compute": compute, "values_from": tensors, "is_reshape": False}
    return register_op(attrs.evolve(op, name=f"dyn.{op.name}", static=op, **changes))


def _by_name(definition: Callable[..., Any], tensors: Sequence[str]) -> Callable[..., Any]:
    """Arguments and attributes may alternate in a builder's signature."""
    return lambda *args, **others: definition(**dict(zip(tensors, args, strict=True)), **others)


def operator(
    compute: Callable[..., Any] | None = None,
    pattern: OpPattern = OpPattern.OPAQUE,
    *,
    prefix: str = "",
    results: Callable[[Mapping[str, Any]], int] | None = None,
    normalize: Callable[[dict[str, Any]], None] | None = None,
    is_reshape: bool = False,
    is_pure: bool = True,
) -> Callable[[Builder], Builder]:
    """Register an operator, and make its builder from the decorated function's signature.

    A parameter annotated `Expr` or `Sequence[Expr]` is an argument, and any other is an attribute.
    An attribute that is annotated with numbers, or lists of them, is checked against that.
    If an attribute's annotation includes `| Expr`, an expression there selects the `dyn.*` form.
    `normalize` may tidy what the caller passed; `results` counts the fields of a tuple result.
    With no `compute`, the operator is composite: the decorated function's body defines it.
    """

    def register(declaration: Builder) -> Builder:
        signature = inspect.signature(declaration)
        kinds = {name: _as_written(p.annotation) for name, p in signature.parameters.items()}
        tensors = [
            name for name, kind in kinds.items() if kind.startswith(("Expr", "Sequence[Expr]"))
        ]
        others = {name: kind for name, kind in kinds.items() if name not in tensors}
        computed = [name for name, kind in others.items() if "| Expr" in kind]
        defaults = {
            n: p.default
            for n, p in signature.parameters.items()
            if n not in tensors and p.default is not p.empty
        }
        flags = {"is_reshape": is_reshape, "is_composite": compute is None, "is_pure": is_pure}

        def tidy(given: dict[str, Any]) -> dict[str, Any]:
            for name in filter(given.__contains__, others):
                given[name] = as_annotated(given[name], others[name], name, op.name)
            if normalize:
                normalize(given)
            return given

        def tidied(args: Sequence[Expr], given: dict[str, Any]) -> dict[str, Any]:
            everything = tidy(dict(zip(tensors, args, strict=True)) | given)
            return {name: everything[name] for name in given}

        flags |= {"num_inputs": len(tensors), "attribute_kinds": others, "tidied": tidied}  # type: ignore[dict-item]
        rule = compute or _by_name(declaration, tensors)
        op = register_op(Op(prefix + declaration.__name__, rule, pattern, defaults, **flags))  # type: ignore[arg-type]
        twin = _dynamic_twin(op, len(tensors)) if computed else op

        @functools.wraps(declaration)
        def build(*positional: Any, **keywords: Any) -> Any:
            bound = signature.bind(*positional, **keywords)
            bound.apply_defaults()
            given = dict(bound.arguments)
            given.update(
                {n: given[n].array.tolist() for n in computed if isinstance(given[n], Constant)}
            )
            given = tidy(given)
            count = results(given) if results else 0
            args = [_argument(given.pop(name)) for name in tensors]
            if dynamic := [name for name in computed if isinstance(given[name], Expr)]:
                call = Call(
                    twin,
                    args + [given.pop(name) for name in dynamic],
                    {**given, "dynamic": dynamic},
                )
            else:
                call = Call(op, args, given)
            return TupleWrapper(call, count) if count else call

        return cast(Builder, build)

    return register


def _as_written(annotation: Any) -> str:
    """An annotation as text without module names, whether or not Python has evaluated it."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\w+\.(?=\w)", "", text)


def _argument(value: Expr | Sequence[Expr]) -> Expr:
    if isinstance(value, TupleWrapper):
        return value.astuple()
    return Tuple(value) if isinstance(value, Sequence) else value


def fields_of(argument: Any) -> list[Expr]:
    """The tensors in what a composite gets for a `Sequence[Expr]`, which is one tuple."""
    if isinstance(argument, Tuple):
        return list(argument.fields)
    if not isinstance(kind := argument.checked_type, TupleType):
        raise DTypeError("a tuple of tensors", str(kind))
    return list(TupleWrapper(argument, len(kind.fields)))


def numbers_as_constants(*names: str) -> Callable[[dict[str, Any]], None]:
    """A `normalize` for arguments that may be Python numbers, which keep all their bits."""

    def normalize(given: dict[str, Any]) -> None:
        for name in names:
            if not isinstance(given[name], Expr):
                given[name] = Constant(np.array(given[name]))

    return normalize
