"""PyTorch's mutable tensors and their views, on top of Relay's immutable values.

A view is a function of its base. A write goes back through each view's inverse to the storage, and
every other view of that storage is computed again when it is next read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.context import Cell, refined
from tvm.relay.frontend.pytorch.operands import count, flat, positions, reshaped, sizes


class Storage(Cell):
    """The memory of a tensor and its views. `example` shows how it is laid out."""

    def __init__(self, expr: Expr, is_contiguous: bool = False, is_old: bool = False) -> None:
        super().__init__(expr, is_old)
        self.is_contiguous = is_contiguous  # False where that is not known.
        self.example: Any = None

    @property
    def storage(self) -> Storage:
        return self


@attrs.define(eq=False)
class View:
    """`invert(base, new)` is the base after a write. `call` is the operator and its arguments."""

    base: Storage | View
    apply: Callable[[Expr], Expr]
    invert: Callable[[Expr, Expr], Expr] | None
    is_contiguous: bool
    call: Any = None
    latest: tuple[Expr, Expr] | None = None  # The base, and the view of it.

    @property
    def storage(self) -> Storage:
        return self.base.storage

    def get(self) -> Expr:
        source = self.base.get()
        if self.latest is None or self.latest[0] is not source:
            self.latest = source, refined(self.apply(source))
        return self.latest[1]

    def write(self, expr: Expr) -> None:
        source = self.base.get()
        self.base.write(reshaped((self.invert or self._scatter)(source, expr), sizes(source)))
        if self.invert:  # Other views may hold one element twice.
            self.latest = self.base.get(), expr

    def _scatter(self, source: Expr, expr: Expr) -> Expr:
        """The same view of the base's positions says where each element goes."""
        places = self.apply(reshaped(positions(count(source)), sizes(source)))
        return op.scatter_elements(flat(source), flat(refined(places)), flat(expr))


def keeps_order(base: Expr, new: Expr, *_: Any, **__: Any) -> Expr:
    """The inverse of a view that changes only the shape."""
    return new


@attrs.frozen
class Quantization:
    """The scale and the zero point broadcast against the tensor."""

    scale: Expr
    zero: Expr
    dtype: str


@attrs.define(eq=False)
class Tensor:
    """`example` is a fake tensor with the same type, sizes and strides, where those are known.

    A quantised tensor holds the real numbers that its integers stand for.
    """

    place: Storage | View
    example: Any = None
    quantization: Quantization | None = None

    @property
    def expr(self) -> Expr:
        expr: Expr = self.place.get()
        return expr


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to each leaf of its lists, tuples and dicts."""
    if isinstance(value, list | tuple):
        items = [mapped(function, each) for each in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    if isinstance(value, dict):
        return {key: mapped(function, each) for key, each in value.items()}
    return function(value)


def leaves(value: Any, kind: Any = object) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return [each for each in found if isinstance(each, kind)]
