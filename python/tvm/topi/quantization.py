"""Between real numbers and the narrow ones that stand for them: real = (q - zero) * scale."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from tvm.error import DTypeError
from tvm.ir.arith import ceil_div
from tvm.ir.guards import require
from tvm.ir.intrinsics import ROUNDER, function, max_value, min_value, reinterpret
from tvm.ir.scalar import PrimExpr, Size, cast, is_float, itemsize, select
from tvm.runtime.dtype import dtype_name
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import require_choice, require_float, require_rank, require_shape
from tvm.topi.elementwise import apply
from tvm.topi.matmul import batch_matmul


def quantize(data: Tensor, scale: Tensor, zero: Tensor, out_dtype: str, rounding: str) -> Tensor:
    """The division is done in the type of `scale`."""
    require_choice("rounding", rounding, "nearbyint", "round")
    require_float(scale)
    dtype = dtype_name(out_dtype)
    if is_float(dtype) or dtype == "bool" or itemsize(dtype) > 4:
        raise DTypeError("an integer type of at most 32 bits", dtype)
    low, high = min_value(dtype).value, max_value(dtype).value
    wide = "float64" if itemsize(dtype) == 4 or scale.dtype == "float64" else "float32"

    def element(x: PrimExpr, step: PrimExpr, offset: PrimExpr) -> PrimExpr:
        steps, shift = (x.astype(step.dtype) / step).astype(wide), offset.astype(wide)
        steps = select(steps > low - shift, steps, low - shift)  # Also for NaN.
        steps = select(steps < high - shift, steps, high - shift)
        if (rounding, wide) != ("nearbyint", "float32"):
            return (function(rounding, steps) + shift).astype(dtype)
        return (reinterpret(steps + ROUNDER, "int32") + offset.astype("int32")).astype(dtype)

    return apply(element, data, scale, zero)


def difference_type(dtype: str) -> str:
    """The signed type that holds an integer of `dtype` less its zero point."""
    return "int64" if dtype in ("uint32", "int64", "uint64") else "int32"


def dequantize(data: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    require_float(scale)
    exact = "float32" if is_float(data.dtype) else difference_type(data.dtype)
    wide = "float64" if scale.dtype == "float64" else "float32"

    def element(q: PrimExpr, step: PrimExpr, offset: PrimExpr) -> PrimExpr:
        steps = (q.astype(exact) - offset.astype(exact)).astype(wide)
        return (steps * step.astype(wide)).astype(step.dtype)

    return apply(element, data, scale, zero)


def _field(packed: Tensor, row: Sequence[Size], position: Size, bits: int) -> PrimExpr:
    """One of the numbers that lie side by side in a row of bytes, lowest bits first."""
    count = 8 // bits
    byte = packed[*row, position // count].astype("int32")
    return (byte >> cast(position % count * bits, "int32")) & ((1 << bits) - 1)


def _require_packed(packed: Tensor, bits: int) -> None:
    require(bits in (1, 2, 4, 8), "1, 2, 4 or 8 bits", got=bits)
    if packed.dtype != "uint8":
        raise DTypeError("uint8", packed.dtype)


def unpack_bits(data: Tensor, bits: int) -> Tensor:
    _require_packed(data, bits)
    require(data.ndim > 0, "at least one axis", got=data)
    shape = [*data.shape[:-1], data.shape[-1] * (8 // bits)]
    return compute(shape, lambda *i: _field(data, i[:-1], i[-1], bits).astype("uint8"), "unpacked")


@attrs.frozen
class PackedBlocks:
    """The structure of a matrix [K, N] that is decoded from packed[N, blocks, bytes].

    `scales` is [N, blocks]. So is `zeros`, unless it is one number for all blocks.
    """

    packed: Tensor
    scales: Tensor
    zeros: Tensor
    bits: int

    @property
    def block_size(self) -> Size:
        return self.packed.shape[-1] * (8 // self.bits)

    def zero(self, column: Size, block: Size) -> PrimExpr:
        return self.zeros[[column, block][: self.zeros.ndim]].astype("float32")


def packed_dense(data: Tensor, weight: Tensor, scales: Tensor, zeros: Tensor, bits: int) -> Tensor:
    _require_packed(weight, bits)
    require_rank(weight, 3)
    require_float(data)
    for each in (scales, zeros) if zeros.ndim else (scales,):
        require_shape(each, weight.shape[:2])
    blocks = PackedBlocks(weight, scales, zeros, bits)
    size = blocks.block_size
    require(data.ndim > 0 and size > 0, "rows and blocks", got=[data, weight])
    require(
        ceil_div(data.shape[-1], size) == weight.shape[1],
        "just enough blocks for a row",
        got=[data, weight],
    )

    def element(r: Size, n: Size) -> PrimExpr:
        q = _field(weight, [n, r // size], r % size, bits).astype("float32")
        return (q - blocks.zero(n, r // size)) * scales[n, r // size].astype("float32")

    matrix = compute([data.shape[-1], weight.shape[0]], element, "decoded", structure=blocks)
    return batch_matmul(data, matrix, data.dtype, False, False)
