"""torch.compile on CUDA tensors, and importing models that live on a GPU."""

import gc

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.jit._trace import trace
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import tvm
from tvm import relay
from tvm.error import DeviceError, ShapeError
from tvm.relay.frontend.pytorch import backend, calls

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
DELAY = 100_000_000  # Cycles that keep a stream busy for longer than a call takes.
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    """The graph of each build, and how many inputs it has folded."""
    made, build = [], backend.CompiledGraph._build

    def counted(graph, weights):
        made.append((graph, len(weights)))
        return build(graph, weights)

    monkeypatch.setattr(backend.CompiledGraph, "_build", counted)
    return made


def compiled(function, dynamic=False, **options):
    given = {"fullgraph": True, "dynamic": dynamic, "options": options or None}
    return torch.compile(function, backend=backend.compile_graph, **given)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def assert_same(got, wanted, dtype=torch.float32):
    assert_close(got, wanted, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


def small_cnn():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 5)
    return nn.Sequential(*layers).eval().cuda()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(50, 64), nn.LayerNorm(64)
        self.project, self.out = nn.Linear(64, 192), nn.Linear(64, 50)

    def forward(self, ids, keys, values):
        x = self.norm(self.tokens(ids) + torch.arange(64).to(ids.device) / 64)
        q, k, v = self.project(x).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        y = functional.scaled_dot_product_attention(q, keys, values)
        return self.out(y.transpose(1, 2).flatten(2)), keys, values


def decoder_inputs(length=3):
    return torch.randint(50, (2, 1), device="cuda"), *(randn(2, 2, length, 32) for _ in "kv")


@needs_gpu
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_results_are_right_and_stay_so(dtype, builds):
    model, inputs = small_cnn().to(dtype), [randn(2, 3, 8, 8, dtype=dtype) for _ in range(3)]
    fast = compiled(model)
    for _ in range(4):
        assert_same([fast(x) for x in inputs], [model(x) for x in inputs], dtype)
    [(graph, folded)] = builds
    assert (folded, graph.target.is_gpu, graph.target.gpu.allows_tf32) == (8, True, False)


@needs_gpu
def test_a_growing_cache_takes_one_build(builds):
    model, (ids, *cache) = Decoder().cuda(), decoder_inputs()
    fast = compiled(model, dynamic=True)
    for _ in range(6):
        results = fast(ids, *cache)
        assert_same(results, model(ids, *cache))
        ids, cache = results[0].argmax(-1), results[1:]
    assert len(builds) == 1


@needs_gpu
def test_a_steady_call_is_one_graph_and_no_copy(monkeypatch):
    fast, x, counts = compiled(small_cnn()), randn(2, 3, 8, 8), []
    for _ in range(4):
        fast(x)
    driver = tvm.cuda().gpu.driver
    launch = driver.cuGraphLaunch
    monkeypatch.setattr(driver, "cuGraphLaunch", lambda *args: counts.append(launch(*args)))
    torch.cuda._sleep(10 * DELAY)
    fast(x)
    assert not torch.cuda.current_stream().query()
    assert len(counts) == 1


CASES = {
    "transposed": (lambda x: x + 1, lambda: [randn(5, 8).T]),
    "strided": (lambda x: x.sum(1), lambda: [randn(5, 16)[:, ::2]]),
    "misaligned": (lambda x: x * 2, lambda: [randn(65)[1:]]),
    "expanded": (lambda x: x * 2, lambda: [randn(1, 8).expand(3, 8)]),
    "empty": (lambda x: (x + 1, x.sum(0)), lambda: [randn(0, 4)]),
    "booleans": (lambda x, keep: (x > 0) & keep, lambda: [randn(7), randn(7) > 0]),
    "cpu-scalar": (lambda x, y: x * y, lambda: [randn(4), torch.tensor(3.0)]),
    "numbers": (lambda x, n, f: x * n + f, lambda: [randn(4), 3, 0.5]),
    "to-cpu": (lambda x: (x.exp().cpu(), x + 1), lambda: [randn(4, 3)]),
    "from-cpu": (lambda x: x.cuda() + 1, lambda: [torch.randn(4, 3)]),
    "constant": (lambda x: x + torch.tensor([1.0, 2.0], device=x.device), lambda: [randn(3, 2)]),
    "views": (lambda x: (x[0], (y := x + 1), y.T), lambda: [randn(3, 2)]),
    "sized-by-data": (lambda x: x[x > 0] * 2, lambda: [randn(40)]),
}


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_kinds_of_inputs_and_outputs(case, dynamic):
    function, make = CASES[case]
    fast = compiled(function, dynamic)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for _ in range(3):
            inputs = make()
            assert_same(fast(*inputs), function(*inputs))


