"""The command line, from arguments to files, messages and exit codes."""

import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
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
    for name in ("whole", "lost", "short", "lfs"):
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
    for name in ("lfs.pt2", "models/lfs.data"):
        shutil.copy("lfs.onnx", name)
    Path("future.json").write_text('{"format": "tvm-relay tuning records", "version": 2}')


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
    shutil.copy("half.npz", "half.pt2")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tvmc")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_models()
        write_inputs()
        assert tvmc("compile m.onnx --target llvm -o m.tar") == 0
        assert tvmc("compile dynamic.onnx -o dynamic.tar") == 0
        other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
        assert tvmc(f"compile m.onnx -o foreign.tar --target-llvm-mtriple {other}-linux-gnu") == 0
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
        "--input-shapes x:[2, 4] b: [2 , 3] dynamic.onnx",
        "--input-shapes=x:[2, 4] dynamic.onnx -O 2",
        "m.onnx -f so --executor graph --runtime cpp --pass-config relay.FuseOps.max_depth=1",
        "m.onnx --target-llvm-num-cores 1 --target-host llvm",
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
    ("arguments", "words"),
    [
        ("--print-pass-times", "FuseOps: "),
        ("--print-ir-before FuseOps", "Print IR before: FuseOps"),
        ("--print-ir-after FoldConstant,FuseOps", "Primitive=1"),
    ],
)
def test_the_compiler_explains_itself(arguments, words, capsys):
    assert tvmc(f"compile m.onnx {arguments}") == 0
    assert words in capsys.readouterr().out


def test_mixed_precision_flags_last_for_one_build():
    flags = "--mixed-precision --dump-code relay --mixed-precision-calculation-type bfloat16"
    for more, total in (("--mixed-precision-acc-type float32", "float32"), ("", "bfloat16")):
        assert tvmc(f"compile m.onnx {flags} {more}") == 0
        assert f'out_dtype="{total}"' in Path("module.tar.relay").read_text()


@pytest.mark.parametrize(
    ("file", "code", "words"),
    [
        ("dynamic.onnx", 0, "x float32[n, 4] b float32[n, 3] Outputs: y float32[n, 3]"),
        ("m.onnx", 0, "Operators: MatMul 1 Add 1 Unsupported: nothing"),
        ("unknown-op.onnx", 3, "Unsupported: unsupported ONNX operators at opset 17: Frobnicate"),
        ("dynamic.tar", 0, "x float32[?, 4] b float32[?, 3] Outputs: output_0 float32[?, 3]"),
    ],
)
def test_inspect(file, code, words, capsys):
    assert tvmc(f"inspect {file}") == code
    assert words in " ".join(capsys.readouterr().out.split())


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
    "compile m.onnx -o ./m.onnx": "./m.onnx: is an input too",
    "compile m.onnx -o m.so --cross-compiler-options '\"'": " ... No closing quotation",
    "compile m.onnx -o m.dll": "m.dll: ... a .tar package or a .so library",
    "compile lfs.pt2": "lfs.pt2: a Git LFS pointer",
    "compile half.pt2": "half.pt2: an archive that is cut short",
    "compile models/lfs.onnx": "models/lfs.data: a Git LFS pointer",
    "compile m.onnx --executor aot": 'cannot use the executor "aot"; the choices are: graph',
    "compile m.onnx -f mlf": 'cannot write the format "mlf"',
    "compile m.onnx --pass-config nope=1": 'no option "nope"',
    "compile m.onnx --pass-config nope": "a pass option is written name=value",
    "compile m.onnx --print-ir-after Nope": 'cannot print at the pass "Nope"',
    "compile m.onnx --target-llvm-mcpu z80": "unknown ... -mcpu=z80",
    "compile m.onnx --target-cuda-arch sm_90": 'there are options for "cuda"',
    "compile m.onnx --mixed-precision --mixed-precision-ops x": 'there is no operator "x"',
    "compile m.onnx -o m.so --cross-compiler absent-gcc": " ... absent-gcc",
    "compile m.onnx --tuning-records absent.json": "absent.json: No such file",
    "compile m.onnx --tuning-records page.onnx": "page.onnx: not tvm-relay tuning records",
    "compile m.onnx --tuning-records future.json": "future.json: its version is 2",
    "tune m.onnx -o m.tar": "m.tar: not tvm-relay tuning records",
    "tune m.onnx -o r.json --tasks 7": 'no task "7"',
    "tune dynamic.onnx -o r.json": 'dynamic.onnx: input "x" ... pass it with --inputs',
    "check m.onnx -i unnamed.npz": 'unnamed.npz: unknown input "arr_0"',
    "check m.onnx -i narrow.npz": 'narrow.npz: input "x": expected',
    "inspect half.onnx": "half.onnx: not an ONNX model",
    "inspect half.tar": "half.tar: ... cut short",
    "run lfs.onnx": "lfs.onnx: a Git LFS pointer",
    "run foreign.tar": "foreign.tar: the model was built for ... and this machine is",
    "run m.tar -i lfs.onnx": "lfs.onnx: a Git LFS pointer",
    "run m.tar --report absent/p.html": "absent/p.html: the folder absent does not exist",
    "run m.tar -o m.tar": "m.tar: is an input too",
    "run m.tar -i in.npz --report in.npz": "in.npz: is an input too",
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
    "tune m.onnx": "the following arguments are required: -o/--output",
    "tune m.onnx -o r.json --time-budget nan": "argument --time-budget: expected a number",
    "tune m.onnx -o r.json --tuner xgb": "--tuner is not supported: there is one tuner",
    "tune m.onnx -o r.json --timeout=3": "--timeout is not supported: ... --time-budget",
    "run --rpc-tracker localhost m.tar": "--rpc-tracker is not supported: there is no RPC",
    "compile m.onnx --workspace-pools a": "--workspace-pools is not supported",
    "compile m.onnx --target-opencl-max_num_threads 1": "--target-opencl-max_num_threads is not",
    "run m.tar --target-llvm-mcpu generic": "unrecognized arguments: --target-llvm-mcpu",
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


@pytest.mark.parametrize(
    ("line", "package"), [("check m.onnx", "onnxruntime"), ("compile m.pt2", "torch")]
)
def test_a_missing_package_is_named(line, package, monkeypatch, capsys):
    with zipfile.ZipFile("m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
    monkeypatch.setitem(sys.modules, package, None)
    assert tvmc(line) == 5
    assert f'"{package}" is not installed' in capsys.readouterr().err


def test_verbose_adds_the_traceback(capsys):
    assert tvmc("-v run absent.tar") == 4
    assert "Traceback" in capsys.readouterr().err


def test_ctrl_c_while_writing_keeps_the_old_package(monkeypatch, capsys):
    before = sorted(os.listdir()), Path("m.tar").read_bytes()
    monkeypatch.setattr(tarfile.TarFile, "addfile", lambda *_: signal.raise_signal(signal.SIGINT))
    assert tvmc("compile dynamic.onnx -o m.tar") == 130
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
    "line",
    [
        "--help",
        "run m.tar -i in.npz -o out.npz --print-time --profile --report p.html",
        "inspect m.tar",
    ],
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
