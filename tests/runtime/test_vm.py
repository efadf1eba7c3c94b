"""`VirtualMachine` and its `Executable`, as a caller meets them."""

import _thread
import platform
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_models import WEIGHT, expected_layer, layer, repeated, rows

import tvm
from tvm import relay
from tvm.error import DTypeError, InputError, PackageError, ShapeError
from tvm.runtime import load_module
from tvm.runtime.container import ADT, tuple_object
from tvm.runtime.vm import Executable, VirtualMachine

X = np.float32([1, 2, 3])
# Written by `repeated("llvm -mcpu=x86-64").mod.export_library(...)`. Never write it again.
SAMPLE = Path(__file__).parent / "loop-version-2.tar"


@pytest.fixture
def vm():
    return VirtualMachine(repeated(), tvm.cpu())


def assert_both_entries_work(vm):
    assert_array_equal(vm.run(X, 3).numpy(), 4 * X)
    number, (negated,) = vm.invoke("swap", (X, 7))
    assert number.numpy() == 7
    assert_array_equal(negated.numpy(), -X)


def test_the_executable_describes_itself():
    executable = repeated()
    assert executable.globals == ["main", "swap"]
    assert [executable.get_function_params(n) for n in ("main", "swap")] == [["x", "n"], ["pair"]]
    assert all(f"invoke {kernel}" in executable.bytecode for kernel in executable.primitive_ops)
    assert f"Kernels: {len(executable.primitive_ops)}" in executable.stats


@pytest.mark.parametrize("suffix", [".tar", ".so"])
def test_save_and_load(tmp_path, suffix):
    if suffix == ".so" and not shutil.which("cc"):
        pytest.skip("a .so file needs a linker")
    code, lib = repeated().save()
    lib.export_library(path := tmp_path / f"lib{suffix}")
    for executable in (Executable.load_exec(bytes(code), load_module(path)), load_module(path)):
        assert_both_entries_work(VirtualMachine(executable, [tvm.cpu()]))
    with pytest.raises(PackageError, match="not saved together"):
        Executable.load_exec(code, layer())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")
def test_a_version_2_package_still_runs():
    lib = load_module(SAMPLE)
    saved = b"tvm-relay bytecode 1\n" + lib.bytecode.encode()
    vm = VirtualMachine(Executable.load_exec(saved, lib), tvm.cpu())
    assert_both_entries_work(vm)
    with pytest.raises(ShapeError, match="float32"):
        vm.run(X[None], 1)


def test_ways_to_pass_arguments(vm):
    results = [vm.run(X, 1), vm.run(1, x=X), vm.run(n=np.int64(1), x=tvm.nd.array(X)), vm.run()]
    assert all(result.numpy().tolist() == [2, 4, 6] for result in results)
    for pair in ((X, 5), [X, 5], tuple_object([X, 5])):
        assert vm.invoke("swap", pair=pair)[0].numpy() == 5
    assert [vm.get_input_index(name) for name in ("n", "other")] == [1, -1]


def test_stateful_calls(vm):
    with pytest.raises(InputError, match="no outputs"):
        vm.get_outputs()
    vm.set_input("main", given := X.copy(), 1)
    given[:] = 0
    for set_one in (lambda: vm.set_one_input("main", 1, 2), lambda: vm.set_one_input("main", n=2)):
        set_one()
        vm.invoke_stateful("main")
        assert [each.numpy().tolist() for each in vm.get_outputs()] == [[3, 6, 9]]
    vm.invoke_stateful("swap", (X, 1))
    assert len(vm.get_outputs()) == 2
    with pytest.raises(ShapeError):
        vm.invoke_stateful("main", X[None], 1)
    with pytest.raises(InputError, match="no outputs"):
        vm.get_outputs()


