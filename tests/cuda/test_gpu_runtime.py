"""Running models on a GPU: replay, control flow, errors, memory, arrays and packages.

Tests that count the driver's calls, or need a certain machine, use the emulator on any machine.
"""

import copy
import gc
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emulator
import numpy as np
import onnx.parser
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import tvm
from tvm import relay
from tvm.contrib.debugger import debug_executor
from tvm.driver.tvmc.main import main as tvmc
from tvm.error import DeviceError, ShapeError, UnsupportedError
from tvm.runtime import load_module
from tvm.runtime.container import ADT
from tvm.runtime.cuda import context, driver
from tvm.runtime.vm import VirtualMachine
from tvm.target import Target

# Written by `lookup("cuda -arch=compute_75").export_library(...)`, with its PTX marked as version
# 7.0 so that any driver takes it. Never write it again.
SAMPLE = Path(__file__).parents[1] / "runtime" / "lookup-version-3.tar"
TABLE = np.arange(40, dtype="float32").reshape(10, 4)
WAITS = ("cuStreamSynchronize", "cuCtxSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_v2")
needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@pytest.fixture
def machine():
    with emulator.installed(gpus=2, memory=16 << 20) as made:
        yield made


@pytest.fixture
def no_driver(monkeypatch):
    with emulator.installed():
        monkeypatch.setattr(driver, "LIBRARY", "no-such-driver.so")
        yield
        monkeypatch.undo()


def rows(count, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, (count, 4)).astype("float32")


def chain(batch=None, target="cuda"):
    """Several kernels, with tensors in the arena between them."""
    x = relay.var("x", shape=(batch or relay.Any(), 4))
    y = relay.annotation.stop_fusion(x + relay.const(TABLE[1]))
    return relay.build(relay.Function([x], y * y), target)


def chained(x):
    return (x + TABLE[1]) ** 2


def lookup(target="cuda"):
    """Rows of `TABLE`, doubled. An index out of range is an error."""
    graph = """<ir_version: 8, opset_import: ["": 17]>
        g (float[10, 4] table, int64[N] ids) => (float[N, 4] y) {
            found = Gather(table, ids)
            y = Add(found, found)
        }"""
    mod, _ = relay.frontend.from_onnx(onnx.parser.parse_model(graph))
    return relay.build(mod, target, params={"table": TABLE})


def output(module, **inputs):
    module.run(**inputs)
    return module.get_output(0).numpy()


def onnx_machine(graph, device):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    mod, params = relay.frontend.from_onnx(model)
    return VirtualMachine(relay.vm.compile(mod, "cuda", params=params), device)


@torch.no_grad()
def assert_matches_pytorch(model, inputs, device, dynamic_shapes=None):
    program = torch.export.export(model.eval(), (inputs[0],), dynamic_shapes=dynamic_shapes)
    mod, params = relay.frontend.from_pytorch(program)
    module = relay.build(mod, "cuda", params=params)["default"](device)
    for x in inputs:
        assert_allclose(module.call(x.numpy())[0].numpy(), model(x), rtol=1e-4, atol=1e-4)


def test_a_small_cnn(gpu):
    torch.manual_seed(0)
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    last = nn.Conv2d(8, 8, 3, groups=8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    assert_matches_pytorch(nn.Sequential(*first, *last), torch.randn(4, 1, 3, 12, 12), gpu)


def test_a_small_transformer_at_two_lengths(gpu):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True)
    inputs = [torch.randint(20, (1, length)) for length in (5, 19) * 3]
    dynamic = [{1: torch.export.Dim("length", max=64)}]
    assert_matches_pytorch(nn.Sequential(nn.Embedding(20, 32), layer), inputs, gpu, dynamic)


