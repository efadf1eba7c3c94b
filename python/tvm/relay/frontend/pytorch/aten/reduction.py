"""Converters that combine elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tvm.error import ShapeError
from tvm.ir.scalar import is_float
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch.numbers import apply, as_expr, check, fixed
from tvm.relay.frontend.pytorch.operands import (
    DType,
    along,
    axis_of,
    chosen_type,
    expanded,
    like,
    positions,
    size,
    sizes,
    widened,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.topi.checks import normalize_axes

Dims = Sequence[int] | int | None


def axes_of(x: Expr, dims: Dims) -> list[int]:
    """None and an empty list both mean all."""
    if dims is None or dims == [] or not x.ndim:
        return list(range(x.ndim))
    return normalize_axes(dims, x.ndim)


def _summed_type(x: Expr, dtype: DType) -> str:
    return chosen_type(dtype, x.dtype if is_float(x.dtype) else "int64")


def _total(
    combine: Callable[..., Expr],
    x: Expr,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType = None,
) -> Expr:
    x = as_expr(x, _summed_type(x, dtype))
    terms = x.astype("int64") if x.dtype == "bool" else x
    return like(combine(terms, axes_of(x, dims), keepdim), x)


converter("sum")(partial(_total, op.sum))
converter("prod")(partial(_total, op.prod))
converter("mean")(partial(_total, op.mean))


def _primitive(
    combine: Callable[..., Expr], x: Expr, dims: Dims, *, output_dtype: DType = None
) -> Expr:
    x = as_expr(x, chosen_type(output_dtype, x.dtype))
    return x if dims == [] else combine(x, axes_of(x, dims))


def _extreme(combine: Callable[..., Expr], x: Expr, dims: Dims = None, keep: bool = False) -> Expr:
    axes = axes_of(x, dims)
    check(math.prod(size(x, n) for n in axes) > 0, ShapeError("elements to choose from", "none"))
    return combine(x, axes, keep)


def _position(find: Callable[..., Expr], x: Expr, dim: int | None, keepdim: bool) -> Expr:
    return find(x, axes_of(x, dim), keepdim).astype("int64")


def _extreme_and_position(name: str, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
    combine, find = getattr(op, name), getattr(op, f"arg{name}")
    return [_extreme(combine, x, dim, keepdim), _position(find, x, dim, keepdim)]


def _running_extreme(name: str, x: Expr, dim: int) -> list[Expr]:
    """Each pass doubles the reach. The later of equal elements wins, and so does NaN."""
    if not x.ndim:
        return [x, as_expr(0)]
    axis, length = axis_of(x, dim), fixed(size(x, dim), "the length of the axis")
    best, places = x, expanded(along(positions(length), axis, x.ndim), sizes(x))
    for power in range(max(length - 1, 0).bit_length()):
        earlier = positions(length) - as_expr(1 << power)
        rival, its_place = (op.take(each, earlier, axis) for each in (best, places))
        stays = op.logical_or(
            best >= rival if name == "max" else best <= rival, op.not_equal(best, best)
        )
        best, places = op.where(stays, best, rival), op.where(stays, places, its_place)
    return [best, places]


for _name in ("max", "min"):
    converter(f"a{_name}", f"{_name}.default")(partial(_extreme, getattr(op, _name)))
    converter(f"arg{_name}")(partial(_position, getattr(op, f"arg{_name}")))
    converter(f"{_name}.dim")(partial(_extreme_and_position, _name))
    converter(f"cum{_name}")(partial(_running_extreme, _name))
for _name, _combine in {"sum": op.sum, "prod": op.prod, "amax": op.max, "amin": op.min}.items():
    converter(f"prims::{_name}")(partial(_primitive, _combine))


def _logical(combine: Callable[..., Expr], x: Expr, dims: Dims = None, keep: bool = False) -> Expr:
    """Here an empty list means no axes. Bytes stay bytes."""
    flags = as_expr(x, "bool")
    result = flags if dims == [] else combine(flags, axes_of(x, dims), keep)
    return like(result, x) if x.dtype == "uint8" else result


converter("any")(partial(_logical, op.any))
converter("all")(partial(_logical, op.all))


@converter("var.correction", "prims::var")
def variance(x: Expr, dims: Dims, correction: float | None = None, keepdim: bool = False) -> Expr:
    axes, wide = axes_of(x, dims), widened(x)
    deviations = wide - op.mean(wide, axes, True)
    freedom = math.prod(size(x, n) for n in axes) - (1 if correction is None else correction)
    total = op.sum(deviations * deviations, axes, keepdim)
    return like(total / like(apply("maximum", freedom, 0), total), x)


def _scan(combine: Callable[..., Expr], x: Expr, dim: int, *, dtype: DType = None) -> Expr:
    """PyTorch keeps the running value of float32 in float64."""
    x = as_expr(x, _summed_type(x, dtype))
    wide = as_expr(x, "float64" if is_float(x.dtype) else "int64")
    return like(combine(wide, dim), x) if x.ndim else x


converter("cumsum")(partial(_scan, op.cumsum))
converter("cumprod")(partial(_scan, op.cumprod))
