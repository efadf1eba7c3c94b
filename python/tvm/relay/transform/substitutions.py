"""Passes that replace single calls, for users who ask for them."""

from __future__ import annotations

import numpy as np

from tvm.ir.scalar import is_float
from tvm.ir.transform import Pass
from tvm.relay.analysis import rewrite
from tvm.relay.expr import Call, Constant, Expr, expressions
from tvm.relay.op import registry
from tvm.relay.transform.base import Rules, graph_pass
from tvm.relay.transform.simplify import CONVOLUTIONS, absorb_padding

_FAST = {"exp": "fast_exp", "erf": "fast_erf", "tanh": "fast_tanh", "nn.softmax": "nn.fast_softmax"}


def FastMath() -> Pass:
    """The `fast_` operators compute what the exact ones do, at the same speed."""

    def fast(node: Expr) -> Expr | None:
        if isinstance(node, Call) and node.name in _FAST:
            return Call(registry.get(_FAST[node.name]), node.args, node.attrs)
        return None

    return graph_pass("FastMath", 4, lambda body: rewrite(body, fast))


def DivToMul() -> Pass:
    """Multiply by the reciprocal of a constant divisor, where that is finite and not zero."""

    def multiplied(node: Expr) -> Expr | None:
        match node:
            case Call("divide", (data, Constant(divisor))) if is_float(node.dtype):
                with np.errstate(all="ignore"):
                    factor = np.reciprocal(divisor)
                return (
                    data * Constant(factor) if (np.isfinite(factor) & (factor != 0)).all() else None
                )
        return None

    return graph_pass("DivToMul", 0, lambda body: rewrite(body, multiplied))


def FoldExplicitPadding() -> Pass:
    """Move `nn.pad` with zeros into the convolution after it."""
    rules = Rules()
    rules.on(*CONVOLUTIONS)(absorb_padding)
    return graph_pass("FoldExplicitPadding", 0, rules.apply)


def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> Pass:
    """Offer each call to its operator's `hook(attrs, args, types)`. The result's type is last."""

    def legal(node: Expr) -> Expr | None:
        if not isinstance(node, Call) or not node.name:
            return None
        if not (hook := node.op.get_attr(legalize_map_attr_name)):
            return None
        result = hook(node.attrs, node.args, [each.checked_type for each in (*node.args, node)])
        return None if result is None else expressions([result])[0]

    return graph_pass("Legalize", 1, lambda body: rewrite(body, legal))
