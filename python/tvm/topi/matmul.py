"""Matrix products."""

from __future__ import annotations

import attrs

from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import accumulator, require_rank, require_same_dtype
from tvm.topi.elementwise import broadcast_indices, broadcast_shapes, cast
from tvm.topi.shape import transpose


@attrs.frozen
class MatrixProduct:
    """a[..., M, K] times b[..., K, N], with the leading axes broadcast."""

    a: Tensor
    b: Tensor


def _flipped(matrices: Tensor) -> Tensor:
    require(matrices.ndim >= 2, "at least two axes", got=matrices)
    return transpose(matrices, [*range(matrices.ndim - 2), -1, -2])


def batch_matmul(
    tensor_a: Tensor, tensor_b: Tensor, out_dtype: str, transpose_a: bool, transpose_b: bool
) -> Tensor:
    operands = [tensor_a, tensor_b]
    a, b = (
        _flipped(x) if flip else x
        for x, flip in zip(operands, (transpose_a, transpose_b), strict=True)
    )
    if not out_dtype:
        require_same_dtype(a, b)
    require(b.ndim >= 2 and a.ndim >= (1 if b.ndim == 2 else 2), "matrices", got=operands)
    require(a.shape[-1] == b.shape[-2], "equal sizes on the axes that are summed", got=operands)
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]], operands)
    r, dtype = te.reduce_axis((0, b.shape[-2]), "k"), accumulator(out_dtype or a.dtype)

    def element(*i: Size) -> PrimExpr:
        first, second = (broadcast_indices(x.shape[:-2], i[: len(batch)], batch) for x in (a, b))
        left, right = a[[*first, *i[len(batch) : -1], r]], b[[*second, r, i[-1]]]
        return te.reduce("add", left.astype(dtype) * right.astype(dtype), r)

    shape = [*batch, *a.shape[-2:-1], b.shape[-1]]
    return cast(
        compute(shape, element, "matmul", structure=MatrixProduct(a, b)), out_dtype or a.dtype
    )


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    units: int | None,
    out_dtype: str,
    transpose_a: bool,
    transpose_b: bool,
) -> Tensor:
    require_rank(tensor_b, 2)
    result = batch_matmul(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)
    require(units is None or result.shape[-1] == units, "weights for {} units", units, got=tensor_b)
    return result


def dense(data: Tensor, weight: Tensor, units: int | None, out_dtype: str) -> Tensor:
    return matmul(data, weight, units, out_dtype, False, True)
