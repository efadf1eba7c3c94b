"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import topi
from tvm.relay.expr import Call, Expr, const
from tvm.relay.op.registry import Op, OpPattern, operator, register_op


@operator(topi.creation.full, OpPattern.INJECTIVE)
def full(fill_value: Expr, shape: Sequence[int] | Expr = (), dtype: str = "") -> Expr:
    """A scalar, repeated."""


@operator(
    lambda data, value: topi.creation.full(value, data.shape, data.dtype), OpPattern.INJECTIVE
)
def full_like(data: Expr, fill_value: Expr) -> Expr:
    """A scalar, repeated in the shape and type of `data`."""


@operator(lambda shape, dtype: topi.creation.filled(shape, 0, dtype), OpPattern.INJECTIVE)
def zeros(shape: Sequence[int] | Expr, dtype: str) -> Expr:
    """All zeros."""


@operator(lambda shape, dtype: topi.creation.filled(shape, 1, dtype), OpPattern.INJECTIVE)
def ones(shape: Sequence[int] | Expr, dtype: str) -> Expr:
    """All ones."""


@operator(lambda data: topi.creation.filled(data.shape, 0, data.dtype), OpPattern.INJECTIVE)
def zeros_like(data: Expr) -> Expr:
    """Zeros in the shape and type of `data`."""


@operator(lambda data: topi.creation.filled(data.shape, 1, data.dtype), OpPattern.INJECTIVE)
def ones_like(data: Expr) -> Expr:
    """Ones in the shape and type of `data`."""


@operator(topi.creation.shape_of, OpPattern.INJECTIVE)
def shape_of(data: Expr, dtype: str = "int32") -> Expr:
    """The sizes of `data`, as a vector."""


@operator(topi.creation.ndarray_size, OpPattern.INJECTIVE)
def ndarray_size(data: Expr, dtype: str = "int32") -> Expr:
    """The number of elements of `data`."""


@operator(topi.creation.tensor_of, OpPattern.INJECTIVE)
def sizes(values: Sequence[Any], shape: Sequence[int], dtype: str) -> Expr:
    """A small tensor of expressions over size variables: what shape arithmetic reduces to."""


@operator(topi.creation.axis_positions, OpPattern.INJECTIVE)
def axis_positions(axes: Sequence[int] | Expr, rank: int) -> Expr:
    """Where in `axes` each axis is named, or else their number: [-1, 0] of 3 gives [1, 2, 0]."""


_ARANGE = register_op(
    Op("arange", topi.creation.arange, OpPattern.INJECTIVE, {"dtype": "float32"}, values_from=0)
)


def arange(
    start: Expr, stop: Expr | None = None, step: Expr | None = None, dtype: str = "float32"
) -> Expr:
    """start, start + step, ... up to `stop`; or with one bound, from 0 up to it."""
    if stop is None:
        start, stop = const(0, dtype), start
    return Call(_ARANGE, [start, stop, const(1, dtype) if step is None else step], {"dtype": dtype})
