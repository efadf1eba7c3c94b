"""Converters for quantised tensors and modules.

Most are their float twins between `qnn.dequantize_linear` and `qnn.quantize_linear`, which the pass
`FakeQuantizationToInteger` turns into integer kernels.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.intrinsics import max_value, min_value
from tvm.ir.scalar import is_float
from tvm.relay import op, qnn
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend.definitions import matmul
from tvm.relay.frontend.pytorch.aten import activation, layers, window
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.numbers import as_expr, fixed, number
from tvm.relay.frontend.pytorch.operands import Operand, along, as_array, axis_of, flat
from tvm.relay.frontend.pytorch.registry import converter
from tvm.relay.frontend.pytorch.tensors import Quantization, Storage, Tensor, View, leaves, mapped
from tvm.relay.qnn.linear import per_axis, quantize_linear, real_values

on_tensors = partial(converter, takes_tensors=True)
INTEGERS = {torch.quint8: "uint8", torch.qint8: "int8", torch.qint32: "int32"}
# These give their result the scale and the zero point of their input.
KEEPS_SCALE = re.compile(
    r"aten::(relu6?|hardtanh|clamp|mean|max|min|_?(adaptive_)?(max|avg)_pool.d|_?upsample_\w+|cat"
    r"|view|reshape|flatten|unflatten|(un)?squeeze|permute|transpose|t|contiguous|clone|detach|alias"
    r"|slice|select|narrow|chunk|split\w*|unbind|expand|repeat|index_select|stack|dropout"
    r"|channel_shuffle|pixel_(un)?shuffle|pad|constant_pad_nd|reflection_pad.d)"
)
AVERAGES = re.compile(r"aten::(mean|_?(adaptive_)?avg_pool.d|upsample_(bi|tri)?linear.d)")
# And these have their own: a scale, and the zero point for unsigned bytes.
FIXED_SCALE = {
    "aten::sigmoid": (1 / 256, 0),
    "aten::hardsigmoid": (1 / 256, 0),
    "aten::tanh": (1 / 128, 128),
}


def _per_tensor(scale: Operand, zero: Operand, dtype: str) -> Quantization:
    scale, zero = (number(x) if isinstance(x, Expr) else x for x in (scale, zero))
    return Quantization(as_expr(scale, "float32"), as_expr(zero, dtype), dtype)


def _of(x: Tensor) -> Quantization:
    if x.quantization is None:
        raise ShapeError("a quantised tensor", str(x.expr.checked_type))
    return x.quantization


def _from_integers(integers: Expr, how: Quantization) -> Tensor:
    return Tensor(Storage(refined(real_values(integers, how.scale, how.zero))), None, how)


def rounded(real: Expr, how: Quantization) -> Tensor:
    return _from_integers(quantize_linear(real, how.scale, how.zero, how.dtype), how)


def _from_steps(steps: Expr, how: Quantization) -> Tensor:
    return _from_integers(quantize_linear(steps, const(1.0), how.zero, how.dtype), how)


def _result(real: Expr, source: Tensor, scale: Operand, zero: Operand) -> Tensor:
    return _quantized(real, _per_tensor(scale, zero, _of(source).dtype))


def constant(tensor: torch.Tensor) -> Tensor:
    integers, dtype = Constant(as_array(tensor.int_repr())), _integers(tensor.dtype)
    if tensor.qscheme() == torch.per_tensor_affine:
        return _from_integers(integers, _per_tensor(tensor.q_scale(), tensor.q_zero_point(), dtype))
    shape = [-1, *[1] * (tensor.ndim - 1 - tensor.q_per_channel_axis())]
    scale = Constant(as_array(tensor.q_per_channel_scales()).astype("float32").reshape(shape))
    zero = Constant(as_array(tensor.q_per_channel_zero_points()).astype(dtype).reshape(shape))
    return _from_integers(integers, Quantization(scale, zero, dtype))


def through_floats(
    call: Callable[..., Any], operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """An ordinary operator on quantised tensors."""
    name, how = operator._schema.name, _of(leaves(args, Tensor)[0])
    if name in FIXED_SCALE:
        scale, zero = FIXED_SCALE[name]
        how = _per_tensor(scale, zero + min_value(how.dtype).value, how.dtype)
    elif not KEEPS_SCALE.fullmatch(name) or how.scale.ndim:
        raise UnsupportedError(f"{name} is not supported for such quantised tensors")
    if AVERAGES.fullmatch(name):  # Whole steps are exact, so ties fall as they do in PyTorch.
        steps = Tensor(Storage(real_values(integers_of(args[0]).expr, const(1.0), how.zero)))
        return _from_steps(call(operator, [steps, *args[1:]], kwargs).expr, how)
    real = mapped(lambda x: Tensor(x.place) if isinstance(x, Tensor) else x, args)

    def requantized(y: Tensor) -> Tensor:
        if not is_float(y.expr.dtype):
            return y
        return Tensor(y.place, None, how) if isinstance(y.place, View) else rounded(y.expr, how)

    return mapped(requantized, call(operator, real, kwargs))


def _quantized(x: Expr, how: Quantization) -> Tensor:
    """PyTorch multiplies by the reciprocal of the scale, which decides the ties."""
    return _from_steps(x * (const(1.0) / how.scale), how)


@on_tensors("quantize_per_tensor.default", "quantize_per_tensor.tensor_qparams")
def quantize_per_tensor(x: Tensor, scale: Any, zero: Any, dtype: torch.dtype) -> Tensor:
    scale, zero = (each.expr if isinstance(each, Tensor) else each for each in (scale, zero))
    return _quantized(x.expr, _per_tensor(scale, zero, _integers(dtype)))


def _integers(dtype: torch.dtype) -> str:
    if dtype not in INTEGERS:
        raise UnsupportedError(f"the element type {dtype} is not supported")
    return INTEGERS[dtype]


@on_tensors("quantize_per_channel")
def quantize_per_channel(
    x: Tensor, scales: Tensor, zeros: Tensor, axis: int, dtype: torch.dtype
) -> Tensor:
    if is_float(zeros.expr.dtype):
        raise UnsupportedError("zero points that are floats are not supported")
    scale, zero = (along(t.expr, axis_of(x.expr, axis), x.expr.ndim) for t in (scales, zeros))
    kind = _integers(dtype)
    return _quantized(x.expr, Quantization(scale.astype("float32"), zero.astype(kind), kind))


@on_tensors("dequantize.self", "dequantize.tensor")
def dequantize(x: Tensor) -> Tensor:
    return Tensor(Storage(as_expr(x.expr, "float32")))


@on_tensors("int_repr")
def integers_of(x: Tensor) -> Tensor:
    how = _of(x)
    return Tensor(Storage(quantize_linear(x.expr, how.scale, how.zero, how.dtype)))


on_tensors("q_scale")(lambda x: number(_of(x).scale))
on_tensors("q_zero_point")(lambda x: number(_of(x).zero))


def _unpacked(packed: Any) -> tuple[Tensor, Expr | None]:
    with _disable_current_modes():
        if packed._has_method("unpack"):
            weight, bias = packed.unpack()
        else:
            weight, bias = torch.ops.quantized.linear_unpack(packed)
        return constant(weight), None if bias is None else Constant(as_array(bias).copy())


def _conv(x: Tensor, packed: Any) -> Any:
    geometry = packed.stride(), packed.padding(), packed.dilation(), packed.transpose()
    (weight, bias), extra = _unpacked(packed), (packed.output_padding(), packed.groups())
    if weight.expr.ndim == x.expr.ndim:
        return window.convolution(x.expr, weight.expr, bias, *geometry, *extra)
    row = op.expand_dims(x.expr, 2)  # One axis is packed as two.
    return op.squeeze(window.convolution(row, weight.expr, bias, *geometry, *extra), [2])


def _product(is_conv: bool, has_relu: bool, x: Tensor, packed: Any, *output: Any) -> Tensor:
    """The float arithmetic after the integer sums is FBGEMM's, step for step."""
    (weight, bias), how = _unpacked(packed), _per_tensor(output[0], output[1], _of(x).dtype)
    ours, theirs = _of(x), _of(weight)
    scales, zeros = (flat(each) if each.ndim else each for each in (theirs.scale, theirs.zero))
    integers = integers_of(x).expr, _stored_integers(weight)
    given = *integers, ours.zero.astype("int32"), zeros.astype("int32"), ours.scale, scales
    if is_conv:
        geometry = packed.stride(), packed.padding(), packed.dilation(), packed.groups()
        totals = qnn.op.conv2d(*given, weight.expr.shape[2:], weight.expr.shape[0], *geometry)
    else:
        totals = qnn.op.dense(*given, weight.expr.shape[0])
    by_channel = partial(per_axis, axis=1 if is_conv else -1, rank=totals.ndim)
    unit, steps = ours.scale * scales, totals.astype("float32")
    steps = steps if bias is None else steps + by_channel(bias / unit)
    steps = steps * by_channel(unit / how.scale)
    return _from_steps(op.nn.relu(steps) if has_relu else steps, how)


