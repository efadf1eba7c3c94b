"""PyTorch's rules for types, views, indexing and layers, by each way into the importer."""

import itertools

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch_models import ROUTES, Wrapped, assert_matches_eager, capture, imported, randn


def promotion(x):
    i, half = (x * 5).to(torch.int32), x.half()
    wide = torch.tensor(2.5, dtype=torch.float64)
    return (
        i + 0.5,
        i * wide,
        x * wide,
        half * 0.1,
        i.to(torch.uint8) + i.to(torch.int8),
        (x > 0) + (x > 1),
        i + i.sum(),
    )


def division(x):
    i = (x * 9).long()
    floor, trunc = torch.div(i, -4, rounding_mode="floor"), torch.div(i, 4, rounding_mode="trunc")
    return i / 4, floor, trunc, i % -4, torch.fmod(i, 4), x // 0.1, x % -0.7


def writes_through_views(x):
    y = x.clone()
    column, turned, line = y[:, 1], y.t(), y.view(-1)
    column += 10
    turned[0].zero_()
    line[1::3] = -1
    y.diagonal().mul_(2)
    y.chunk(2, 1)[1].neg_()
    y.unsqueeze(0).relu_()
    return y + 0, column + 0, turned + 0, line + 0


def reshapes_that_copy(x):
    y = x + 1
    y.reshape(-1)[0] = 5
    y.t().reshape(-1)[1] = 6
    y.t().contiguous().zero_()
    y.contiguous()[1] = 7
    y.float().add_(1)
    y.double().add_(1)
    return y


def assignment(x):
    y, rows = x.clone(), torch.tensor([2, 0])
    y[1:, ::2] = x[:1, 1::2]
    y[rows] += 1
    y[rows, rows + 1] = x[0, :2]
    y[y > 1.5] = 0.25
    y[:, x[0] > 0] = x[:, :1]
    y[..., -1] *= 2
    return y


def advanced_indexing(x):
    y, a, b = x[:, :, None, None] * x[:2, :3], torch.tensor([[0], [-1]]), torch.tensor([1, 0, 1])
    return (
        y[a, b],
        y[:, a, b],
        y[a, :, b],
        y[1, a, :, b],
        y[None, :, b],
        y[x > 0],
        y[:, x[0] > 0, 1],
    )


def out_and_shape_in_place(x):
    y = torch.empty_like(x)
    torch.add(x, x, alpha=2, out=y)
    y.unsqueeze_(0)
    y.transpose_(0, 2)
    return y + 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "function",
    [
        *(promotion, division, writes_through_views, reshapes_that_copy, assignment),
        *(advanced_indexing, out_and_shape_in_place),
    ],
)
def test_function(function, route):
    assert_matches_eager(route, function, (randn(3, 4),), (randn(3, 4, seed=2),))


@pytest.mark.parametrize("route", ["export", "script"])
@pytest.mark.parametrize("function", [writes_through_views, assignment, advanced_indexing])
def test_function_of_unknown_sizes(function, route):
    assert_matches_eager(route, function, (randn(3, 4),), (randn(5, 4, seed=2),), dynamic=[0])


MODES = {
    1: ["nearest", "nearest-exact", "linear", "area"],
    2: ["nearest", "nearest-exact", "bilinear", "bicubic", "area"],
    3: ["nearest", "trilinear", "area"],
}


def resizers(rank, mode):
    blends = "linear" in mode or "cubic" in mode
    targets = [
        {"size": [9, 1, 7][:rank]},
        {"scale_factor": 2.0},
        {"scale_factor": [1.7, 0.6, 1.1][:rank]},
        {"scale_factor": 1.1},
        {"scale_factor": 1.7, "recompute_scale_factor": True},
    ]
    for target, align in itertools.product(targets, [False, True] if blends else [None]):
        yield {**target, "mode": mode, "align_corners": align}
    if blends and rank == 2:
        for target, align in itertools.product([{"size": [3, 8]}, *targets[2:4]], [False, True]):
            yield {**target, "mode": mode, "align_corners": align, "antialias": True}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("rank", "mode"), [(n, mode) for n in MODES for mode in MODES[n]])
