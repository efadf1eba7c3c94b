"""The command line, from arguments to files, messages and exit codes."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from driver_models import INPUTS, affine, expected, save
from numpy.testing import assert_array_equal

import tvm
from tvm.driver.tvmc.main import main


def tvmc(line):
    try:
        return main(shlex.split(line))
    except SystemExit as stop:
        return stop.code


def result(path="out.npz"):
    with np.load(path) as arrays:
        assert list(arrays) == ["output_0"]
        return arrays["output_0"]


def write_models():
    save(affine(), "m.onnx")
    save(affine("n"), "dynamic.onnx")
    save(affine(last="Frobnicate"), "unknown-op.onnx")
    os.mkdir("models")
    for name in ("whole", "lost", "short"):
        options = {"location": f"{name}.data", "size_threshold": 0}
        save(affine(), f"models/{name}.onnx", save_as_external_data=True, **options)
    os.remove("models/lost.data")
    os.truncate("models/short.data", 8)
    without_opset = affine()
    without_opset.ClearField("opset_import")
    save(without_opset, "no-tail.onnx")
    Path("half.onnx").write_bytes(Path("m.onnx").read_bytes()[:100])
    Path("empty.onnx").touch()
    Path("page.onnx").write_text("<!DOCTYPE html><title>404</title>")
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\nsize 90387606\n")


def write_inputs():
    np.savez("in.npz", **INPUTS)
    np.savez("only-x.npz", x=INPUTS["x"])
    np.savez("unnamed.npz", INPUTS["x"])
    np.savez("narrow.npz", **INPUTS | {"x": np.zeros((2, 3), "float32")})
    np.savez("uneven.npz", **INPUTS | {"x": np.zeros((5, 4), "float32")})
    np.savez("text.npz", **INPUTS | {"x": np.full((2, 4), "a")})
    np.savez("pickle.npz", x=np.array([{}]))
    np.savez("nothing.npz")
    np.save("x.npy", INPUTS["x"])
    Path("half.npz").write_bytes(Path("in.npz").read_bytes()[:200])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tvmc")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_models()
        write_inputs()
        assert tvmc("compile m.onnx --target llvm -o m.tar") == 0
        assert tvmc("compile dynamic.onnx -o dynamic.tar") == 0
        Path("half.tar").write_bytes(Path("m.tar").read_bytes()[:5000])
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.mark.parametrize(
    "arguments",
    [
        "m.onnx",
        "m.onnx -O 0",
        "m.onnx --disabled-pass AlterOpLayout,FoldScaleAxis --module-name other",
        "--target 'llvm -mcpu=generic' --model-format onnx m.onnx",
        "models/whole.onnx",
        "dynamic.onnx",
        "--input-shapes 'x:[2, 4] b:[?,3]' dynamic.onnx",
        "dynamic.onnx --input-shapes x:[2,4] --input-shapes b:[2,3]",
    ],
)
def test_compile_then_run(arguments, capsys):
    assert tvmc(f"compile {arguments}") == 0
    assert tvmc("run module.tar -i in.npz -o out.npz") == 0
    assert_array_equal(result(), expected(**INPUTS), strict=True)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["M.ONNX", "my model (1).onnx", "modèle.v2", "blob", "m.json"])
def test_odd_names(name):
    names = ("in/put:0", "file name")
    save(affine("n", names), name)
    np.savez("in.npz", **dict(zip(names, INPUTS.values(), strict=True)))
    assert tvmc(f"compile '{name}' -o '{name} pkg' --input-shapes 'in/put:0:[2,4]'") == 0
    assert tvmc(f"run '{name} pkg' -i in.npz --output '{name} out'") == 0
    assert_array_equal(result(f"{name} out"), expected(**INPUTS))


def test_dump_code_and_module_name():
    assert tvmc("compile m.onnx -o d.tar --dump-code relay,tir,ll,asm --module-name net") == 0
    for kind, word in {"relay": "@main", "tir": "tvmgen", "ll": "define", "asm": "ret"}.items():
        assert word in Path(f"d.tar.{kind}").read_text()
    assert tvm.runtime.load_module("d.tar").name == "net"


@pytest.mark.parametrize(
    ("arguments", "x", "b"),
    [
        ("--fill-mode ones", np.ones((2, 4)), 1),
        ("--fill-mode zeros", np.zeros((2, 4)), 0),
        ("--fill-mode ones -i only-x.npz", INPUTS["x"], 1),
    ],
)
def test_fill(arguments, x, b):
    assert tvmc(f"run m.tar -o out.npz {arguments}") == 0
    assert_array_equal(result(), expected(x, b))


def test_inputs_are_random_by_default():
    assert tvmc("run m.tar -o out.npz") == 0
    assert len(np.unique(result())) > 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--print-time --repeat 2 --number 3 --end-to-end", "mean (ms)"),
        ("--profile", "GFLOP/s"),
        ("--print-top 2", "index value 2 33 1 22"),
    ],
)
def test_reports(arguments, words, capsys):
    assert tvmc(f"run m.tar -i in.npz {arguments}") == 0
    assert words in " ".join(capsys.readouterr().out.split())


ERRORS = {
    "compile absent.onnx": "absent.onnx: No such file",
    "compile models": "models: Is a directory",
    "compile empty.onnx": "empty.onnx: the file is empty",
    "compile half.onnx": "half.onnx: not an ONNX model",
    "compile no-tail.onnx": "no-tail.onnx: not an ONNX model",
    "compile page.onnx": "page.onnx: not an ONNX model",
    "compile in.npz": "in.npz: not an ONNX model",
    "compile lfs.onnx": "lfs.onnx: a Git LFS pointer",
    "compile models/lost.onnx": "models/lost.onnx: its external data ... lost.data",
    "compile models/short.onnx": "models/short.onnx: ",
    "compile unknown-op.onnx": "unknown-op.onnx: unsupported ... Frobnicate",
    "compile m.tflite": 'm.tflite: the model format "tflite" is not supported',
    "compile m.onnx --input-shapes y:[1]": 'm.onnx: unknown input "y"',
    "compile m.onnx --input-shapes x:[2]": 'm.onnx: input "x": expected 2 axes, got',
    "compile m.onnx --input-shapes x:[2,5]": 'm.onnx: node "project" ... : expected ... , got',
    "compile m.onnx --target opencl": 'the target "opencl" is not supported',
    "compile m.onnx --dump-code c": 'cannot dump the code as "c"',
    "compile m.onnx --disabled-pass Nope": 'cannot disable the pass "Nope"',
    "compile m.onnx --disabled-pass FuseOps": 'cannot disable the pass "FuseOps"',
    "compile m.onnx -o absent/m.tar": "absent/m.tar: the folder absent does not exist",
    "compile m.onnx -o absent/": "absent/: the folder absent does not exist",
    "compile m.onnx -o models": "models: is a folder",
    "compile m.onnx -o ''": "the name of the output file is empty",
    "compile m.onnx -o m.dll": "m.dll: ... a .tar package or a .so library",
    "run absent.tar": "absent.tar: No such file",
    "run half.tar": "half.tar: ... cut short",
    "run m.onnx": "m.onnx: not a tvm-relay package",
    "run m.tar --device cuda": 'a model built for "llvm" cannot run on cuda(0)',
    "run m.tar -o absent/out.npz": "absent/out.npz: the folder absent does not exist",
    "run m.tar -i absent.npz": "absent.npz: No such file",
    "run m.tar -i x.npy": "x.npy: not a whole .npz file",
    "run m.tar -i half.npz": "half.npz: not a whole .npz file",
    "run m.tar -i pickle.npz": 'pickle.npz: "x.npy" cannot be read',
    "run m.tar -i unnamed.npz": 'unnamed.npz: unknown input "arr_0"; the inputs are: "x", "b"',
    "run m.tar -i only-x.npz -o out.npz": 'only-x.npz: no value for input "b"',
    "run m.tar -i nothing.npz": 'nothing.npz: no value for input "x" ... "b"',
    "run m.tar -i narrow.npz": 'narrow.npz: input "x": expected float32[2, 4], got float32[2, 3]',
    "run m.tar -i text.npz": 'text.npz: input "x": expected float32, got',
    "run dynamic.tar -i uneven.npz -o out.npz": 'uneven.npz: node "shift" ... : expected',
    "run dynamic.tar": 'dynamic.tar: input "x" is float32[?, 4], and a dynamic shape cannot be',
}
USAGE_ERRORS = {
    "compile": "the following arguments are required: FILE",
    "compile m.onnx -O 4": "argument -O/--opt-level",
    "compile m.onnx --input-shapes 1,3": "argument --input-shapes: expected shapes like",
    "run m.tar --repeat 0": "argument --repeat: expected a whole number above 0",
    "tune m.onnx": "argument ... invalid choice: 'tune'",
}


@pytest.mark.parametrize("line", [*ERRORS, *USAGE_ERRORS])
def test_an_error_is_one_line_and_writes_nothing(line, capfd):
    before = sorted(os.listdir())
    assert tvmc(line) == (4 if line in ERRORS else 2)
    out, error = capfd.readouterr()
    start, *later = (ERRORS | USAGE_ERRORS)[line].split(" ... ")
    assert error.startswith(f"Error: {start}")
    assert all(words in error for words in later), error
    assert (out, error.count("\n"), sorted(os.listdir())) == ("", 1, before)


def test_verbose_adds_the_traceback(capsys):
    assert tvmc("-v run absent.tar") == 4
    assert "Traceback" in capsys.readouterr().err


def test_ctrl_c_while_writing_keeps_the_old_package(monkeypatch, capsys):
    before = sorted(os.listdir()), Path("m.tar").read_bytes()
    monkeypatch.setattr(tarfile.TarFile, "addfile", lambda *_: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert tvmc("compile dynamic.onnx -o m.tar") == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    assert capsys.readouterr().err == "Error: interrupted\n"
    assert (sorted(os.listdir()), Path("m.tar").read_bytes()) == before


@pytest.mark.parametrize(
    ("arguments", "code", "out"), [(["--version"], 0, f"{tvm.__version__}\n"), ([], 1, "")]
)
def test_as_a_module(arguments, code, out):
    command = [sys.executable, "-m", "tvm.driver.tvmc", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, out)


@pytest.mark.parametrize(
    "line", ["--help", "run m.tar -i in.npz -o out.npz --print-time --profile"]
)
def test_the_compiler_is_not_imported(run_python, line):
    script = """
        import sys
        from tvm.driver.tvmc.main import main
        try:
            sys.exit(main())
        finally:
            layers = {name.split(".")[1] for name in sys.modules if name.startswith("tvm.")}
            assert layers <= {"_lazy", "driver", "error", "runtime"} and "onnx" not in sys.modules
    """
    run_python(script, *line.split())