def test_a_loop_with_a_branch_in_it(gpu):
    x, total = (relay.var(name, shape=(relay.Any(),)) for name in ("x", "total"))
    n, i = relay.var("n", "int32"), relay.var("i", "int32")

    def trip(i, total):
        is_small = relay.sum(total) < relay.const(10.0)
        return [i + relay.const(1), relay.If(is_small, total + x, total - x - x)]

    loop = relay.loops.while_loop(lambda i, _: i < n, [i, total], trip)
    main = relay.Function([x, n], relay.TupleGetItem(loop(relay.const(0), x), 1))
    vm = VirtualMachine(relay.vm.compile(tvm.IRModule({"main": main}), "cuda"), gpu)
    for size, trips in [(3, 0), (3, 5), (3, 5), (3, 5), (3, 6), (0, 2), (700, 3)]:
        wanted = ones = np.ones(size, "float32")
        for _ in range(trips):
            wanted = wanted + 1 if wanted.sum() < 10 else wanted - 2
        result = vm.run(ones, trips)
        assert result.device == gpu
        assert_array_equal(result.numpy(), wanted)


def test_recursion_and_lists(gpu):
    mod = relay.fromtext("""#[version = "0.0.5"]
        type Chain { Link(Tensor[(2), float32], Chain[]), End }
        def @count(%n: int32, %x: Tensor[(2), float32]) -> Chain[] {
          if (%n == 0) { End() } else { Link(%x, @count(%n - 1, %x + %x)) }
        }
        def @main(%chain: Chain[]) -> Tensor[(2), float32] {
          match (%chain) {
            Link(%x, %rest) => %x + @main(%rest),
            End => zeros(shape=[2], dtype="float32"),
          }
        }""")
    vm, x = VirtualMachine(relay.vm.compile(mod, "cuda"), gpu), np.float32([1, 3])
    for count in (4, 0, 4, 4, 9):
        made = vm.invoke("count", count, x)
        assert not count or made[0].device == gpu
        assert_array_equal(vm.run(made).numpy(), x * (2**count - 1))
    assert_array_equal(vm.run(ADT(0, [x, ADT(1, [])])).numpy(), x)


def test_sequences_go_in_and_come_out(gpu):
    graph = """g (seq(float[N, 4]) given, float[M, 4] x) => (seq(float[K, 4]) more, float[L, 4] y) {
        negated = Neg(x)
        more = SequenceInsert(given, negated)
        y = ConcatFromSequence<axis = 0>(more)
    }"""
    vm, items, wanted = onnx_machine(graph, gpu), [rows(2)], [rows(2)]
    for count in (3, 0, 1):
        items, joined = vm.run(items, rows(count))
        wanted.append(-rows(count))
        assert [each.numpy().tolist() for each in items] == [each.tolist() for each in wanted]
        assert_array_equal(joined.numpy(), np.concatenate(wanted))


def test_sizes_that_depend_on_data(gpu):
    x = relay.var("x", shape=(relay.Any(), 4))
    module = relay.build(relay.Function([x], relay.argwhere(x)), "cuda")["default"](gpu)
    for value in (*(rows(9, seed) for seed in range(5)), rows(9) * 0, rows(0), rows(300)):
        assert_array_equal(output(module, x=value), np.argwhere(value))


@pytest.mark.parametrize("kind", ["debug", "graph", "vm"])
def test_create_executor_and_device_markers(gpu, kind):
    x = relay.var("x", shape=(2, 4))
    y = relay.device_copy(relay.annotation.on_device(-x, tvm.cpu()), tvm.cpu(), gpu)
    main = relay.Function([x], relay.annotation.on_device(y + y, "cuda"))
    for options in ({"device": gpu}, {"target": "cuda"}, {}, {"device": tvm.cpu()}):
        result = relay.create_executor(kind, main, **options).evaluate()(rows(2))
        assert result.device == options.get("device", gpu)
        assert_array_equal(result.numpy(), -2 * rows(2))


def test_random_numbers_are_new_in_each_run(gpu):
    vm = onnx_machine("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }", gpu)
    assert len({vm.run().numpy().tobytes() for _ in range(6)}) == 6


