"""Products of integers that have zero points, as plain products and corrections to them.

    sum((a - za) * (b - zb))  =  sum(a * b) - za * sum(b) - zb * sum(a - za)

`a` is made unsigned and `b` signed first, which is the pair that machines multiply fastest. With
constant weights the second term is a constant, and with symmetric ones the third is absent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from tvm.relay import op
from tvm.relay.expr import Call, Constant, Expr, const
from tvm.relay.op.registry import operator
from tvm.relay.qnn.linear import per_axis
from tvm.relay.transform.constants import fold
from tvm.topi.checks import require_integer
from tvm.topi.window import Sizes, both_sides, spatial_letters

BYTES = ("int8", "uint8")


def folded(expr: Expr, depth: int = 4) -> Expr:
    """`expr`, as a constant if a few operators make it from constants."""
    if not isinstance(expr, Call) or not depth:
        return expr
    result = fold(expr.with_children([folded(arg, depth - 1) for arg in expr.args]))
    return expr if result is None else result


def _is_zero(value: Expr) -> bool:
    return isinstance(value, Constant) and not value.array.any()


def _is_outside(zero: Expr, dtype: str) -> bool:
    """Whether no number of `dtype` stands for 0, so that none can serve as padding."""
    zero = folded(zero)
    return isinstance(zero, Constant) and bool((zero.array != zero.array.astype(dtype)).any())


def _as_type(data: Expr, zero: Expr, dtype: str) -> tuple[Expr, Expr]:
    """The same differences in the other type of byte. The zero point becomes int32."""
    zero = zero.astype("int32")
    if data.dtype != dtype:
        data = op.reinterpret(op.bitwise_xor(data, const(128, data.dtype)), dtype)
        zero += const(128 if dtype == "uint8" else -128)
    return folded(data), folded(zero)


def centered(data: Expr, zero: Expr, dtype: str) -> Expr:
    require_integer(data)
    return data.astype(dtype) - zero.astype(dtype)


def _sum(data: Expr, axes: Sequence[int], keepdims: bool = False) -> Expr:
    return folded(op.sum(data.astype("int32"), axes, keepdims))


def matrix_product(a: Expr, b: Expr, a_zero: Expr, b_zero: Expr) -> Expr:
    """a[..., M, K] times b[..., K, N] in int32. The zero points do not vary along K."""

    def multiply(a: Expr, b: Expr) -> Expr:
        if b.ndim == 2:
            return op.nn.matmul(a, b, out_dtype="int32")
        return op.nn.batch_matmul(a, b, "int32", transpose_b=False)

    if a.dtype not in BYTES or b.dtype not in BYTES:
        return multiply(centered(a, a_zero, "int32"), centered(b, b_zero, "int32"))
    (a, a_zero), (b, b_zero) = _as_type(a, a_zero, "uint8"), _as_type(b, b_zero, "int8")
    result = multiply(a, b)
    if not _is_zero(a_zero):
        result -= a_zero * _sum(b, [-2], keepdims=b.ndim > 2)
    if not _is_zero(b_zero):
        result -= b_zero * _sum(centered(a, a_zero, "int32"), [-1], keepdims=True)
    return result


def convolution(
    data: Expr, weight: Expr, data_zero: Expr, weight_zero: Expr, attrs: Mapping[str, Any]
) -> Expr:
    """With the `attrs` of `nn.conv2d` or its like. `weight_zero` broadcasts to `weight`."""
    rank, layout = data.ndim - 2, attrs["data_layout"]
    build, attrs = getattr(op.nn, f"conv{rank}d"), {**attrs, "out_dtype": "int32"}
    sides, are_bytes = both_sides(attrs["padding"], rank), {data.dtype, weight.dtype} <= {*BYTES}
    if not are_bytes or (any(sides) and _is_outside(data_zero, data.dtype)):
        operands = centered(data, data_zero, "int32"), centered(weight, weight_zero, "int32")
        return cast(Expr, build(*operands, **attrs))
    data, data_zero = _as_type(data, data_zero, "uint8")
    weight, weight_zero = _as_type(weight, weight_zero, "int8")
    if not _is_zero(weight_zero):  # Sums of windows would take a second convolution.
        weight = folded(centered(weight, weight_zero, "int16"))
    if _is_zero(data_zero):
        return cast(Expr, build(data, weight, **attrs))
    if any(sides):
        widths = dict(
            zip(spatial_letters(rank), zip(sides, sides[rank:], strict=False), strict=True)
        )
        border = data_zero.astype("uint8")
        data = op.nn.pad(data, [widths.get(letter, (0, 0)) for letter in layout], border)
    result: Expr = build(data, weight, **attrs | {"padding": 0})
    sums = _sum(weight, [n for n, letter in enumerate(attrs["kernel_layout"]) if letter != "O"])
    return result - per_axis(data_zero * sums, channel_axis(attrs), result.ndim)


def channel_axis(attrs: Mapping[str, Any]) -> int:
    """In the result of a convolution."""
    return int((attrs.get("out_layout") or attrs["data_layout"]).index("C"))


# As composites, these are expanded again once the build has bound the weights.


@operator(prefix="qnn.")
def integer_matmul(a: Expr, b: Expr, a_zero: Expr, b_zero: Expr) -> Expr:
    """(a - a_zero) times (b - b_zero), in int32."""
    return matrix_product(a, b, a_zero, b_zero)


@operator(prefix="qnn.")
def integer_conv(
    data: Expr,
    weight: Expr,
    data_zero: Expr,
    weight_zero: Expr,
    strides: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels: int | None = None,
    kernel_size: Sizes | None = None,
) -> Expr:
    """Of data[N, C, ...] and weight[O, I, ...], in 1 to 3 dimensions. The result is int32."""
    letters = spatial_letters(data.ndim - 2)
    attrs = {
        **{"strides": strides, "padding": padding, "dilation": dilation, "groups": groups},
        **{"channels": channels, "kernel_size": kernel_size},
        **{"data_layout": f"NC{letters}", "kernel_layout": f"OI{letters}"},
    }
    zeros = op.reshape(data_zero, []), per_axis(weight_zero, 0, weight.ndim)
    return convolution(data, weight, *zeros, attrs)
