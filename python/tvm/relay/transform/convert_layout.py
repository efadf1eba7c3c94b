"""Give chosen operators the layouts that the user asks for, as `AlterOpLayout` does for a build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from tvm.error import UnsupportedError
from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import post_order, rebuilt, rewrite
from tvm.relay.expr import Call, Expr, Tuple, TupleGetItem, spanning
from tvm.relay.transform.base import graph_pass
from tvm.relay.transform.layout import PAIRED, LayoutConverter
from tvm.relay.transform.simplify import permutation, transposed

# These have one image among their arguments, and take it in whatever layout it comes.
_ADAPTABLE = ("_pool", "resize1d", "resize2d", "resize3d", "upsampling")
# Another argument is laid out by the same attribute, and would not follow the first.
_FIXED = {*PAIRED, "nn.sparse_conv2d"}
_PER_CHANNEL = ("nn.batch_norm", "qnn.quantize", "qnn.dequantize", "qnn.requantize")


def _order(source: str, target: str) -> list[int]:
    if not source.isupper() or sorted(source) != sorted(target):
        raise UnsupportedError(f"ConvertLayout only reorders axes: not {source} to {target}")
    return [source.index(letter) for letter in target]


def _usual_kernel_layout(call: Call, data_layout: str) -> str:
    spatial = data_layout.replace("N", "").replace("C", "")
    if call.name == "image.dilation2d":
        return f"{spatial}I" if data_layout.endswith("C") else f"I{spatial}"
    if not data_layout.endswith("C"):
        return ("IO" if "transpose" in str(call.name) else "OI") + spatial
    inputs = call.args[0].shape[call.attrs.data_layout.index("C")]
    return spatial + ("OI" if 1 < call.attrs.groups == inputs else "IO")


class _ToDesired(LayoutConverter):
    def __init__(self, desired: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self.desired = desired
        self.layouts: dict[tuple[int, ...], tuple[str, str]] = {}  # What each permutation converts.
        self.users_own: set[Expr] = set()

    def __call__(self, node: Expr) -> Expr | None:
        match node:
            case Call(name, (Call() as data, *others)) if name in _PER_CHANNEL:
                if data not in self.pending:
                    return None
                moved = permutation(data)
                axis = moved[node.attrs.axis % len(moved)]  # With one scale, any axis is valid.
                inner = node.with_attrs([data.args[0], *others], axis=axis)
                if name != "nn.batch_norm":
                    return self._restore(inner, moved)
                first, *rest = (TupleGetItem(inner, index) for index in range(3))
                return Tuple([self._restore(first, moved), *rest])
            case Call("transpose", (data,)) if data not in self.pending:
                self.users_own.add(node)
        return super().__call__(node)

    def _is_opened(self, change: Call) -> bool:
        return change.args[0] in self.pending and super()._is_opened(change)

    def _convert(self, call: Call, key: str) -> Expr | None:
        (data, *others), attrs, name = call.args, call.attrs, str(call.name)
        layout, changes = attrs[key], dict[str, str]()
        if name in _FIXED:
            if self.desired.get(name, [layout])[0] != layout:
                raise UnsupportedError(f"ConvertLayout cannot change the layout of {name}")
            return None
        if name in self.desired:
            wanted, kernel, *_ = *self.desired[name], "default"
        elif isinstance(data, Call) and data in self.pending and any(x in name for x in _ADAPTABLE):
            moved = permutation(data)
            wanted, kernel = "".join(layout[moved.index(n)] for n in range(len(moved))), ""
        else:
            return None
        there, back = _order(layout, wanted), _order(wanted, attrs.get("out_layout") or layout)
        self.layouts |= {
            tuple(there): (layout, wanted),
            tuple(_order(wanted, layout)): (wanted, layout),
        }
        if has_offsets := name == "nn.deformable_conv2d":
            others[0] = transposed(others[0], there)
        if "kernel_layout" in attrs:
            kernel = _usual_kernel_layout(call, wanted) if kernel == "default" else kernel
            changes["kernel_layout"], position = kernel, int(has_offsets)
            if _order(attrs.kernel_layout, kernel) != list(range(len(kernel))):
                others[position] = op.layout_transform(
                    others[position], attrs.kernel_layout, kernel
                )
        changes |= {key: wanted} | ({"out_layout": ""} if "out_layout" in attrs else {})
        return self._restore(call.with_attrs([transposed(data, there), *others], **changes), back)

    def run(self, body: Expr) -> Expr:
        body, done = rewrite(body, self), dict[Expr, Expr]()
        change = cache(op.layout_transform)
        for node in post_order(body):
            done[node] = new = rebuilt(node, done)
            if isinstance(node, Call) and node.name == "transpose" and node not in self.users_own:
                if layouts := self.layouts.get(tuple(permutation(node))):
                    with spanning(node.span):
                        done[node] = change(new.children[0], *layouts)
        return done[body]


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """For example {"nn.conv2d": ["NHWC", "default"]}: the layouts of the data and of the kernel.

    Operators in between follow where they can. Inputs and results keep their layouts.
    """
    for name, layouts in desired_layouts.items():
        if isinstance(layouts, str) or not layouts:
            raise TypeError(f'{name} needs a list of layouts, such as ["NHWC", "default"]')
    return graph_pass("ConvertLayout", 3, lambda body: _ToDesired(desired_layouts).run(body))
