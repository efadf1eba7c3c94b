"""Tensor expressions, and the schedules that turn them into loops."""

from tvm._lazy import lazy_names
from tvm.te import tensor
from tvm.te.operation import (
    compute,
    const,
    extern,
    placeholder,
    reduce_axis,
    scan,
    size_var,
    tag_scope,
    var,
)
from tvm.te.reducers import comm_reducer, max, min, sum
from tvm.te.schedule import Schedule, create_schedule
from tvm.te.stage import Stage, thread_axis
from tvm.te.tensor import Computed as ComputeOp
from tvm.te.tensor import Extern as ExternOp
from tvm.te.tensor import Scan as ScanOp
from tvm.te.tensor import Tensor, reduce
from tvm.te.tensorize import decl_tensor_intrin
from tvm.tir.nodes import node_class
from tvm.tir.op import FUNCTIONS

PlaceholderOp = node_class("PlaceholderOp", placeholder, lambda op: type(op) is Tensor)
globals().update(FUNCTIONS)
vars(tensor).update(ComputeOp=ComputeOp, PlaceholderOp=PlaceholderOp)  # TVM has them there too.

__getattr__ = lazy_names(
    __name__, {"hybrid": ".hybrid", "create_prim_func": ".function:create_prim_func"}
)
