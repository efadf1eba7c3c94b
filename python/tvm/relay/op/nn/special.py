"""Losses, gradients, and the layers that few networks use."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm.relay.expr import Expr, Tuple, const
from tvm.relay.op import reduction
from tvm.relay.op.creation import ones_like, shape_of
from tvm.relay.op.elementwise import BUILDERS
from tvm.relay.op.indexing import take
from tvm.relay.op.nn.layers import dropout
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi import bands, filters, gradients, layouts
from tvm.topi.checks import Axes, accumulator, require_rank, require_same_dtype
from tvm.topi.window import Sizes

_layer = partial(operator, prefix="nn.")


def _widened(data: Expr) -> Expr:
    """In the type that sums are kept in: the square of 256 overflows float16."""
    return data.astype(accumulator(data.dtype))


@_layer()
def l2_normalize(data: Expr, eps: float, axis: Axes | None = None) -> Expr:
    """x / sqrt(max(sum(x * x), eps))."""
    x = _widened(data)
    energy = reduction.sum(x * x, axis, keepdims=True)
    length = BUILDERS["sqrt"](BUILDERS["maximum"](energy, const(eps, x.dtype)))
    return (x / length).astype(data.dtype)


@_layer()
def cross_entropy_with_logits(predictions: Expr, targets: Expr) -> Expr:
    """-sum(predictions * targets) for each row, averaged. The predictions are logarithms."""
    require_rank(predictions, 2)
    require_rank(targets, 2)
    require_same_dtype(predictions, targets)
    total = reduction.sum(_widened(predictions) * _widened(targets))
    rows = take(shape_of(predictions), const(0)).astype(total.dtype)
    return (-total / rows).astype(predictions.dtype)


@_layer()
def cross_entropy(predictions: Expr, targets: Expr) -> Expr:
    """-sum(log(predictions) * targets) for each row, averaged."""
    return cross_entropy_with_logits(BUILDERS["log"](predictions), targets)


def dropout_raw(data: Expr, rate: float = 0.5) -> Expr:
    """The result of `dropout` and its mask, which at inference keeps everything."""
    return Tuple([dropout(data, rate), ones_like(data)])


@_layer(layouts.mirror_pad, OpPattern.INJECTIVE)
def mirror_pad(data: Expr, pad_width: Sequence[Sequence[int]], mode: str = "SYMMETRIC") -> Expr:
    """A mirror image as the border. "SYMMETRIC" repeats the edge, and "REFLECT" does not."""


@_layer(layouts.dilate, OpPattern.INJECTIVE)
def dilate(data: Expr, strides: Sequence[int], dilation_value: float = 0.0) -> Expr:
    """Move the elements `strides` apart, and fill the gaps."""


@_layer(layouts.space_to_batch_nd, OpPattern.INJECTIVE)
def space_to_batch_nd(
    data: Expr, block_shape: Sequence[int], paddings: Sequence[Sequence[int]], pad_value: float = 0
) -> Expr:
    """Pad the axes after the first, and make a sample of each position within a block."""


@_layer(layouts.batch_to_space_nd, OpPattern.INJECTIVE)
def batch_to_space_nd(
    data: Expr, block_shape: Sequence[int], crops: Sequence[Sequence[int]]
) -> Expr:
    """The inverse of `space_to_batch_nd`."""


@_layer(bands.fifo_buffer, OpPattern.INJECTIVE)
def fifo_buffer(data: Expr, buffer: Expr, axis: int) -> Expr:
    """`buffer` with `data` appended along an axis, and as many of its oldest elements dropped."""


@_layer(filters.correlation, OpPattern.COMM_REDUCE)
def correlation(
    data1: Expr,
    data2: Expr,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: Sizes,
    is_multiply: bool,
    layout: str,
) -> Expr:
    """FlowNet's: for each displacement, the mean product or distance of two images' patches."""


@_layer(partial(gradients.pool_grad, "max"), OpPattern.COMM_REDUCE)
def max_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
) -> Expr:
    """The gradient of `max_pool2d` with respect to `data`."""


@_layer(partial(gradients.pool_grad, "avg"), OpPattern.COMM_REDUCE)
def avg_pool2d_grad(
    out_grad: Expr,
    data: Expr,
    pool_size: Sizes = (1, 1),
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    layout: str = "NCHW",
    out_layout: str = "",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    """The gradient of `avg_pool2d` with respect to `data`."""


@_layer(gradients.conv2d_backward_weight, OpPattern.COMM_REDUCE)
def conv2d_backward_weight(
    grad: Expr,
    data: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    grad_layout: str = "NCHW",
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_dtype: str = "",
) -> Expr:
    """The gradient of `conv2d` with respect to its weight."""
