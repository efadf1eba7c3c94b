"""`TensorType`, under the name that TVM has for it."""

from tvm.ir.type import TensorType

__all__ = ["TensorType"]
