"""Installed outside the checkout, with no C compiler, both ways of using the project work."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from driver_models import INPUTS, affine, expected, save
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.install
CHECKOUT = Path(__file__).resolve().parents[2]
SCRIPT = """
import sys, numpy as np, onnx, tvm
from tvm import relay
from tvm.contrib import graph_executor

assert tvm.__file__.startswith(sys.prefix)
assert "TVMModel" in open(tvm.runtime.include_dir() + "/tvm_relay.h").read()
mod, params = relay.frontend.from_onnx(onnx.load("m.onnx"), {"x": (2, 4)})
with tvm.transform.PassContext(opt_level=3):
    lib = relay.build(mod, "llvm", params=params)
m = graph_executor.GraphModule(lib["default"](tvm.cpu()))
m.run(**np.load("in.npz"))
np.save("python.npy", m.get_output(0).numpy())
"""


def wheel(folder):
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT]
    subprocess.run(command, check=True)
    return next(folder.glob("tvm_relay-*-py3-none-any.whl"))


def git_url(_):
    """Installs the last commit, not the working tree."""
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_install(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    requirement, programs = source(tmp_path), tmp_path / "env" / "bin"
    venv.create(programs.parent, with_pip=True, symlinks=True)
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("TVM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    save(affine(), "m.onnx")
    np.savez("in.npz", **INPUTS)
    for command in (
        ["pip", "install", "--no-compile", requirement],
        ["python", "-c", SCRIPT],
        ["tvmc", "compile", "m.onnx", "--target", "llvm", "-o", "m.tar"],
        ["tvmc", "run", "m.tar", "-i", "in.npz", "-o", "out.npz", "--print-time"],
    ):
        subprocess.run(command, check=True)
    assert_array_equal(np.load("python.npy"), expected(**INPUTS))
    assert_array_equal(np.load("out.npz")["output_0"], expected(**INPUTS))
