"""Decompositions that PyTorch lacks, written in PyTorch and followed just like its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from tvm.error import UnsupportedError
from tvm.relay.frontend.pytorch.aten.activation import TRAINING

F = TypeVar("F", bound=Callable[..., Any])
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def decomposition(*names: str) -> Callable[[F], F]:
    """The function gets each argument that is not keyword-only, by position."""

    def register(function: F) -> F:
        DECOMPOSITIONS.update({f"aten::{name}": function for name in names})
        return function

    return register


@decomposition("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, _: int, heads: int, *rest: Any
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` calls without gradients. A mask hides where it is not 0."""
    weight, bias, out_weight, out_bias, mask, needs_weights, averages, mask_type = rest
    q, k, v = (
        functional.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.transpose(2, 3) * q.size(-1) ** -0.5
    if mask is not None:
        is_padding = mask_type == 1 and mask.ndim == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -math.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if averages else weights) if needs_weights else None


@decomposition("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norm_first, eps), (mask, mask_type) = rest[:4], rest[4:7], rest[15:]
    norms, expand, shrink = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]

    def attend(y: Tensor) -> Tensor:
        options = mask, False, False, mask_type
        return multi_head_attention(y, y, y, width, heads, *projections, *options)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = functional.linear(y, *expand)
        return functional.linear(functional.gelu(y) if uses_gelu else y.relu(), *shrink)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


@decomposition("_thnn_fused_lstm_cell")
def lstm_cell(from_input: Tensor, from_state: Tensor, cell: Tensor, *biases: Any) -> Any:
    """What `nn.LSTMCell` calls on a GPU. The last result is for the backward pass."""
    gates = sum((each for each in biases if each is not None), from_input + from_state)
    enter, forget, new, leave = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


@decomposition("_thnn_fused_gru_cell")
def gru_cell(from_input: Tensor, from_state: Tensor, state: Tensor, *biases: Any) -> Any:
    pairs = zip((from_input, from_state), biases, strict=True)
    x, h = ((gates if bias is None else gates + bias).chunk(3, 1) for gates, bias in pairs)
    new = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return new + (x[1] + h[1]).sigmoid() * (state - new), state.repeat(1, 5)


@decomposition("cudnn_convolution_relu")
def convolution_relu(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """`torch.jit.optimize_for_inference` makes this and the next."""
    return (torch.conv2d if x.ndim == 4 else torch.conv3d)(x, weight, *rest).relu()


@decomposition("cudnn_convolution_add_relu")
def convolution_add_relu(x: Tensor, weight: Tensor, other: Tensor, alpha: Any, *rest: Any) -> Any:
    y = (torch.conv2d if x.ndim == 4 else torch.conv3d)(x, weight, *rest)
    return y.add(other, alpha=1 if alpha is None else alpha).relu()


@decomposition("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not False and p:
        raise UnsupportedError(TRAINING)
    return x.clone(), torch.ones_like(x, dtype=torch.bool)


@decomposition("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    """The results after the first are only for the backward pass."""
    _, mode, _, scales, has_end, padding = rest
    places = torch.arange(indices.size(0), device=indices.device)
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    count = offsets.size(0) - has_end
    if padding >= 0:
        bags = bags.masked_fill(indices == padding, count)
    rows = functional.embedding(indices, weight)
    rows = rows if scales is None else rows * scales[:, None]
    totals = weight.new_zeros(count + 1, weight.size(1))  # The last one is for what is left out.
    how = ("sum", "mean", "amax")[mode]
    totals = totals.scatter_reduce(0, bags[:, None].expand_as(rows), rows, how, include_self=False)
    return totals[:count], None, None, None


@decomposition("embedding_bag")
def public_embedding_bag(weight: Tensor, *rest: Any) -> Any:
    """Here a negative padding index counts from the end."""
    padding = -1 if rest[7:] in ((), (None,)) else rest[7] % weight.size(0)
    return embedding_bag(weight, *rest[:7], padding)


@decomposition("_cdist_forward")
def distances(a: Tensor, b: Tensor, p: float, _: int | None) -> Tensor:
    gaps = a.unsqueeze(-2) - b.unsqueeze(-3)
    return gaps.sum(-1) if gaps.numel() == 0 else torch.linalg.vector_norm(gaps, p, -1)


@decomposition("_pdist_forward")
def distances_within(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(x.size(0), x.size(0), 1, device=x.device)
    return distances(x[first, None], x[second, None], p, None).flatten()


@decomposition("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view_as(x)


@decomposition("angle")
def angle(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, (x < 0).to((x * 1.0).dtype) * math.pi)


@decomposition("logcumsumexp", "_logcumsumexp")
def running_log_sum_exp(x: Tensor, dim: int) -> Tensor:
    """Each pass doubles the reach."""
    for power in range(max(int(x.size(dim)) - 1, 0).bit_length() if x.ndim else 0):
        gap, rest = 1 << power, x.size(dim) - (1 << power)
        later = torch.logaddexp(x.narrow(dim, gap, rest), x.narrow(dim, 0, rest))
        x = torch.cat([x.narrow(dim, 0, gap), later], dim)
    return x.clone()


@decomposition("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> Tensor:
    inverse = torch.as_tensor(scale, dtype=torch.float32).reciprocal()
    return (((x * inverse).round() + zero).clamp(low, high) - zero) * scale


@decomposition("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, *bounds: int
) -> Tensor:
    shape: Sequence[int] = [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    return fake_quantize(x, scale.view(shape), zero.view(shape), *bounds)
