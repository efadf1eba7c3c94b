"""Passes over graphs."""

from collections.abc import Iterable
from typing import Any

from tvm.ir.transform import (
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    PrintIR,
    Sequential,
    module_pass,
)
from tvm.relay.expr import Expr
from tvm.relay.transform.base import FunctionPass, function_pass, graph_pass, with_result_types
from tvm.relay.transform.cleanup import (
    DeadCodeElimination,
    EliminateCommonSubexpr,
    RemoveUnusedFunctions,
)
from tvm.relay.transform.constants import FoldConstant, FoldConstantExpr
from tvm.relay.transform.control import LowerControlFlow
from tvm.relay.transform.convert_layout import ConvertLayout
from tvm.relay.transform.fake_quantization import FakeQuantizationToInteger
from tvm.relay.transform.functions import Inline, LambdaLift, MergeComposite
from tvm.relay.transform.fusion import DefuseOps, FuseOps
from tvm.relay.transform.inference import CanonicalizeOps, SimplifyInference
from tvm.relay.transform.layout import AlterOpLayout
from tvm.relay.transform.mixed_precision import ToMixedPrecision
from tvm.relay.transform.normal_forms import (
    ToANormalForm,
    ToANormalFormExpr,
    ToBasicBlockNormalForm,
    ToGraphNormalForm,
)
from tvm.relay.transform.parallel import (
    CombineParallelBatchMatmul,
    CombineParallelConv2D,
    CombineParallelDense,
    MergeProjections,
)
from tvm.relay.transform.quantization import UseIntegerKernels
from tvm.relay.transform.scales import FoldScaleAxis, ForwardFoldScaleAxis
from tvm.relay.transform.scales import FoldScaleAxis as BackwardFoldScaleAxis
from tvm.relay.transform.shapes import DynamicToStatic, SymbolicShapes
from tvm.relay.transform.simplify import SimplifyExpr
from tvm.relay.transform.substitutions import DivToMul, FastMath, FoldExplicitPadding, Legalize
from tvm.runtime.functions import register_func


def InferType() -> Pass:
    """Check every type now. Otherwise `checked_type` infers them when it is first read."""
    return module_pass(lambda mod, _: with_result_types(mod), 0, "InferType")


def InferTypeLocal(expr: Expr) -> Any:
    return expr.checked_type


def build_config(
    opt_level: int = 2,
    required_pass: Iterable[str] | None = None,
    disabled_pass: Iterable[str] | None = None,
    trace: Iterable[Any] | None = None,
) -> PassContext:
    """The older spelling of `PassContext`. `trace` has the instruments."""
    return PassContext(opt_level, required_pass, disabled_pass, trace)


# A pass names those that it requires.
for _name, _value in list(globals().items()):
    if _name[0].isupper() and callable(_value) and not isinstance(_value, type):
        register_func(f"relay._transform.{_name}", _value)
