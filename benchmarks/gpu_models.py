"""The models that are timed on a GPU. They are built in code, with random weights."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torchvision
import transformers

TOKENS = 128
Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class Encoder(torch.nn.Module):
    def __init__(self, config: transformers.BertConfig) -> None:
        super().__init__()
        self.model = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, attention_mask=mask).last_hidden_state


class DecoderStep(torch.nn.Module):
    """One token in. The logits, and the keys and values with this token's added, out."""

    def __init__(self, config: transformers.GPT2Config) -> None:
        super().__init__()
        self.model = transformers.GPT2LMHeadModel(config)

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for keys, values in zip(past[::2], past[1::2], strict=True):
            # Filling a cache through `update` would copy what it is given.
            cache.layers.append(layer := transformers.DynamicLayer())
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(token, past_key_values=cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def resnet50(batch: int) -> Example:
    """The norms take their statistics from a batch, so that activations stay in float16's range."""
    model = torchvision.models.resnet50()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        if isinstance(layer, torchvision.models.resnet.Bottleneck):
            torch.nn.init.constant_(layer.bn3.weight, 0.2)
    with torch.no_grad():
        model(torch.randn(2, 3, 224, 224))
    return model, (torch.randn(batch, 3, 224, 224),)


def bert_base(batch: int) -> Example:
    config = transformers.BertConfig()
    mask = (torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS, (batch, 1))).long()
    return Encoder(config), (torch.randint(config.vocab_size, (batch, TOKENS)), mask)


def gpt2_step(batch: int) -> Example:
    config = transformers.GPT2Config()
    shape = batch, config.n_head, TOKENS, config.n_embd // config.n_head
    past = (torch.randn(shape) for _ in range(2 * config.n_layer))
    return DecoderStep(config), (torch.randint(config.vocab_size, (batch, 1)), *past)


MODELS: dict[str, Callable[[int], Example]] = {
    "resnet50": resnet50,
    "bert-base": bert_base,
    "gpt2-step": gpt2_step,
}


def example(name: str, batch: int, dtype: str) -> Example:
    """Biases are random too: at zero, they could be folded away."""
    torch.manual_seed(0)
    model, inputs = MODELS[name](batch)
    for label, parameter in model.named_parameters():
        if label.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.02)
    kind = getattr(torch, dtype)
    inputs = tuple(x.to(kind) if x.is_floating_point() else x for x in inputs)
    return model.eval().requires_grad_(False).to(kind), inputs