def test_interpolate(rank, mode, dynamic):
    options = list(resizers(rank, mode))[dynamic :: 1 + 2 * dynamic]
    if dynamic and (rank, mode) == (1, "area"):  # Export cannot keep its output size open.
        options = [{"size": 4, "mode": mode}]
    model = Wrapped(lambda x: [F.interpolate(x, **each) for each in options])
    others = [(randn(2, 2, *[11, 7, 4][:rank]),)] * dynamic
    inputs = (randn(2, 2, *[6, 5, 7][:rank]),)
    assert_matches_eager("export", model, inputs, *others, dynamic=dynamic and [2, 3, 4])


class Attending(nn.Module):
    def forward(self, x):
        mask = x[0, 0, :, :1] > 0  # Some queries see no key.
        return (
            F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(x, x, x, mask, scale=0.3),
        )


LAYERS = {
    "lstm": (lambda: nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True), (2, 5, 4)),
    "lstm-projected": (lambda: nn.LSTM(4, 6, proj_size=3), (3, 2, 4)),
    "gru": (lambda: nn.GRU(4, 6, 2), (5, 2, 4)),
    "rnn": (lambda: nn.RNN(4, 6, nonlinearity="relu", bias=False), (5, 4)),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 5, 8)),
    "attention": (Attending, (2, 4, 5, 3)),
    "conv-same": (lambda: nn.Conv1d(2, 4, 4, padding="same", padding_mode="circular"), (2, 2, 7)),
    "conv-transposed": (lambda: nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), (2, 2, 4, 5)),
    "pools": (
        lambda: nn.Sequential(
            nn.MaxPool2d(2, 2, 1, ceil_mode=True), nn.AvgPool2d(2, 1, 1, divisor_override=3)
        ),
        (2, 2, 5, 7),
    ),
    "norms": (
        lambda: nn.Sequential(
            nn.GroupNorm(2, 4),
            nn.InstanceNorm1d(4),
            nn.RMSNorm(5),
            nn.LayerNorm([4, 5]),
            nn.BatchNorm1d(4, track_running_stats=False),
        ),
        (3, 4, 5),
    ),
}


@pytest.mark.parametrize("route", ["export", "trace", "script"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, route):
    make, shape = LAYERS[name]
    model = make().eval()
    if route == "script" and isinstance(model, nn.RNNBase):
        model = nn.Sequential(model)  # Its own `forward` is overloaded.
    others = [(randn(shape[0] + 2, *shape[1:]),)] * (route == "script" and "projected" not in name)
    assert_matches_eager(route, model, (randn(*shape),), *others, dynamic=others and [0])


def test_layers_stay_whole():
    model, inputs = nn.LSTM(4, 6).eval(), (randn(50, 2, 4),)
    assert str(imported(capture("trace", model, inputs), inputs)[0]).count("nn.recurrence") == 1


def suppress_and_align(image, corners, scores):
    boxes = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:] * 3 + 0.5], 1) + 3
    kept = torchvision.ops.nms(boxes, scores, 0.2)
    rois = torch.cat([torch.zeros_like(boxes[kept, :1]), boxes[kept]], 1)
    return kept, torch.ops.torchvision.roi_align(image, rois, 0.9, 2, 3, -1, False)


@pytest.mark.parametrize("route", ["export", "trace", "script"])
def test_torchvision_operators(route):
    first, second = ((randn(1, 2, 8, 8), randn(30, 4, seed=n).abs(), randn(30)) for n in (1, 2))
    assert_matches_eager(route, suppress_and_align, first, second)


def test_exported_control_flow():
    def model(x):
        y = torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x.cos(), (x,))
        return torch.while_loop(
            lambda n, y: y.abs().sum() < 50, lambda n, y: (n + 1, y + x), (torch.tensor(0), y)
        )

    others = [(randn(5, 4, seed=seed),) for seed in (1, 2, 3)]
    assert_matches_eager("export", model, (randn(3, 4),), *others, dynamic=[0])


def test_exported_sizes_from_data():
    def model(x):
        k = (x > 0).sum().item()
        torch._check(k >= 1)
        return x.flatten().topk(k)[0], torch.arange(k), torch.full([k], 2.0), x[x > 0].softmax(0)

    assert_matches_eager("export", model, (randn(3, 4),), (randn(3, 4, seed=2),))
