"""Runs what `relay.build` made: `GraphModule(lib["default"](tvm.cpu()))`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tvm.error import PackageError
from tvm.runtime.devices import Device
from tvm.runtime.executable import Executable
from tvm.runtime.graph_module import GraphModule

__all__ = ["GraphModule", "create"]


def create(
    graph_json_str: str, libmod: Executable, device: Device | Sequence[Device]
) -> GraphModule:
    """The older way to an instance. The library is the whole model: the graph is only checked."""
    if not isinstance(libmod, Executable):
        raise TypeError(f"the library is what relay.build made, not a {type(libmod).__name__}")
    try:
        graph = json.loads(graph_json_str)
        inputs = [graph["nodes"][position]["name"] for position in graph["arg_nodes"]]
        is_same = inputs == [info.name for info in libmod.inputs]
        is_same &= len(graph["heads"]) == len(libmod.outputs)
    except (LookupError, TypeError, ValueError):
        raise PackageError("the graph is not what get_graph_json() returns") from None
    if not is_same:
        raise PackageError("the graph and the library come from different models")
    return libmod.instantiate(device)