def test_a_fixed_model_is_one_graph_with_no_wait(machine):
    module = chain(3)["default"](tvm.cuda())
    for _ in range(3):
        module.run(x=rows(3))
    machine.reset_calls()
    module.run()
    assert machine.calls == {"cuGraphLaunch": 1, "cuCtxPushCurrent_v2": 1, "cuCtxPopCurrent_v2": 1}


def test_shapes_that_alternate_and_outputs_that_are_kept_replay_too(machine):
    vm = VirtualMachine(chain(), tvm.cuda())
    inputs = [tvm.nd.array(rows(count), tvm.cuda()) for count in (2, 90)]
    kept = [vm.run(x) for x in inputs * 4]
    machine.reset_calls()
    kept += [vm.run(x) for x in inputs]
    assert (machine.calls["cuGraphLaunch"], machine.calls["cuLaunchKernelEx"]) == (2, 0)
    assert not any(machine.calls[name] for name in WAITS)


def test_replay_follows_inputs_and_shapes(gpu):
    module, counts = chain()["default"](gpu), (3, 3, 3, 3, 70, 0, 3, 70, 0, 3, 70, 0, 500, 3, 3, 3)
    for seed, count in enumerate(counts):
        assert_array_equal(output(module, x=rows(count, seed)), chained(rows(count, seed)))


@pytest.mark.parametrize("count", [3, 20_000])
def test_outputs_that_were_taken_stay_as_they_are(gpu, count):
    module, x = chain(count)["default"](gpu), tvm.nd.empty((count, 4), "float32", gpu)
    kept = [module.call(x.copyfrom(rows(count, seed)))[0] for seed in range(5)]
    del module
    for seed, each in enumerate(kept):
        assert_array_equal(each.numpy(), chained(rows(count, seed)))


def test_zero_copy_inputs_and_outputs(gpu):
    module = chain(3)["default"](gpu)
    *inputs, out = (tvm.nd.empty((3, 4), "float32", gpu) for _ in range(3))
    module.set_output_zero_copy(0, out)
    for seed in range(8):
        module.set_input_zero_copy("x", inputs[seed % 2])
        inputs[seed % 2].copyfrom(rows(3, seed))
        module.run()
        assert_array_equal(out.numpy(), chained(rows(3, seed)))


def test_a_capture_that_fails_costs_only_the_graph(gpu, monkeypatch):
    def spoiled(*_):
        raise DeviceError("the capture was invalidated")

    module = chain(3)["default"](gpu)
    monkeypatch.setattr(context.DeviceContext, "_capture", spoiled)
    for seed in range(5):
        assert_array_equal(output(module, x=rows(3, seed)), chained(rows(3, seed)))


def test_an_index_out_of_range_is_reported_as_on_a_cpu(gpu):
    with pytest.raises(ShapeError) as on_cpu:
        lookup("llvm")["default"](tvm.cpu()).run(ids=[1, 12])
    module = lookup()["default"](gpu)
    for good_runs in (0, 1, 4, 1, 0):
        for first in range(good_runs):
            assert_array_equal(output(module, ids=[first, -1]), 2 * TABLE[[first, -1]])
        with pytest.raises(ShapeError) as on_gpu:
            module.run(ids=[1, 12])
        assert str(on_gpu.value) == str(on_cpu.value)


def test_with_no_driver_models_compile_and_do_not_run(no_driver, tmp_path):
    lib = chain(3, "cuda -arch=sm_90")
    assert "__global__" in lib.get_lib().imported_modules[0].get_source()
    assert (Target("cuda").arch, tvm.cuda().exist) == ("compute_75", False)
    assert relay.annotation.on_device(relay.const(1), "cuda").checked_type.dtype == "int32"
    for use in (lib["default"], lambda device: tvm.nd.empty((1,), "int8", device)):
        with pytest.raises(DeviceError, match="no NVIDIA driver"):
            use(tvm.cuda())


