"""How TVM stores the attributes of a call, where that is not how the operator's builder has them.

Text leaves out an attribute that has its default. That is the default of TVM's C++ class, which is
not always the builder's: `nn.batch_matmul(%a, %b)` transposes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tvm.error import ModelError
from tvm.ir.base import Attrs
from tvm.relay.expr import Call, Expr, TupleGetItem
from tvm.relay.op.registry import Op

ALWAYS = object()  # In place of a default: the attribute is always written.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "nn.conv1d nn.conv1d_transpose": {"padding": (0, 0)},
    "nn.dense nn.matmul": {"units": ALWAYS},
    "nn.batch_matmul": {"transpose_b": False},
    "nn.leaky_relu": {"alpha": 0.25},
    "nn.lrn": {"alpha": 1e-4},
    "nn.upsampling nn.upsampling3d": dict.fromkeys(("scale_d", "scale_h", "scale_w"), ALWAYS),
    "image.resize1d image.resize2d image.resize3d": {"rounding_method": "round"},
    "concatenate stack": {"axis": 0},
    "one_hot": {"axis": -1},
    "transpose": {"axes": ALWAYS},
    "strided_slice": {"strides": ALWAYS, "axes": ALWAYS},
    "arange shape_of ndarray_size argsort topk full": {"dtype": ALWAYS},
    "qnn.quantize qnn.dequantize qnn.requantize qnn.batch_matmul": {"out_dtype": ALWAYS},
    "qnn.conv2d qnn.conv2d_transpose qnn.dense": {"out_dtype": ALWAYS},
    "qnn.conv2d": {"channels": None, "kernel_size": None},
    "qnn.avg_pool2d": {"strides": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
    | {"layout": "NCHW", "count_include_pad": False},
}
# Attributes that are written before the others, which follow in the builder's order.
_FIRST = {
    "nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose qnn.conv2d_transpose": (
        "channels kernel_size strides output_padding"
    ),
    "qnn.conv2d": "strides padding dilation groups channels",
    "qnn.quantize": "out_dtype",
    "take": "batch_dims",
    "strided_slice": "begin end strides slice_mode",
    "argmax argmin": "axis keepdims select_last_index",
}
# The attributes that each of TVM's `dyn.*` operators takes as arguments.
_DYNAMIC = {
    **dict.fromkeys(("broadcast_to", "full", "ones", "zeros"), ("shape",)),
    **dict.fromkeys(("expand_dims", "squeeze"), ("axis",)),
    **{"reshape": ("newshape",), "tile": ("reps",), "topk": ("k",), "one_hot": ("depth",)},
    **{"sparse_to_dense": ("output_shape",), "strided_slice": ("begin", "end", "strides")},
    **{"image.resize2d": ("size", "roi"), "nn.upsampling": ("scale_h", "scale_w")},
    **{"nn.upsampling3d": ("scale_d", "scale_h", "scale_w")},
}
# Whole numbers that TVM's JSON holds as nodes. The others are written in place.
_BOXED = {
    "take gather repeat reverse stack cumsum cumprod scatter_elements": "axis exclusive repeats",
    "take gather_nd": "batch_dims index_rank",
    "reverse_sequence": "seq_axis batch_axis",
    "reshape_like": "lhs_end rhs_end",
    "topk": "k",
    "dft": "inverse",
}


def _entries(table: Mapping[str, Any], op: Op) -> list[Any]:
    return [value for names, value in table.items() if (op.static or op).name in names.split()]


@cache
def _defaults(op: Op) -> Attrs:
    defaults = {**op.defaults, "pool_size": ALWAYS}
    for name, kind in op.attribute_kinds.items():
        if kind.startswith("float") and isinstance(defaults.get(name), int):
            defaults[name] = float(defaults[name])
    for changes in _entries(_DEFAULTS, op):
        defaults |= changes
    return Attrs({name: value for name, value in defaults.items() if value is not ALWAYS})


@cache
def _order(op: Op) -> list[str]:
    return [*" ".join(_entries(_FIRST, op)).split(), *op.attribute_kinds]


def written_attributes(call: Call) -> dict[str, Any]:
    op, values = call.op, dict(call.attrs)
    if op.static and values.get("dynamic") == _DYNAMIC.get(op.static.name):
        values.pop("dynamic", None)
    defaults = dict(_defaults(op).key)
    changed = {name for name, key in call.attrs.key if defaults.get(name, ALWAYS) != key}
    return {name: values[name] for name in (*_order(op), *values) if name in changed & {*values}}


def is_reference(op: Op, name: str, text: str) -> bool:
    """Whether an attribute in TVM's JSON is the number of a node, which looks like any number."""
    if not text.isdecimal():
        return False
    is_boxed = name in " ".join(["channels units", *_entries(_BOXED, op)]).split()
    kinds = set(op.attribute_kinds.get(name, "str").split(" | "))
    return is_boxed or not kinds <= {"int", "float", "bool", "Expr", "None"}


def attribute_in_place(op: Op, name: str, text: str) -> Any:
    kind = op.attribute_kinds.get(name, "")
    for number in (float,) if kind.startswith("float") else (int, float):
        try:
            return bool(number(text)) if kind.startswith("bool") else number(text)
        except ValueError:
            pass
    return text


def stored_call(op: Op, args: Sequence[Expr], written: Mapping[str, Any]) -> Call:
    """The call that has these attributes in a file."""
    args, values = list(args), dict(Attrs(written))
    if op.name == "variance" and op.num_inputs == 1:
        args = args[:1]  # TVM passes the mean too.
    if op.name == "dyn.nn.pad" and "dynamic" not in values:
        args, values["dynamic"] = [*args[:1], *args[:0:-1]], ["pad_width"]
    if op.num_inputs < 0 or type(op) is not Op:  # No builder's signature declares it.
        return Call(op, args, {**op.defaults, **{k: v for k, v in values.items() if _is_data(v)}})
    dynamic = values.pop("dynamic", _DYNAMIC.get(op.static.name, ())) if op.static else ()
    for name, value in values.items():
        if name not in op.attribute_kinds and value not in (None, "", ()):
            known = ", ".join(op.attribute_kinds)
            raise ModelError(f"{op.name} has no attribute {name}; it has: {known}")
    if len(args) != op.num_inputs + len(dynamic):
        count = op.num_inputs + len(dynamic)
        raise ModelError(f"{op.name} takes {count} arguments, not {len(args)}")
    values = {**op.defaults, **_defaults(op), **values}
    names = [name for name in op.attribute_kinds if name not in dynamic]
    if missing := [name for name in names if name not in values]:
        raise ModelError(f"{op.name} needs the attribute {missing[0]}")
    if values.get("out_dtype") == "" and op.defaults.get("out_dtype", "") is None:
        values["out_dtype"] = None
    values = {name: values[name] for name in names}
    return Call(op, args, {**values, "dynamic": dynamic} if dynamic else op.tidied(args, values))


def _is_data(value: Any) -> bool:
    """TVM repeats the arguments of `arange` as attributes."""
    return not isinstance(value, Expr)


def stored_field(value: Expr, index: int) -> Expr:
    """TVM's `nn.dropout` has a mask as its second result, and its builder takes the first."""
    is_dropout = isinstance(value, Call) and value.name == "nn.dropout" and value.op.is_reshape
    return value if is_dropout and index == 0 else TupleGetItem(value, index)
