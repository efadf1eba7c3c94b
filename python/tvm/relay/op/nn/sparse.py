"""Operators on matrices in compressed sparse rows: `data`, column `indices` and `indptr`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm.ir.guards import require
from tvm.relay.expr import Call, Expr, Tuple, TupleWrapper, const
from tvm.relay.op.creation import shape_of
from tvm.relay.op.elementwise import cast_like
from tvm.relay.op.indexing import scatter_nd, take
from tvm.relay.op.nn.layers import pad
from tvm.relay.op.registry import Op, OpPattern, fields_of, operator, register_op
from tvm.relay.op.shape import concatenate, reshape, stack, strided_slice, transpose
from tvm.relay.op.signal import sliding_window
from tvm.relay.op.sorting import argsort, searchsorted
from tvm.relay.op.sparse import positions
from tvm.topi import sparse
from tvm.topi.checks import require_choice, require_rank
from tvm.topi.window import Sizes, per_axis

__all__ = ["sparse_add", "sparse_conv2d", "sparse_dense", "sparse_product", "sparse_transpose"]


@operator(sparse.sparse_product, OpPattern.OPAQUE, prefix="nn.")
def sparse_product(data: Expr, indices: Expr, indptr: Expr, dense: Expr) -> Expr:
    """sparse[N, K] times dense[K, M]. With three axes, `data` holds blocks."""


def _rows(indices: Expr, indptr: Expr) -> Expr:
    """The row of each entry."""
    ends = cast_like(strided_slice(indptr, [1], [1 << 62]), indices)
    return searchsorted(ends, positions(indices), right=True, dtype=indices.dtype)


def _dense(dense: Expr, data: Expr, indices: Expr, indptr: Expr, sparse_lhs: bool) -> Expr:
    result = sparse_product(data, indices, indptr, transpose(dense))
    return result if sparse_lhs else transpose(result)


def _add(dense: Expr, data: Expr, indices: Expr, indptr: Expr) -> Expr:
    require_rank(dense, 2)
    return scatter_nd(dense, stack([_rows(indices, indptr), indices], 0), data, "add")


def _transpose(data: Expr, indices: Expr, indptr: Expr) -> Expr:
    require_rank(data, 1)
    order = argsort(indices, dtype="int64")
    columns, every = take(indices, order), cast_like(positions(indptr), indices)
    starts = searchsorted(columns, every, dtype=indptr.dtype)
    return Tuple([take(data, order), take(_rows(indices, indptr), order), starts])


def _composite(name: str, rule: Callable[..., Expr], **defaults: Any) -> Op:
    """Its builder takes a matrix as one value, so `@operator` cannot make that."""
    return register_op(Op(f"nn.{name}", rule, OpPattern.OPAQUE, defaults, is_composite=True))


_DENSE = _composite("sparse_dense", _dense, sparse_lhs=False)
_ADD, _TRANSPOSE = _composite("sparse_add", _add), _composite("sparse_transpose", _transpose)


def _parts(matrix: Any) -> list[Expr]:
    if hasattr(matrix, "indices"):
        return [matrix.data, matrix.indices, matrix.indptr]
    parts = fields_of(matrix) if isinstance(matrix, Expr) else list(matrix)
    require(len(parts) == 3, "a matrix as data, indices and indptr", got=f"{len(parts)} parts")
    return parts


def sparse_dense(dense_mat: Expr, sparse_mat: Any, sparse_lhs: bool = False) -> Expr:
    """dense times the transpose of sparse, or with `sparse_lhs`, sparse times that of dense."""
    return Call(_DENSE, [dense_mat, *_parts(sparse_mat)], {"sparse_lhs": sparse_lhs})


def sparse_add(dense_mat: Expr, sparse_mat: Any) -> Expr:
    """The sum, which is dense."""
    return Call(_ADD, [dense_mat, *_parts(sparse_mat)])


def sparse_transpose(x: Any) -> TupleWrapper:
    """The three parts of the transpose of a square matrix."""
    return TupleWrapper(Call(_TRANSPOSE, _parts(x)), 3)


@operator(prefix="nn.")
def sparse_conv2d(
    dense_data: Expr,
    sparse_data: Expr,
    sparse_indices: Expr,
    sparse_indptr: Expr,
    layout: str = "NHWC",
    kernel_size: Sizes = (1, 1),
) -> Expr:
    """A convolution that keeps the image's size. Each sparse row is a filter in `layout`."""
    require_choice("layout", layout, "NHWC", "NCHW")
    window = per_axis(kernel_size, 2, "kernel_size")
    require(all(size % 2 == 1 for size in window), "an odd kernel_size", got=window)
    image = dense_data if layout == "NCHW" else transpose(dense_data, [0, 3, 1, 2])
    padded = pad(image, [(0, 0), (0, 0), *((size // 2, size // 2) for size in window)])
    depth = [1, 4, 5] if layout == "NCHW" else [4, 5, 1]
    patches = transpose(sliding_window(padded, 2, window, [1, 1]), [*depth, 0, 2, 3])
    matrix = reshape(reshape(patches, [-3, 0, -3, 0]), [-3, -3])
    product = sparse_product(sparse_data, sparse_indices, sparse_indptr, matrix)
    sizes = [
        take(shape_of(product, "int64"), const([0])),
        take(shape_of(image, "int64"), const([0, 2, 3])),
    ]
    result = reshape(product, concatenate(sizes, 0), allowzero=True)
    return transpose(result, [1, 0, 2, 3] if layout == "NCHW" else [1, 2, 3, 0])