@pytest.mark.parametrize(
    ("facts", "arch", "number", "message"),
    [
        ({"gpus": 0}, "sm_90", 0, "finds no GPU"),
        ({}, "sm_90", 1, r"there is no cuda\(1\)"),
        ({}, "sm_80", 0, 'built for sm_80.*build it for "cuda -arch=sm_90"'),
        ({"version": 80}, "sm_90", 0, "built for sm_90"),
        ({"version": 75}, "compute_80", 0, "built for compute_80"),
    ],
)
def test_a_machine_that_cannot_run_the_model(facts, arch, number, message):
    with emulator.installed(**facts), pytest.raises(DeviceError, match=message):
        chain(3, f"cuda -arch={arch}")["default"](tvm.cuda(number))


def test_the_wrong_device(gpu):
    lib, on_cpu = chain(3), chain(3, "llvm")["default"](tvm.cpu())
    module, x = lib["default"](gpu), tvm.nd.array(rows(3), gpu)
    for start in (lib["default"], lambda device: VirtualMachine(lib, device)):
        with pytest.raises(DeviceError, match=r"cannot run on cpu\(0\)"):
            start(tvm.cpu())
    for each, value in ((module, rows(3)), (on_cpu, x)):
        with pytest.raises(DeviceError, match='input "x" is on c'):
            each.set_input_zero_copy("x", value)
        assert_array_equal(output(each, x=value), chained(rows(3)))


@pytest.mark.parametrize("size", [1 << 40, 1 << 64])
def test_an_array_too_large(gpu, size):
    with pytest.raises(DeviceError, match="out of memory"):
        tvm.nd.empty((size,), "int8", gpu)
    assert tvm.nd.array([1], gpu).numpy() == [1]


def test_weights_too_large(machine):
    x = relay.var("x", shape=(1 << 18,))
    lib = relay.build(relay.Function([x], x + relay.const(rows(1 << 16).ravel())), "cuda")
    ballast = tvm.nd.empty((31 << 19,), "int8", tvm.cuda())
    with pytest.raises(DeviceError, match="out of memory"):
        lib["default"](tvm.cuda())
    del ballast
    lib["default"](tvm.cuda())


@pytest.mark.parametrize("where", ["arena", "output", "heap"])
def test_a_run_that_needs_too_much(gpu, where):
    n = relay.var("n", shape=(1,), dtype="int64")
    ones = relay.annotation.stop_fusion(relay.full(relay.const(1.0), n, "float32"))
    if where == "heap":
        ones = relay.If(relay.sum(n) > relay.const(0, "int64"), ones, -ones)
    body = ones if where == "output" else relay.sum(ones)
    module = relay.build(relay.Function([n], body), "cuda")["default"](gpu)
    for size in (5, 900):
        with pytest.raises(DeviceError, match="out of memory"):
            module.run(n=[1 << 38])
        assert output(module, n=[size]).sum() == size


def test_two_gpus(machine):
    lib, devices = chain(3), [tvm.cuda(0), tvm.cuda(1)]
    first, second = (lib["default"](each) for each in devices)
    for seed in range(4):
        (result,) = second.call(*first.call(rows(3, seed)))
        assert result.device == devices[1]
        assert_array_equal(result.copyto(devices[0]).numpy(), chained(chained(rows(3, seed))))
    with pytest.raises(DeviceError, match=r"is on cuda\(1\), and the model runs on cuda\(0\)"):
        first.set_input_zero_copy("x", result)


