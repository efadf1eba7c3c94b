"""What `from_pytorch` and tvmc take, give and refuse."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch_models import Wrapped, arrays, assert_close, build, capture, imported, randn

from tvm import relay
from tvm.driver import tvmc
from tvm.error import InputError, ModelError, OpNotImplemented, ShapeError, UnsupportedError
from tvm.relay.frontend import from_pytorch

pytestmark = pytest.mark.filterwarnings("ignore")
X = (randn(2, 4),)


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, ignored):
        return self.layer(x)


@pytest.mark.parametrize("route", ["export", "trace", "script"])
def test_inputs_come_first_and_then_weights(route):
    model, infos = Unused(), [("a b", (2, 4)), ("ids", ((5,), "int64"))]
    captured = capture(route, model, (*X, torch.arange(5)))
    mod, params = from_pytorch(captured, infos, use_parser_friendly_name=True)
    names = [param.name_hint for param in mod["main"].params]
    assert (names[:2], sorted(names[2:])) == (["a b", "ids"], ["layer_bias", "layer_weight"])
    expected = model.layer.weight.detach().clone()
    model.layer.weight.data.zero_()
    np.testing.assert_array_equal(params["layer_weight"].numpy(), expected)


@pytest.mark.parametrize("route", ["export", "trace", "script"])
def test_custom_convert_map(route):
    def doubled(inputs, input_types):
        return inputs[0] * relay.const(2, input_types[0])

    captured = capture(route, nn.Sequential(nn.Tanh()), X)
    run = build(*imported(captured, X, custom_convert_map={"aten::tanh": doubled}))
    assert_close(run(*X), arrays(X[0] * 2))


def test_a_custom_converter_that_returns_nothing():
    captured = capture("trace", nn.Tanh(), X)
    with pytest.raises(InputError, match="must return Relay expressions, not NoneType"):
        imported(captured, X, custom_convert_map={"aten::tanh": lambda inputs, types: None})


def test_a_custom_operator_named_like_one_of_torchscript():
    @torch.library.custom_op("mine::stack", mutates_args=())
    def stack(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b

    captured = capture("trace", lambda x: stack(x, x), X)
    converters = {"mine::stack": lambda inputs, types: inputs[0] + inputs[1]}
    run = build(*imported(captured, X, custom_convert_map=converters))
    assert_close(run(*X), arrays(X[0] * 2))


@pytest.mark.parametrize("dtype", ["float64", torch.float64, np.float64])
def test_spellings_of_an_element_type(dtype):
    captured = capture("script", nn.Tanh(), X)
    for arguments in ([[("x", ((2,), dtype))]], [[("x", (2,))], None, dtype]):
        assert from_pytorch(captured, *arguments)[0]["main"].params[0].dtype == "float64"


def test_a_sparse_weight_is_refused():
    model = nn.Linear(4, 3)
    model.weight = nn.Parameter(model.weight.to_sparse())
    with pytest.raises(UnsupportedError, match="only dense tensors"):
        imported(capture("script", model, X), X)


@pytest.mark.parametrize("saved", [False, True])
def test_dynamic_dimensions_keep_their_limits(saved, tmp_path):
    model, n = Wrapped(lambda a, b: torch.cat([a, a]) + b), Dim("n", min=3, max=9)
    program = export(model, (randn(4), randn(8)), dynamic_shapes=(({0: n}, {0: 2 * n}),))
    if saved:
        torch.export.save(program, tmp_path / "m.pt2")
        program = torch.export.load(tmp_path / "m.pt2")
    mod, params = from_pytorch(program)
    assert mod["main"].params[0].shape == (relay.Any(),)
    run = build(mod, params)
    assert_close(run(randn(5), randn(10)), arrays(model(randn(5), randn(10))))
    for sizes in [(10, 20), (2, 4), (5, 1)]:
        with pytest.raises(ShapeError):
            run(*map(randn, sizes))


@pytest.mark.parametrize("saved", [False, True])
def test_a_branch_that_export_fixed_is_guarded(saved, tmp_path):
    program = capture("export", Wrapped(lambda x: -x if x.size(0) % 2 else x + 1), X, [0])
    if saved:
        torch.export.save(program, tmp_path / "m.pt2")
        program = torch.export.load(tmp_path / "m.pt2")
    run = build(*from_pytorch(program))
    assert_close(run(randn(6, 4)), arrays(randn(6, 4) + 1))
    with pytest.raises(ShapeError, match="as exported"):
        run(randn(5, 4))


def test_a_decomposed_program():
    layers = (
        nn.Conv1d(2, 4, 1),
        nn.BatchNorm1d(4),
        nn.MaxPool1d(2),
        nn.LayerNorm(2),
        nn.Linear(2, 3),
    )
    model, x = nn.Sequential(*layers, nn.Dropout(), nn.Hardswish(True)).eval(), randn(3, 2, 4)
    run = build(*from_pytorch(export(model, (x,)).run_decompositions()))
    assert_close(run(x), arrays(model(x)))


class Odd(nn.Module):
    def forward(self, x):
        return torch.special.zeta(x, x) + torch.linalg.pinv(x).t()


@pytest.mark.parametrize("route", ["export", "trace", "script"])
def test_unsupported_operators_are_listed_with_their_places(route):
    with pytest.raises(OpNotImplemented) as caught:
        imported(capture(route, nn.Sequential(nn.ReLU(), Odd()), X), X)
    heading, first, place, second, _ = str(caught.value).split("\n")
    assert (heading, first.strip()) == ("unsupported PyTorch operators:", "aten::special_zeta")
    assert "aten::linalg_pinv" in second
    assert "module 1, " in place
    assert "test_torch_interface.py:" in place


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


@pytest.mark.parametrize("route", ["export", "trace", "script"])
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4), nn.RReLU(), Counting()])
def test_training_mode_is_refused_where_it_matters(layer, route):
    with pytest.raises(UnsupportedError, match=r"eval\(\)"):
        imported(capture(route, nn.Sequential(layer).train(), X), X)


@pytest.mark.parametrize(
    ("route", "infos", "error", "message"),
    [
        (None, [("x", (2, 4))], ModelError, "not a Linear"),
        ("trace", None, InputError, "needs input_infos"),
        ("trace", {"x": (2, 4)}, InputError, "must be a list"),
        ("trace", [("x", (2, 4)), ("y", (1,))], InputError, "has 1 inputs"),
        ("trace", [("x", 4)], InputError, "expected a shape"),
        ("trace", [("x", (4, "float32"))], InputError, "does not describe"),
        ("trace", [("x", (2, 5))], ShapeError, "arguments that PyTorch accepts"),
        ("export", [("x", (3, 4))], ShapeError, "as it was exported"),
    ],
)
def test_bad_arguments(route, infos, error, message):
    model = nn.Linear(4, 3)
    with pytest.raises(error, match=message):
        from_pytorch(capture(route, model, X) if route else model, infos)


def test_an_index_out_of_range_is_an_error():
    ids = torch.tensor([0, 2])
    run = build(*imported(capture("export", nn.Embedding(3, 2), (ids,)), (ids,)))
    for bad in (3, -1):
        with pytest.raises(ShapeError, match="an index within"):
            run(torch.tensor([0, bad]))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("m.pt2", None), ("m.pt2", {"input": [2, 4]}), ("m.pt", {"input": [None, 4]})],
)
def test_tvmc_reads_programs(name, shapes, tmp_path):
    model, path = nn.Linear(4, 3), tmp_path / name
    if name == "m.pt2":
        torch.export.save(capture("export", model, X, [0]), path)
    else:
        capture("trace", model, X).save(path)
    package = tvmc.compile(tvmc.load(path, shape_dict=shapes), package_path=tmp_path / "m.tar")
    result = tvmc.run(package, inputs={"input": X[0].numpy()})
    assert_close([result.get_output("output_0")], arrays(model(*X)))


class Marker:
    """Unpickling it would make a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("name", ["m.pth", "m.pt2"])
@pytest.mark.parametrize("save", [torch.save, lambda x, path: path.write_bytes(pickle.dumps(x))])
def test_tvmc_never_unpickles_a_checkpoint(save, name, tmp_path):
    save(Marker(tmp_path / "marker"), tmp_path / name)
    with pytest.raises(tvmc.TVMCException, match=r"checkpoint.*torch\.export\.save"):
        tvmc.load(tmp_path / name, shape_dict={"x": [1]})
    assert not (tmp_path / "marker").exists()
