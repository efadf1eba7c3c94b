"""Turn float operators between `dequantize` and `quantize` into integer ones.

    quantize(relu(conv(dequantize(x), dequantize(w)) + b), s)
        =>   quantize(relu(dequantize(integer conv(x, w), sx * sw / s) + b / s), 1)

What follows the product stays in floats, but becomes its epilogue and never leaves the registers.
"""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from tvm.ir.intrinsics import max_value, min_value
from tvm.ir.scalar import is_float, is_signed
from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import post_order, rewrite
from tvm.relay.expr import Call, Constant, Expr, Tuple, const
from tvm.relay.qnn import products
from tvm.relay.qnn.linear import dequantize_linear, packed_dense, per_axis, scaled
from tvm.relay.qnn.products import folded
from tvm.relay.transform.base import Rules, Uses, graph_pass
from tvm.relay.transform.constants import fold
from tvm.relay.transform.simplify import CONVOLUTIONS, permutation, scalar_value, transposed
from tvm.runtime.dtype import bit_width

rules = Rules()
QUANTIZE, DEQUANTIZE = "qnn.quantize_linear", "qnn.dequantize_linear"
MAX_TERMS = 2**31 // 255**2  # A longer sum could overflow int32, where the floats would not.
# Weights to a scale. Fewer save little memory, and the kernel prefetches a block at a time.
MIN_BLOCK, MAX_BLOCK = 16, 128
_MOVES = (
    *("reshape", "squeeze", "expand_dims", "nn.batch_flatten", "strided_slice"),
    *("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"),
)