def test_outputs_of_the_caller_s(vm):
    outputs = [tvm.nd.empty((), "int32"), tvm.nd.empty((3,))]
    vm.invoke_with_outputs("swap", {"pair": (X, 4)}, outputs)
    assert [each.numpy().tolist() for each in outputs] == [4, [-1, -2, -3]]
    with pytest.raises(InputError, match="1 outputs, but there are 2"):
        vm.invoke_with_outputs("swap", {}, outputs[:1])


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_outlive_later_runs_and_the_machine(size):
    vm = VirtualMachine(repeated(), tvm.cpu())
    results = [vm.run(np.ones(size, "float32"), n) for n in range(3)]
    del vm
    assert [set(result.numpy().tolist()) for result in results] == [{1}, {2}, {3}]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda vm: vm.invoke("other"), InputError, "there are: main, swap"),
        (lambda vm: vm.run(X), InputError, 'no value: "n"'),
        (lambda vm: vm.run(n=1), InputError, 'no value: "x"'),
        (lambda vm: vm.call("main"), InputError, 'no value: "x", "n"'),
        (lambda vm: vm.run(X, 1, 1), InputError, "3 arguments"),
        (lambda vm: vm.run(X, 1, y=1), InputError, 'unknown input "y"'),
        (lambda vm: vm.run(X, 0.5), DTypeError, 'input "n"'),
        (lambda vm: vm.invoke("swap", X), InputError, "a tuple of 2"),
        (lambda vm: vm.set_one_input("main", X), TypeError, "a name or a position"),
    ],
)
def test_wrong_calls_do_not_use_earlier_arguments(vm, call, error, message):
    vm.run(X, 1)
    with pytest.raises(error, match=message):
        call(vm)
    assert_both_entries_work(vm)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (ADT(0, [None]), InputError, "holds a NoneType"),
        (ADT(-1, []), InputError, "no constructor"),
        (ADT(2**70, []), InputError, "no constructor"),
        (ADT(0, [ADT(0, [1])]), ShapeError, "a reference that the program made"),
    ],
)
def test_wrong_values_of_data_types(value, error, message):
    p, cell = relay.Prelude(), relay.Var("cell")
    maybe = relay.Var("maybe", p.optional(relay.RefType(relay.scalar_type("int32"))))
    some = relay.PatternConstructor(p.some, [relay.PatternVar(cell)])
    write = relay.Match(maybe, [relay.Clause(some, relay.RefWrite(cell, relay.const(2)))], False)
    p.mod["main"] = relay.Function([maybe], write)
    with pytest.raises(error, match=message):
        VirtualMachine(relay.vm.compile(p.mod), tvm.cpu()).run(value)


def test_a_folded_weight_may_be_passed_again():
    vm = VirtualMachine(layer(), tvm.cpu())
    assert_array_equal(vm.run(rows(2), w=WEIGHT).numpy(), expected_layer(rows(2)))
    with pytest.raises(InputError, match="folded"):
        vm.run(rows(2), w=-WEIGHT)


def test_timing(vm):
    assert len(vm.benchmark(tvm.cpu(), X, 2, repeat=2, number=1, end_to_end=True).results) == 2
    assert len(vm.module.time_evaluator("invoke", tvm.cpu(), repeat=3)("main").results) == 3
    assert "tvmgen_add" in str(vm.profile(X, 2, repeat=2))


def test_threads_take_turns(vm):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: vm.run(np.ones(n + 1, "float32"), n).numpy().sum(), range(40))
        assert list(results) == [(n + 1) ** 2 for n in range(40)]


def test_an_endless_loop_can_be_interrupted():
    f, n = relay.GlobalVar("f"), relay.var("n", "int32")
    function = relay.Function([n], relay.If(n > relay.const(0), f(n), n))
    vm = VirtualMachine(relay.vm.compile(tvm.IRModule({f: function, "main": function})), tvm.cpu())

    def run_until_interrupted():
        threading.Timer(0.05, _thread.interrupt_main).start()
        vm.run(1)

    with pytest.raises(KeyboardInterrupt):
        run_until_interrupted()
    assert vm.run(-4).numpy() == -4
