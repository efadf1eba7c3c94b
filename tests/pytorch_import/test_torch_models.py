"""Small versions of the model list, and a sample of PyTorch's operator samples."""

import random
from functools import partial

import model_list
import pytest
import torch
from torch_models import assert_matches_eager
from torchvision.models import detection

pytestmark = pytest.mark.filterwarnings("ignore")

# A model, and the routes that it takes here.
SMALL = {
    "resnet18": (partial(model_list.classifier, "resnet18", 64), ["export"]),
    "squeezenet": (partial(model_list.classifier, "squeezenet1_1", 48), ["script"]),
    "mask_rcnn": (partial(model_list.detector, detection.MaskRCNN, True), ["script", "trace"]),
    "bert": (partial(model_list.transformer, "bert", True), ["export", "trace", "compile"]),
    "vit": (partial(model_list.transformer, "vit", True), ["export"]),
    "gpt2": (partial(model_list.transformer, "gpt2", True), ["export", "compile"]),
    "whisper": (partial(model_list.transformer, "whisper", True), ["export"]),
}


@pytest.mark.parametrize(("name", "route"), [(n, route) for n in SMALL for route in SMALL[n][1]])
def test_model(name, route):
    assert model_list.error_of(route, *SMALL[name][0]()) < model_list.TOLERANCE


def test_quantized_resnet():
    assert (
        model_list.error_of("trace", *model_list.quantized_resnet(32))
        < model_list.QUANTIZED_TOLERANCE
    )


def test_a_transformer_keeps_its_dynamic_dimensions():
    model, inputs = model_list.transformer("bert", True)
    others = [tuple(x[:1, :5] for x in inputs), tuple(x.repeat(3, 2) for x in inputs)]
    assert_matches_eager("export", model, inputs, *others, dynamic=True)


@pytest.mark.parametrize(("dtype", "count"), [(torch.float32, 60), (torch.int64, 25)])
def test_operator_samples(dtype, count):
    from operator_samples import OPERATORS, outcome

    names = sorted(name for name, each in OPERATORS.items() if each.supports_dtype(dtype, "cpu"))
    outcomes = {name: outcome(name, dtype, 1) for name in random.Random(0).sample(names, count)}
    assert not {name: note for name, (verdict, note) in outcomes.items() if verdict == "wrong"}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) > 0.6 * count
