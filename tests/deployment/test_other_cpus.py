"""Libraries for AArch64 and for several x86 levels, on CPUs that QEMU emulates."""

import pickle
import platform
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from deployed_models import (
    MODELS,
    arguments,
    assert_close,
    assert_runs_from_c,
    built,
    expected,
    printed,
    run,
)

import tvm
from tvm import relay
from tvm.error import PackageError, UnsupportedError
from tvm.runtime import c_interface, load_module, native
from tvm.target import Target
from tvm.target.target import INSTRUCTION_SETS

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from x86-64")
ARM = "llvm -mtriple=aarch64-linux-gnu -num-cores=4"
SEVERAL = "llvm -mcpu=x86-64-v4,x86-64-v2,x86-64-v3"


@pytest.mark.parametrize("name", MODELS)
def test_arm(name, arm_example, tmp_path):
    built(name, ARM).export_library(library := tmp_path / "m.so")
    for threads in (1, 4):
        assert assert_runs_from_c(arm_example, library, name, threads) == ARM


def test_three_bytes_narrowed_from_64_bits(arm_example, tmp_path):
    x = relay.var("x", shape=(relay.Any(), 3), dtype="int64")
    y = relay.clip(x + relay.const([1, 2, 3], "int64"), 0, 255).astype("uint8")
    relay.build(relay.Function([x], y), ARM).export_library(library := tmp_path / "m.so")
    given = np.arange(-100, 350, 30).reshape(5, 3)
    printed([*arm_example, *arguments(library, [given])], tmp_path)
    result = np.fromfile(tmp_path / "output0.bin", "uint8").reshape(5, 3)
    assert result.tolist() == np.clip(given + np.arange(1, 4), 0, 255).tolist()


def test_an_arm_library_is_refused_here(tmp_path):
    built("loop", ARM).export_library(library := tmp_path / "m.so", cc="aarch64-linux-gnu-gcc")
    with pytest.raises(PackageError, match=r"m\.so: .* built for aarch64, and this machine is x86"):
        load_module(library)
    travelled = pickle.loads(pickle.dumps(built("loop", ARM)))
    with pytest.raises(PackageError, match="built for aarch64"):
        travelled["loop"](tvm.cpu())


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    for name in ("m.so", "m.tar"):
        built("resnet", SEVERAL).export_library(folder / name)
    return folder


@pytest.mark.parametrize(("cpu", "level"), [("Nehalem", "v2"), ("Haswell", "v3")])
def test_c_picks_a_level(cpu, level, several, example):
    emulated = ["qemu-x86_64", "-cpu", cpu, *example]
    assert assert_runs_from_c(emulated, several / "m.so", "resnet") == f"llvm -mcpu=x86-64-{level}"


def test_c_and_python_pick_alike(several, example):
    target = assert_runs_from_c(example, several / "m.so", "resnet")
    assert target == load_module(several / "m.so").target == built("resnet", SEVERAL).target


def test_c_refuses_an_older_cpu(several, example):
    done = run(["qemu-x86_64", "-cpu", "core2duo", *example, "./m.so"], several)
    line = "./m.so: the model needs CPU features that are missing: popcnt, sse4.1, sse4.2"
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, line)


def test_c_can_ask_for_every_feature():
    source = (Path(c_interface.__file__).parent / "c" / "system.c").read_text()
    wanted = {feature for each in INSTRUCTION_SETS for feature in each.features}
    assert wanted <= set(re.findall(r'"([\w.]+)"', source))


@pytest.mark.parametrize("level", ["v2", "v3", "v4"])
@pytest.mark.parametrize("form", ["m.tar", "m.so", "pickle"])
def test_python_picks_a_level(form, level, several, monkeypatch):
    features = frozenset(Target(target := f"llvm -mcpu=x86-64-{level}").features)
    if not features <= native.host_features():
        pytest.skip(f"this CPU is older than {level}")
    saved = pickle.dumps(load_module(several / "m.tar"))
    monkeypatch.setattr(native, "host_features", lambda: features)
    lib = pickle.loads(saved) if form == "pickle" else load_module(several / form)
    (inputs,) = MODELS["resnet"][2]
    assert lib.target == target
    assert_close(lib["resnet"](tvm.cpu()).call(*inputs)[0], expected("resnet", inputs)[0])


def test_a_loaded_package_keeps_every_level(several, tmp_path):
    load_module(several / "m.so").export_library(tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == (several / "m.tar").read_bytes()


def test_levels_share_equal_weights(tmp_path):
    built("loop", "llvm -mcpu=x86-64,nehalem,westmere").export_library(tmp_path / "m.tar")
    with tarfile.open(tmp_path / "m.tar") as tar:
        kept = [name for name in tar.getnames() if name.endswith((".bin", ".json"))]
    assert kept == ["manifest.json", "constants.bin", "level1.manifest.json"]


def test_the_committed_sample():
    """Written by `built("loop", "llvm -mcpu=x86-64,x86-64-v3")`. Never write it again."""
    lib = load_module(Path(__file__).with_name("levels-version-3.tar"))
    inputs = MODELS["loop"][2][1]
    assert len(lib.levels) == 2
    assert_close(lib["loop"](tvm.cpu()).call(*inputs)[0], expected("loop", inputs)[0])


@pytest.mark.parametrize(("cpus", "message"), [("haswell,", "empty name"), ("skx,z80", "=z80")])
def test_a_bad_list_of_levels(cpus, message):
    with pytest.raises(UnsupportedError, match=message):
        Target(f"llvm -mcpu={cpus}")
