"""Fold constant scales and shifts, such as a batch norm's, into the weights and bias before."""

from __future__ import annotations

import numpy as np

from tvm.ir.transform import Pass
from tvm.relay.expr import Call, Constant, Expr
from tvm.relay.transform.base import Rules, Uses, graph_pass
from tvm.relay.transform.simplify import CONVOLUTIONS

rules = Rules()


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


def FoldScaleAxis() -> Pass:
    return graph_pass("FoldScaleAxis", 3, rules.apply)
