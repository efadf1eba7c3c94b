"""Public names that TVM programs import from `tvm.contrib`."""

from tvm._lazy import lazy_names

_MODULES = ("cc", "debugger", "download", "graph_executor", "graph_runtime", "utils")
__getattr__ = lazy_names(__name__, {name: f".{name}" for name in _MODULES})
