"""Public names that TVM programs import from `tvm.contrib`."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(__name__, {"cc": ".cc", "graph_executor": ".graph_executor"})
