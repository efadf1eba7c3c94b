"""Run products in a 16-bit float, and what follows them too, unless it needs the range."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir.module import IRModule
from tvm.ir.scalar import is_float
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.ir.type import TensorType, TupleType, Type, map_leaves
from tvm.relay.analysis import mentioned_functions, post_order
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    spanning,
)
from tvm.relay.op.registry import OpPattern
from tvm.relay.semantics import flatten
from tvm.relay.transform.base import with_result_types
from tvm.runtime.dtype import dtype_name

MIXED_PRECISION_ALWAYS, MIXED_PRECISION_FOLLOW, MIXED_PRECISION_NEVER = range(3)
HOOK = "FTVMMixedPrecisionConversionType"
DEFAULT_ALWAYS_LIST = [
    *(f"nn.conv{rank}d{kind}" for rank in "123" for kind in ("", "_transpose")),
    *("nn.dense", "nn.matmul", "nn.batch_matmul"),
]
# Besides the operators that only move or combine single elements.
DEFAULT_FOLLOW_LIST = [
    *("concatenate", "stack", "max", "min", "argmax", "argmin", "argwhere", "fast_tanh"),
    *(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg", "global_max") for rank in "123"),
    *(f"nn.adaptive_max_pool{rank}d" for rank in "123"),
]
DEFAULT_NEVER_LIST = [
    *("exp", "fast_exp", "power", "erf", "fast_erf", "arange", "reinterpret", "cast_like"),
    *("sum", "mean", "variance", "nn.softmax", "nn.fast_softmax", "nn.log_softmax"),
    *("nn.layer_norm", "nn.instance_norm", "nn.group_norm", "nn.l2_normalize"),
    *("nn.cross_entropy", "nn.cross_entropy_with_logits"),
    *(f"nn.{kind}_avg_pool{rank}d" for kind in ("global", "adaptive") for rank in "123"),
]


def _cast_unshared(value: Expr, kind: Type) -> Expr:
    if value.checked_type == kind:
        return value
    if isinstance(kind, TupleType):
        fields = value if isinstance(value, Tuple) else TupleWrapper(value, len(kind.fields))
        return Tuple(_cast_unshared(fields[n], part) for n, part in enumerate(kind.fields))
    return value.astype(kind.dtype) if isinstance(kind, TensorType) else value


def _with_floats(kind: Type, dtype: str) -> Type:
    def changed(leaf: Type) -> Type:
        is_changed = isinstance(leaf, TensorType) and is_float(leaf.dtype)
        return TensorType(leaf.shape, dtype) if is_changed else leaf  # type: ignore[attr-defined]

    return map_leaves(kind, changed)


class _Conversion:
    def __init__(self, dtype: str) -> None:
        self.dtype, self.missing = dtype, set[str]()
        self.cast = cache(_cast_unshared)

    def _choice(self, call: Call) -> Sequence[Any]:
        """The category, the type to accumulate in, and the type of the result."""
        if hook := call.op.get_attr(HOOK):
            return hook(call, self.dtype)  # type: ignore[no-any-return]
        name, category = str(call.name), MIXED_PRECISION_NEVER
        is_simple = call.op.pattern <= OpPattern.INJECTIVE and not name.startswith("qnn.")
        if name in DEFAULT_ALWAYS_LIST:
            category = MIXED_PRECISION_ALWAYS
        elif name not in DEFAULT_NEVER_LIST:
            if is_simple or name in DEFAULT_FOLLOW_LIST:
                category = MIXED_PRECISION_FOLLOW
            else:
                self.missing.add(name)
        return category, self.dtype, self.dtype

    def _is_narrow(self, value: Expr) -> bool:
        """Inputs and constants count as narrow: they can be converted once."""
        kind = value.checked_type
        return isinstance(value, Var | Constant) or kind == _with_floats(kind, self.dtype)

    def _narrowed(self, call: Call, args: Sequence[Expr]) -> Expr | None:
        category, accumulated, final = self._choice(call)
        tensors = [n for n in range(len(args)) if not call.op.takes_value(n)]
        if category == MIXED_PRECISION_FOLLOW:
            if all(map(self._is_narrow, flatten([args[n] for n in tensors]))):
                category = MIXED_PRECISION_ALWAYS
        if category != MIXED_PRECISION_ALWAYS:
            return None
        kinds = [arg.checked_type for arg in call.args]
        kinds = [_with_floats(k, self.dtype) if n in tensors else k for n, k in enumerate(kinds)]
        keys = ("out_dtype",) if call.name == "cast" else ("out_dtype", "dtype")
        is_real = isinstance(call.checked_type, TensorType) and is_float(call.dtype)
        changes = {key: accumulated for key in keys if is_real and key in call.attrs}
        result = call.with_attrs(list(map(self.cast, args, kinds)), **changes)
        if accumulated == final:
            return result
        return self.cast(result, _with_floats(result.checked_type, final))

    def body(self, body: Expr, keeps_type: bool) -> Expr:
        """Whatever is not a call of an operator gets its operands in the types that they had."""
        done: dict[Expr, Expr] = {}
        for node in post_order(body):
            parts, new = [done[child] for child in node.children], None
            with spanning(node.span):
                if isinstance(node, Call) and node.name:
                    new = self._narrowed(node, parts)
                if new is None and not isinstance(node, Tuple | TupleGetItem):
                    parts = [self.cast(done[child], child.checked_type) for child in node.children]
            done[node] = new or (
                node if tuple(parts) == node.children else node.with_children(parts)
            )
        return self.cast(done[body], body.checked_type) if keeps_type else done[body]


def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """An operator on no list keeps its types: with an error (0), a warning (1) or silently (2)."""
    if missing_op_mode not in (0, 1, 2):
        raise ValueError(f"missing_op_mode is 0, 1 or 2, not {missing_op_mode}")

    def run(mod: IRModule, context: PassContext) -> IRModule:
        mod, conversion = with_result_types(mod), _Conversion(dtype_name(mixed_precision_type))
        called = {name for key in mod.functions for name in mentioned_functions(mod, key.name_hint)}
        keeps_all = context.config.get("relay.ToMixedPrecision.keep_orig_output_dtype")
        for key, f in mod.functions.items():
            body = conversion.body(f.body, bool(keeps_all or key.name_hint in called))
            result = f.ret_type if key.name_hint in called else None
            mod[key] = Function(f.params, body, result, f.type_params, f.attrs, f.span)
        if conversion.missing and missing_op_mode < 2:
            message = f"no rule for mixed precision: {', '.join(sorted(conversion.missing))}"
            if not missing_op_mode:
                raise UnsupportedError(message)
            warnings.warn(message, stacklevel=4)
        return with_result_types(mod)

    return module_pass(run, 0, "ToMixedPrecision")
