"""Converters that read or write at given positions. An index out of range is an error."""

from __future__ import annotations

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    element_type,
    fixed,
    require_supported,
    scalar,
    sizes_of,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import require_rank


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


def _mode(reduction: str) -> str:
    require_supported("reduction", reduction, "none", "add", "mul", "min", "max", "mean")
    return "update" if reduction == "none" else reduction


@converter("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    return op.scatter_nd(data, _coordinates_first(indices), updates, _mode(reduction))


@converter("Scatter", "ScatterElements")
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    return op.scatter_elements(data, indices, updates, axis, _mode(reduction))


@converter("TensorScatter")
def tensor_scatter(
    cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    require_supported("mode", mode, "linear", "circular")
    if starts is None:
        starts = op.zeros(sizes_of(cache, 0, 1), "int64")
    return op.overwrite(cache, update, starts, axis, mode == "circular")


@converter("ReverseSequence")
def reverse_sequence(x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    return op.reverse_sequence(x, lengths, time_axis, batch_axis)


@converter("EyeLike")
def eye_like(x: Expr, *, dtype: int | None = None, k: int = 0) -> Expr:
    require_rank(x, 2)
    ones = op.ones(sizes_of(x), element_type(dtype) if dtype else x.dtype)
    return op.trilu(op.trilu(ones, k, True), k, False)


@converter("Trilu")
def trilu(data: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    return op.trilu(data, 0 if k is None else scalar(k), bool(upper))