def test_threads(gpu):
    lib = chain()
    shared = VirtualMachine(chain(), gpu)

    def work(seed):
        module = lib["default"](gpu)
        for step in range(24):
            x = rows(1 + step % 3, 100 * seed + step)
            assert_array_equal(output(module, x=x), chained(x))
            assert_array_equal(shared.run(x).numpy(), chained(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_memory_is_bounded_and_all_comes_back(machine):
    graph = """g (seq(float[N, 4]) given, float[M, 4] x) => (seq(float[K, 4]) more) {
        negated = Neg(x)
        more = SequenceInsert(given, negated)
    }"""
    module, vm, held = chain()["default"](tvm.cuda()), onnx_machine(graph, tvm.cuda()), []
    for _ in range(3):
        for count in range(1, 60):
            for _ in range(3):
                module.call(rows(count))
            vm.run([rows(count)], rows(count))
        held.append(machine.live_bytes)
    assert held[1] == held[2] < 1 << 16
    del module, vm
    gc.collect()
    calls = machine.calls
    assert machine.live_bytes == 0
    assert calls["cuGraphInstantiateWithFlags"] == calls["cuGraphExecDestroy"] > 0
    assert calls["cuModuleLoadData"] == calls["cuModuleUnload"]
    assert calls["cuMemHostAlloc"] == calls["cuMemFreeHost"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_arrays(gpu, shape, dtype):
    a = tvm.nd.empty(shape, dtype, gpu)
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    a.copyfrom(values)
    saved = relay.load_param_dict(relay.save_param_dict({"a": a}))["a"]
    shared = tvm.nd.from_dlpack(a), tvm.nd.from_dlpack(a.to_dlpack())
    copies = a.copyto(gpu), copy.deepcopy(a), a.copyto(tvm.nd.empty(shape, dtype, gpu))
    assert {each.device for each in (*shared, *copies)} == {gpu}
    assert not values.size or {each.address for each in shared} == {a.address}
    assert "cuda(0)" in repr(a)
    with pytest.raises(ShapeError):
        a.copyfrom(np.zeros(7))
    del a
    for each in (saved, *shared, *copies, copies[0].copyto(tvm.cpu())):
        assert (each.shape, each.dtype, each.numpy().tobytes()) == (shape, dtype, values.tobytes())


def test_a_consumer_on_another_stream_is_made_to_wait(machine):
    a = tvm.nd.array(rows(2), tvm.cuda())
    with a.device.gpu as calls:
        stream = calls.make("cuStreamCreate", driver.CU_STREAM_NON_BLOCKING)
    a.__dlpack__(stream=1)
    assert not machine.calls["cuStreamWaitEvent"]
    a.__dlpack__(stream=stream)
    assert machine.calls["cuStreamWaitEvent"] == 1


@needs_torch_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_dlpack_with_pytorch_keeps_stream_order(dtype):
    x, side = torch.zeros(256, dtype=dtype, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        shared = tvm.nd.from_dlpack(x.fill_(1))
    assert shared.address == x.data_ptr()
    copied = shared.copyto(tvm.cuda())
    with torch.cuda.stream(torch.cuda.Stream()):
        back = torch.from_dlpack(copied)
        assert (back.dtype, back.data_ptr(), back.tolist()) == (dtype, copied.address, [1] * 256)


def test_timing(gpu, capsys):
    lib = chain(3)
    for runner in (lib["default"](gpu), VirtualMachine(lib, gpu)):
        for end_to_end in (False, True):
            assert runner.benchmark(gpu, repeat=2, end_to_end=end_to_end, x=rows(3)).min > 0
        assert min(seconds for _, seconds in runner.profile(repeat=3, x=rows(3)).calls) > 0
    module = debug_executor.create(lib.get_graph_json(), lib.get_lib(), gpu)
    assert_array_equal(output(module, x=rows(3)), chained(rows(3)))
    assert "in all" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "arch", "tf32"),
    [
        ("cuda -arch=sm_80", "sm_80", False),
        ("CUDA -arch=SM_90a -TF32", "sm_90", True),
        ("cuda -arch=sm_75 -tf32", "sm_75", False),
        ("cuda -libs=cudnn,cublas -arch sm_86", "sm_86", False),
        ("nvidia/nvidia-a100", "sm_80", False),
        ("NVIDIA/GeForce-RTX-3090 -tf32=1", "sm_86", True),
        ({"kind": "cuda", "arch": "sm_89", "tf32": True, "libs": ["cudnn"]}, "sm_89", True),
        ({"kind": "cuda", "arch": "compute_80", "host": {"kind": "llvm"}}, "compute_80", False),
    ],
)
def test_targets(given, arch, tf32):
    for target in (Target(given), Target(str(Target(given)))):
        assert (target.kind.name, target.arch, target.gpu.allows_tf32) == ("cuda", arch, tf32)
    assert tvm.device(given, 1) == tvm.device(target, 1) == tvm.cuda(1)


@pytest.mark.parametrize(
    "given",
    [
        *("cuda -arch=sm_60", "cuda -arch=ampere", "cuda -mcpu=skylake", "cuda -tf32=maybe"),
        *("nvidia/unknown", {"kind": "cuda", "host": "cuda"}),
    ],
)
def test_targets_that_are_refused(given):
    with pytest.raises(UnsupportedError):
        Target(given)


def test_the_usual_target_is_this_gpu_and_a_host_may_be_named(gpu):
    assert tvm.target.cuda().arch == "sm_" + gpu.compute_version.replace(".", "")
    assert tvm.target.cuda(arch="sm_75", options="-libs=cudnn").libs == ["cudnn"]
    lib = chain(3, Target("cuda", host="llvm -mtriple=aarch64-linux-gnu"))
    assert lib.code.architecture == "aarch64"


@pytest.mark.parametrize("name", ["m.tar", "m.so"])
def test_packages(gpu, tmp_path, name):
    (lib := lookup()).export_library(tmp_path / name)
    loaded = load_module(tmp_path / name)
    assert loaded.imported_modules[0].get_source() == lib.get_source("cu")
    assert_array_equal(output(loaded["default"](gpu), ids=[7, 2]), 2 * TABLE[[7, 2]])


def test_running_needs_neither_the_compiler_nor_its_packages(gpu, has_gpu, tmp_path, run_python):
    """The emulator cannot be reached without the compiler, so there the model is only loaded."""
    lookup().export_library(tmp_path / "m.tar")
    script = f"""
        import sys, tvm
        lib = tvm.runtime.load_module(sys.argv[1])
        if {has_gpu}:
            module = lib["default"](tvm.cuda())
            for _ in range(4):
                assert module.call([1])[0].numpy().tolist() == [[8, 10, 12, 14]]
        layers = {{name.split(".")[1] for name in sys.modules if name.startswith("tvm.")}}
        assert layers == {{"_lazy", "error", "runtime"}} and "cuda.bindings" not in sys.modules
    """
    run_python(script, tmp_path / "m.tar")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is x86-64 code")
def test_version_3_loads_and_runs(has_gpu):
    lib = load_module(SAMPLE)
    assert (lib.default_device, lib.gpu_code.architecture) == (tvm.cuda(), "compute_75")
    assert "__global__" in lib.get_source("cu")
    assert lib.library.entries
    if has_gpu:
        module = lib["default"](tvm.cuda())
        for first in range(4):
            assert_array_equal(output(module, ids=[first, 9]), 2 * TABLE[[first, 9]])
        with pytest.raises(ShapeError):
            module.run(ids=[0, 10])


def test_tvmc(gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main = "def @main(%x: Tensor[(3, 4), float32]) { negative(%x) }"
    Path("m.relay").write_text(f'#[version = "0.0.5"] {main}')
    np.savez("in.npz", x=rows(3))
    assert tvmc(["compile", "m.relay", "--target", "cuda", "--dump-code", "cu", "-o", "m.tar"]) == 0
    assert "__global__" in Path("m.tar.cu").read_text()
    for options in ("", "--device cuda --print-time --profile"):
        assert tvmc(f"run m.tar -i in.npz -o out.npz {options}".split()) == 0
        with np.load("out.npz") as saved:
            assert_array_equal(saved["output_0"], -rows(3))
    assert tvmc(["run", "m.tar", "--device", "cpu"]) == 4
    assert "cannot run on cpu(0)" in capsys.readouterr().err
