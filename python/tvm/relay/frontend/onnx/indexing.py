"""Converters that read or write at given positions. An index out of range is an error."""

from __future__ import annotations

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    fixed,
    require_supported,
    scalar,
)
from tvm.relay.frontend.onnx.registry import converter


@converter("Gather")
def gather(data: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return op.take(data, indices, axis, mode="raise")


@converter("GatherElements")
def gather_elements(data: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return op.gather(data, axis, indices)


def _coordinates_first(indices: Expr) -> Expr:
    require(indices.ndim > 0, "indices with at least one axis", got=indices)
    fixed(indices.shape[-1], "the last axis of the indices")
    return op.transpose(indices, [indices.ndim - 1, *range(indices.ndim - 1)])


@converter("GatherND")
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return op.gather_nd(data, _coordinates_first(indices), batch_dims)


@converter("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    require_supported("reduction", reduction, "none", "add", "mul", "min", "max")
    mode = "update" if reduction == "none" else reduction
    return op.scatter_nd(data, _coordinates_first(indices), updates, mode)


@converter("Trilu")
def trilu(data: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    return op.trilu(data, 0 if k is None else scalar(k), bool(upper))
