"""Fold constant scales and shifts, such as a batch norm's, into the weights and bias before."""

from __future__ import annotations

import numpy as np

from tvm.ir.transform import Pass
from tvm.relay.expr import Call, Constant, Expr
from tvm.relay.transform.base import Rules, Uses, graph_pass
from tvm.relay.transform.simplify import CONVOLUTIONS

rules, forward_rules = Rules(), Rules()


def _channel_axes(call: Call) -> tuple[int, int] | None:
    """Where the output channels lie in the result and in the weights, counted from the end."""
    attrs = call.attrs
    if call.name in CONVOLUTIONS:
        layout = attrs.out_layout or attrs.data_layout
        return layout.index("C") - len(layout), attrs.kernel_layout.index("O") - len(layout)
    if call.name in ("nn.dense", "nn.matmul"):
        return -1, -2 if attrs.get("transpose_b", True) else -1
    return None


def _product(values: np.ndarray, scale: np.ndarray) -> Constant | None:
    """None on overflow: an infinite weight would turn an input of zero into NaN."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return Constant(values * scale)
    except FloatingPointError:
        return None


def _scaled(expr: Expr, scale: np.ndarray, uses: Uses, depth: int = 4) -> Expr | None:
    """`expr * scale` at no cost at run time, if that can be had."""
    if uses[expr] > 1 or not depth:
        return None
    match expr:
        case Call("add", (data, Constant(shift))):
            inner, folded = _scaled(data, scale, uses, depth - 1), _product(shift, scale)
            return None if inner is None or folded is None else inner + folded
        case Call(_, (data, Constant(weight))) if axes := _channel_axes(expr):
            in_result, in_weight = axes
            is_per_channel = (
                scale.ndim >= -in_result
                and scale.size == scale.shape[in_result] == weight.shape[in_weight]
            )
            fits = weight.dtype == scale.dtype and scale.ndim <= expr.ndim
            if fits and (scale.size == 1 or is_per_channel):
                folded = _product(weight, scale.reshape(-1, *[1] * (-1 - in_weight)))
                return None if folded is None else expr.with_attrs([data, folded])
    return None


@rules.on("multiply")
def scale_into_weights(call: Call, uses: Uses) -> Expr | None:
    match call.args:
        case data, Constant(scale) if call.dtype in ("float32", "float64"):
            # Zero would hide an infinity in the sum, and extremes could push it out of range.
            if ((abs(scale) > 1e-12) & (abs(scale) < 1e12)).all():
                return _scaled(data, scale, uses)
    return None


@rules.on("add")
def shift_into_bias(call: Call, uses: Uses) -> Expr | None:
    """Only for biases: elsewhere (x + c) - c may be there to round."""
    match call.args:
        case Call("add", (Call() as data, Constant(bias))) as inner, Constant(shift):
            is_aligned = bias.shape[-shift.ndim :] == shift.shape[-bias.ndim :]
            is_bias = _channel_axes(data) and bias.size == shift.size > 1
            if is_bias and is_aligned and uses[inner] <= 1:
                return data + Constant(bias + shift)
    return None


@forward_rules.on(*CONVOLUTIONS, "nn.dense")
def scale_into_next_weights(call: Call, uses: Uses) -> Expr | None:
    """A scale above zero passes through ReLU."""
    (source, weights), attrs = call.args, call.attrs
    is_rectified = isinstance(source, Call) and source.name == "nn.relu" and uses[source] <= 1
    product = source.children[0] if is_rectified else source
    match product, weights:
        case Call("multiply", (data, Constant(scale))), Constant(weight):
            layout, kernel = attrs.get("data_layout", "C"), attrs.get("kernel_layout", "OI")
        case _:
            return None
    axis, depth = layout.index("C") - len(layout), weight.shape[kernel.index("I")]
    is_per_channel = scale.ndim >= -axis and scale.size == scale.shape[axis] == depth
    fits = scale.size == 1 or (is_per_channel and attrs.get("groups", 1) == 1)
    fits &= data.checked_type == source.checked_type and weight.dtype == scale.dtype == "float32"
    sizes = scale if is_rectified else abs(scale)
    if not fits or uses[product] > 1 or not ((sizes > 1e-12) & (sizes < 1e12)).all():
        return None
    folded = _product(weight, scale.reshape(-1, *[1] * (len(kernel) - 1 - kernel.index("I"))))
    data = source.with_children([data]) if is_rectified else data
    return None if folded is None else call.with_attrs([data, folded])


def ForwardFoldScaleAxis() -> Pass:
    """Into the weights after the scale. A build has no use for it: such a scale fuses."""
    return graph_pass("ForwardFoldScaleAxis", 3, forward_rules.apply)


def FoldScaleAxis() -> Pass:
    return graph_pass("FoldScaleAxis", 3, rules.apply)
