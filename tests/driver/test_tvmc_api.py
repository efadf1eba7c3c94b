"""`tvmc.load`, `compile` and `run`."""

import gc
import os
import sys

import numpy as np
import pytest
from driver_models import INPUTS, affine, expected, save
from numpy.testing import assert_array_equal

from tvm import IRModule, build, relay, te
from tvm.driver import tvmc
from tvm.driver.tvmc.progress import Progress
from tvm.error import ShapeError
from tvm.runtime.dtype import dtype_name


@pytest.fixture
def model(tmp_path):
    save(affine("n"), tmp_path / "m.onnx")
    return tvmc.load(tmp_path / "m.onnx", shape_dict={"x": [2, 4], "b": [2, 3]})


def test_load_compile_run(model, tmp_path, capsys):
    model.summary()
    assert "def @main" in capsys.readouterr().out
    tvmc.compile(model, target="llvm", package_path=tmp_path / "m.tar", dump_code=["relay"])
    assert (tmp_path / "m.tar.relay").exists()
    package = tvmc.TVMCPackage(package_path=tmp_path / "m.tar")
    result = tvmc.run(package, device="cpu", inputs=INPUTS, benchmark=True, repeat=2)
    assert_array_equal(result.get_output("output_0"), expected(**INPUTS))
    assert len(result.times.results) == 2
    assert str(result) == f"output_0: float32[2, 3]\n{result.format_times()}"
    result.save(tmp_path / "out.npz")
    assert_array_equal(np.load(tmp_path / "out.npz")["output_0"], expected(**INPUTS))


def test_a_package_with_no_path_is_temporary(model):
    package = tvmc.compile(model)
    path = package.package_path
    assert tvmc.run(package).outputs["output_0"].shape == (2, 3)
    del package
    gc.collect()
    assert not os.path.exists(os.path.dirname(path))


def test_a_model_made_in_relay_with_two_outputs():
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    mod = IRModule.from_expr(relay.Function([x, w], relay.Tuple([x + w, x * w])))
    package = tvmc.compile(tvmc.TVMCModel(mod, {"w": np.float32([2, 3])}))
    result = tvmc.run(package, fill_mode="ones")
    assert {name: x.tolist() for name, x in result.outputs.items()} == {
        "output_0": [3, 4],
        "output_1": [2, 3],
    }


@pytest.mark.parametrize(
    ("dtype", "wide"), [("bfloat16", "float32"), ("float8_e5m2", "float32"), ("int4", "int8")]
)
def test_narrow_outputs_are_saved_as_numbers(dtype, wide, tmp_path):
    tvmc.TVMCResult({"output_0": np.array([1, -2], dtype_name(dtype))}).save(tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as arrays:
        assert_array_equal(arrays["output_0"], np.array([1, -2], wide), strict=True)


@pytest.mark.parametrize("function", ["compile", "tune", "run"])
def test_a_path_in_place_of_an_object(function):
    with pytest.raises(TypeError, match=r"expected the result of tvmc.*got str"):
        getattr(tvmc, function)("m.onnx")


def test_a_package_of_functions_is_not_a_model(tmp_path):
    y = te.compute((3,), lambda i: i)
    build(te.create_schedule(y.op), [y], "llvm").export_library(tmp_path / "f.tar")
    with pytest.raises(tvmc.TVMCException, match="not a model"):
        tvmc.inspect(tmp_path / "f.tar")


def test_keywords_that_do_not_apply_are_refused_by_name(model):
    package = tvmc.compile(model, dump_offloads="")
    assert tvmc.run(package, "cpu", hostname=None, port=9090).outputs
    with pytest.raises(tvmc.TVMCException, match="rpc_key is not supported"):
        tvmc.run(package, "cpu", rpc_key="board")
    with pytest.raises(tvmc.TVMCException, match="enable_autoscheduler is not supported"):
        tvmc.tune(model, "llvm", enable_autoscheduler=True)
    with pytest.raises(TypeError, match="opt_levle"):
        tvmc.compile(model, opt_levle=2)


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    reader, writer = os.openpty()
    with open(reader, "rb", 0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        monkeypatch.setenv("TERM", "xterm")
        with Progress("Compiling") as progress:
            progress.detail, shown = "FuseOps", b""
            while b"Compiling: FuseOps" not in shown:
                shown += screen.read(100)
        print("$", end="", file=terminal, flush=True)
        while not shown.endswith(b"$"):
            shown += screen.read(100)
    assert shown.endswith(b"\r\x1b[K$")


def test_errors_keep_their_cause(model):
    with pytest.raises(tvmc.TVMCException, match='input "x": expected') as caught:
        tvmc.run(tvmc.compile(model), inputs=INPUTS | {"x": np.zeros(3)})
    assert isinstance(caught.value.__cause__, ShapeError)


@pytest.mark.parametrize(
    ("output", "top"),
    [([[1, 9, 5], [99, 0, 0]], [1, 2]), ([np.nan, 1, 2], [2, 1]), ([[[3], [4]]], [1, 0]), (7, [0])],
)
def test_top_values(output, top):
    table = tvmc.TVMCResult({"output_0": np.array(output)}).format_top(2)
    assert [int(line.split()[0]) for line in table.splitlines()[1:]] == top
