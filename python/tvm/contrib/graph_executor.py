"""Runs what `relay.build` made: `GraphModule(lib["default"](tvm.cpu()))`."""

from tvm.runtime.graph_module import GraphModule

__all__ = ["GraphModule"]
