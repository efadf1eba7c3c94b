"""Products with matrices in compressed sparse rows, of elements or of blocks."""

from __future__ import annotations

from tvm.ir.guards import require
from tvm.ir.scalar import PrimExpr, Size
from tvm.te import tensor as te
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import (
    accumulator,
    require_integer,
    require_rank,
    require_same_dtype,
    require_shape,
)
from tvm.topi.elementwise import cast
from tvm.topi.indexing import safe_position
from tvm.topi.shape import view


def sparse_product(data: Tensor, indices: Tensor, indptr: Tensor, dense: Tensor) -> Tensor:
    """sparse[N, K] times dense[K, M], whose rows fill vectors."""
    require(data.ndim in (1, 3), "a vector of elements or of blocks", got=data)
    blocks = data if data.ndim == 3 else view(data, [*data.shape, 1, 1])
    count, height, width = blocks.shape
    require_same_dtype(data, dense)
    require_shape(indices, [count])
    for tensor, rank in ((indptr, 1), (dense, 2)):
        require_rank(tensor, rank)
    for tensor in (indices, indptr):
        require_integer(tensor)
    require(indptr.shape[0] > 0, "where each row starts, and where the last ends", got=indptr)
    fits = (width > 0) & (dense.shape[0] >= width) | (count == 0)
    require(fits, "room for blocks of width {}", width, got=dense)

    def element(row: Size, column: Size) -> PrimExpr:
        ends = (safe_position(indptr[row // height + n], count + 1, "clip") for n in (0, 1))
        entry, within = te.reduce_axis(list(ends), "entry"), te.reduce_axis((0, width))
        source = safe_position(indices[entry], dense.shape[0] // width) * width + within
        term = blocks[entry, row % height, within].astype(accumulator(data.dtype))
        return te.reduce("add", term * dense[source, column], [entry, within])

    shape = [(indptr.shape[0] - 1) * height, dense.shape[1]]
    return cast(compute(shape, element, "sparse_product"), data.dtype)
