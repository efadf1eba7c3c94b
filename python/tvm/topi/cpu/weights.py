"""What the values of a constant allow a kernel to do. Kernels are shared by these traits alone."""

from __future__ import annotations

from functools import partial

import attrs
import numpy as np

from tvm.ir.intrinsics import absolute, reinterpret
from tvm.ir.scalar import PrimExpr, select
from tvm.te import tensor as te
from tvm.te.evaluate import evaluate
from tvm.te.tensor import Tensor, compute
from tvm.topi.elementwise import apply

MIN_SIZE = 2048
SAMPLE = 96  # Rows and columns that stand for a matrix.
SMALL, MAX_SMALL_SHARE = 1 / 32, 0.15  # Of normally distributed weights, 2% are that small.
EXPONENT_BITS = 0x7F800000


@attrs.frozen
class Traits:
    """`is_even`: once rows and columns are balanced, few elements are far smaller than the rest."""

    narrow_dtype: str | None = None  # A 16-bit type that holds every element exactly.
    is_even: bool = False


def power_of_two(x: PrimExpr) -> PrimExpr:
    """The largest that is not above `x`; or 0, below the normal numbers."""
    return reinterpret(reinterpret(x, "int32") & EXPONENT_BITS, "float32")


def reciprocal(x: PrimExpr) -> PrimExpr:
    return select(x == 0, 0.0, 1 / x)


@attrs.frozen
class Balanced:
    """The original is matrix[k, j] * row_scales[k] * column_scales[j], exactly."""

    matrix: Tensor
    row_scales: Tensor
    column_scales: Tensor


def balance(b: Tensor) -> Balanced:
    """Scale by powers of two until the elements of each row and column are about 1."""
    sizes = apply(absolute, b)

    def scales(axis: int, others: Tensor | None) -> Tensor:
        r = te.reduce_axis((0, count := b.shape[1 - axis]))

        def mean(i: PrimExpr) -> PrimExpr:
            weight = 1 / int(count) if others is None else reciprocal(others[r]) / int(count)
            return te.reduce("add", sizes[(i, r) if axis == 0 else (r, i)] * weight, r)

        return apply(power_of_two, compute([b.shape[axis]], mean))

    rows = scales(0, scales(1, None))
    columns = scales(1, rows)
    matrix = compute(b.shape, lambda k, j: b[k, j] * reciprocal(rows[k]) * reciprocal(columns[j]))
    return Balanced(matrix, rows, columns)


def _narrow_dtype(array: np.ndarray) -> str | None:
    def holds(dtype: str, values: np.ndarray) -> bool:
        with np.errstate(over="ignore"):
            return np.array_equal(values.astype(dtype).astype("float32"), values)

    parts = array.flat[:: max(array.size // 256, 1)], array
    return next(
        (each for each in ("bfloat16", "float16") if all(map(partial(holds, each), parts))), None
    )


def _is_even(array: np.ndarray) -> bool:
    if not 0 < max(array.max(), -array.min()) < 2.0**40:  # False for NaN too.
        return False
    by_length = np.argsort(array.shape)  # The two longest axes count inputs and outputs.
    picks = [np.linspace(0, n - 1, min(n, SAMPLE), dtype=int) for n in array.shape]
    sample = array[np.ix_(*picks)].transpose(by_length)
    sample = sample.reshape(-1, sample.shape[-1])
    sample = sample[np.ix_(sample.any(1), sample.any(0))]
    if not sample.size:
        return False
    source = te.placeholder(sample.shape)
    balanced = evaluate(balance(source).matrix, {source: sample})
    return bool((abs(balanced) < SMALL).mean() <= MAX_SMALL_SHARE)


def traits_of(array: np.ndarray) -> Traits:
    if array.dtype != "float32" or array.size < MIN_SIZE or array.squeeze().ndim < 2:
        return Traits()
    return Traits(_narrow_dtype(array), _is_even(array.squeeze()))