@needs_gpu
def test_a_write_to_an_input_happens():
    x = torch.zeros(8, device="cuda")
    fast = compiled(lambda x: x.add_(1) * 2)
    assert [fast(x)[0].item() for _ in range(4)] == [2, 4, 6, 8]


@needs_gpu
def test_a_call_keeps_its_place_in_another_stream():
    fast, x = compiled(lambda x: x * 2), torch.zeros(1024, device="cuda")
    fast(x)
    side = torch.cuda.Stream()
    for step in range(1, 7):
        torch.cuda.synchronize()
        with torch.cuda.stream(side if step % 2 else torch.cuda.default_stream()):
            torch.cuda._sleep(DELAY)
        with torch.cuda.stream(side):
            assert (fast(x.fill_(step)) + 1).tolist() == [2 * step + 1] * 1024


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(dtype):
    model, inputs = Decoder().cuda(), decoder_inputs()
    with torch.autocast("cuda", dtype):
        assert_same(compiled(model)(*inputs), model(*inputs), dtype)


CHANGES = {
    "in-place": lambda model: model[0].weight.mul_(2),
    "through-data": lambda model: model[4].weight.data[1].add_(1),
    "new-data": lambda model: setattr(model[4].bias, "data", randn(5)),
    "state-dict": lambda model: model.load_state_dict(small_cnn().state_dict()),
}


@needs_gpu
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_noticed(change, builds):
    model, x = small_cnn(), randn(2, 3, 8, 8)
    fast = compiled(model)
    for _ in range(3):
        assert_same(fast(x), model(x))
    CHANGES[change](model)
    assert_same(fast(x), model(x))
    assert len(builds) == 2


@needs_gpu
def test_gradients():
    model, x = small_cnn(), randn(2, 3, 8, 8).requires_grad_()
    with torch.enable_grad():
        assert_same(
            *(torch.autograd.grad(f(x).square().sum(), x) for f in (compiled(model), model))
        )


@needs_gpu
def test_an_index_out_of_range_is_an_error_and_no_more():
    model, (ids, *cache) = Decoder().cuda(), decoder_inputs()
    fast = compiled(model)
    for _ in range(4):
        with pytest.raises(ShapeError):
            fast(ids + 50, *cache)
        assert_same(fast(ids, *cache), model(ids, *cache))


@needs_gpu
def test_calls_hold_no_memory():
    fast, x = compiled(lambda x: x + 1), randn(1 << 16)
    fast(x)
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(20):
        fast(x)
    assert torch.cuda.memory_allocated() == before


def test_the_target_follows_the_tensors(gpu):
    first, host = torch.device("cuda:0"), torch.device("cpu")
    assert not calls.target_for(host, None).is_gpu
    assert calls.target_for(first, None).is_gpu
    assert calls.target_for(first, "cuda -arch=sm_80 -tf32").gpu.allows_tf32
    for device, target in ((first, "llvm"), (host, "cuda")):
        with pytest.raises(DeviceError, match=f"the tensors are on {device}"):
            calls.target_for(device, target)


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_a_graph_on_two_devices_is_refused(other):
    if other != "cpu" and torch.cuda.device_count() == 1:
        pytest.skip("PyTorch starts a GPU even for a fake tensor")
    with FakeTensorMode():
        tensors = [torch.empty(2, device=each) for each in ("cuda:0", other)]
    with pytest.raises(DeviceError, match="on one device"):
        calls.device_of(tensors, tensors)


