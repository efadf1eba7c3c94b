"""What converters share for reading their inputs and attributes, and for making small operands."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import onnx

from tvm.error import ModelError, OpAttributeUnImplemented, UnsupportedError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.op.sizing import reshaped as reshaped
from tvm.relay.op.sizing import sizes_of as sizes_of
from tvm.runtime.dtype import dtype_name
from tvm.topi.checks import accumulator

# Marks an input that shapes the computation, such as sizes or axes. The initializers behind it
# stay constants even when the others become parameters.
Static: TypeAlias = Expr


def element_type(code: int) -> str:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not the code of an element type")
    if code == onnx.TensorProto.STRING:
        raise UnsupportedError("strings are not supported")
    return dtype_name(onnx.helper.tensor_dtype_to_np_dtype(code))


def require_supported(name: str, value: object, *supported: object) -> None:
    if value not in supported:
        raise OpAttributeUnImplemented(f"{name}={value!r} is not supported")


def known(value: Expr, name: str) -> list[Any]:
    """The numbers in an input that has to be constant. Exporters write one as scalar or vector."""
    if not isinstance(value, Constant):
        raise UnsupportedError(f"its input `{name}` must be a constant")
    return list(value.array.ravel().tolist())


def fixed(size: object, purpose: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{purpose} needs a size that is known at compile time")
    return size


def like(value: float, other: Expr) -> Expr:
    return const(value, other.dtype)


def integers(values: Any) -> Expr:
    return Constant(np.array(values, "int64"))


def widened(x: Expr) -> Expr:
    """float16 as float32, for steps whose intermediate values would overflow."""
    return x if accumulator(x.dtype) == x.dtype else x.astype(accumulator(x.dtype))


def scalar(value: Expr) -> Expr:
    return op.reshape(value, []) if value.ndim else value


def given(value: Expr | None) -> Expr | None:
    """None for an optional input that is absent, or empty as older files write it."""
    return None if value is None or value.shape == (0,) else value


def vector(value: Expr) -> Expr:
    """Exporters write a lone number as a scalar or as a vector."""
    return value if value.ndim == 1 else op.reshape(value, [-1])


def entry(values: Expr, position: int) -> Expr:
    """values[position : position + 1]"""
    return op.take(values, integers([position]), 0)


def spread(values: Expr, axes: Expr, rank: int, default: int) -> Expr:
    """A row for every axis: that of `values` for each one in `axes`, and `default` for the rest."""
    count = fixed(axes.shape[0], "the list of axes")
    require(values.shape[0] == count, "values for {} axes", count, got=values)
    padded = op.nn.pad(values.astype("int64"), [(0, 1), *[(0, 0)] * (values.ndim - 1)], default)
    return op.take(padded, op.axis_positions(axes, rank), 0)
