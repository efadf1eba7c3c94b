"""Register operators from Python, and attach rules to them. See docs/te.md.

A function that takes a rule also works as a decorator, when the rule is left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm.error import ModelError, UnsupportedError
from tvm.relay.op import strategy
from tvm.relay.op.custom import CustomOp
from tvm.relay.op.markers import debug as debug
from tvm.relay.op.registry import OpPattern, get, is_registered, register_op
from tvm.relay.op.strategy import OpStrategy as OpStrategy

# One TOPI function gives a built-in operator all of these, and passes rely on what it computes.
_DEFINING = ("FTVMCompute", "FTVMStrategy", "FTVMSchedule", "FShapeFunc", "TOpIsStateful")


def register(op_name: str, describe: str = "") -> None:
    """A new operator, which `get(op_name)` then returns."""
    if is_registered(op_name):
        raise ModelError(f"there is already an operator {op_name}")
    register_op(CustomOp(op_name, describe))


def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = 10) -> Any:
    """Of several values for one key, that of the highest `level` holds."""

    def attach(given: Any) -> Any:
        if not is_registered(op_name):
            register(op_name)
        if attr_key in _DEFINING and not isinstance(get(op_name), CustomOp):
            raise UnsupportedError(
                f"{op_name} is built in, and cannot be redefined: register a new operator, "
                "and replace calls by it in a pass"
            )
        get(op_name).set_attr(attr_key, given, level)
        return given

    return attach if value is None else attach(value)


def register_compute(op_name: str, compute: Any = None, level: int = 10) -> Any:
    """`compute(attrs, inputs, out_type)` returns a list of tensors."""
    return register_op_attr(op_name, "FTVMCompute", compute, level)


def register_strategy(op_name: str, fstrategy: Any = None, level: int = 10) -> Any:
    """`fstrategy(attrs, inputs, out_type, target)` returns an `OpStrategy`."""
    return register_op_attr(op_name, "FTVMStrategy", fstrategy, level)


def register_schedule(op_name: str, schedule: Any, level: int = 10) -> Any:
    """`schedule(attrs, outs, target)` returns a schedule of what the compute returned."""
    return register_op_attr(op_name, "FTVMSchedule", schedule, level)


def register_injective_schedule(op_name: str, level: int = 10) -> Any:
    """Use the vectorized, parallel schedule that suits any compute. That is also the default."""
    return register_schedule(op_name, strategy.schedule_injective, level)


def register_broadcast_schedule(op_name: str, level: int = 10) -> Any:
    return register_injective_schedule(op_name, level)


def register_reduce_schedule(op_name: str, level: int = 10) -> Any:
    return register_injective_schedule(op_name, level)


def register_pattern(op_name: str, pattern: int, level: int = 10) -> Any:
    """How far the operator may be fused with its neighbours."""
    return register_op_attr(op_name, "TOpPattern", OpPattern(pattern), level)


def register_stateful(op_name: str, stateful: bool, level: int = 10) -> Any:
    """Calls of a stateful operator are neither folded nor merged."""
    return register_op_attr(op_name, "TOpIsStateful", stateful, level)


def register_legalize(op_name: str, legal_op: Any = None, level: int = 10) -> Any:
    """`legal_op(attrs, args, types)` returns what a build puts in place of a call, or None."""
    return register_op_attr(op_name, "FTVMLegalize", legal_op, level)


def register_mixed_precision_conversion(op_name: str, func: Any = None, level: int = 10) -> Any:
    """`func(call, dtype)` returns a category, and the types to accumulate in and to return."""
    return register_op_attr(op_name, "FTVMMixedPrecisionConversionType", func, level)


def register_shape_func(
    op_name: str, data_dependent: bool | Sequence[bool], shape_func: Any = None, level: int = 10
) -> Any:
    """`shape_func(attrs, inputs, out_ndims)` returns a list with the shape of each result.

    An input is the argument's shape, as int64, or with `data_dependent` the argument itself.
    """
    flags = list(data_dependent) if isinstance(data_dependent, Sequence) else [data_dependent]
    register_op_attr(op_name, "TShapeDataDependent", flags, level)
    return register_op_attr(op_name, "FShapeFunc", shape_func, level)
