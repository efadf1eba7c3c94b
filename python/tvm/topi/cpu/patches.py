"""The ways to cut a convolution into Winograd's patches, and which of them are worth compiling."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from tvm.ir.arith import ceil_div, product, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, is_float, maximum, minimum
from tvm.target.target import Target
from tvm.te.tensor import Shape, Tensor, compute
from tvm.topi.choices import decide
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.cook_toom import MAX_INPUTS, Transforms, most_outputs, transforms
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.tile import FLOAT_BYTES, PLAIN, Tiling
from tvm.topi.estimates import TYPICAL, Guess, estimate
from tvm.topi.shape import view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

TRANSFORM_CYCLES = 3.0  # For one vector at one point, in or out.
PATCH_VECTORS = 3  # Finding a patch's pixels costs as much as this many more vectors.
TILE_STEPS = 2  # And starting and storing a tile, this many more steps.
REQUIRED_GAIN = 0.9  # The direct algorithm is smaller and more accurate, so it wins a close call.
# One more algorithm for unknown sizes takes compile time and a copy of the weights, so it has to
# save this share of the time, on average over these sizes.
VARIANT_COST, MAX_VARIANTS = 0.025, 3
TUNED_ALGORITHMS = 5  # How many of the cost model's best are worth measuring.
IMAGES = [Guess(batch, length) for batch in (1, 4) for length in (64, 128, 224, 320, 448)]


@attrs.frozen
class Plan:
    """`weight` is [vertical taps, horizontal taps, C, O].

    A signal with one axis is folded into rows of `horizontal.outputs` samples, and its filter too.
    With a dilation, a patch takes every so-manyth pixel, and its neighbours take those between.
    """

    conv: Convolution
    weight: Tensor
    vertical: Transforms
    horizontal: Transforms
    shape: Shape  # Of the result.

    def offsets(self, y: Size, x: Size) -> list[Size]:
        """From a patch's corner to one of its inputs or outputs, on each axis of the image."""
        steps = [y, x] if len(self.conv.window) == 2 else [y * self.horizontal.outputs + x]
        return [step * axis.dilation for step, axis in zip(steps, self.conv.window, strict=True)]

    @property
    def spans(self) -> list[Size]:
        last = self.offsets(self.vertical.outputs - 1, self.horizontal.outputs - 1)
        return [offset + axis.dilation for offset, axis in zip(last, self.conv.window, strict=True)]

    @property
    def grid(self) -> list[Size]:
        """Images, and the patches along each axis."""
        axes = zip(self.shape[1:-1], self.spans, self.conv.window, strict=True)
        return [self.shape[0], *(ceil_div(n, span) * axis.dilation for n, span, axis in axes)]

    def corner(self, patch: Sequence[Size]) -> list[Size]:
        axes = zip(patch, self.spans, self.conv.window, strict=True)
        return [i // axis.dilation * span + i % axis.dilation for i, span, axis in axes]

    @property
    def points(self) -> int:
        return self.vertical.inputs * self.horizontal.inputs

    @property
    def multiple(self) -> int:
        """Of the true totals, that integer products come to."""
        return self.vertical.denominator * self.horizontal.denominator

    @property
    def is_exact(self) -> bool:
        """For any integers. The odd part of the multiple can be undone even after it wraps."""
        x, w = (
            max(-np.iinfo(each.dtype).min, np.iinfo(each.dtype).max)
            for each in (self.conv.data, self.conv.weight)
        )
        both = self.vertical, self.horizontal
        data = x * math.prod(abs(each.data).sum(1).max() for each in both)
        weight = w * self.multiple * math.prod(abs(each.weight).sum(1).max() for each in both)
        total = x * w * estimate(product(self.weight.shape[:-1]))
        return bool(
            max(data, weight) < 2**15 - 0.5 and total * (self.multiple & -self.multiple) < 2**31
        )


def _phases_as_channels(conv: Convolution, shape: Shape) -> Convolution:
    """The same convolution without strides, on an image whose channels are a block of pixels.

    With few channels, as in a network's first layer, this gives the products something to sum over.
    """
    rows, columns = conv.window
    block = [rows.stride, columns.stride, conv.weight.shape[2]]
    taps = [ceil_div(axis.size, axis.stride) for axis in conv.window]

    def regrouped(
        source: Tensor, first: int, sizes: Sequence[Size], before: Sequence[int]
    ) -> Tensor:
        widths: list[tuple[Size, Size]] = [(0, 0)] * source.ndim
        for n, axis in enumerate(conv.window):
            widths[first + n] = (
                before[n],
                sizes[n] * axis.stride - before[n] - source.shape[first + n],
            )
        padded = pad_constant(source, widths)

        def element(*i: Size) -> PrimExpr:
            y, x, channel = unravel(i[first + 2], block)
            pixel = i[first] * block[0] + y, i[first + 1] * block[1] + x
            return padded[*i[:first], *pixel, channel, *i[first + 3 :]]

        lead, trail = source.shape[:first], source.shape[first + 3 :]
        return compute([*lead, *sizes, product(block), *trail], element, "phases")

    sizes = [size + n - 1 for size, n in zip(shape[1:3], taps, strict=True)]
    data = regrouped(conv.data, 1, sizes, [rows.before, columns.before])
    return Convolution(
        data, data, regrouped(conv.weight, 0, taps, [0, 0]), [WindowAxis(n) for n in taps], 1
    )


@attrs.frozen(eq=False)
class Option:
    """An algorithm and its cycles. With no `plan`, it is the direct one."""

    plan: Plan | None
    tiling: Tiling
    multiplying: float  # For each row.
    transforming: float
    loading: float  # For all the weights.

    @staticmethod
    def of(plan: Plan | None, tiling: Tiling, depth: int, target: Target) -> Option:
        steps, columns = -(-depth // tiling.arithmetic.group), estimate(tiling.columns)
        vectors = math.ceil(steps / tiling.lanes) + math.ceil(columns / tiling.lanes)
        products = plan.points if plan else REQUIRED_GAIN
        return Option(
            plan,
            tiling,
            products * (steps + TILE_STEPS) * tiling.cycles_per_row / target.num_cores,
            products * (vectors + PATCH_VECTORS) * TRANSFORM_CYCLES * bool(plan) / target.num_cores,
            products * steps * columns * FLOAT_BYTES / target.memory_rate,
        )

    def cycles(self, rows: Size) -> Size:
        """Weights arrive from memory while the products run, but not quite for free."""
        both = rows * math.ceil(self.multiplying), math.ceil(self.loading)
        return simplify(maximum(*both) + minimum(*both) // 4 + rows * math.ceil(self.transforming))


def _filters(conv: Convolution) -> Iterator[tuple[Tensor, Transforms, Transforms]]:
    (*taps, depth, columns), is_whole = conv.weight.shape, not is_float(conv.data.dtype)
    strides = [axis.stride for axis in conv.window]
    if any(axis.dilation > 1 for axis in conv.window) and max(strides) > 1:
        return

    def choices(count: int, stride: int) -> list[Transforms]:
        sizes = range(2, most_outputs(count, stride) + 1) if count > stride else [1]
        return [transforms(size, count, stride, is_whole) for size in sizes if count >= stride]

    if len(taps) == 2:
        for pair in itertools.product(*map(choices, map(int, taps), strides)):
            yield conv.weight, pair[0], pair[1]
    elif len(taps) == 1:
        for width in range(1, (MAX_INPUTS + 1) // 2 + 1) if strides == [1] else [1]:
            height = int(ceil_div(taps[0], width))
            padded = pad_constant(conv.weight, [(0, height * width - taps[0]), (0, 0), (0, 0)])
            weight = view(padded, [height, width, depth, columns])
            for vertical in choices(height, strides[0]):
                yield weight, vertical, transforms(width, width, 1, is_whole)


def _winograd_options(conv: Convolution, shape: Shape, target: Target) -> Iterator[Option]:
    arithmetic = PLAIN if is_float(conv.data.dtype) else arithmetics.pairs(target)
    for weight, vertical, horizontal in _filters(conv):
        plan = Plan(conv, weight, vertical, horizontal, shape)
        if arithmetic is PLAIN or plan.is_exact:
            tiling = Tiling.choose(product(plan.grid), shape[-1], target, arithmetic=arithmetic)
            yield Option.of(plan, tiling, estimate(weight.shape[-2]), target)


def choose(k: Kernel, conv: Convolution, shape: Shape, row_cycles: float | None) -> list[Option]:
    """The cheapest algorithm; and if an image's size is unknown, those for small and large ones.

    `row_cycles` is what a row costs the direct one, if it has a faster way than the plain tile.
    """
    rows, target = product(shape[:-1]), k.target
    arithmetic = arithmetics.choose(k, conv.data, conv.weight, rows)
    tiling = Tiling.choose(rows, shape[-1], target, arithmetic=arithmetic)
    options = [Option.of(None, tiling, estimate(product(conv.weight.shape[:-1])), target)]
    if row_cycles:
        multiplying = REQUIRED_GAIN * row_cycles / target.num_cores
        options = [attrs.evolve(options[0], multiplying=multiplying)]
    # Bytes multiply twice as fast as int16, which leaves no gain.
    if k.is_constant(conv.weight) and conv.groups == 1 and arithmetic.group <= 2:
        options += _winograd_options(conv, shape, target)
        if len(conv.window) == 2 and any(axis.stride > 1 for axis in conv.window):
            if all(axis.dilation == 1 for axis in conv.window):
                options += _winograd_options(_phases_as_channels(conv, shape), shape, target)
    is_varied = len(conv.window) == 2 and not isinstance(rows, int)

    def answers() -> dict[str, list[Option]]:
        ranked = sorted(options, key=lambda x: int(x.cycles(estimate(x.tiling.rows))))
        return {_name(x, conv): [x] for x in (*ranked[:TUNED_ALGORITHMS], options[0])}

    return decide("algorithm", _few_best(options, IMAGES if is_varied else [TYPICAL]), answers)


def _name(option: Option, conv: Convolution) -> str:
    if not (plan := option.plan):
        return "direct"
    size = f"{plan.vertical.outputs}x{plan.horizontal.outputs}"
    return f"winograd {size}" + " of phases" * (plan.conv is not conv)


def _few_best(options: Sequence[Option], guesses: Sequence[Guess]) -> list[Option]:
    """Those that between them come nearest to the best at each size."""
    tables = [
        {x: int(x.cycles(estimate(x.tiling.rows, guess))) for x in options} for guess in guesses
    ]
    winners = dict.fromkeys(min(table, key=table.__getitem__) for table in tables)

    def cost(chosen: list[Option]) -> float:
        slowness = (min(table[x] for x in chosen) / max(min(table.values()), 1) for table in tables)
        return statistics.fmean(slowness) + VARIANT_COST * len(chosen)

    sets = [list(x) for n in range(MAX_VARIANTS) for x in itertools.combinations(winners, n + 1)]
    return min(sets, key=cost)
