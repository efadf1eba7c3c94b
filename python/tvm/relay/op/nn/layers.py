"""Matrix products, activations, norms and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm.relay.expr import Expr, TupleWrapper, const
from tvm.relay.op import registry
from tvm.relay.op.registry import OpPattern
from tvm.topi import elementwise, normalization, shape, slicing
from tvm.topi import matmul as products

operator = partial(registry.operator, prefix="nn.")


@operator(products.dense, OpPattern.OUT_ELEMWISE_FUSABLE)
def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Expr:
    """data[..., K] times the transpose of weight[units, K]."""


@operator(products.matmul, OpPattern.OUT_ELEMWISE_FUSABLE)
def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expr:
    """tensor_a[..., K] times tensor_b[K, units]."""


@operator(products.batch_matmul, OpPattern.OUT_ELEMWISE_FUSABLE)
def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Expr:
    """Products of the matrices in the last two axes. The other axes broadcast."""


@operator(elementwise.bias_add, OpPattern.BROADCAST)
def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Expr:
    """Add a vector along an axis."""


@operator(elementwise.relu, OpPattern.ELEMWISE)
def relu(data: Expr) -> Expr:
    """max(x, 0)."""


@operator(elementwise.leaky_relu, OpPattern.ELEMWISE)
def leaky_relu(data: Expr, alpha: float = 0.01) -> Expr:
    """Scale negative elements by `alpha`."""


@operator(elementwise.prelu, OpPattern.BROADCAST)
def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Expr:
    """Scale negative elements by a vector along an axis."""


@operator(normalization.softmax, OpPattern.COMM_REDUCE)
def softmax(data: Expr, axis: int = -1) -> Expr:
    """exp(x), scaled to sum to 1 along an axis."""


@operator(normalization.log_softmax, OpPattern.COMM_REDUCE)
def log_softmax(data: Expr, axis: int = -1) -> Expr:
    """The logarithm of `softmax`."""


@operator(lambda data, rate: data, OpPattern.ELEMWISE, is_reshape=True)
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """At inference, the input itself."""


@operator(normalization.batch_norm, OpPattern.INJECTIVE, results=lambda _: 3)
def batch_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """Normalize by given statistics. The results are the output, the mean and the variance."""


@operator(normalization.layer_norm, OpPattern.COMM_REDUCE)
def layer_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    """Normalize along one axis."""


@operator(normalization.instance_norm, OpPattern.COMM_REDUCE)
def instance_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    """Normalize each channel of each sample."""


@operator(normalization.group_norm, OpPattern.COMM_REDUCE)
def group_norm(
    data: Expr,
    gamma: Expr,
    beta: Expr,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    """Normalize each group of channels of each sample."""


@operator(normalization.lrn, OpPattern.COMM_REDUCE)
def lrn(
    data: Expr,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Expr:
    """Divide by a power of the energy in neighbouring channels."""


@operator(shape.batch_flatten, OpPattern.INJECTIVE, is_reshape=True)
def batch_flatten(data: Expr) -> Expr:
    """Join all axes but the first."""


@operator(shape.depth_to_space, OpPattern.INJECTIVE)
def depth_to_space(data: Expr, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """Spread channels out over square blocks of pixels."""


@operator(shape.space_to_depth, OpPattern.INJECTIVE)
def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW") -> Expr:
    """Gather square blocks of pixels into channels."""


def _pad_value(given: dict[str, Any]) -> None:
    if not isinstance(value := given["pad_value"], Expr):
        given["pad_value"] = const(value, "float64" if isinstance(value, float) else "int64")


@operator(slicing.pad, OpPattern.INJECTIVE, normalize=_pad_value)
def pad(
    data: Expr,
    pad_width: Sequence[Sequence[int]] | Expr,
    pad_value: Expr | float = 0,
    pad_mode: str = "constant",
) -> Expr:
    """Add a (before, after) border on each axis: "constant", "edge", "reflect" or "wrap"."""