def assert_imports(program, inputs, wanted, infos=None, dtype=torch.float32):
    mod, params = relay.frontend.from_pytorch(program, infos)
    model = relay.build(mod, "llvm", params=params)["default"](tvm.cpu())
    results = model.call(*(x.cpu().numpy() for x in inputs))
    assert_same(torch.from_numpy(results[0]), wanted.cpu(), dtype)


@needs_gpu
@pytest.mark.parametrize("route", ["export", "decomposed", "trace"])
@pytest.mark.parametrize("name", ["cnn", "decoder"])
def test_a_model_on_a_gpu_is_imported(name, route):
    is_cnn = name == "cnn"
    model = small_cnn() if is_cnn else Decoder().cuda()
    inputs = (randn(2, 3, 8, 8),) if is_cnn else decoder_inputs()
    wanted = model(*inputs) if is_cnn else model(*inputs)[0]
    if route == "trace":
        infos = [(f"x{n}", (x.shape, x.dtype)) for n, x in enumerate(inputs)]
        assert_imports(trace(model, inputs), inputs, wanted, infos)
    else:
        program = torch.export.export(model, inputs)
        assert_imports(
            program if route == "export" else program.run_decompositions(), inputs, wanted
        )


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def causal(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)


def normalized(x, *weights):
    return functional.batch_norm(x, weights[2], weights[3].abs(), *weights[:2])


HEADS, GRU, LSTM = [(1, 2, 8, 16)] * 3, [(12, 4)] * 2 + [(12,)] * 2, [(16, 4)] * 2 + [(16,)] * 2
# What is exported on a GPU, the same for a CPU if that differs, and the shapes of the inputs.
CUDA_OPERATORS = {
    "flash": (
        lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.0, True, scale=0.3)[0],
        causal,
        HEADS,
    ),
    "efficient": (
        lambda *x: aten._scaled_dot_product_efficient_attention(*x, False)[0],
        functional.scaled_dot_product_attention,
        [*HEADS, (1, 2, 8, 8)],
    ),
    "cudnn-attention": (
        lambda *x: aten._scaled_dot_product_cudnn_attention(*x, None, False, 0, True, scale=0.3)[0],
        causal,
        HEADS,
    ),
    "cudnn-batch-norm": (
        lambda x, *w: aten.cudnn_batch_norm(x, *w[:3], w[3].abs(), False, 0.1, 1e-5)[0],
        normalized,
        [(2, 3, 4, 4), *[(3,)] * 4],
    ),
    "gru-cell": (torch.gru_cell, None, [(2, 4), (2, 4), *GRU]),
    "lstm-cell": (lambda x, *w: torch.lstm_cell(x, (x, x), *w)[0], None, [(2, 4), *LSTM]),
    "made-on-the-cpu": (lambda x: x + torch.arange(4).to(x.device), None, [(2, 4)]),
}


@pytest.mark.parametrize("name", CUDA_OPERATORS)
def test_operators_of_a_gpu_are_imported(name):
    if name == "gru-cell" and aten._thnn_fused_gru_cell.default not in torch._decomp.meta_table:
        pytest.skip("this release of PyTorch cannot export it")
    function, on_cpu, shapes = CUDA_OPERATORS[name]
    inputs = [torch.randn(shape) for shape in shapes]
    with FakeTensorMode():
        fakes = tuple(torch.empty(shape, device="cuda") for shape in shapes)
    program = torch.export.export(Function(function), fakes)
    assert_imports(program, inputs, (on_cpu or function)(*inputs))


@needs_gpu
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_attention_after_pytorch_has_chosen_a_kernel(kernel):
    inputs = tuple(randn(*shape, dtype=torch.float16) for shape in HEADS)
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        program = torch.export.export(Function(causal), inputs).run_decompositions()
    assert_imports(program, inputs, causal(*inputs), dtype=torch.float16)
