"""Compiled models on their way to another process."""

import copy
import pickle

import numpy as np
import pytest
from deployed_models import MODELS, assert_close, built, expected

import tvm
from tvm import te
from tvm.runtime import vm

INPUTS = MODELS["loop"][2][1]


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda lib: lib, "it['loop'](tvm.cpu()).call(*inputs)[0]"),
        (lambda lib: lib["loop"](tvm.cpu()), "it.call(*inputs)[0]"),
        (vm.Executable, "tvm.runtime.vm.VirtualMachine(it, tvm.cpu()).run(*inputs)[0].numpy()"),
        (lambda lib: vm.VirtualMachine(lib, tvm.cpu()), "it.run(*inputs)[0].numpy()"),
    ],
    ids=["Executable", "GraphModule", "vm.Executable", "VirtualMachine"],
)
def test_a_model_runs_in_another_process(make, use, run_python, tmp_path):
    (tmp_path / "sent").write_bytes(pickle.dumps((make(built("loop")), INPUTS)))
    script = f"""
        import numpy, pickle, sys, tvm
        it, inputs = pickle.loads(open(sys.argv[1], "rb").read())
        numpy.save(sys.argv[2], {use})
        assert "tvm.relay" not in sys.modules
    """
    run_python(script, tmp_path / "sent", tmp_path / "result.npy")
    assert_close(np.load(tmp_path / "result.npy"), expected("loop", INPUTS)[0])


def test_functions_that_have_run():
    a = te.placeholder((4,))
    b = te.compute((4,), lambda i: -a[i])
    module = tvm.build(te.create_schedule(b.op), [a, b])
    x, y = tvm.nd.array(np.float32([1, 2, 3, 4])), tvm.nd.empty((4,))
    module(x, y)
    pickle.loads(pickle.dumps(module))(y, z := tvm.nd.empty((4,)))
    assert z.numpy().tolist() == [1, 2, 3, 4]


def test_a_copy_keeps_the_sources():
    assert copy.deepcopy(built("loop")).get_source("relay") == built("loop").get_source("relay")