def _stored_integers(weight: Tensor) -> Expr:
    return weight.expr.children[0]


def _sum(a: Tensor, b: Tensor) -> Expr:
    """PyTorch scales the integers and the zero point separately."""
    first, second = (
        integers_of(x).expr.astype("float32") * _of(x).scale
        + -_of(x).zero.astype("float32") * _of(x).scale
        for x in (a, b)
    )
    return first + second


def _concatenate(tensors: Sequence[Tensor], dim: int) -> Expr:
    return op.concatenate([x.expr for x in tensors], dim)


def _plain(convert: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *args: convert(*mapped(lambda x: x.expr if isinstance(x, Tensor) else x, args))


def _batch_norm(x: Expr, weight: Expr, bias: Expr, mean: Expr, variance: Expr, eps: float) -> Expr:
    return layers.batch_norm(x, weight, bias, mean, variance, False, 0.0, eps)


# What each operator computes from all its arguments but the last two: a scale and a zero point.
DEFINITIONS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(("conv1d", "conv3d", *(f"conv_transpose{n}d" for n in (1, 2, 3))), _conv),
    **{f"batch_norm{rank}": _plain(_batch_norm) for rank in ("", "1d", "2d", "3d")},
    "add": _sum,
    "mul": _plain(op.multiply),
    "matmul": _plain(matmul),
    "cat": _concatenate,
    "softmax": _plain(op.nn.softmax),
    "sigmoid": _plain(op.sigmoid),
    "hardswish": lambda x: x.expr * activation.hardsigmoid(x.expr),
    "leaky_relu": lambda x, slope, in_place: op.nn.leaky_relu(x.expr, slope),
    "layer_norm": _plain(layers.layer_norm),
    "group_norm": _plain(layers.group_norm),
}


