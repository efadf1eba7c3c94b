"""The converter for Einsum."""

from __future__ import annotations

from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.op.contraction import contracted


@converter("Einsum")
def einsum(*inputs: Expr, equation: str) -> Expr:
    return contracted(inputs, equation)
