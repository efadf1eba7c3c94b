"""The types of weights that were left without one, from the data and the call's attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.ir.type import TensorType
from tvm.relay.expr import Call
from tvm.topi.checks import normalize_axis
from tvm.topi.window import per_axis

_WITH_VECTORS = (
    *("nn.batch_norm", "nn.layer_norm", "nn.instance_norm", "nn.group_norm"),
    *("nn.bias_add", "nn.prelu"),
)


def _filter_shape(call: Call, data: TensorType) -> Sequence[Any] | None:
    attrs = call.attrs
    layout, groups, outputs = attrs.kernel_layout, attrs.groups, attrs.channels
    inputs = dict(zip(attrs.data_layout, data.shape, strict=False)).get("C")
    letters = [letter for letter in "DHW" if letter in layout]
    is_plain = sorted(layout) == sorted([*letters, "I", "O"])
    if not (outputs and attrs.kernel_size and is_plain and isinstance(inputs, int) and groups > 0):
        return None
    sizes = dict(
        zip(letters, per_axis(attrs.kernel_size, len(letters), "kernel_size"), strict=True)
    )
    if "transpose" in str(call.name):
        sizes |= {"I": inputs, "O": outputs // groups}
    else:
        sizes |= {"I": inputs // groups, "O": outputs}
    return [sizes[letter] for letter in layout]


def implied_types(call: Call) -> dict[int, TensorType]:
    """By position among the arguments."""
    attrs, shape = call.attrs, None
    if len(call.args) < 2 or not isinstance(data := call.args[0].known_type, TensorType):
        return {}
    if call.name in _WITH_VECTORS:
        length = data.shape[normalize_axis(attrs.axis, len(data.shape))]
        return dict.fromkeys(range(1, len(call.args)), TensorType([length], data.dtype))
    if {"kernel_layout", "channels", "kernel_size"} <= attrs.keys():
        shape = _filter_shape(call, data)
    elif attrs.get("units") and data.shape:
        depth = data.shape[0 if attrs.get("transpose_a") else -1]
        shape = [attrs.units, depth] if attrs.get("transpose_b", True) else [depth, attrs.units]
    position = 2 if "deformable" in str(call.name) else 1
    return {position: TensorType(shape, data.dtype)} if shape else {}
