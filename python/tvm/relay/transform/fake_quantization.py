"""Turn what lies between `qnn.dequantize` and `qnn.quantize` into Relay's `qnn` operators.

    quantize(conv2d(dequantize(x), dequantize(w)))      =>      requantize(qnn.conv2d(x, w))

Every step is rounded to integers, so results can move by a unit. A build needs none of this:
`UseIntegerKernels` gives both forms the same kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from tvm.error import UnsupportedError
from tvm.ir.intrinsics import max_value, min_value
from tvm.ir.scalar import is_float
from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import post_order, rewrite
from tvm.relay.expr import Call, Constant, Expr, Tuple, const, spanning
from tvm.relay.qnn import op as qnn
from tvm.relay.qnn.products import BYTES
from tvm.relay.transform.base import graph_pass
from tvm.relay.transform.constants import fold
from tvm.relay.transform.quantization import is_in_range
from tvm.relay.transform.simplify import scalar_value

FINER = 256  # Steps in an inner sum or average, for each step of its operands.
MAX_AVERAGED = 2**31 // (255 * FINER)


class _NoIntegerForm(Exception):
    pass


def _need(condition: object) -> None:
    if not condition:
        raise _NoIntegerForm


@attrs.frozen(eq=False)
class _Affine:
    """Stands for (data - zero) * scale. Each of those is a scalar, or a vector along `axis`."""

    data: Expr
    scale: np.ndarray
    zero: np.ndarray
    axis: int = -1

    @property
    def parameters(self) -> tuple[Expr, Expr]:
        return const(self.scale, "float32"), const(self.zero, "int32")

    @property
    def is_per_tensor(self) -> bool:
        return not self.scale.ndim and not self.zero.ndim

    @property
    def holds_zero(self) -> bool:
        """Whether an element of `data` can stand for 0, as padding has to."""
        return is_in_range(self.zero, self.data.dtype)

    def nearest(self, value: float) -> np.ndarray:
        """The element of `data` that comes closest to `value`, for each scale."""
        steps = np.round(value / self.scale.astype("float64")) + self.zero
        dtype = self.data.dtype
        return np.asarray(np.clip(steps, min_value(dtype).value, max_value(dtype).value))

    def real(self, steps: Any) -> np.ndarray:
        return np.asarray((steps - self.zero.astype("float64")) * self.scale)

    def holding(self, data: Expr) -> _Affine:
        return attrs.evolve(self, data=data)

    def at(self, scale: np.ndarray, zero: np.ndarray, axis: int, dtype: str) -> _Affine:
        """The same values, at another scale."""
        new = _Affine(self.data, scale, zero, self.axis if not scale.ndim + zero.ndim else axis)
        _need(self.is_per_tensor or (new.axis - self.axis) % self.data.ndim == 0)
        is_same = np.array_equal(scale, self.scale) and np.array_equal(zero, self.zero)
        if is_same and dtype == self.data.dtype:
            return new
        parameters = (*self.parameters, *new.parameters)
        return new.holding(qnn.requantize(self.data, *parameters, new.axis, out_dtype=dtype))


_ZERO = np.array(0, "int32")
# A rule gets the call, its operands, and the scale that its result will end in, if that is known.
Rule = Callable[[Call, Sequence[Any], "_Affine | None"], _Affine]
_rules: dict[str, Rule] = {}


def _on(*names: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(names, rule))
        return rule

    return add


def _affine(data: Expr, call: Call) -> _Affine:
    """`data` with the parameters of a `quantize` or a `dequantize`."""
    _need(not is_float(data.dtype))
    scale, zero = (rewrite(arg, fold) for arg in call.args[1:])
    _need(isinstance(scale, Constant) and isinstance(zero, Constant) and (scale.array > 0).all())
    values = (x.array.reshape(()) if x.array.size == 1 else x.array for x in (scale, zero))  # type: ignore[attr-defined]
    return _Affine(data, *values, call.attrs.axis)  # type: ignore[call-arg]


def _whole(value: Any) -> _Affine:
    _need(isinstance(value, _Affine) and value.is_per_tensor)
    return value  # type: ignore[no-any-return]


_MOVES = (
    *("reshape", "squeeze", "expand_dims", "transpose", "strided_slice", "broadcast_to", "take"),
    *("nn.batch_flatten", "nn.depth_to_space", "nn.dropout", "copy", "max", "min"),
    *("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d", "nn.global_max_pool2d"),
)


@_on(*_MOVES)
def _move(call: Call, args: Sequence[Any], _: object) -> _Affine:
    return _whole(args[0]).holding(call.with_attrs([args[0].data, *call.args[1:]]))


@_on("nn.pad")
def _pad(call: Call, args: Sequence[Any], _: object) -> _Affine:
    x = _whole(args[0])
    _need(scalar_value(call.args[1]) == 0 and x.holds_zero)
    return x.holding(call.with_attrs([x.data, const(x.zero, x.data.dtype)]))


def _clipping_error(x: _Affine, low: float, high: float) -> float:
    """How far a result can move because the bounds have to be elements of `x`."""
    ends = (x.real(x.nearest(end)) for end in (-math.inf, math.inf))
    pairs = zip(ends, (low, high), strict=True)
    misses = (np.clip(end, low, high) - x.real(x.nearest(bound)) for end, bound in pairs)
    return float(max(abs(miss).max() for miss in misses))


@_on("nn.relu", "clip")
def _clip(call: Call, args: Sequence[Any], end: _Affine | None) -> _Affine:
    x, low, high = args[0], call.attrs.get("a_min", 0), call.attrs.get("a_max")
    _need(isinstance(x, _Affine))
    error = _clipping_error(x, low, math.inf if high is None else high)
    if not end:
        _need(error <= x.scale.max())
    elif error > end.scale.min() / 2:
        x = _like(x, _whole(end))  # Rounding keeps the order, so it can come before the bounds.
    dtype, result = x.data.dtype, x.data
    for limit, bound in ((op.maximum, low), (op.minimum, high)):
        if bound is not None:
            steps = x.nearest(bound)
            trailing = [1] * (call.ndim - 1 - x.axis % call.ndim) if steps.ndim else []
            result = limit(result, const(steps.reshape([*steps.shape, *trailing]), dtype))
    return x.holding(result)  # type: ignore[no-any-return]


@_on("nn.conv2d", "nn.conv2d_transpose", "nn.dense", "nn.batch_matmul")
def _product(call: Call, args: Sequence[Any], _: object) -> _Affine:
    x, w, given = _whole(args[0]), args[1], {**call.attrs, "out_dtype": "int32"}
    _need(isinstance(w, _Affine) and x.data.dtype in BYTES and w.data.dtype in BYTES)
    _need(x.holds_zero and w.holds_zero)
    name, axis = str(call.name).removeprefix("nn."), call.ndim - 1
    if name == "batch_matmul":
        _need(w.is_per_tensor and not given.pop("transpose_a") and given.pop("transpose_b"))
    outputs = given.get("kernel_layout", "O").index("O")
    _need(w.is_per_tensor or w.axis % w.data.ndim == outputs)
    if "data_layout" in given:
        axis = (given["out_layout"] or given["data_layout"]).index("C")
    _need(w.is_per_tensor or w.data.shape[outputs] == call.shape[axis])
    (x_scale, x_zero), (w_scale, w_zero) = x.parameters, w.parameters
    totals = getattr(qnn, name)(x.data, w.data, x_zero, w_zero, x_scale, w_scale, **given)
    return _Affine(totals, np.asarray(x.scale * w.scale), _ZERO, axis)


def _in_steps(value: Any, like: _Affine, axis: int) -> Expr:
    """A bias as int32, at the scale of `like`. `axis` is its own, along which that varies."""
    if isinstance(value, _Affine):
        return value.at(like.scale, _ZERO, axis, "int32").data
    _need(isinstance(value, Constant))
    scale = (
        like.scale.reshape(-1, *[1] * (value.ndim - 1 - axis)) if like.scale.ndim else like.scale
    )
    steps = np.round(value.array / scale.astype("float64"))
    _need((abs(steps) < 2**30).all())
    return const(steps, "int32")


def _widened(x: _Affine) -> _Affine:
    """In int32, with a zero point of 0."""
    return x.at(x.scale if x.data.dtype == "int32" else x.scale / FINER, _ZERO, x.axis, "int32")


@_on("add", "subtract", "nn.bias_add")
def _sum(call: Call, args: Sequence[Any], end: _Affine | None) -> _Affine:
    if call.name != "nn.bias_add" and (result := _between_bytes(call, args, end)):
        return result
    # Totals in int32 keep their steps. Of two, the coarser one does, so that nothing overflows.
    candidates = [n for n, arg in enumerate(args) if isinstance(arg, _Affine)]
    _need(candidates := [n for n in candidates if args[n].data.shape == call.shape])
    main = max(candidates, key=lambda n: (args[n].data.dtype == "int32", args[n].scale.max()))
    x, other = _widened(args[main]), args[1 - main]
    axis = call.args[1 - main].ndim - call.ndim + x.axis % max(call.ndim, 1)
    if call.name == "nn.bias_add":
        _need(x.is_per_tensor or (call.attrs.axis - x.axis) % call.ndim == 0)
        axis = 0
    _need(x.is_per_tensor or (axis >= 0 and call.args[1 - main].shape[axis] == x.scale.size))
    if isinstance(other, _Affine) and other.data.dtype != "int32":
        _need(other.scale.max() / x.scale.min() < 2**22)
    # The other operand is rounded to the steps of `x`, which must not show in the result.
    is_on_steps = isinstance(other, _Affine) and np.array_equal(other.scale, x.scale)
    _need(not end or is_on_steps or x.scale.max() <= 2 * end.scale.max())
    operands = [x.data, _in_steps(other, x, axis)]
    return x.holding(call.with_attrs(operands[:: -1 if main else 1]))


def _between_bytes(call: Call, args: Sequence[Any], end: _Affine | None) -> _Affine | None:
    """`qnn.add` and its like, which saturate to the type of their operands."""
    if not end or not all(isinstance(x, _Affine) and x.is_per_tensor for x in (*args, end)):
        return None
    if {x.data.dtype for x in args} != {end.data.dtype}:
        return None
    parameters = [each for x in (*args, end) for each in x.parameters]
    name = str(call.name).removeprefix("nn.").replace("multiply", "mul")
    if name == "leaky_relu":
        parameters.insert(0, call.attrs.alpha)
    extra = dict(call.attrs) if name == "softmax" else {}
    return end.holding(getattr(qnn, name)(*(x.data for x in args), *parameters, **extra))


@_on("multiply", "nn.leaky_relu", "nn.softmax")
@_on("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh")
def _by_qnn(call: Call, args: Sequence[Any], end: _Affine | None) -> _Affine:
    if call.name == "multiply" and (factor := scalar_value(call.args[1]) or 0) > 0:
        _need(isinstance(args[0], _Affine) and call.ndim == call.args[0].ndim)
        return attrs.evolve(args[0], scale=np.asarray(args[0].scale * np.float32(factor)))  # type: ignore[no-any-return]
    if not (result := _between_bytes(call, args, end)):
        raise _NoIntegerForm
    return result


@_on("concatenate")
def _concatenate(call: Call, args: Sequence[Any], end: _Affine | None) -> _Affine:
    _need(isinstance(args[0], list))
    end, parts = _whole(end), [_whole(part) for part in args[0]]
    parts = [x if x.data.dtype == end.data.dtype else _like(x, end) for x in parts]
    tensors, scales, zeros = zip(*((x.data, *x.parameters) for x in parts), strict=True)
    return end.holding(qnn.concatenate(tensors, scales, zeros, *end.parameters, call.attrs.axis))


@_on("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d", "nn.global_avg_pool2d", "mean")
@_on("nn.adaptive_avg_pool1d", "nn.adaptive_avg_pool2d")
def _average(call: Call, args: Sequence[Any], _: object) -> _Affine:
    x, kinds = _whole(args[0]), (call.args[0].checked_type, call.checked_type)
    _need(x.data.dtype in BYTES and kinds[0].is_static and all(kinds[1].shape))
    window = call.attrs.get("pool_size") or [4 * math.prod(x.data.shape) // math.prod(call.shape)]
    _need(math.prod(window) <= MAX_AVERAGED)
    return (x := _widened(x)).holding(call.with_attrs([x.data]))


def _like(x: _Affine, end: _Affine) -> _Affine:
    return x.at(end.scale, end.zero, end.axis, end.data.dtype)


def _is_dequantize(node: Expr) -> bool:
    return isinstance(node, Call) and node.name == "qnn.dequantize"


def region(root: Expr) -> list[Expr]:
    """The nodes that lead from calls of `qnn.dequantize` to `root`, those calls first."""
    starts: dict[Expr, None] = {}

    def is_outside(node: Expr) -> bool:
        starts.update({node: None} if _is_dequantize(node) else {})
        is_real = isinstance(node, Call) and node.name and node.name != "qnn.quantize"
        return node in starts or not (is_real or isinstance(node, Tuple))

    for node in list(post_order(root, is_outside)):
        starts.update({} if starts.keys().isdisjoint(node.children) else {node: None})
    return list(starts)


def _converted(quantize: Call) -> Expr:
    end, last = _affine(quantize, quantize), quantize.args[0]
    # Saturating early changes nothing, if what follows only moves values or cuts them off.
    finals, done = {last}, dict[Expr, Any]()
    nodes = region(last)
    while isinstance(last, Call) and last.name in (*_MOVES, "nn.relu", "clip"):
        if sum(last.args[0] in node.children for node in nodes) > 1:
            break
        finals.add(last := last.args[0])
    for node in nodes:
        args = [done.get(child) or _folded(child) for child in node.children]
        if not isinstance(node, Call):
            done[node] = args
        elif _is_dequantize(node):
            done[node] = _affine(node.args[0], node)
        elif node.name in _rules and is_float(node.dtype):
            with spanning(node.span):
                done[node] = _rules[node.name](node, args, end if node in finals else None)
        else:
            raise _NoIntegerForm(node.name)
    return _like(done[quantize.args[0]], end).data if nodes else quantize


def _folded(node: Expr) -> Expr:
    """A bias is often a reshaped constant."""
    return (fold(node) if isinstance(node, Call) else None) or node


def FakeQuantizationToInteger(
    hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Sequence[str] | None = None
) -> Pass:
    """A region with no integer form stays in floats, or with `hard_fail` is an error.

    `use_qat` also converts products whose results are not quantised again.
    """

    def convert(node: Expr) -> Expr | None:
        if not isinstance(node, Call) or node.name != "qnn.quantize":
            return None
        try:
            names = {each.name for each in region(node.args[0]) if isinstance(each, Call)}
            _need("nn.softmax" not in names or "nn.softmax" in (optional_qnn_ops or ()))
            return _converted(node)
        except _NoIntegerForm:
            if hard_fail:
                listed = ", ".join(sorted(map(str, names - {"qnn.dequantize"})))
                raise UnsupportedError(f"this region has no integer form: {listed}") from None
            return None

    def convert_product(node: Expr) -> Expr | None:
        if not isinstance(node, Call) or _rules.get(str(node.name)) is not _product:
            return None
        try:
            _need(all(map(_is_dequantize, node.args)))
            operands = [_affine(arg.children[0], arg) for arg in node.args]  # type: ignore[arg-type]
            x = _product(node, operands, None)
        except _NoIntegerForm:
            return None
        return qnn.dequantize(x.data, *x.parameters, x.axis, node.dtype)

    def run(body: Expr) -> Expr:
        body = rewrite(body, convert)
        return rewrite(body, convert_product) if use_qat else body

    return graph_pass("FakeQuantizationToInteger", 0, run)
