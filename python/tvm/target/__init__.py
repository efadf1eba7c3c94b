"""What a machine is like, how loop IR becomes its code, and the native code that supports it."""

from tvm.target.generic import GenericFunc, generic_func, override_native_generic_func
from tvm.target.target import Target, arm_cpu, cuda
from tvm.target.target import Target as create
