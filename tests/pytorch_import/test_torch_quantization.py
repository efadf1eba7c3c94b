"""Quantised tensors and modules, against PyTorch's own integer kernels."""

import numpy as np
import pytest
import torch
from model_list import quantized
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional
from torch.nn import functional as F
from torch_models import Wrapped, arrays, assert_matches_eager, build, capture, imported, randn

pytestmark = pytest.mark.filterwarnings("ignore")


def on_bytes(function):
    return Wrapped(
        lambda x: function(torch.quantize_per_tensor(x, 0.03, 120, torch.quint8)).int_repr()
    )


EXACT = {
    "round-trip": lambda q: q,
    "max-pool": lambda q: F.max_pool2d(q, 3, 2, 1).relu(),
    "average-pool": lambda q: F.avg_pool2d(q, 2),
    "adaptive-pool": lambda q: F.adaptive_avg_pool2d(q, 2),
    "nearest": lambda q: F.interpolate(q, scale_factor=2.0),
    "bilinear": lambda q: F.interpolate(q, scale_factor=2.0, mode="bilinear"),
    "views": lambda q: q.transpose(1, 2).flatten(1)[:, 1::2],
    "clamp": lambda q: F.hardtanh(q, -0.5, 1.0),
    "sigmoid": torch.sigmoid,
    "add-scalar": lambda q: torch.ops.quantized.add_scalar(q, 0.5),
    "add-large-scalar": lambda q: torch.ops.quantized.add_scalar(q, 5.1),
    "mul-scalar": lambda q: torch.ops.quantized.mul_scalar(q, -2.0),
    "add": lambda q: torch.ops.quantized.add_relu(q, q.transpose(2, 3), 0.071, 9),
    "cat": lambda q: torch.ops.quantized.cat([q, q.sigmoid()], 1, 0.047, 99),
}


@pytest.mark.parametrize("name", EXACT)
def test_operator(name):
    assert_matches_eager("trace", on_bytes(EXACT[name]), (randn(2, 4, 8, 8),))


def test_a_scale_for_each_channel():
    scales, zeros = torch.tensor([0.01, 0.02, 0.05]), torch.tensor([0, -9, 7])
    model = Wrapped(
        lambda x: torch.quantize_per_channel(x, scales, zeros, 1, torch.qint8).dequantize()
    )
    assert_matches_eager("trace", model, (randn(2, 3, 5),))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.wide, self.deep = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 1, 1, groups=8)
        self.line, self.linear = nn.Conv1d(16, 4, 3), nn.Linear(14, 5)
        self.add, self.cat, self.activation = FloatFunctional(), FloatFunctional(), nn.Hardswish()

    def forward(self, x):
        x = self.wide(self.enter(x))
        x = self.cat.cat([x, self.add.add_relu(x, self.activation(self.deep(x)))], 1)
        return self.leave(self.linear(self.line(x.flatten(2))))


@pytest.mark.parametrize("route", ["trace", "script"])
def test_module(route):
    model, inputs = quantized(Block(), randn(8, 3, 8, 8, seed=1)), (randn(2, 3, 8, 8),)
    mod, params = imported(capture(route, model, inputs), inputs)
    assert "qnn.conv2d" in str(mod)
    assert "qnn.dense" in str(mod)
    step = model.linear.scale * 1.01
    np.testing.assert_allclose(build(mod, params)(*inputs), arrays(model(*inputs)), 0, step)
