"""The models that the benchmark times: how each ONNX file is made, and what it is fed."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
MODELS = Path(os.environ.get("TVM_BENCH_MODELS", Path(__file__).parent.parent / "build" / "models"))


@dataclass(frozen=True)
class Workload:
    """A model file and one set of inputs. `file` builds or fetches the model on first use."""

    file: Callable[[], Path]
    feeds: Callable[[], Feeds]


def image(size: int = 224, batch: int = 1) -> Feeds:
    return {"x": np.random.default_rng(0).standard_normal((batch, 3, size, size), np.float32)}


def tokens(length: int, batch: int = 1) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def export(name: str, build: Callable[[], Any], feeds: Feeds) -> Path:
    """Export the PyTorch module that `build` returns, unless its file already exists."""
    path = MODELS / f"{name}.onnx"
    if not path.exists():
        import torch

        torch.manual_seed(0)
        MODELS.mkdir(parents=True, exist_ok=True)
        partial_file = path.with_suffix(".partial")
        example = tuple(torch.from_numpy(value) for value in feeds.values())
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                build().eval(),
                example,
                str(partial_file),
                input_names=list(feeds),
                opset_version=17,
                dynamo=False,
            )
        partial_file.rename(path)
    return path


def timm_model(name: str) -> Path:
    def build() -> Any:
        import timm

        return timm.create_model(f"hf-hub:timm/{name}", pretrained=True)

    return export(name, build, image())


def torchvision_model(name: str) -> Path:
    """Random weights, with batch-norm statistics fitted so that activations keep their scale."""

    def build() -> Any:
        import torch
        import torchvision

        model = torchvision.models.get_model(name).train()
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
        with torch.no_grad():
            model(torch.randn(8, 3, 224, 224))
        return model

    return export(name, build, image())


def text_encoder(repository: str, length: int) -> Path:
    def build() -> Any:
        import torch
        import transformers

        class Encoder(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = transformers.AutoModel.from_pretrained(repository)

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(tokens(1), inputs, strict=True))).last_hidden_state

        return Encoder()

    return export(f"{repository.split('/')[1]}-{length}", build, tokens(length))


def published(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, filename))


WORKLOADS = {
    "resnet18": Workload(partial(timm_model, "resnet18.a1_in1k"), image),
    "resnet50": Workload(partial(timm_model, "resnet50.a1_in1k"), image),
    "mobilenet_v2": Workload(partial(torchvision_model, "mobilenet_v2"), image),
    "minilm-16": Workload(
        partial(published, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), partial(tokens, 16)
    ),
    "bert-base-128": Workload(
        partial(text_encoder, "google-bert/bert-base-uncased", 128), partial(tokens, 128)
    ),
}
