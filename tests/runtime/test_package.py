"""Saving and loading compiled models."""

import ctypes
import hashlib
import io
import json
import os
import platform
import shutil
import tarfile
from pathlib import Path

import attrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_models import WEIGHT, difference, expected_layer, instance, layer, output, rows

from tvm.error import PackageError, UnsupportedError
from tvm.runtime import load_module
from tvm.runtime.system import replacing

# Written by `layer(target="llvm -mcpu=x86-64").export_library(...)`. Never write it again: it
# stands for the packages that users have. A new format version gets a new sample beside it.
SAMPLE = Path(__file__).parent / "layer-version-1.tar"


@pytest.fixture
def package(tmp_path):
    layer().export_library(tmp_path / "layer.tar")
    return tmp_path / "layer.tar"


def members(path):
    with tarfile.open(path) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar}


def repack(path, files):
    with tarfile.open(path, "w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def refusal(path):
    with pytest.raises(PackageError) as caught:
        load_module(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


def test_round_trip(package, tmp_path):
    loaded = load_module(package)
    assert (loaded.inputs, loaded.steps) == (layer().inputs, layer().steps)
    assert_array_equal(output(instance(loaded), x=rows(5), w=WEIGHT), expected_layer(rows(5)))
    loaded.export_library(tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == package.read_bytes()


def test_a_model_without_constants(tmp_path):
    difference().export_library(tmp_path / "m.tar")
    module = instance(load_module(tmp_path / "m.tar"))
    assert_array_equal(output(module, a=[3, 2, 1], b=[1, 1, 1]), [2, 1, 0])


def test_checksums_are_in_the_form_of_sha256sum(package):
    files = members(package)
    lines = files.pop("SHA256SUMS").decode().splitlines()
    assert lines == [f"{hashlib.sha256(x).hexdigest()}  {name}" for name, x in files.items()]


def test_running_does_not_import_the_compiler(package, run_python):
    script = """
        import json, sys, tvm
        from tvm.contrib import graph_executor
        m = graph_executor.GraphModule(tvm.runtime.load_module(sys.argv[1])["default"](tvm.cpu()))
        m.run(x=[[1] * 32])
        layers = {name.split(".")[1] for name in sys.modules if name.startswith("tvm.")}
        assert layers == {"_lazy", "contrib", "error", "runtime"} and "onnx" not in sys.modules
        assert "ml_dtypes" not in sys.modules
        print(m.get_output(0).numpy().tolist())
    """
    assert_array_equal(json.loads(run_python(script, package)), expected_layer(np.ones((1, 32))))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is x86-64 code")
def test_version_1_runs_beside_a_new_build():
    for lib in (load_module(SAMPLE), layer()) * 2:
        assert_array_equal(output(instance(lib), x=rows(999)), expected_layer(rows(999)))


def test_truncated_anywhere(package):
    data = package.read_bytes()
    end = len(data.rstrip(b"\0"))
    for size in (*range(0, end, 512), 100, end - 1):
        package.write_bytes(data[:size])
        assert "cut short" in refusal(package)


@pytest.mark.parametrize("name", ["manifest.json", "support.o", "0.o", "constants.bin"])
def test_one_changed_bit(package, name):
    files = members(package)
    data = bytearray(files[name])
    data[data.find(b"32") if name == "manifest.json" else len(data) // 2] ^= 1
    repack(package, files | {name: data})
    assert f"damaged: {name} does not match" in refusal(package)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b"hello"}, "not a tvm-relay package"),
        ({"manifest.json": b'{"format": "other"}'}, "not a tvm-relay package"),
        ({"manifest.json": b"{"}, "damaged"),
        ({"mod.so": b"", "mod.json": b"{}", "mod.params": b""}, "Apache TVM"),
    ],
)
def test_other_archives(package, files, message):
    repack(package, files)
    assert message in refusal(package)


@pytest.mark.parametrize("key", ["version", "abi"])
def test_a_newer_version(package, key):
    manifest = json.loads(members(package)["manifest.json"]) | {key: 99}
    repack(package, {"manifest.json": json.dumps(manifest).encode()})
    assert f"its {key} is 99" in refusal(package)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architecture": "riscv64"}, "built for riscv64"),
        ({"features": ["avx4096"]}, "features that are missing: avx4096"),
    ],
)
def test_another_cpu(package, change, message):
    attrs.evolve(layer(), code=attrs.evolve(layer().code, **change)).export_library(package)
    assert message in refusal(package)


def test_a_pipe_is_refused():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"):
        assert "not from a pipe" in refusal(f"/dev/fd/{reader}")


def test_an_object_file_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"\.tar package"):
        layer().export_library(tmp_path / "m.o")


@pytest.mark.skipif(not shutil.which("cc"), reason="a library needs a linker")
def test_a_shared_library_holds_the_package(tmp_path):
    layer().export_library(path := tmp_path / "odd name.SO")
    assert_array_equal(output(instance(load_module(path)), x=rows(9)), expected_layer(rows(9)))
    assert ctypes.CDLL(str(path)).tvm_main
    (cut := tmp_path / "cut.so").write_bytes(path.read_bytes()[:5000])
    assert "cut short" in refusal(cut)


def test_a_shared_library_without_a_linker(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(PackageError, match="needs no-such-cc"):
        layer().export_library(tmp_path / "m.so")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["missing/m.tar", "layer.tar/m.tar", "."])
def test_a_write_error_names_the_path_given(package, name):
    with pytest.raises(OSError, match="directory") as caught:
        layer().export_library(package.parent / name)
    assert caught.value.filename == str(package.parent / name)


def test_an_interrupted_write_keeps_the_old_file(package):
    def write():
        with replacing(package) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    before = package.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write()
    assert (package.read_bytes(), os.listdir(package.parent)) == (before, [package.name])


def test_a_write_goes_through_a_link(package, tmp_path):
    (tmp_path / "link").symlink_to(package)
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert package.read_bytes() == b"new"
