"""Softmax, the norms and the loss that goes with them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import attrs

from tvm.ir.guards import require
from tvm.ir.intrinsics import function, power
from tvm.ir.scalar import PrimExpr, Size, select
from tvm.te import tensor as te
from tvm.te.tensor import Computed, Tensor, compute
from tvm.topi.checks import (
    accumulator,
    normalize_axis,
    replaced,
    require_choice,
    require_float,
    require_integer,
    require_shape,
)
from tvm.topi.elementwise import along_axis, apply, cast
from tvm.topi.indexing import bounded
from tvm.topi.reduction import average, combine, squared_deviations
from tvm.topi.shape import view


def _peak(data: Tensor, axis: int) -> tuple[Tensor, Tensor, list[int]]:
    """`data` in the type to work in, its maximum along `axis`, and that axis."""
    require_float(data)
    axes, wide = [normalize_axis(axis, data.ndim)], cast(data, accumulator(data.dtype))
    return wide, combine("max", wide, axes), axes


@attrs.frozen
class Softmax:
    data: Tensor


def softmax(data: Tensor, axis: int) -> Tensor:
    wide, peak, axes = _peak(data, axis)
    terms = apply(lambda x, top: function("exp", x - top), wide, peak)
    scale = apply(lambda total: 1 / total, combine("add", terms, axes))
    result = apply(lambda e, s: (e * s).astype(data.dtype), terms, scale)
    assert isinstance(result, Computed)
    return attrs.evolve(result, structure=Softmax(data))


def log_softmax(data: Tensor, axis: int) -> Tensor:
    """The maximum's own term, 1, stays out of the sum, where it would round small ones away."""
    wide, peak, axes = _peak(data, axis)
    terms = apply(lambda x, top: select(x - top == 0, 0, function("exp", x - top)), wide, peak)
    ties = apply(lambda x, top: (x == top).astype(x.dtype), wide, peak)
    totals = (combine("add", each, axes) for each in (terms, ties))
    logarithm = apply(lambda rest, ones: function("log1p", rest + (ones - 1)), *totals)
    return apply(lambda x, top, log: (x - top - log).astype(data.dtype), data, peak, logarithm)


def _standardize(data: Tensor, mean: Callable[[Tensor], Tensor], epsilon: float) -> Tensor:
    """Two passes, because E[x^2] - E[x]^2 cancels when the mean is large."""
    require_float(data)
    center = mean(data)
    spread = mean(squared_deviations(data, center))
    scale = apply(lambda v: 1 / function("sqrt", v + epsilon), spread)
    return apply(lambda x, m, s: ((x - m) * s).astype(data.dtype), data, center, scale)


def _channel_means(data: Tensor, axis: int) -> Tensor:
    """Of each sample. Row by row first, which gives threads something to share in any layout."""
    others = [i for i in range(1, data.ndim) if i != axis]
    return average(average(data, others[1:]), others[:1])


def _group_means(data: Tensor, axis: int, groups: int) -> Tensor:
    """For each channel, the mean of its group."""
    means, size = _channel_means(data, axis), data.shape[axis] // groups
    grouped = average(view(means, replaced(means.shape, axis, groups, size)), [axis + 1])
    once = te.reduce_axis((0, 1))  # A sum is stored, so no element has to divide to find its group.
    return compute(
        means.shape,
        lambda *i: te.reduce("add", grouped[replaced(i, axis, i[axis] // size, once)], once),
    )


def _affine(
    data: Tensor, gamma: Tensor, beta: Tensor, axis: int, center: bool, scale: bool
) -> Tensor:
    if scale:
        data = along_axis(lambda x, g: x * g, data, axis, gamma)
    return along_axis(lambda x, b: x + b, data, axis, beta) if center else data


def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, axis: int, epsilon: float, center: bool, scale: bool
) -> Tensor:
    standard = _standardize(data, partial(average, axes=[normalize_axis(axis, data.ndim)]), epsilon)
    return _affine(standard, gamma, beta, axis, center, scale)


def instance_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, axis: int, epsilon: float, center: bool, scale: bool
) -> Tensor:
    means = partial(_channel_means, axis=normalize_axis(axis, data.ndim))
    return _affine(_standardize(data, means, epsilon), gamma, beta, axis, center, scale)


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    channels = data.shape[axis]
    require(
        num_groups > 0 and channels % num_groups == 0, "channels in {} groups", num_groups, got=data
    )
    standard = _standardize(data, partial(_group_means, axis=axis, groups=num_groups), epsilon)
    return _affine(standard, gamma, beta, axis, center, scale)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
) -> list[Tensor]:
    standard = along_axis(
        lambda x, m, v: (x - m) / function("sqrt", v + epsilon), data, axis, moving_mean, moving_var
    )
    return [_affine(standard, gamma, beta, axis, center, scale), moving_mean, moving_var]


def lrn(data: Tensor, size: int, axis: int, bias: float, alpha: float, beta: float) -> Tensor:
    require_float(data)
    require(size > 0, "a window above zero", got=size)
    axis, r = normalize_axis(axis, data.ndim), te.reduce_axis((0, size))

    def energy(*i: Size) -> PrimExpr:
        channel = i[axis] + r - (size - 1) // 2
        x = data[replaced(i, axis, channel)].astype(accumulator(data.dtype))
        return te.reduce("add", x * x, r, where=(channel >= 0) & (channel < data.shape[axis]))

    def scaled(x: PrimExpr, total: PrimExpr) -> PrimExpr:
        return (x / power(total * (alpha / size) + bias, beta)).astype(data.dtype)

    return apply(scaled, data, compute(data.shape, energy))


def nll_loss(
    predictions: Tensor, targets: Tensor, weights: Tensor, reduction: str, ignore_index: int | None
) -> Tensor:
    require_choice("reduction", reduction, "none", "sum", "mean")
    require_float(predictions)
    require_integer(targets)
    require(predictions.ndim > 0, "an axis of classes", got=predictions)
    axis, dtype = min(1, predictions.ndim - 1), accumulator(predictions.dtype)
    classes = predictions.shape[axis]
    require(classes > 0, "at least one class", got=predictions)
    require_shape(targets, replaced(predictions.shape, axis))
    require_shape(weights, [classes])

    def term(is_loss: bool, *i: Size) -> PrimExpr:
        counts = ignore_index is None or targets[i] != ignore_index
        label = bounded(select(counts, targets[i], 0), classes - 1, "a class")
        loss = -predictions[*i[:axis], label, *i[axis:]].astype(dtype) if is_loss else 1
        return select(counts, weights[label].astype(dtype) * loss, 0)

    losses: Tensor = compute(targets.shape, partial(term, True))
    shares: Tensor = compute(targets.shape, partial(term, False))
    if reduction != "none":
        losses, shares = (view(combine("add", t, range(t.ndim)), []) for t in (losses, shares))
    result = apply(lambda a, b: a / b, losses, shares) if reduction == "mean" else losses
    return cast(result, predictions.dtype)
