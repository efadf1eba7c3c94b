"""The backend for torch.compile: weights that change, gradients, aliases and dynamic shapes."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_models import assert_matches_eager, compiled, randn

from tvm.relay.frontend.pytorch import backend, folding


def small_model():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 3)
    return nn.Sequential(*layers).eval()


@pytest.fixture
def builds(monkeypatch):
    """How many inputs each build has folded."""
    counts, build = [], backend.CompiledGraph._build

    def counted(graph, weights):
        counts.append(len(weights))
        return build(graph, weights)

    monkeypatch.setattr(backend.CompiledGraph, "_build", counted)
    return counts


CHANGES = {
    "in-place": lambda model: model[0].weight.mul_(2),
    "through-data": lambda model: model[4].weight.data[1, 2].add_(1),
    "new-data": lambda model: setattr(model[4].bias, "data", torch.ones(3)),
    "new-parameter": lambda model: setattr(model[4], "bias", nn.Parameter(torch.ones(3))),
    "numpy": lambda model: model[0].bias.detach().numpy().fill(3),
    "buffer": lambda model: model[1].running_mean.sub_(1),
    "state-dict": lambda model: model.load_state_dict(small_model().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_changed_weight_is_never_used_stale(change, builds):
    model, x = small_model(), randn(1, 2, 4, 4)
    fast = compiled(model)
    before = fast(x)
    assert_close(fast(x), model(x))
    assert builds == [8]
    CHANGES[change](model)
    assert_close(fast(x), model(x))
    assert not torch.allclose(fast(x), before)


@torch.no_grad()
def test_a_weight_that_numpy_can_reach_is_not_folded(builds):
    model, x = small_model(), randn(1, 2, 4, 4)
    array, fast = model[4].bias.detach().numpy(), compiled(model)
    fast(x)
    array += 1
    assert_close(fast(x), model(x))
    assert builds == [7]


@pytest.mark.skipif(
    not hasattr(torch.UntypedStorage, "_swap_data_ptr_"), reason="they are passed in each call"
)
@torch.no_grad()
def test_weights_that_are_mapped_from_a_file_are_folded(builds, tmp_path):
    from safetensors.torch import load_file, save_file

    model, x = small_model(), randn(1, 2, 4, 4)
    save_file(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    fast = compiled(model)
    fast(x)
    model[4].bias.data.add_(1)
    assert_close(fast(x), model(x))
    assert builds == [8, 8]


@torch.no_grad()
def test_a_weight_that_keeps_changing_becomes_an_input(builds):
    model, x = small_model(), randn(1, 2, 4, 4)
    fast = compiled(model)
    for _ in range(folding.MAX_REFOLDS + 4):
        model[4].bias.add_(1)
        assert_close(fast(x), model(x))
    assert builds == [8] * (folding.MAX_REFOLDS + 1) + [7]


@torch.no_grad()
def test_two_modules_share_a_graph_but_not_their_weights(builds):
    models, x = [small_model(), small_model()], randn(1, 2, 4, 4)
    fast = compiled(lambda model, x: model(x))
    for model in models * 3:
        assert_close(fast(model, x), model(x))
    assert builds == [8, 8]


@torch.no_grad()
def test_a_change_to_a_strided_weight():
    model, x = nn.Linear(4, 3), randn(2, 4)
    model.bias = nn.Parameter(randn(3, 2)[:, 0])
    fast = compiled(model)
    fast(x)
    model.bias.add_(1)
    assert_close(fast(x), model(x))


def test_a_mode_is_refused():
    with pytest.raises(Exception, match="the relay backend has no modes"):
        torch.compile(lambda x: x + 1, backend="relay", mode="max-autotune")(randn(2))


def test_gradients_match_eager():
    model, x = small_model(), randn(2, 2, 4, 4)
    twin, inputs = copy.deepcopy(model), [x.clone().requires_grad_() for _ in range(2)]
    for run, given in zip((compiled(model), twin), inputs, strict=True):
        run(given).relu_().square().sum().backward()
    assert_close(inputs[0].grad, inputs[1].grad)
    assert_close(*([weight.grad for weight in each.parameters()] for each in (model, twin)))


def test_a_model_in_training_mode_is_refused():
    with pytest.raises(Exception, match="training mode"):
        compiled(small_model().train())(randn(2, 2, 4, 4))


def test_writes_to_inputs_and_views_of_them():
    def function(x, y):
        x[0] += y[0]
        total = (x + y).t()
        return x[1:], total, total[0]

    outcomes = []
    for run in (compiled(function), function):
        x, y = randn(3, 4), randn(4, 3, seed=1).t()
        view, total, row = run(x, y)
        view.mul_(2)
        row.zero_()
        outcomes.append((x, total, total.stride()))
    assert_close(*outcomes)


@torch.no_grad()
def test_results_outlive_later_calls():
    fast, inputs = compiled(lambda x: x * 2), [randn(400, 400, seed=n) for n in range(3)]
    assert_close(list(map(fast, inputs)), [x * 2 for x in inputs])


def test_dynamic_shapes_take_one_build(builds):
    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.LeakyReLU(0.3), nn.Flatten()).eval()
    first, *others = ((randn(n, n + 3, 4),) for n in (2, 5, 7))
    assert_matches_eager("compile", model, first, *others, dynamic=True)
    assert len(builds) == 1


def test_numbers_as_arguments_and_a_graph_break():
    def function(x, n, scale):
        y = x.repeat(1, n) * scale
        if y.sum() > 0:
            y = nn.functional.avg_pool1d(y, n)
        return y.softmax(n % 2), n + x.size(0)

    calls = [(randn(3, 4, seed=n), n, n / 7) for n in range(2, 7)]
    assert_matches_eager("compile", function, *calls)


def test_inference_mode_and_autocast():
    model, x = small_model(), randn(1, 2, 4, 4)
    with torch.inference_mode():
        assert_close(compiled(model)(x), model(x))
    with torch.no_grad(), torch.autocast("cpu"):
        assert_close(compiled(model)(x), model(x), atol=0.02, rtol=0.02)


def test_the_backend_is_found_by_its_name():
    """And tvm alone does not import torch."""
    code = (
        "import sys, tvm.relay.frontend; assert 'torch' not in sys.modules; import torch\n"
        "print(torch.compile(lambda x: x * 2 + 1, backend='relay')(torch.ones(1)).item())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3.0\n"
