"""The primitives under the quantised operators. Their scales and zero points broadcast."""

from __future__ import annotations

from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi import quantization
from tvm.topi.checks import normalize_axis


@operator(quantization.quantize, OpPattern.BROADCAST, prefix="qnn.")
def quantize_linear(
    data: Expr, scale: Expr, zero: Expr, out_dtype: str, rounding: str = "nearbyint"
) -> Expr:
    """data / scale, rounded, plus `zero`, saturated. Ties go to even, or outwards with "round"."""


@operator(quantization.dequantize, OpPattern.BROADCAST, prefix="qnn.")
def dequantize_linear(data: Expr, scale: Expr, zero: Expr) -> Expr:
    """(data - zero) * scale, in the type of `scale`."""


@operator(lambda data: data, OpPattern.ELEMWISE, prefix="qnn.", is_reshape=True, is_pure=False)
def hold(data: Expr) -> Expr:
    """The same values, but never folded: weights stay integers until a pass has seen their use."""


@operator(quantization.unpack_bits, OpPattern.INJECTIVE, prefix="qnn.")
def unpack_bits(data: Expr, bits: int) -> Expr:
    """Each byte of the last axis as the numbers in it, lowest bits first."""


@operator(quantization.packed_dense, OpPattern.OUT_ELEMWISE_FUSABLE, prefix="qnn.")
def packed_dense(data: Expr, weight: Expr, scales: Expr, zeros: Expr, bits: int) -> Expr:
    """Floats data[..., K] times the unsigned numbers that are packed in weight[N, blocks, bytes].

    Each block has a scale, and a zero point unless `zeros` is a scalar.
    """


@operator(prefix="qnn.")
def real_values(data: Expr, scale: Expr, zero: Expr) -> Expr:
    """`dequantize_linear` as importers use it: the result is never folded to floats early."""
    return dequantize_linear(hold(data) if isinstance(data, Constant) else data, scale, zero)


def per_axis(values: Expr, axis: int, rank: int) -> Expr:
    """One value for a whole tensor or one for each position on `axis`, shaped to broadcast."""
    if all(size == 1 for size in values.shape):
        return op.reshape(values, []) if values.ndim else values
    return op.reshape(values, [-1, *[1] * (rank - 1 - normalize_axis(axis, rank))])


def scaled(totals: Expr, scale: Expr) -> Expr:
    """The real values of integers whose zero point is 0."""
    return dequantize_linear(totals, scale, const(0))
