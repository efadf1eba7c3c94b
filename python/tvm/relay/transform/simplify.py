"""Local rewrites that remove work, or reveal an operator that has a better kernel."""

from __future__ import annotations

import numpy as np

from tvm.ir import type as types
from tvm.ir.scalar import is_float
from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.expr import Call, Constant, Expr
from tvm.relay.transform.base import Rules, Uses, graph_pass
from tvm.topi.reduction import reduced_axes

rules = Rules()
FEW_CHANNELS = 8
CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")
RESIZES = ("image.resize2d", "image.resize3d", "nn.upsampling", "nn.upsampling3d")


def is_exact(expr: Expr) -> bool:
    """Whether the type says all there is to say about the shape."""
    return not any(isinstance(size, types.Any) for size in expr.shape)


def scalar_value(expr: Expr) -> float | None:
    return expr.array.item() if isinstance(expr, Constant) and expr.array.size == 1 else None


def permutation(transpose: Call) -> list[int]:
    rank = transpose.ndim
    return [axis % rank for axis in transpose.attrs.axes or range(rank)[::-1]]


def transposed(data: Expr, order: list[int]) -> Expr:
    """`data` with its axes in this order, merged with a transpose that it comes from."""
    if isinstance(data, Call) and data.name == "transpose":
        order, data = [permutation(data)[axis] for axis in order], data.args[0]
    return data if order == sorted(order) else op.transpose(data, order)


@rules.on("transpose")
def merge_transposes(call: Call, _: Uses) -> Expr | None:
    """A transpose that moves only axes of size 1 leaves the elements where they are."""
    (data,), order = call.args, permutation(call)
    if isinstance(data, Call) and data.name == "transpose":
        return transposed(data, order)
    moved = [axis for axis in order if data.shape[axis] != 1]
    return (
        op.reshape(data, call.shape, allowzero=True)
        if moved == sorted(moved) and is_exact(call)
        else None
    )


@rules.on("transpose")
def resize_whole_rows(call: Call, uses: Uses) -> Expr | None:
    """If the width ends up last, resizing in that layout blends vectors instead of gathering."""
    (image,), order = call.args, permutation(call)
    if not isinstance(image, Call) or image.name not in RESIZES or uses[image] > 1:
        return None
    if not image.attrs.layout.isalpha() or image.attrs.layout[order[-1]] != "W":
        return None
    layout = "".join(image.attrs.layout[axis] for axis in order)
    return image.with_attrs([transposed(image.args[0], order)], layout=layout)


@rules.on(Call)
def merge_reshapes(call: Call, _: Uses) -> Expr | None:
    if not call.name or not call.op.is_reshape or not is_exact(call):
        return None
    match call.args[0]:
        case data if data.checked_type == call.checked_type:
            return data
        case Call(str(), (data,)) as inner if inner.op.is_reshape:
            return op.reshape(data, call.shape, allowzero=True)
    return None


@rules.on("cast", "broadcast_to", "tile", "nn.pad", "strided_slice")
def drop_identity(call: Call, _: Uses) -> Expr | None:
    """These change the type if they change anything, unless they reverse or shift."""
    first = call.args[0]
    if first.checked_type != call.checked_type or not (call.name == "cast" or is_exact(call)):
        return None
    reverses = any(step != 1 for step in call.attrs.get("strides") or ())
    shifts = any(width != 0 for pair in call.attrs.get("pad_width", ()) for width in pair)
    return None if reverses or shifts else first


@rules.on("multiply", "divide", "power")
def drop_unit_operand(call: Call, _: Uses) -> Expr | None:
    data, other = call.args
    return data if scalar_value(other) == 1 and data.ndim == call.ndim else None


@rules.on("add", "multiply")
def constant_goes_second(call: Call, _: Uses) -> Expr | None:
    a, b = call.args
    return (
        call.with_attrs([b, a]) if isinstance(a, Constant) and not isinstance(b, Constant) else None
    )


@rules.on(*CONVOLUTIONS)
def absorb_padding(call: Call, _: Uses) -> Expr | None:
    match call.args:
        case Call("nn.pad", (data, value), pad), weight if (
            pad.pad_mode == "constant" and scalar_value(value) == 0
        ):
            widths = dict(zip(call.attrs.data_layout, pad.pad_width, strict=True))
            spatial = [widths[letter] for letter in "DHW" if letter in widths]
            extra = [pair[side] for side in (0, 1) for pair in spatial]
            if widths["N"] == widths["C"] == (0, 0) and all(
                isinstance(n, int) and n >= 0 for n in extra
            ):
                return call.with_attrs([data, weight], padding=np.add(call.attrs.padding, extra))
    return None


