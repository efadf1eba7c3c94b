"""Fused graphs in, executables out."""

from tvm.relay.backend.options import Executor, Runtime
