"""How the ONNX file of each model is made, and what it is fed."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
MODELS = Path(os.environ.get("TVM_BENCH_MODELS", Path(__file__).parent.parent / "build" / "models"))


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def image(size: int = 224, batch: int = 1, width: int | None = None) -> Feeds:
    return {"x": normal(batch, 3, size, width or size)}


def tokens(length: int, batch: int = 1) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def export(
    name: str, build: Callable[[], Any], feeds: Feeds, symbolic: Mapping[str, list[int]] = {}
) -> Path:
    """Export the module that `build` returns, unless its file exists. `symbolic` names axes."""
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
                dynamic_axes={k: {n: f"{k}_{n}" for n in axes} for k, axes in symbolic.items()},
                opset_version=17,
                dynamo=False,
            )
        partial_file.rename(path)
    return path


def timm_module(name: str) -> Any:
    import timm

    return timm.create_model(f"hf-hub:timm/{name}", pretrained=True)


def timm_model(name: str, is_symbolic: bool = False) -> Path:
    if is_symbolic:
        return export(f"{name}-symbolic", partial(timm_module, name), image(), {"x": [0, 2, 3]})
    return export(name, partial(timm_module, name), image())


def torchvision_module(name: str) -> Any:
    """Random weights, with batch-norm statistics fitted so that activations keep their scale."""
    import torch
    import torchvision

    model = torchvision.models.get_model(name).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(torch.randn(8, 3, 224, 224))
    return model


def torchvision_model(name: str) -> Path:
    return export(name, partial(torchvision_module, name), image())


def pretrained(
    repository: str, forward: Callable[..., Any], kind: str = "AutoModel"
) -> Callable[[], Any]:
    """Builds a module of `transformers` that is called as `forward(model, *inputs)`."""

    def build() -> Any:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()

        class Wrapper(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(repository)

            def forward(self, *inputs: Any) -> Any:
                return forward(self.model, *inputs)

        return Wrapper()

    return build


def text_module(repository: str) -> Any:
    names = list(tokens(1))

    def forward(model: Any, *inputs: Any) -> Any:
        return model(**dict(zip(names, inputs, strict=True))).last_hidden_state

    return pretrained(repository, forward)()


def text_encoder(repository: str, length: int) -> Path:
    name = f"{repository.split('/')[1]}-{length}"
    return export(name, partial(text_module, repository), tokens(length))


def vit() -> Path:
    build = pretrained(
        "google/vit-base-patch16-224",
        lambda model, x: model(x).logits,
        "AutoModelForImageClassification",
    )
    return export("vit-base", build, image())


def detr() -> Path:
    def forward(model: Any, x: Any) -> Any:
        result = model(x)
        return result.logits, result.pred_boxes

    build = pretrained("facebook/detr-resnet-50", forward, "AutoModelForObjectDetection")
    return export("detr-resnet-50", build, image(256), {"x": [0, 2, 3]})


def mel_spectrogram() -> Feeds:
    return {"x": normal(1, 80, 3000)}


def whisper_encoder() -> Path:
    build = pretrained("openai/whisper-tiny", lambda model, x: model.encoder(x).last_hidden_state)
    return export("whisper-tiny-encoder", build, mel_spectrogram(), {"x": [0]})


def transcript(length: int = 24) -> Feeds:
    return {"input_ids": tokens(length)["input_ids"], "audio": normal(1, 1500, 384)}


def whisper_decoder() -> Path:
    def forward(model: Any, ids: Any, audio: Any) -> Any:
        given = {"decoder_input_ids": ids, "decoder_attention_mask": ids >= 0}
        return model(**given, encoder_outputs=(audio,), use_cache=False).logits

    build = pretrained("openai/whisper-tiny", forward, "WhisperForConditionalGeneration")
    return export(
        "whisper-tiny-decoder", build, transcript(8), {"input_ids": [0, 1], "audio": [0, 1]}
    )


def decoding_step(past: int = 128, length: int = 1) -> Feeds:
    feeds = {
        "input_ids": tokens(length)["input_ids"],
        "attention_mask": np.ones((1, past + length), "int64"),
    }
    return feeds | {f"past_{n}": normal(1, 12, past, 64) for n in range(24)}


def gpt2() -> Path:
    """Takes the keys and values of earlier tokens, and returns them with the new ones."""

    def forward(model: Any, ids: Any, mask: Any, *past: Any) -> Any:
        import transformers

        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        positions = (mask.cumsum(1) - 1)[:, past[0].shape[2] :]
        logits = model(ids, cache, attention_mask=mask, position_ids=positions).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    feeds = decoding_step(5, 3)
    symbolic = {name: [0, 2 if name.startswith("past") else 1] for name in feeds}
    return export(
        "gpt2",
        pretrained("openai-community/gpt2", forward, "AutoModelForCausalLM"),
        feeds,
        symbolic,
    )


def sequence() -> Feeds:
    return {"x": normal(100, 1, 128)}


def lstm() -> Path:
    def build() -> Any:
        import torch

        return torch.nn.LSTM(128, 256, 2)

    return export("lstm", build, sequence())


def features() -> Feeds:
    return {"x": normal(1, 64)}


def mlp() -> Path:
    def build() -> Any:
        from torch import nn

        return nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
        )

    return export("mlp", build, features())


def phonemes(count: int = 64) -> Feeds:
    """For Piper, with both of its noise scales at 0."""
    ids = np.random.default_rng(0).integers(10, 60, (1, count))
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}


def styled_phonemes(count: int = 32) -> Feeds:
    """For Kokoro."""
    return {
        "input_ids": phonemes(count)["input"],
        "style": normal(1, 256) / 8,
        "speed": np.float32([1]),
    }


def published(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, filename))
