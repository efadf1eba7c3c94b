"""A fused graph in TVM's graph JSON, for tools that read it. Running a model does not use it."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from tvm.ir.type import TensorType
from tvm.relay.analysis import post_order
from tvm.relay.command import Command, steps_and_result
from tvm.relay.expr import Call, Constant, Expr, Function, Tuple, Var
from tvm.relay.semantics import flatten


def _kernel_name(node: Expr) -> str:
    match node:
        case Call(None):
            calls = (each for each in post_order(node.op.body) if isinstance(each, Call))
            return "_".join(["fused", *(str(call.name).replace(".", "_") for call in calls)])
        case Command(action):
            return f"vm_{action.value}"
    return type(node).__name__.lower()


def graph_json(main: Function, mod_name: str) -> str:
    """Weights have no nodes: they are part of the kernels. Unknown sizes are -1."""
    results = flatten(steps_and_result(main.body)[1])
    steps = (n for n in post_order(main.body) if not isinstance(n, Tuple | Constant))
    values = list(dict.fromkeys([*main.params, *steps, *results]))
    entries = {node: [position, 0, 0] for position, node in enumerate(values)}
    nodes, counts = list[dict[str, Any]](), Counter[str]()
    for node in values:
        if isinstance(node, Var):
            nodes.append({"op": "null", "name": node.name_hint, "inputs": []})
            continue
        inputs = [entries[source] for source in flatten(node.children) if source in entries]
        name = f"tvmgen_{mod_name}_{_kernel_name(node)}"
        counts[name] += 1
        name += f"_{counts[name] - 1}" * (counts[name] > 1)
        given = {"func_name": name, "num_inputs": len(inputs), "num_outputs": 1, "flatten_data": 0}
        attrs = {key: str(value) for key, value in given.items()}
        nodes.append({"op": "tvm_op", "name": name, "attrs": attrs, "inputs": inputs})
    kinds = [k if isinstance(k := node.checked_type, TensorType) else None for node in values]
    shapes = [[n if isinstance(n, int) else -1 for n in k.shape] if k else [] for k in kinds]
    graph = {
        "nodes": nodes,
        "arg_nodes": list(range(len(main.params))),
        "heads": [entries[result] for result in results],
        "attrs": {
            "dltype": ["list_str", [kind.dtype if kind else "handle" for kind in kinds]],
            "shape": ["list_shape", shapes],
            "storage_id": ["list_int", list(range(len(nodes)))],
            "device_index": ["list_int", [1] * len(nodes)],
        },
        "node_row_ptr": list(range(len(nodes) + 1)),
    }
    return json.dumps(graph)
