"""`tvmc check`, on a compiler that is right and on one with a planted fault."""

import numpy as np
import pytest
from driver_models import chain, normal, residual, save

import tvm
from tvm.driver import tvmc
from tvm.driver.tvmc.comparison import compare
from tvm.driver.tvmc.main import main
from tvm.relay.backend import kernels


def plant_fault(monkeypatch):
    """Any kernel with a tanh in it gives too much."""
    lower = kernels._tensor_expression

    def wrong(function, inputs):
        result = lower(function, inputs)
        is_hit = any(call.name == "tanh" for call in kernels.operators(function))
        return kernels.compute(result.shape, lambda *i: result[i] * 1.5) if is_hit else result

    monkeypatch.setattr(kernels, "_tensor_expression", wrong)


@pytest.mark.parametrize("shape", [(1, 16, 12, 12), ("n", 16, 12, 12)])
def test_onnx(shape, tmp_path, monkeypatch, capsys):
    save(residual(shape), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=normal(1, 16, 12, 12))
    command = ["check", str(tmp_path / "m.onnx"), "-i", str(tmp_path / "in.npz")]
    assert main(command) == 0
    assert "agrees with ONNX Runtime" in capsys.readouterr().out
    plant_fault(monkeypatch)
    assert main(command) == 3
    assert 'The first node that differs is "bend" (Tanh)' in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore")
def test_pytorch(tmp_path, monkeypatch):
    import torch
    from torch import nn
    from torch.jit._trace import trace

    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(True), nn.Tanh(), nn.Linear(8, 2)).eval()
    example = (torch.ones(3, 4),)
    torch.export.save(torch.export.export(model, example), tmp_path / "m.pt2")
    trace(model, example).save(tmp_path / "m.pt")
    assert tvmc.check(tmp_path / "m.pt2").agrees
    assert tvmc.check(tmp_path / "m.pt", shape_dict={"x": [3, 4]}).agrees
    description = tvmc.inspect(tmp_path / "m.pt2")
    assert description.operators["aten.linear.default"] == 2
    assert description.outputs == {"output_0": "float32[3, 2]"}
    plant_fault(monkeypatch)
    assert tvmc.check(tmp_path / "m.pt2").node == '"tanh" (aten.tanh.default in 2)'
    assert "No node can be named" in str(tvmc.check(tmp_path / "m.pt", shape_dict={"x": [3, 4]}))


def test_an_ndarray_in_and_an_output_that_is_listed_twice(tmp_path):
    model = chain((2, 3), {}, [("y", "Relu", ["x"])])
    model.graph.output.append(model.graph.output[0])
    save(model, tmp_path / "m.onnx")
    assert tvmc.check(tmp_path / "m.onnx", inputs={"x": tvm.nd.array(normal(2, 3))}).agrees


@pytest.mark.filterwarnings("ignore")
def test_a_program_that_takes_bfloat16(tmp_path):
    import torch

    example = (torch.ones(3, dtype=torch.bfloat16),)
    torch.export.save(torch.export.export(torch.nn.ReLU(), example), tmp_path / "m.pt2")
    assert tvmc.check(tmp_path / "m.pt2").agrees


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        ([1.00001, np.nan, np.inf], [1, np.nan, np.inf], True),
        ([1.001], [1.0], False),
        (np.float16([1.001]), [1.0], True),
        ([np.nan], [1.0], False),
        ([np.inf], [-np.inf], False),
        ([0.0], [0.0], True),
        ([1.0], [0.0], False),
        ([], [], True),
        ([1.000001e200], [1e200], True),
        ([2e-200], [1e-200], False),
        ([[1.0]], [1.0], False),
        ([100001], [100000], False),
    ],
)
def test_comparison(got, expected, agrees):
    assert compare("y", np.array(got), np.array(expected)).agrees == agrees
