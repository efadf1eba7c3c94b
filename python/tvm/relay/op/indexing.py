"""Operators that read or write at positions given by another tensor."""

from __future__ import annotations

from typing import Any

from tvm import topi
from tvm.relay.expr import Expr, const
from tvm.relay.op.registry import OpPattern, operator


@operator(topi.indexing.take, OpPattern.INJECTIVE)
def take(
    data: Expr, indices: Expr, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Expr:
    """Pick along an axis. Indices outside it "clip", "wrap" or, beyond one wrap back, "raise"."""


@operator(topi.indexing.gather, OpPattern.INJECTIVE)
def gather(data: Expr, axis: int, indices: Expr) -> Expr:
    """out[i, j] = data[indices[i, j], j], for axis 0."""


@operator(topi.indexing.gather_nd, OpPattern.INJECTIVE)
def gather_nd(
    data: Expr, indices: Expr, batch_dims: int = 0, index_rank: int | None = None
) -> Expr:
    """Pick by coordinates, which lie along the first axis of `indices`."""


@operator(topi.indexing.scatter_nd, OpPattern.OPAQUE)
def scatter_nd(data: Expr, indices: Expr, updates: Expr, mode: str = "update") -> Expr:
    """Write, or combine, by coordinates that lie along the first axis of `indices`."""


@operator(topi.indexing.scatter_elements, OpPattern.OPAQUE)
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: str = "update"
) -> Expr:
    """out[indices[i, j], j] = updates[i, j], for axis 0; or "add", "mul", "min", "max", "mean"."""


@operator(topi.indexing.overwrite, OpPattern.INJECTIVE)
def overwrite(data: Expr, update: Expr, starts: Expr, axis: int, wraps: bool = False) -> Expr:
    """Replace a stretch of an axis, from a start of its own for each sample, as in a cache."""


@operator(topi.indexing.reverse_sequence, OpPattern.INJECTIVE)
def reverse_sequence(data: Expr, seq_lengths: Expr, seq_axis: int = 1, batch_axis: int = 0) -> Expr:
    """Reverse as many leading elements of each sample as its length says."""


@operator(topi.indexing.one_hot, OpPattern.INJECTIVE)
def one_hot(
    indices: Expr, on_value: Expr, off_value: Expr, depth: int | Expr, axis: int, dtype: str
) -> Expr:
    """`on_value` at each index along a new axis, and `off_value` elsewhere."""


def _diagonal(given: dict[str, Any]) -> None:
    if not isinstance(given["k"], Expr):
        given["k"] = const(given["k"])


@operator(topi.indexing.trilu, OpPattern.INJECTIVE, normalize=_diagonal)
def trilu(data: Expr, k: Expr | int, upper: bool = True) -> Expr:
    """Zero all but one triangle of each matrix, bounded by diagonal `k`."""
