"""The older name of `graph_executor`."""

from tvm.contrib.graph_executor import GraphModule, create

__all__ = ["GraphModule", "create"]
