"""Convolutions whose taps move by offsets that another layer computes."""

from __future__ import annotations

from tvm.ir.guards import require
from tvm.relay.expr import Expr
from tvm.relay.op.creation import ones_like
from tvm.relay.op.registry import OpPattern, operator
from tvm.relay.op.shape import strided_slice, transpose
from tvm.topi import sampling
from tvm.topi.window import Sizes, per_axis


@operator(sampling.deformable_conv, OpPattern.OUT_ELEMWISE_FUSABLE, prefix="nn.")
def deformable_conv(
    data: Expr,
    offset: Expr,
    mask: Expr,
    weight: Expr,
    strides: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
) -> Expr:
    """Each tap moves by offset[N, groups * taps * rank, ...] and is scaled by its `mask`.

    `data_layout` is that of `data` and the result; the others have their channels first.
    """


def _in_layout(data: Expr, current: str, wanted: str) -> Expr:
    require(sorted(current) == sorted(wanted), "a layout with the axes {}", wanted, got=current)
    return transpose(data, [current.index(letter) for letter in wanted])


@operator(prefix="nn.")
def deformable_conv2d(
    data: Expr,
    offset: Expr,
    weight: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilation: Sizes = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    """`deformable_conv` in two dimensions with no mask, and with `offset` in the data's layout."""
    offset, weight = (
        _in_layout(offset, data_layout, "NCHW"),
        _in_layout(weight, kernel_layout, "OIHW"),
    )
    require(channels in (None, weight.shape[0]), "{} output channels", channels, got=weight)
    if kernel_size:
        is_declared = per_axis(kernel_size, 2, "kernel_size") == weight.shape[2:]
        require(is_declared, "a kernel of size {}", kernel_size, got=weight)
    mask = ones_like(strided_slice(offset, [0], [1 << 62], [2], [1]))
    operands = (x.astype(out_dtype or data.dtype) for x in (data, offset, mask, weight))
    x, offset, mask, weight = operands
    geometry = strides, padding, dilation
    y = deformable_conv(x, offset, mask, weight, *geometry, deformable_groups, groups, data_layout)
    return _in_layout(y, data_layout, out_layout or data_layout)
