"""Expressions, under the names that TVM has for them."""

from tvm._lazy import lazy_names
from tvm.ir.scalar import PrimExpr

__all__ = ["PrimExpr"]
__getattr__ = lazy_names(
    __name__, {"GlobalVar": "tvm.relay.expr:GlobalVar", "RelayExpr": "tvm.relay.expr:Expr"}
)
