"""Matrix products, activations, norms and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm.relay.expr import Expr, TupleWrapper
from tvm.relay.op.registry import OpPattern, numbers_as_constants, operator
from tvm.topi import elementwise, image, linalg, normalization, shape, slicing
from tvm.topi import matmul as products

_layer = partial(operator, prefix="nn.")


@_layer(products.dense, OpPattern.OUT_ELEMWISE_FUSABLE)
def dense(data: Expr, weight: Expr, units: int | None = None, out_dtype: str = "") -> Expr:
    """data[..., K] times the transpose of weight[units, K]."""


@_layer(products.matmul, OpPattern.OUT_ELEMWISE_FUSABLE)
def matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Expr:
    """tensor_a[..., K] times tensor_b[K, units]."""


@_layer(products.batch_matmul, OpPattern.OUT_ELEMWISE_FUSABLE)
def batch_matmul(
    tensor_a: Expr,
    tensor_b: Expr,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Expr:
    """Products of the matrices in the last two axes. The other axes broadcast."""


@_layer(linalg.grouped_matmul, OpPattern.COMM_REDUCE)
def grouped_matmul(data: Expr, weights: Expr, groups: Expr, transpose_b: bool = False) -> Expr:
    """out[m, s] = data[m] times the matrix weights[groups[m, s]], as in a mixture of experts."""


@_layer(linalg.determinant)
def determinant(data: Expr) -> Expr:
    """The determinants of the matrices in the last two axes."""


@_layer(elementwise.bias_add, OpPattern.BROADCAST)
def bias_add(data: Expr, bias: Expr, axis: int = 1) -> Expr:
    """Add a vector along an axis."""


@_layer(elementwise.relu, OpPattern.ELEMWISE)
def relu(data: Expr) -> Expr:
    """max(x, 0)."""


@_layer(elementwise.leaky_relu, OpPattern.ELEMWISE)
def leaky_relu(data: Expr, alpha: float = 0.01) -> Expr:
    """Scale negative elements by `alpha`."""


@_layer(elementwise.prelu, OpPattern.BROADCAST)
def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Expr:
    """Scale negative elements by a vector along an axis."""


@_layer(normalization.softmax, OpPattern.COMM_REDUCE)
def softmax(data: Expr, axis: int = -1) -> Expr:
    """exp(x), scaled to sum to 1 along an axis."""


@_layer()
def fast_softmax(data: Expr, axis: int = -1) -> Expr:
    """What `FastMath` puts in place of `softmax`."""
    return softmax(data, axis)


@_layer(normalization.log_softmax, OpPattern.COMM_REDUCE)
def log_softmax(data: Expr, axis: int = -1) -> Expr:
    """The logarithm of `softmax`."""


@_layer(normalization.nll_loss, OpPattern.COMM_REDUCE)
def nll_loss(
    predictions: Expr,
    targets: Expr,
    weights: Expr,
    reduction: str = "mean",
    ignore_index: int | None = -100,
) -> Expr:
    """-weights[t] * predictions[n, t, ...] for each target t, or their "sum" or weighted "mean"."""


@_layer(lambda data, rate: data, OpPattern.ELEMWISE, is_reshape=True)
def dropout(data: Expr, rate: float = 0.5) -> Expr:
    """At inference, the input itself."""


@_layer(normalization.batch_norm, OpPattern.INJECTIVE, results=lambda _: 3)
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


@_layer(normalization.layer_norm, OpPattern.COMM_REDUCE)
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


@_layer(normalization.instance_norm, OpPattern.COMM_REDUCE)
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


@_layer(normalization.group_norm, OpPattern.COMM_REDUCE)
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


@_layer(normalization.lrn, OpPattern.COMM_REDUCE)
def lrn(
    data: Expr,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Expr:
    """Divide by a power of the energy in neighbouring channels."""


@_layer(shape.batch_flatten, OpPattern.INJECTIVE, is_reshape=True)
def batch_flatten(data: Expr) -> Expr:
    """Join all axes but the first."""


@_layer(shape.depth_to_space, OpPattern.INJECTIVE)
def depth_to_space(data: Expr, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """Spread channels out over square blocks of pixels."""


@_layer(shape.space_to_depth, OpPattern.INJECTIVE)
def space_to_depth(data: Expr, block_size: int, layout: str = "NCHW") -> Expr:
    """Gather square blocks of pixels into channels."""


@_layer(image.upsampling, OpPattern.INJECTIVE)
def upsampling(
    data: Expr,
    scale_h: float | Expr = 1,
    scale_w: float | Expr = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    """Resize to round(size * scale), by "nearest_neighbor", "bilinear" or "bicubic"."""


@_layer(image.upsampling3d, OpPattern.INJECTIVE)
def upsampling3d(
    data: Expr,
    scale_d: float | Expr = 1,
    scale_h: float | Expr = 1,
    scale_w: float | Expr = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Expr:
    """Resize to round(size * scale), by "nearest_neighbor" or "trilinear"."""


@_layer(slicing.pad, OpPattern.INJECTIVE, normalize=numbers_as_constants("pad_value"))
def pad(
    data: Expr,
    pad_width: Sequence[Sequence[int]] | Expr,
    pad_value: Expr | float = 0,
    pad_mode: str = "constant",
) -> Expr:
    """Add a (before, after) border on each axis: "constant", "edge", "reflect" or "wrap"."""
