"""The runtimes that are compared. Each turns a file into a function from arrays to arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models import Feeds

if TYPE_CHECKING:  # A runtime's process imports only that runtime.
    import onnx

    from tvm.runtime.graph_module import GraphModule

Model = Callable[[Feeds], list[np.ndarray]]
Shapes = dict[str, tuple[int, ...]]


def shapes_of(feeds: Feeds, is_symbolic: bool = False) -> Shapes:
    return {} if is_symbolic else {name: value.shape for name, value in feeds.items()}


def build_module(model: Path | onnx.ModelProto, shapes: Shapes) -> GraphModule:
    import tvm
    from tvm import relay
    from tvm.contrib import graph_executor

    mod, params = relay.frontend.from_onnx(model, shapes)
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm", params=params)
    return graph_executor.GraphModule(lib["default"](tvm.cpu()))


def load_tvm(path: Path, shapes: Shapes, threads: int) -> Model:
    module = build_module(path, shapes)
    outputs = range(module.get_num_outputs())

    def run(inputs: Feeds) -> list[np.ndarray]:
        module.run(**inputs)
        return [module.get_output(index).numpy() for index in outputs]

    return run


def load_onnxruntime(path: Path, shapes: Shapes, threads: int) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def load_openvino(path: Path, shapes: Shapes, threads: int) -> Model:
    sys.modules["openvino_telemetry"] = None  # Importing it would report usage over the network.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shapes:
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs).values())


OURS, OURS_FIXED, REFERENCE = "tvm-relay", "tvm-relay, fixed shapes", "ONNX Runtime"
PEERS = {REFERENCE: load_onnxruntime, "OpenVINO": load_openvino}
ENGINES = {OURS: load_tvm, OURS_FIXED: load_tvm, **PEERS}