def _quantized_operator(definition: Callable[..., Expr], has_relu: bool, *args: Any) -> Tensor:
    *operands, scale, zero = args
    first = leaves(operands, Tensor)[0]
    scale, zero = (_of(first).scale, _of(first).zero) if scale is None else (scale, zero)
    y = definition(*operands)
    return _result(op.nn.relu(y) if has_relu else y, first, scale, zero)


for _name, _definition in DEFINITIONS.items():
    _overload = "new" if _name == "conv3d" else "default"
    for _suffix in ("", "_relu"):
        on_tensors(f"quantized::{_name}{_suffix}.{_overload}")(
            partial(_quantized_operator, _definition, bool(_suffix))
        )
for _suffix in ("", "_relu"):
    on_tensors(f"quantized::conv2d{_suffix}.new")(partial(_product, True, bool(_suffix)))
    on_tensors(f"quantized::linear{_suffix}")(partial(_product, False, bool(_suffix)))


@on_tensors("quantized::relu6")
def relu6(x: Tensor, in_place: bool) -> Tensor:
    y = rounded(op.clip(x.expr, 0, 6), _of(x))
    if in_place:
        x.place.write(y.expr)
    return x if in_place else y


@on_tensors("quantized::add_scalar.default", "quantized::add.Scalar")
def add_scalar(x: Tensor, addend: float) -> Tensor:
    """The zero point moves by whole steps. If it would leave its type, the scale grows."""
    how = _of(x)
    scale, zero = fixed([number(how.scale), number(how.zero)], "the scale")
    low, high, steps = min_value(how.dtype).value, max_value(how.dtype).value, round(addend / scale)
    moved_zero = zero - steps
    reach = max(high, moved_zero) - min(low, moved_zero)
    shifted = x.expr + const(steps * scale)
    return _result(shifted, x, reach / (high - low) * scale, min(max(moved_zero, low), high))


@on_tensors("quantized::mul_scalar.default", "quantized::mul.Scalar")
def multiply_by_scalar(x: Tensor, factor: float) -> Tensor:
    how = _of(x)
    scale, zero = number(how.scale), number(how.zero)
    mirrored = max_value(how.dtype).value + min_value(how.dtype).value - zero
    given = (scale * abs(factor), zero if factor > 0 else mirrored) if factor else (1.0, 0)
    return _result(x.expr * const(float(factor)), x, *given)


@on_tensors("quantized::dropout")
def dropout(x: Tensor, scale: float, zero: int, p: float, training: bool) -> Tensor:
    return _result(activation.dropout(x.expr, p, training), x, scale, zero)
