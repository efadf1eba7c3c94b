"""Keep images channels-last inside a model.

Each convolution or pool is rewritten between two transposes. The trailing one then moves past any
operator that can have its axes renamed, until it meets its inverse or the edge of the model.
"""

from __future__ import annotations

from typing import Any

from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import rewrite
from tvm.relay.expr import Call, Expr, Tuple, TupleGetItem, TupleWrapper
from tvm.relay.op.registry import OpPattern
from tvm.relay.semantics import flatten
from tvm.relay.transform.base import graph_pass
from tvm.relay.transform.simplify import permutation, transposed
from tvm.topi.reduction import reduced_axes
from tvm.topi.slicing import sliced_axes
from tvm.topi.window import channels_last

# Operators that name axes of their first argument only, and whose result has the same axes.
_WITH_AXIS = {
    "concatenate",
    "split",
    "repeat",
    "reverse",
    "nn.softmax",
    "nn.log_softmax",
    "nn.prelu",
    "nn.bias_add",
    "nn.lrn",
    "nn.layer_norm",
    "nn.instance_norm",
    "nn.group_norm",
}
LONG_ROW, FEW_CHANNELS = 48, 8
_POOLS = {f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)}
# Their layout holds for two arguments, and only the first would be converted.
PAIRED = {
    "nn.max_pool2d_grad",
    "nn.avg_pool2d_grad",
    "nn.conv2d_backward_weight",
    "nn.correlation",
}
_REDUCTIONS = {"sum", "prod", "max", "min", "mean", "variance"}


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _renamed_axes(call: Call, moved: list[int]) -> dict[str, Any] | None:
    """The attributes that change when axis `a` becomes `moved[a]`; None if `call` cannot follow."""
    attrs = call.attrs
    if call.name in _WITH_AXIS and moved[0] == 0:
        return {"axis": moved[attrs.axis]}
    if call.name in _REDUCTIONS:
        axes = reduced_axes(len(moved), attrs.axis, attrs.exclude)
        return {"axis": sorted(moved[axis] for axis in axes), "exclude": False} if axes else None
    if call.name == "strided_slice":
        leading = sliced_axes(len(moved), attrs.begin, attrs.end, attrs.strides)
        return {"axes": [moved[axis] for axis in (leading if attrs.axes is None else attrs.axes)]}
    if call.name == "nn.pad":
        return {"pad_width": [attrs.pad_width[axis] for axis in _inverse(moved)]}
    return None


def _pools_in_place(call: Call) -> bool:
    """Whether vectors along the rows of a channels-first input beat transposing it and back."""
    source, attrs = call.args[0], call.attrs
    if attrs.layout[1] != "C" or (isinstance(source, Call) and source.name == "transpose"):
        return False
    channels, *_, width = source.shape[1:]
    is_long = isinstance(width, int) and width >= LONG_ROW
    is_thin = isinstance(channels, int) and channels < FEW_CHANNELS
    return is_long or is_thin or bool(attrs.pool_size[-1] <= attrs.strides[-1])


class LayoutConverter:
    def __init__(self) -> None:
        self.pending: set[Expr] = set()  # The trailing transposes.

    def _restore(self, inner: Expr, order: list[int]) -> Expr:
        result = transposed(inner, order)
        if result is not inner:
            self.pending.add(result)
        return result

    def __call__(self, node: Expr) -> Expr | None:
        match node:
            case TupleGetItem(Tuple(fields), index):
                return fields[index]
            case Call("transpose", (data,)) if data in self.pending:
                return transposed(data, permutation(node))
            case Call("layout_transform", (data,), attrs) if self._is_opened(node):
                return transposed(data, [attrs.src_layout.index(x) for x in attrs.dst_layout])
            case Call(str(), args, attrs) if args and not node.op.static:
                key = next((name for name in ("data_layout", "layout") if name in attrs), None)
                return self._convert(node, key) if key else self._follow(node)
        return None

    def _is_opened(self, change: Call) -> bool:
        """As a transpose, a change of layout can cancel with those of this pass."""
        return f"{change.attrs.src_layout}{change.attrs.dst_layout}".isalpha()

    def _convert(self, call: Call, key: str) -> Expr | None:
        layout, wanted = call.attrs[key], channels_last(call.ndim - 2)
        if layout == wanted or call.name in PAIRED or not layout.isalpha():  # NCHW4c is packed.
            return None
        if call.name in _POOLS and _pools_in_place(call):
            return None
        data = transposed(call.args[0], [layout.index(letter) for letter in wanted])
        changes = {key: wanted} | ({"out_layout": ""} if "out_layout" in call.attrs else {})
        inner = call.with_attrs([data, *call.args[1:]], **changes)
        return self._restore(
            inner, [wanted.index(letter) for letter in call.attrs.get("out_layout") or layout]
        )

    def _follow(self, call: Call) -> Expr | None:
        is_elementwise = (
            call.op.pattern <= OpPattern.BROADCAST
            and "axis" not in call.attrs
            and call.name != "broadcast_to"
        )
        candidates = call.args if is_elementwise else flatten(call.args[0])
        source = next((arg for arg in candidates if arg in self.pending), None)
        if not isinstance(source, Call) or (is_elementwise and source.ndim != call.ndim):
            return None
        moved = permutation(source)

        def convert(arg: Expr) -> Expr:
            if isinstance(arg, Tuple):
                return Tuple(map(convert, arg.fields))
            if all(size == 1 for size in arg.shape) and arg.ndim < len(moved):
                return arg
            arg = op.expand_dims(arg, 0, len(moved) - arg.ndim) if arg.ndim < len(moved) else arg
            return transposed(arg, _inverse(moved))

        if is_elementwise:
            return self._restore(call.with_attrs(list(map(convert, call.args))), moved)
        if (changes := _renamed_axes(call, moved)) is None:
            return None
        inner = call.with_attrs([convert(call.args[0]), *call.args[1:]], **changes)
        if call.name == "split":
            return Tuple(
                self._restore(part, moved)
                for part in TupleWrapper(inner, len(inner.checked_type.fields))
            )
        if inner.ndim < len(moved):
            kept = [axis for axis in moved if axis not in changes["axis"]]
            return transposed(inner, [sorted(kept).index(axis) for axis in kept])
        return self._restore(inner, moved)


def AlterOpLayout() -> Pass:
    return graph_pass("AlterOpLayout", 3, lambda body: rewrite(body, LayoutConverter()))