def _dequantized(expr: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The integers, scale and zero point behind `expr`, if the integers have its whole shape."""
    match expr:
        case Call("qnn.dequantize_linear", (data, scale, zero)):
            if data.shape == expr.shape and not is_float(data.dtype):
                return data, scale, zero
    return None


def _per_tensor(expr: Expr) -> tuple[Expr, Expr, Expr] | None:
    parts = _dequantized(expr)
    return parts if parts and parts[1].ndim == parts[2].ndim == 0 else None


def _full_rank(parameter: Expr, rank: int) -> Expr:
    shape = [*[1] * (rank - parameter.ndim), *parameter.shape]
    return folded(op.reshape(parameter, shape, allowzero=True))


def _varies_only_along(axis: int, rank: int, *parameters: Expr) -> bool:
    sizes = (pair for each in parameters for pair in enumerate(each.shape, rank - each.ndim))
    return all(size == 1 or position == axis % rank for position, size in sizes)


def is_in_range(values: np.ndarray, dtype: str) -> bool:
    return bool(((min_value(dtype).value <= values) & (values <= max_value(dtype).value)).all())


def _as_bytes(data: Expr, zero: Expr) -> Expr | None:
    """The zero point has to be a byte too: it fills the padding, and bounds each term of a sum."""
    if bit_width(data.dtype) > 8:
        return None
    data = data if data.dtype in products.BYTES else folded(data.astype("int8"))
    return None if isinstance(zero, Constant) and not is_in_range(zero.array, data.dtype) else data


@rules.on(*_MOVES)
def move_integers(call: Call, _: Uses) -> Expr | None:
    """These only choose among elements, and a scale above zero keeps their order."""
    if not (parts := _per_tensor(call.args[0])):
        return None
    data, scale, zero = parts
    if "max_pool" in str(call.name) and not (scalar_value(scale) or 0) > 0:
        return None
    return dequantize_linear(folded(call.with_attrs([data])), scale, zero)


@rules.on("transpose")
def transpose_integers(call: Call, _: Uses) -> Expr | None:
    if not (parts := _dequantized(call.args[0])):
        return None
    moved = (
        folded(transposed(_full_rank(each, call.ndim), permutation(call))) if each.ndim else each
        for each in parts
    )
    return dequantize_linear(*moved)


@rules.on("take")
def take_integers(call: Call, _: Uses) -> Expr | None:
    """An embedding table stays quantised, with one scale or with one for each row or column."""
    if not (parts := _dequantized(call.args[0])) or call.attrs.axis != 0 or call.attrs.batch_dims:
        return None
    table = parts[0]
    if any(each.ndim == table.ndim and each.shape[0] != table.shape[0] for each in parts):
        return None
    rows = (call.with_attrs([x, call.args[1]]) if x.ndim == table.ndim else x for x in parts)
    return dequantize_linear(*rows)


def _byte_operands(a: Expr, b: Expr, terms: object, b_axis: int) -> list[Expr] | None:
    """a, b, their zero points, and the scale of their product along `b_axis` of `b`."""
    left, right = _per_tensor(a), _dequantized(b)
    if not left or not right or not isinstance(terms, int) or terms > MAX_TERMS:
        return None
    data, weight = _as_bytes(left[0], left[2]), _as_bytes(right[0], right[2])
    if data is None or weight is None or not _varies_only_along(b_axis, b.ndim, *right[1:]):
        return None
    scale = left[1].astype("float32") * right[1].astype("float32")
    return [data, weight, left[2], right[2], folded(scale)]


@rules.on(*CONVOLUTIONS)
def convolve_integers(call: Call, _: Uses) -> Expr | None:
    (data, weight), axis = call.args, call.attrs.kernel_layout.index("O")
    if not weight.checked_type.is_static or call.attrs.channels not in (None, weight.shape[axis]):
        return None
    terms = math.prod(size for n, size in enumerate(weight.shape) if n != axis)
    if call.dtype == "float64" or not (operands := _byte_operands(data, weight, terms, axis)):
        return None
    data, weight, data_zero, weight_zero, scale = operands
    totals = products.convolution(data, weight, data_zero, weight_zero, call.attrs)
    scale = folded(per_axis(scale, products.channel_axis(call.attrs), call.ndim))
    return _in_type(scaled(totals, scale), call.dtype)


def _in_type(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else expr.astype(dtype)


def _packed_product(data: Expr, matrix: Expr) -> Expr | None:
    """Floats times constant integers [K, N], with a scale for each column or block of a column."""
    is_blocked = isinstance(matrix, Call) and matrix.name == "reshape"
    match _dequantized(matrix.children[0] if is_blocked else matrix):
        case Constant(weight), Constant(scale), Constant(zero) if weight.ndim == 2 + is_blocked:
            bits, blocks = bit_width(weight.dtype.name), weight if is_blocked else weight[None]
        case _:
            return None
    count, size, columns = blocks.shape
    varies = any(each.ndim > 1 and each.shape[-2] != 1 for each in (scale, zero))
    if varies or bits > 8 or not blocks.size or matrix.shape != (count * size, columns):
        return None
    if (length := math.gcd(size, MAX_BLOCK)) < MIN_BLOCK:
        return None
    offset = 1 << bits - 1 if is_signed(weight.dtype.name) else 0
    codes = (blocks.view("uint8") ^ offset) & (1 << bits) - 1
    fields = codes.reshape(-1, length, columns).transpose(2, 0, 1)
    packed = reduce(
        np.bitwise_or, (fields[..., n :: 8 // bits] << n * bits for n in range(8 // bits))
    )
    scales, zeros = (
        np.broadcast_to(each, (count, size // length, columns)).reshape(-1, columns).T
        for each in (scale, zero.astype("float32") + offset)
    )
    zeros = zeros[0, 0] if (zeros == zeros[0, 0]).all() else zeros
    return packed_dense(data, Constant(packed), Constant(scales), Constant(zeros), bits)


@rules.on("nn.dense", "nn.matmul", "nn.batch_matmul")
def multiply_integers(call: Call, uses: Uses) -> Expr | None:
    def oriented(matrices: Expr, is_flipped: bool) -> Expr:
        if not is_flipped:
            return matrices
        flipped = op.transpose(matrices, [*range(matrices.ndim - 2), -1, -2])
        moved = transpose_integers(flipped, uses)
        return flipped if moved is None else moved

    a = oriented(call.args[0], call.attrs.get("transpose_a", False))
    b = oriented(call.args[1], call.attrs.get("transpose_b", True))
    if call.dtype == "float64":
        return None
    if operands := _byte_operands(a, b, b.shape[-2], -1):
        b_zero, scale = (folded(per_axis(each, -1, 1)) for each in operands[3:])
        totals = products.matrix_product(operands[0], operands[1], operands[2], b_zero)
        return _in_type(scaled(totals, scale), call.dtype)
    return _packed_product(a, b) if call.dtype == a.dtype else None


def _divided(expr: Expr, divisor: np.ndarray, uses: Uses, depth: int = 4) -> Expr | None:
    """`expr / divisor` at no cost at run time, if that can be had. `divisor` is above zero."""
    match expr := folded(expr):
        case Constant(values):
            with np.errstate(over="ignore"):
                return Constant(values / divisor)
        case Call("qnn.dequantize_linear", (data, Constant(scale), zero)):
            with np.errstate(over="ignore"):
                ratio = scale / divisor
            return (
                expr.with_attrs([data, Constant(ratio), zero]) if np.isfinite(ratio).all() else None
            )
        case Call(name, args, attrs) if depth and uses[expr] <= 1:
            if name not in ("add", "subtract", "maximum", "minimum", "nn.relu", "clip", "multiply"):
                return None
            count = 1 if name == "multiply" else len(args)
            parts = [_divided(arg, divisor, uses, depth - 1) for arg in args[:count]]
            bounds = {
                key: attrs[key] / divisor.item() for key in ("a_min", "a_max") if key in attrs
            }
            if len(done := [part for part in parts if part is not None]) == count:
                return expr.with_attrs([*done, *args[count:]], **bounds)
    return None


@rules.on(QUANTIZE)
def drop_round_trip(call: Call, _: Uses) -> Expr | None:
    """float32 holds an integer of 16 bits times a scale closely enough to round back to it."""
    if not (parts := _per_tensor(call.args[0])) or any(each.ndim for each in call.args[1:]):
        return None
    old, new = ([scalar_value(each) for each in pair[1:]] for pair in (parts, call.args))
    is_exact = call.args[0].dtype == call.args[1].dtype == "float32" and bit_width(call.dtype) <= 16
    is_same = old == new and None not in old and 1e-30 < (old[0] or 0) < 1e30
    return parts[0] if is_exact and is_same and parts[0].dtype == call.dtype else None


@rules.on(QUANTIZE)
def quantize_parts(call: Call, uses: Uses) -> Expr | None:
    match call.args:
        case Call("concatenate", (Tuple(parts),)) as joined, scale, zero:
            if scale.ndim == zero.ndim == 0 and uses[joined] <= 1:
                return joined.with_attrs([Tuple(call.with_attrs([x, scale, zero]) for x in parts)])
    return None


@rules.on(QUANTIZE)
def fold_division(call: Call, uses: Uses) -> Expr | None:
    """A lone change of scale keeps its division, and with it the exact ties."""
    match call.args:
        case data, Constant(scale), zero if (
            scale.ndim == 0 and data.dtype == scale.dtype == "float32"
        ):
            parts = _dequantized(data)
            if scale > 0 and scale != 1 and (not parts or parts[0].dtype == "int32"):
                steps = _divided(data, scale, uses)
                return None if steps is None else call.with_attrs([steps, const(1.0), zero])
    return None


def _release(node: Expr) -> Expr | None:
    return node.args[0] if isinstance(node, Call) and node.name == "qnn.hold" else None


def _run(body: Expr) -> Expr:
    names = (node.name for node in post_order(body) if isinstance(node, Call))
    if {QUANTIZE, DEQUANTIZE}.isdisjoint(names):
        return body
    return rewrite(rules.apply(rewrite(body, _release)), fold)


def UseIntegerKernels() -> Pass:
    """What has no integer form stays in floats, and its weights are folded to floats."""
    return graph_pass("UseIntegerKernels", 1, _run)
