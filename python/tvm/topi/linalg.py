"""Linear algebra besides the plain matrix product."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir.arith import product
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute
from tvm.ir.scalar import PrimExpr, Size, const, select
from tvm.te import tensor as te
from tvm.te.tensor import Extern, Tensor, compute
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind
from tvm.topi.checks import (
    accumulator,
    require_float,
    require_integer,
    require_rank,
    require_same_dtype,
    require_shape,
)
from tvm.topi.elementwise import cast
from tvm.topi.indexing import bounded


def grouped_matmul(data: Tensor, weights: Tensor, groups: Tensor, transpose_b: bool) -> Tensor:
    require_same_dtype(data, weights)
    require_integer(groups)
    require_rank(weights, 3)
    require_rank(groups, 2)
    count, depth, columns = (weights.shape[n] for n in ((0, 2, 1) if transpose_b else (0, 1, 2)))
    require_shape(data, [groups.shape[0], depth])
    require((count > 0) | (product(groups.shape) == 0), "weights to choose from", got=weights)
    chosen = compute(groups.shape, lambda *i: bounded(groups[i], count - 1, "a group"))
    r, dtype = te.reduce_axis((0, depth), "k"), accumulator(data.dtype)

    def element(row: Size, choice: Size, column: Size) -> PrimExpr:
        weight = weights[chosen[row, choice], *((column, r) if transpose_b else (r, column))]
        return te.reduce("add", data[row, r].astype(dtype) * weight.astype(dtype), r)

    return cast(compute([*groups.shape, columns], element, "grouped_matmul"), data.dtype)


def determinant(data: Tensor) -> Tensor:
    """Gaussian elimination in float64, with the largest entry of each column as its pivot."""
    require_float(data)
    require(data.ndim >= 2 and data.shape[-1] == data.shape[-2], "square matrices", got=data)
    n = data.shape[-1]

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        with k.range(product(data.shape[:-2]), kind=ForKind.PARALLEL) as matrix:
            a, total = k.allocate("float64", [n, n]), k.local(const(1, "float64"))
            with k.range(n * n) as i:
                k.store(a, i, inputs[0][matrix * n * n + i])
            with k.range(n) as column:
                best = k.local(column)
                with k.range(n, start=column + 1) as row:
                    is_larger = absolute(a[row, column]) > absolute(a[best.value, column])
                    best.set(select(is_larger, row, best.value))
                with k.range(n, start=column) as j:
                    upper, lower = k.let(a[column, j]), k.let(a[best.value, j])
                    k.store(a, [column, j], lower)
                    k.store(a, [best.value, j], upper)
                pivot = k.let(a[column, column])
                total.set(total.value * select(best.value == column, pivot, -pivot))
                with k.range(n, start=column + 1) as row:
                    factor = k.let(a[row, column] / select(pivot == 0, 1, pivot))
                    with k.range(n, start=column + 1) as j:
                        k.store(a, [row, j], a[row, j] - factor * a[column, j])
            k.store(out, matrix, total.value)

    return Extern(data.shape[:-2], data.dtype, "determinant", (data,), write)
