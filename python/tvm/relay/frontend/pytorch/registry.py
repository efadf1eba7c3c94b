"""Converters by operator, and the arguments that they get."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import torch

from tvm.error import OpAttributeUnImplemented
from tvm.relay.frontend.pytorch.numbers import fixed

F = TypeVar("F", bound=Callable[..., Any])
# Where and how a tensor lies in memory changes none of its values.
PLACEMENT = ("device", "pin_memory", "memory_format", "non_blocking", "requires_grad")
_TAKES_NUMBERS = re.compile(r"Size|Scalar|Operand|Expr|Any|empty")


@attrs.frozen
class Converter:
    """A function with the operator's own arguments, in which tensors are expressions.

    An argument that is annotated as a plain `int` or `float` has to be known at compile time. The
    function may return `NotImplemented`, to leave a case to PyTorch's decomposition.

    A view's `inverse(base, new, ...)` is the base after a write. With `may_copy`, strides decide
    whether the result is a view. With `takes_tensors`, it gets and gives `Tensor`s.
    """

    function: Callable[..., Any]
    signature: inspect.Signature
    is_view: bool = False
    inverse: Callable[..., Any] | None = None
    may_copy: bool = False
    takes_tensors: bool = False

    def bind(self, schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The arguments, with the schema's defaults. None if this is another overload."""
        positional, keywords = [], {}
        for position, declared in enumerate(schema.arguments):
            name, default = declared.name, declared.default_value
            value = args[position] if position < len(args) else kwargs.get(name, default)
            if not declared.kwarg_only:
                positional.append(value)
            elif name in self.signature.parameters:
                keywords[name] = value
            elif name not in PLACEMENT and value != default and value is not torch.strided:
                raise OpAttributeUnImplemented(f"{name}={value} is not supported")
        try:
            bound = self.signature.bind(*positional, **keywords)
        except TypeError:
            return None
        for name, value in bound.arguments.items():
            if not _TAKES_NUMBERS.search(str(self.signature.parameters[name].annotation)):
                bound.arguments[name] = fixed(value, f"the argument `{name}`")
        return bound


_converters: dict[str, Converter] = {}


def converter(*names: str, **traits: Any) -> Callable[[F], F]:
    """Register for "add" in all overloads, for "max.dim" alone, or for "torchvision::nms"."""

    def register(function: F) -> F:
        made = Converter(function, inspect.signature(function), **traits)
        _converters.update({name if "::" in name else f"aten::{name}": made for name in names})
        return function

    return register


def find_converter(schema: Any) -> Converter | None:
    exact = f"{schema.name}.{schema.overload_name or 'default'}"
    return _converters.get(exact) or _converters.get(schema.name)
