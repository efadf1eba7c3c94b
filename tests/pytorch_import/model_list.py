"""Whole models by every route, against eager PyTorch: python model_list.py [name ...]

Weights are random, with batch-norm statistics fitted so that activations keep their scale. A route
that PyTorch itself cannot capture a model with is reported, and does not fail the run.
"""

import argparse
import logging
import sys
import time
import traceback
import warnings
from functools import partial

import numpy as np
import torch
import torchvision
from torch_models import ROUTES, arrays, build, capture, imported, randn, through
from torchvision.models import detection

TOLERANCE = 1e-4
QUANTIZED_TOLERANCE = 0.05  # One tie that rounds the other way spreads through later layers.
FAMILIES = (
    *("alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s"),
    *("googlenet", "inception_v3", "maxvit_t", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small"),
    *("regnet_y_400mf", "resnet18", "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1"),
    *("swin_t", "swin_v2_t", "vgg11_bn", "vit_b_32", "wide_resnet50_2"),
)


def fitted(model, batch):
    """Also fills the weights that start as zeros, which would hide the layers before them."""
    with torch.no_grad():
        for weight in model.parameters():
            if not weight.any():
                weight.normal_(0, 0.02)
        for module in model.eval().modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = None
            if isinstance(module, torchvision.models.resnet.Bottleneck):
                module.bn3.weight.fill_(0.2)  # As after training. With 1, rounding errors snowball.
        model(batch)
    return model.eval()


def classifier(name, size=224):
    size = 299 if name == "inception_v3" else size
    options = (
        {"aux_logits": False, "init_weights": False}
        if name in ("googlenet", "inception_v3")
        else {}
    )
    model = torchvision.models.get_model(name, **options)
    return fitted(model, randn(4, 3, size, size, seed=1)), (randn(1, 3, size, size),)


def deeplab(size=224):
    model = torchvision.models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return fitted(model, randn(4, 3, size, size, seed=1)), (randn(1, 3, size, size),)


class Detections(torch.nn.Module):
    """Tracing cannot return a list of dicts, and a scripted detector also returns its losses."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        if torch.jit.is_scripting():
            return self.model([image])[1][0]
        return self.model([image])[0]


def detector(kind, is_small=False):
    if is_small:
        backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
        backbone.out_channels = 8
        anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((0.5, 1.0),))
        options = {"rpn_anchor_generator": anchors, "rpn_post_nms_top_n_test": 20}
    else:
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, norm_layer=torch.nn.BatchNorm2d
        )
        backbone, options = (
            fitted(backbone, randn(2, 3, 128, 128)),
            {"rpn_post_nms_top_n_test": 100},
        )
    size = 64 if is_small else 192
    model = kind(
        backbone, 4, min_size=size, max_size=2 * size, box_detections_per_img=10, **options
    )
    return Detections(model).eval(), (randn(3, size - 10, size + 6).sigmoid(),)


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names, **options):
        super().__init__()
        self.model, self.names, self.options = model.eval(), names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


def transformer(name, is_small=False):
    import transformers as hf

    ids = torch.randint(0, 100, (2, 12))
    mask = (torch.arange(12) < torch.tensor([[12], [7]])).long()
    encoder = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = {**encoder, "intermediate_size": 64} if is_small else {}
    if name == "bert":
        model = hf.BertModel(hf.BertConfig(**encoder))
        return FirstOutput(model, ["input_ids", "attention_mask"]), (ids, mask)
    if name == "vit":
        config = hf.ViTConfig(**encoder, image_size=32 if is_small else 224)
        image = randn(1, 3, config.image_size, config.image_size)
        return FirstOutput(hf.ViTForImageClassification(config), ["pixel_values"]), (image,)
    if name == "gpt2":
        sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2} if is_small else {}
        model = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes))
        return FirstOutput(model, ["input_ids", "attention_mask"], use_cache=False), (ids, mask)
    sizes = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 20}
    config = hf.WhisperConfig(**sizes if is_small else {})
    sound = randn(2, config.num_mel_bins, 2 * config.max_source_positions)
    model = hf.WhisperForConditionalGeneration(config)
    return FirstOutput(model, ["input_features", "decoder_input_ids"], use_cache=False), (
        sound,
        ids,
    )


def quantized(model, batch):
    """By PyTorch's eager post-training quantisation, with a scale for each channel of a weight."""
    from torch.ao import quantization

    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model.eval())
    model(batch)
    return quantization.convert(model)


def quantized_resnet(size=224):
    batch = randn(4, 3, size, size, seed=1)
    model = fitted(torchvision.models.quantization.resnet18(), batch)
    model.fuse_model()
    return quantized(model, batch), (randn(1, 3, size, size),)


MODELS = {
    **{name: partial(classifier, name) for name in FAMILIES},
    "deeplabv3": deeplab,
    "faster_rcnn": partial(detector, detection.FasterRCNN),
    "mask_rcnn": partial(detector, detection.MaskRCNN),
    **{name: partial(transformer, name) for name in ("bert", "vit", "gpt2", "whisper")},
    "quantized_resnet18": quantized_resnet,
}


def error_of(route, model, inputs):
    """The largest relative L2 error of any output. None if PyTorch cannot capture the model."""
    with torch.no_grad():
        expected = arrays(model(*inputs))
    if route == "compile":
        actual = through(route, model, inputs)(*inputs)
    else:
        try:
            captured = capture(route, model, inputs)
        except Exception:
            return None
        actual = build(*imported(captured, inputs))(*inputs)
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    assert all(x.any() for x in expected)
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}; default all")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    args, failures = parser.parse_args(), []
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in args.names or MODELS:
        torch.manual_seed(0)
        model, inputs = MODELS[name]()
        routes, tolerance = (
            (["trace"], QUANTIZED_TOLERANCE) if "quantized" in name else (args.routes, TOLERANCE)
        )
        for route in routes:
            start = time.perf_counter()
            try:
                error = error_of(route, model, inputs)
            except Exception:
                traceback.print_exc(-8)
                error = np.inf
            result = "PyTorch cannot capture it" if error is None else f"error {error:.1e}"
            print(f"{name}, {route}: {result} ({time.perf_counter() - start:.0f} s)", flush=True)
            if error is not None and not error <= tolerance:
                failures.append(f"{name} by {route}")
    sys.exit(f"these differ from eager PyTorch: {', '.join(failures)}" if failures else None)


if __name__ == "__main__":
    main()
