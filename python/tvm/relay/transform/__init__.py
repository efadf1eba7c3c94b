"""Passes over graphs."""

from tvm.ir.transform import Pass, PassContext, Sequential, module_pass
from tvm.relay.transform.base import FunctionPass, function_pass, graph_pass, with_result_types
from tvm.relay.transform.cleanup import (
    DeadCodeElimination,
    EliminateCommonSubexpr,
    RemoveUnusedFunctions,
)
from tvm.relay.transform.constants import FoldConstant
from tvm.relay.transform.control import LowerControlFlow
from tvm.relay.transform.fusion import DefuseOps, FuseOps
from tvm.relay.transform.inference import CanonicalizeOps, SimplifyInference
from tvm.relay.transform.layout import AlterOpLayout
from tvm.relay.transform.quantization import UseIntegerKernels
from tvm.relay.transform.scales import FoldScaleAxis
from tvm.relay.transform.shapes import DynamicToStatic, SymbolicShapes
from tvm.relay.transform.simplify import SimplifyExpr


def InferType() -> Pass:
    """Check every type now. Otherwise `checked_type` infers them when it is first read."""
    return module_pass(lambda mod, _: with_result_types(mod), 0, "InferType")
