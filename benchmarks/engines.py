"""The runtimes that are compared. Each turns a file into a function from arrays to arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from workloads import Feeds

Model = Callable[[Feeds], list[np.ndarray]]


def build_module(path: Path, feeds: Feeds):
    import onnx

    import tvm
    from tvm import relay
    from tvm.contrib import graph_executor

    shapes = {name: value.shape for name, value in feeds.items()}
    mod, params = relay.frontend.from_onnx(onnx.load(path), shapes)
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, "llvm", params=params)
    return graph_executor.GraphModule(lib["default"](tvm.cpu()))


def load_tvm(path: Path, feeds: Feeds, threads: int) -> Model:
    module = build_module(path, feeds)
    outputs = range(module.get_num_outputs())

    def run(inputs: Feeds) -> list[np.ndarray]:
        module.run(**inputs)
        return [module.get_output(index).numpy() for index in outputs]

    return run


def load_onnxruntime(path: Path, feeds: Feeds, threads: int) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def load_openvino(path: Path, feeds: Feeds, threads: int) -> Model:
    sys.modules["openvino_telemetry"] = None  # Importing it would report usage over the network.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs).values())


OURS, REFERENCE = "tvm-relay", "ONNX Runtime"
ENGINES = {OURS: load_tvm, REFERENCE: load_onnxruntime, "OpenVINO": load_openvino}
