"""A model in its own framework, which can be cut off after any number of its nodes.

A cut model gives out every value that the rest would have read, so its nodes fuse as they did.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx

from tvm.driver.tvmc.frontends import read_onnx
from tvm.driver.tvmc.inputs import File, Shapes
from tvm.driver.tvmc.model import TVMCModel
from tvm.driver.tvmc.pytorch_files import read_pytorch
from tvm.error import UnsupportedError
from tvm.relay import frontend
from tvm.relay.frontend.onnx.loading import all_nodes, in_order
from tvm.runtime.dtype import NARROW, widened

Arrays = Mapping[str, np.ndarray]


class Reference(Protocol):
    """`count` is a number of `nodes`, or None for the whole model with its own outputs."""

    framework: str
    nodes: Sequence[str]

    def imported(self, count: int | None, names: Sequence[str] = ()) -> TVMCModel:
        """If it is cut, it has those outputs that `names` lists."""

    def run(self, count: int | None, inputs: Arrays) -> Arrays: ...


class OnnxReference:
    def __init__(self, path: File, shapes: Shapes) -> None:
        self._path, self._shapes, self._model = path, shapes, read_onnx(path)
        outputs = self._model.graph.output  # A name may be listed twice, and is compared once.
        distinct = list({info.name: info for info in outputs}.values())
        del outputs[:]
        outputs.extend(distinct)
        self._nodes = in_order(self._model.graph.node)
        self.framework: str = "ONNX Runtime"
        self.nodes: Sequence[str] = [
            f'"{node.name or next(iter(node.output), "")}" ({node.op_type})' for node in self._nodes
        ]

    def _cut(self, count: int, names: Sequence[str]) -> onnx.ModelProto:
        model = copy.deepcopy(self._model)
        del model.graph.node[:], model.graph.output[:], model.graph.value_info[:]
        model.graph.node.extend(self._nodes[:count])
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        return model

    def imported(self, count: int | None, names: Sequence[str] = ()) -> TVMCModel:
        model = self._model if count is None else self._cut(count, names)
        return TVMCModel(*frontend.from_onnx(model, self._shapes), source=self._path)

    def run(self, count: int | None, inputs: Arrays) -> Arrays:
        import onnxruntime

        read = {name for node in all_nodes(self._nodes[count:]) for name in node.input}
        read.update(info.name for info in self._model.graph.output)
        live = [
            name for node in self._nodes[:count] for name in node.output if name and name in read
        ]
        if count is not None and not live:
            return {}
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        try:
            source = self._path if count is None else self._cut(count, live).SerializeToString()
            session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
            results = zip(session.get_outputs(), session.run(None, dict(inputs)), strict=True)
        except Exception as error:  # Its errors have no common base.
            raise UnsupportedError(f"ONNX Runtime cannot run it: {error}") from error
        return {info.name: value for info, value in results if isinstance(value, np.ndarray)}


def _array(tensor: Any) -> np.ndarray:
    """NumPy takes no bfloat16 or float8 from PyTorch."""
    is_odd = str(tensor.dtype).removeprefix("torch.") in NARROW
    return np.array((tensor.float() if is_odd else tensor).detach().cpu().numpy())


class TorchReference:
    """Only an exported program can be cut. For TorchScript, `nodes` is empty."""

    def __init__(self, path: File, shapes: Shapes) -> None:
        self._path, (self._model, self._infos) = path, read_pytorch(path, shapes)
        self._is_exported = hasattr(self._model, "graph_signature")
        every = self._model.graph.nodes if self._is_exported else ()
        self._nodes = [node for node in every if node.op == "call_function"]
        self.framework: str = "PyTorch"
        self.nodes: Sequence[str] = list(map(self._description, self._nodes))

    @staticmethod
    def _description(node: Any) -> str:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        return f'"{node.name}" ({node.target}{f" in {paths[-1]}" if paths else ""})'

    def _cut(self, count: int, names: Sequence[str]) -> Any:
        import torch
        from torch.export import graph_signature as signatures

        graph, copies, later = torch.fx.Graph(), dict[Any, Any](), set(self._nodes[count:])
        for node in self._model.graph.nodes:
            if node not in later and node.op != "output":
                copies[node] = graph.node_copy(node, copies.__getitem__)
        named = {node.name: each for node, each in copies.items()}
        graph.output(tuple(named[name] for name in names))
        kind = signatures.OutputKind.USER_OUTPUT
        outputs = [signatures.OutputSpec(kind, signatures.TensorArgument(x), None) for x in names]
        program = copy.copy(self._model)
        program._graph_module = torch.fx.GraphModule(self._model.graph_module, graph)
        program._graph_signature = signatures.ExportGraphSignature(
            self._model.graph_signature.input_specs, outputs
        )
        return program

    def imported(self, count: int | None, names: Sequence[str] = ()) -> TVMCModel:
        model = self._model if count is None else self._cut(count, names)
        return TVMCModel(*frontend.from_pytorch(model, self._infos), source=self._path)

    def _live(self, count: int) -> list[str]:
        import torch

        done = set(self._nodes[:count])
        tensors = (x for x in self._nodes[:count] if isinstance(x.meta.get("val"), torch.Tensor))
        return [node.name for node in tensors if not done.issuperset(node.users)]

    def _run_exported(self, program: Any, inputs: Sequence[Any]) -> list[Any]:
        from tvm.relay.frontend.pytorch.exported import STATE, input_names

        signature, state = program.graph_signature, {**program.state_dict, **program.constants}
        given = dict(zip(input_names(self._model), inputs, strict=True))
        results = program.graph_module(*(
            state[spec.target] if spec.kind in STATE
            else given.get(spec.arg.name, getattr(spec.arg, "value", None))
            for spec in signature.input_specs
        ))  # fmt: skip
        pairs = zip(signature.output_specs, results, strict=True)
        return [result for spec, result in pairs if spec.kind.name == "USER_OUTPUT"]

    def run(self, count: int | None, inputs: Arrays) -> Arrays:
        import torch
        from torch.utils._pytree import tree_leaves

        names = [] if count is None else self._live(count)
        model = self._model if count is None else self._cut(count, names)
        try:
            tensors = [
                torch.tensor(widened(x)).to(getattr(torch, x.dtype.name)) for x in inputs.values()
            ]
            with torch.no_grad():
                made = self._run_exported(model, tensors) if self._is_exported else model(*tensors)
        except Exception as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise UnsupportedError(f"PyTorch cannot run it: {reason}") from error
        arrays = [_array(torch.as_tensor(x)) for x in tree_leaves(made) if x is not None]
        names = names or [f"output_{n}" for n in range(len(arrays))]
        return dict(zip(names, arrays, strict=True))
