"""What `FastMath` puts in place of the exact functions. Those are vector polynomials already."""

from __future__ import annotations

from tvm.relay.expr import Expr
from tvm.relay.op.elementwise import BUILDERS
from tvm.relay.op.registry import operator


@operator()
def fast_exp(data: Expr) -> Expr:
    return BUILDERS["exp"](data)


@operator()
def fast_erf(data: Expr) -> Expr:
    return BUILDERS["erf"](data)


@operator()
def fast_tanh(data: Expr) -> Expr:
    return BUILDERS["tanh"](data)
