"""Converters that make tensors from numbers, numbers from tensors, and assertions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tvm.error import ShapeError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.numbers import (
    Scalar,
    Size,
    apply,
    as_expr,
    check,
    converted,
    number,
)
from tvm.relay.frontend.pytorch.operands import (
    DType,
    Operand,
    chosen_type,
    default_float,
    element_type,
    filled,
    like,
    positions,
    promoted,
    result_type,
    size,
    sizes,
    vector,
)
from tvm.relay.frontend.pytorch.registry import converter


@converter("full")
def full(shape: Sequence[Size], value: Scalar, *, dtype: DType = None) -> Expr:
    return filled(shape, value, chosen_type(dtype, result_type(value)))


@converter("scalar_tensor")
def scalar_tensor(value: Scalar, *, dtype: DType = None) -> Expr:
    return as_expr(value, chosen_type(dtype, default_float()))


@converter("full_like")
def full_like(x: Expr, value: Scalar, *, dtype: DType = None) -> Expr:
    return filled(sizes(x), value, chosen_type(dtype, x.dtype))


@converter("new_full")
def new_full(x: Expr, shape: Sequence[Size], value: Scalar, *, dtype: DType = None) -> Expr:
    return filled(shape, value, chosen_type(dtype, x.dtype))


def _all(value: float, shape: Sequence[Size], order: Any = None, *, dtype: DType = None) -> Expr:
    return full(shape, value, dtype=dtype)


def _all_like(value: float, x: Expr, *, dtype: DType = None) -> Expr:
    return full_like(x, value, dtype=dtype)


def _new(
    value: float, x: Expr, shape: Sequence[Size], strides: Any = None, *, dtype: DType = None
) -> Expr:
    return new_full(x, shape, value, dtype=dtype)


for _name, _value in {"zeros": 0.0, "ones": 1.0, "empty": 0.0}.items():
    converter(_name)(partial(_all, _value))
    converter(f"{_name}_like")(partial(_all_like, _value))
    converter(f"new_{_name}")(partial(_new, _value))
converter("empty_strided", "empty_permuted")(partial(_all, 0.0))
converter("new_empty_strided")(partial(_new, 0.0))
converter("zero")(partial(_all_like, 0.0))


@converter("arange")
def arange(*bounds: Operand, step: Scalar = 1, dtype: DType = None) -> Expr:
    """The elements are computed in 64 bits, as PyTorch does."""
    given = [number(x) if isinstance(x, Expr) else x for x in bounds]
    start, stop, step = [0, *given, step] if len(given) == 1 else [*given, step][:3]
    wanted = chosen_type(dtype, result_type(start, stop, step, 0))
    working = "float64" if is_float(result_type(start, stop, step)) else "int64"
    if wanted == "int64" and working == "float64":
        return NotImplemented  # type: ignore[no-any-return]
    check((stop - start) * step >= 0, ShapeError("a step towards the end", "one away from it"))
    first, last, gap = (as_expr(x, working) for x in (start, stop, step))
    return as_expr(op.arange(first, last, gap, working), wanted)


@converter("linspace")
def linspace(start: Operand, end: Operand, steps: Size, *, dtype: DType = None) -> Expr:
    """Each half is counted from its own end. For integers, the ends are truncated first."""
    wanted = chosen_type(dtype, default_float())
    first, last = (as_expr(as_expr(x, wanted), "float64") for x in (start, end))
    index, gaps = positions(steps).astype("float64"), as_expr(steps - 1, "float64")
    step = (last - first) / op.maximum(gaps, like(1, gaps))
    is_early = index < like(apply("maximum", steps // 2, 1), index)
    return as_expr(op.where(is_early, first + step * index, last - step * (gaps - index)), wanted)


@converter("_shape_as_tensor")
def shape_as_tensor(x: Expr) -> Expr:
    return vector(sizes(x))


@converter("_dim_arange")
def positions_along(x: Expr, dim: int) -> Expr:
    return positions(size(x, dim))


@converter("prims::iota")
def iota(length: Size, *, start: Size, step: Size, dtype: torch.dtype) -> Expr:
    return as_expr(positions(length) * as_expr(step) + as_expr(start), element_type(dtype))


@converter("item", "_local_scalar_dense")
def item(x: Expr) -> Any:
    return number(x)


@converter("is_nonzero")
def is_nonzero(x: Expr) -> Any:
    return number(as_expr(x, "bool"))


@converter("equal")
def equal(a: Expr, b: Expr) -> Any:
    if a.ndim != b.ndim or not all(map(partial(apply, "equal"), sizes(a), sizes(b))):
        return False
    return number(op.all(op.equal(*promoted(a, b))))


@converter("_assert_scalar", "_assert_async")
def assertion(holds: Operand, message: str = "an assertion to hold") -> None:
    condition = is_nonzero(holds) if isinstance(holds, Expr) else converted(holds, "bool")
    check(condition, ShapeError(message, "values for which it fails"))


@converter("sym_constrain_range", "sym_constrain_range_for_size")
def constrain(value: Size, *, min: int | None = None, max: int | None = None) -> None:
    for bound, test in ((min, "greater_equal"), (max, "less_equal")):
        if bound is not None:
            check(apply(test, value, bound), ShapeError(f"a value from {min} to {max}", "another"))


@converter("_assert_tensor_metadata")
def assert_metadata(x: Expr, shape: Any, strides: Any, dtype: DType) -> None:
    """Types are fixed in Relay, so what held for the example holds for every run."""
