"""Tensor expressions, and the schedules that turn them into loops."""

from functools import partial

from tvm.ir.intrinsics import absolute as abs
from tvm.ir.intrinsics import function, max_value, min_value, power, sigmoid
from tvm.ir.scalar import all_of as all
from tvm.ir.scalar import any_of as any
from tvm.ir.scalar import const, if_then_else
from tvm.te.schedule import Schedule, Stage, create_schedule
from tvm.te.tensor import Tensor, compute, placeholder, reduce, reduce_axis, var
from tvm.te.tensor import var as size_var

sum, min, max = (partial(reduce, combiner) for combiner in ("add", "min", "max"))
exp, log, sqrt, erf, tanh = (
    partial(function, name) for name in ("exp", "log", "sqrt", "erf", "tanh")
)
floor, ceil, trunc, round = (
    partial(function, name) for name in ("floor", "ceil", "trunc", "round")
)
