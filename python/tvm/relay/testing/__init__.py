"""Networks with random weights, and helpers for testing passes."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from tvm.ir.module import IRModule
from tvm.ir.transform import Pass
from tvm.relay.analysis import list_op_freqs
from tvm.relay.expr import Expr, Function
from tvm.relay.prelude import Prelude
from tvm.relay.testing import (
    dcgan,
    densenet,
    dqn,
    inception_v3,
    init,
    layers,
    mlp,
    mobilenet,
    resnet,
    squeezenet,
    vgg,
)
from tvm.relay.testing.init import create_workload
from tvm.relay.transform import InferType
from tvm.runtime.ndarray import NDArray, array
from tvm.testing import enabled_targets


def run_opt_pass(expr: Expr, opt_pass: Pass, import_prelude: bool = False) -> Any:
    """`expr` after the pass: a function if it was one, and otherwise an expression."""
    mod = IRModule.from_expr(expr)
    if import_prelude:
        Prelude(mod)
    main = opt_pass(InferType()(mod))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Any:
    return run_opt_pass(expr, InferType())


def rand(dtype: str, *shape: int) -> NDArray:
    """Uniform in [0, 1)."""
    return array(np.asarray(np.random.rand(*shape)).astype(dtype))


def count_ops(expr: Expr) -> Counter[str]:
    return Counter(list_op_freqs(IRModule.from_expr(expr)))
