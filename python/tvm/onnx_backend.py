"""onnx's standard backend interface. This module can be passed wherever a backend is expected."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tvm import relay
from tvm.error import InputError, UnsupportedError
from tvm.runtime.container import ADT
from tvm.runtime.devices import cpu
from tvm.runtime.vm import VirtualMachine


def _as_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_numpy, value))
    return None if value is None else value.numpy()


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, model: onnx.ModelProto | str | os.PathLike[str], **options: Any) -> None:
        mod, params = relay.frontend.from_onnx(model, **options)
        self._machine = VirtualMachine(relay.build(mod, "llvm", params=params), cpu())
        if not isinstance(model, onnx.ModelProto):
            model = onnx.load(model, format="protobuf", load_external_data=False)
        self._inputs = [info.name for info in self._machine.executable.inputs]
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.graph.output])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs come by name or in order. The result can be indexed in both ways too.

        A sequence is a list. An empty optional is None, or an input that is left out.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                raise InputError(f"the model has {len(self._inputs)} inputs, not {len(values)}")
            inputs = dict(zip(self._inputs, values, strict=True))
        result = self._machine.call("main", **inputs)
        return self._outputs(*map(_as_numpy, result if isinstance(result, ADT) else [result]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | str | os.PathLike[str], device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        """Compile a model. Keywords are those of `from_onnx`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device} is not supported")
        for tolerance in ("rtol", "atol"):  # onnx's test runner passes its own settings along.
            kwargs.pop(tolerance, None)
        return BackendRep(model, **kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on tensors, at `opset_version` or else at the newest opset."""
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InputError(f"the node has {len(names)} inputs, not {len(inputs)}")
        feed = dict(zip(names, map(np.asarray, inputs), strict=True))
        infos = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        versions = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, infos, results),
            opset_imports=[onnx.helper.make_opsetid(*each) for each in versions.items()],
        )
        return cls.run_model(model, feed, device)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
