"""The imports that TVM programs start with, each in a process that has imported nothing else."""

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "from tvm import relay, te, tir, topi, nd, IRModule, TVMError",
        "import tvm.relay; tvm.relay.frontend.from_onnx, tvm.transform.PassContext",
        "from tvm.contrib import graph_executor; graph_executor.GraphModule",
        "import tvm.contrib.graph_executor as runtime; runtime.GraphModule",
        "from tvm.driver import tvmc; tvmc.load, tvmc.compile, tvmc.run, tvmc.TVMCException",
        "from tvm.driver.tvmc.model import TVMCModel, TVMCPackage, TVMCResult",
        "from tvm.runtime import load_module, ndarray, NDArray, Module, Device",
        "import tvm; tvm.runtime.load_module, tvm.nd.NDArray, tvm.target.Target, tvm.gpu",
    ],
)
def test_import(run_python, line):
    run_python(line)