@rules.on(*(f"{name}_transpose" for name in CONVOLUTIONS))
def crop_after_transposed_convolution(call: Call, _: Uses) -> Expr | None:
    """Unpadded, and with as many taps each, its phases can fill a vector together."""
    (data, weight), attrs, letters = call.args, call.attrs, "DHW"[2 - call.ndim :]
    layout = attrs.out_layout or attrs.data_layout
    channels = call.shape[layout.index("C")]
    if not weight.checked_type.is_static or channels >= FEW_CHANNELS or max(attrs.strides) == 1:
        return None
    zeros, crops = {}, {}
    for n, letter in enumerate(letters):
        taps, stride = weight.shape[attrs.kernel_layout.index(letter)], attrs.strides[n]
        more = -taps % stride if attrs.dilation[n] == 1 and taps > stride else 0
        before, after = attrs.padding[n :: len(letters)]
        zeros[letter], crops[letter] = (0, more), (-before, attrs.output_padding[n] - after - more)
    if not any(map(any, crops.values())):
        return None
    weight = op.nn.pad(weight, [zeros.get(letter, (0, 0)) for letter in attrs.kernel_layout])
    none = [0] * len(letters)
    whole = call.with_attrs([data, weight], padding=none * 2, output_padding=none, kernel_size=None)
    return op.nn.pad(whole, [crops.get(letter, (0, 0)) for letter in layout])


@rules.on("reshape")
def find_group_norm(call: Call, _: Uses) -> Expr | None:
    """PyTorch's exporters write it as an instance norm of the image with one row for each group."""
    match call.args[0]:
        case Call("nn.instance_norm", (Call("reshape", (data,)) as rows, *vectors), attrs) if (
            rows.ndim > 2
        ):
            if data.ndim < 2 or attrs.axis != 1 or not is_exact(call) or data.shape != call.shape:
                return None
            (samples, groups), channels = rows.shape[:2], data.shape[1]
            are_fixed = all(isinstance(size, int) and size > 0 for size in (groups, channels))
            if are_fixed and channels % groups == 0 and samples == data.shape[0]:
                gamma, beta = (op.repeat(each, channels // groups, 0) for each in vectors)
                return op.nn.group_norm(data, gamma, beta, groups, **attrs)
    return None


def _last_axis_mean(expr: Expr) -> Expr | None:
    match expr:
        case Call("mean", (data,), attrs) if attrs.keepdims and not attrs.exclude:
            return data if attrs.axis in ((-1,), (data.ndim - 1,), -1, data.ndim - 1) else None
    return None


def _squared(expr: Expr | None) -> Expr | None:
    match expr:
        case Call("power", (base, exponent)) if (
            scalar_value(exponent) == 2 and base.ndim == expr.ndim
        ):
            return base
        case Call("multiply", (a, b)) if a is b:
            return a
    return None


@rules.on("divide")
def find_layer_norm(call: Call, _: Uses) -> Expr | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), as files before opset 17 spell it."""
    match call.args:
        case Call("subtract", (data, mean)) as centered, Call("sqrt", (Call("add", terms),)):
            variance, epsilon = terms[0], scalar_value(terms[1])
            if _last_axis_mean(mean) is not data or epsilon is None or call.ndim != data.ndim:
                return None
            is_supported = isinstance(data.shape[-1], int) and is_float(data.dtype)
            if is_supported and _squared(_last_axis_mean(variance)) is centered:
                unused = Constant(np.zeros(data.shape[-1], data.dtype))
                return op.nn.layer_norm(
                    data, unused, unused, -1, epsilon, center=False, scale=False
                )
    return None


def _softmax_parts(total: Expr) -> tuple[Expr, Expr, int] | None:
    """The exponentials, x and the axis, if `total` is sum(exp(x - max(x))) along one axis."""
    match total:
        case Call("sum", (Call("exp", (Call("subtract", (x, Call("max") as peak)),)) as terms,)):
            axes = [reduced_axes(x.ndim, c.attrs.axis, c.attrs.exclude) for c in (total, peak)]
            keeps_axes = total.ndim == peak.ndim == x.ndim
            if peak.args[0] is x and keeps_axes and axes[0] == axes[1] and len(axes[0]) == 1:
                return terms, x, axes[0][0]
    return None


@rules.on("divide", "subtract")
def find_softmax(call: Call, _: Uses) -> Expr | None:
    """Spelled out, softmax takes several kernels, and its logarithm loses small terms."""
    match call:
        case Call("divide", (terms, total)) if parts := _softmax_parts(total):
            return op.nn.softmax(*parts[1:]) if parts[0] is terms else None
        case Call("subtract", (gaps, Call("log", (total,)))) if parts := _softmax_parts(total):
            return op.nn.log_softmax(*parts[1:]) if parts[0].children[0] is gaps else None
    return None


def SimplifyExpr() -> Pass:
    return graph_pass("SimplifyExpr", 0, rules.apply)
