"""Passes over quantised graphs, also known as `relay.qnn.transform`."""

from __future__ import annotations

from tvm.ir.transform import Pass
from tvm.relay import transform
from tvm.relay.analysis import post_order, rebuilt, rewrite
from tvm.relay.expr import Call, Expr
from tvm.relay.semantics import definition


def _expanded(node: Expr) -> Expr | None:
    if isinstance(node, Call) and str(node.name).startswith("qnn.") and node.op.is_composite:
        done: dict[Expr, Expr] = {arg: arg for arg in node.args}
        for part in post_order(body := definition(node), done.__contains__):
            new = rebuilt(part, done)
            done[part] = _expanded(new) or new
        return done[body]
    return None


def CanonicalizeOps() -> Pass:
    """Replace each of Relay's `qnn` operators by its definition, as a build does."""
    return transform.graph_pass("QnnCanonicalize", 1, lambda body: rewrite(body, _expanded))


def Legalize() -> Pass:
    return transform.Legalize("FTVMQnnLegalize")
