"""Libraries used from C and C++, in processes without Python."""

import re
from pathlib import Path

import numpy as np
import pytest
from deployed_models import MODELS, arguments, assert_runs_from_c, built, printed, run

import tvm
from tvm import relay, te

INCLUDE = "-I", tvm.runtime.include_dir()


@pytest.mark.parametrize("name", MODELS)
def test_the_example(name, example, tmp_path):
    built(name).export_library(library := tmp_path / "m.so")
    assert_runs_from_c(example, library, name)


def functions():
    def rows(name="x"):
        return relay.var(name, shape=(relay.Any(), 32))

    x, total, n, i = rows(), rows("total"), relay.var("n", "int32"), relay.var("i", "int32")
    loop = relay.loops.while_loop(
        lambda i, _: i < n, [i, total], lambda i, total: [i + relay.const(1), total + total]
    )
    mod = tvm.IRModule()
    mod["upend"] = relay.Function([y := rows()], relay.reverse(y, 0))
    mod["pairs"] = relay.Function([y := rows()], relay.reshape(y, (2, 64)))
    mod["main"] = relay.Function([x, n], relay.TupleGetItem(loop(relay.const(0), x), 1))
    prelude = relay.prelude.Prelude(mod)
    items = relay.Var("items", prelude.mod.get_type("List")[0](relay.TensorType((), "int32")))
    mod["head"] = relay.Function([items], prelude.hd(items))
    return mod


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Runs a scenario. The sanitizer fails it for memory that is leaked, or freed twice."""
    folder, source = tmp_path_factory.mktemp("client"), Path(__file__).with_name("client.cc")
    relay.vm.compile(functions(), "llvm -num-cores=3").lib.export_library(folder / "m.so")
    printed(["g++", "-Wall", "-Werror", *INCLUDE, "-c", source], folder)
    for name, options in (("plain", []), ("sanitized", ["-fsanitize=leak"])):
        printed(["g++", "client.o", *options, "-pthread", "-ldl", "-o", name], folder)

    def lines(scenario):
        name = "plain" if scenario == "forking" else "sanitized"  # Its locks do not survive a fork.
        return printed([folder / name, scenario, folder / "m.so"]).splitlines()

    return lines


@pytest.mark.parametrize("scenario", ["sizes", "feedback", "threads", "unloading", "forking"])
def test_a_client(client, scenario):
    assert client(scenario) == ["done"]


def test_errors(client):
    assert client("errors") == [
        "1 create needs a place for the context",
        "1 run needs a context, a function's name, inputs and outputs",
        '1 unknown function "absent"; there are: main, upend, pairs, head',
        '1 "main" has 2 inputs and 1 outputs, and gets 1 and 1',
        '2 input "x": expected float32[?, 32], got float32[4, 31]',
        '2 input "x": expected float32[?, 32], got float32[-4, 32]',
        '2 input "x": expected float32[?, 32], got int32[4, 32]',
        '2 input "x" is larger than any memory',
        '2 input "x" is not contiguous and row-major',
        '2 input "x" is not aligned to its element size',
        '2 input "x" is not on the CPU',
        '2 input "x" has no data',
        '5 "items" of "head" is not a tensor, so it needs Python',
        "3 op reshape: expected as many elements as in shape [2, 64], got float32[3, 32]",
        "done",
    ]


def test_an_error_reads_as_in_python(example, tmp_path):
    (lib := built("transformer")).export_library(library := tmp_path / "m.so")
    with pytest.raises(tvm.error.ShapeError) as caught:
        lib["transformer"](tvm.cpu()).run(ids=(ids := np.array([[3, 77]])))
    error, done = caught.value, run([*example, *arguments(library, [ids])])
    assert "77" in error.got
    assert done.stderr == f"{library}: {error.where}: expected {error.expected}, got {error.got}\n"


def test_names_stay_text(example, tmp_path):
    name = 'é "}; */ %s \\0 ??/ {0}'
    x = relay.var(name, shape=(relay.Any(), 2), dtype="bool")
    lib = relay.build(relay.Function([x], relay.logical_not(x)), mod_name=name)
    lib.export_library(library := tmp_path / "m.so")
    assert f"input {name} [-1, 2]\n" in printed([*example, library])
    done = run([*example, *arguments(library, [np.ones(3, bool)])])
    assert done.stderr == f'{library}: input "{name}": expected bool[?, 2], got bool[3]\n'


def test_two_stripped_libraries_link_into_one_program(tmp_path):
    for name in ("lstm", "loop"):
        built(name).export_library(tmp_path / f"lib{name}.so", options=["-s"])
    (tmp_path / "two.c").write_text("""
        #include <stdio.h>
        #include "tvm_relay.h"
        const TVMModel *tvm_model_lstm(void), *tvm_model_loop(void);
        int main(void) {
          const TVMModel *models[] = {tvm_model_lstm(), tvm_model_loop()};
          for (int i = 0; i < 2; i++) printf("%d ", models[i]->functions->num_inputs);
        }""")
    options = "-std=c99", "-pedantic-errors", *INCLUDE, "-L.", f"-Wl,-rpath,{tmp_path}"
    printed(["cc", "two.c", *options, "-llstm", "-lloop", "-o", "two"], tmp_path)
    assert printed([tmp_path / "two"]) == "1 2 "
    needed = re.findall(r"NEEDED.*\[([a-z]+)", printed(["readelf", "-d", tmp_path / "libloop.so"]))
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}
    assert tvm.runtime.load_module(tmp_path / "libloop.so").name == "loop"


def test_an_older_package_becomes_a_library(example, tmp_path):
    sample = Path(__file__).parents[1] / "runtime" / "loop-version-2.tar"
    tvm.runtime.load_module(sample).export_library(library := tmp_path / "m.so")
    printed([*example, *arguments(library, [np.float32([1, 2]), np.array(4, "int32")])], tmp_path)
    assert np.fromfile(tmp_path / "output0.bin", "float32").tolist() == [5, 10]


def refusal(lib, example, folder, threads=1):
    lib.export_library(folder / "m.so")
    done = run([*example, "./m.so"], folder, threads)
    assert done.returncode == 1
    return done.stderr


def test_a_gpu_build_is_refused(example, tmp_path):
    x = relay.var("x", shape=(4,))
    lib = relay.build(relay.Function([x], -x), "cuda -arch=sm_80")
    assert "only Python runs GPU builds" in refusal(lib, example, tmp_path)


def test_functions_are_refused(example, tmp_path):
    a = te.placeholder((4,))
    b = te.compute((4,), lambda i: -a[i])
    lib = tvm.build(te.create_schedule(b.op), [a, b])
    assert "functions from tvm.build" in refusal(lib, example, tmp_path)


@pytest.mark.parametrize("threads", ["two", -1, 1025])
def test_a_bad_thread_count(threads, example, tmp_path):
    assert f"TVM_NUM_THREADS is '{threads}'" in refusal(built("loop"), example, tmp_path, threads)
