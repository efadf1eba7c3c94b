"""A transposed convolution as ordinary ones, with no multiplies by zeros.

With a stride of s, the outputs at positions e, e + s, e + 2s, ... form *phase* e. They use every
s-th tap, on consecutive inputs: an ordinary convolution. Neighbouring phases that read the same
inputs form a *run*, and are computed together as more output channels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import attrs

from tvm.ir.arith import proves, unravel
from tvm.ir.scalar import PrimExpr, Size, const, splat
from tvm.te.tensor import Computed, Tensor, compute
from tvm.topi.convolution import TransposedConvolution, convolve
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.cpu.problems import Indices
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis


@attrs.frozen
class _Run:
    """Output `m * stride + phase + n` sums input `m + start + j * gap` times tap `taps[j] + n`."""

    axis: WindowAxis
    phase: int
    phases: int
    taps: Sequence[int]
    start: int
    surplus: int  # How many more outputs each phase has than there are inputs.

    @property
    def gap(self) -> int:
        return self.axis.dilation // math.gcd(self.axis.dilation, self.axis.stride)

    @property
    def reach(self) -> int:
        """How many more inputs it reads than there are."""
        return self.surplus + (len(self.taps) - 1) * self.gap

    def tap(self, j: Size, n: Size) -> Size:
        return self.taps[0] - j * (self.axis.stride * self.gap // self.axis.dilation) + n


def _runs(axis: WindowAxis, output_padding: int) -> list[_Run]:
    runs: list[_Run] = []
    for phase in range(axis.stride):
        offsets = {t: phase - int(axis.source(0, t)) for t in reversed(range(int(axis.size)))}
        taps = [tap for tap, offset in offsets.items() if offset % axis.stride == 0]
        start = offsets[taps[0]] // axis.stride if taps else 0
        surplus = -((phase - int(axis.covered(0, output_padding))) // axis.stride)
        if runs and (last := runs[-1]).start == start and last.surplus == surplus:
            if taps == [tap + last.phases for tap in last.taps]:
                runs[-1] = attrs.evolve(last, phases=last.phases + 1)
                continue
        runs.append(_Run(axis, phase, 1, taps, start, surplus))
    return runs


class _Part(Epilogue):
    """The epilogue of the whole, for the convolution that computes one run on each axis."""

    def __init__(self, whole: Epilogue, conv: TransposedConvolution, runs: Sequence[_Run]) -> None:
        vars(self).update(vars(whole))
        self.conv, self.runs = conv, runs
        self.channels = [conv.groups, *(run.phases for run in runs), conv.weight.shape[-1]]
        batch, *sizes, _ = conv.data.shape
        self.pixels = [batch, *(size + run.surplus for size, run in zip(sizes, runs, strict=True))]

    def _destination(self, indices: Indices) -> Indices:
        group, *phases, column = unravel(indices[-1], self.channels)
        point = (
            m * run.axis.stride + run.phase + n
            for m, run, n in zip(indices[1:-1], self.runs, phases, strict=True)
        )
        return super()._destination([indices[0], *point, group * self.channels[-1] + column])

    def convolve(self, padded: Tensor, befores: Sequence[int]) -> None:
        """Make `anchor` the ordinary convolution, given the input with enough of a border."""
        conv, runs = self.conv, self.runs
        depth = conv.data.shape[-1] // conv.groups
        corner = [0, *(run.start + before for run, before in zip(runs, befores, strict=True)), 0]
        reaches = [0, *(run.reach for run in runs), 0]

        def weight(*i: Size) -> PrimExpr:
            group, *phases, column = unravel(i[-1], self.channels)
            return conv.weight[*map(_Run.tap, runs, i, phases), group * depth + i[-2], column]

        data = compute(
            [size + reach for size, reach in zip(conv.data.shape, reaches, strict=True)],
            lambda *i: padded[[x + start for x, start in zip(i, corner, strict=True)]],
        )
        window = [WindowAxis(len(run.taps), 1, run.gap) for run in runs]
        shape = [*(axis.size for axis in window), depth, math.prod(self.channels)]
        result = convolve(data, compute(shape, weight), window, conv.groups, self.anchor.dtype)
        assert isinstance(result, Computed)
        self.anchor = result

    def store_zeros(self) -> None:
        k, columns = self.k, math.prod(self.channels)
        lanes = k.target.lanes("float32")
        with k.tasks(self.pixels, math.prod(self.pixels) * columns // lanes) as pixel:
            for column, mask in k.vectors(columns, lanes):
                self.store([*pixel, column], splat(const(0, self.anchor.dtype), lanes), mask)


def parts(k: Kernel, conv: TransposedConvolution, epilogue: Epilogue) -> Iterator[Epilogue]:
    """Epilogues whose anchors are ordinary convolutions, which the caller has to write."""
    by_axis = list(map(_runs, conv.window, conv.output_padding))
    used = [[run for run in runs if run.taps] for runs in by_axis]
    befores = [max(0, *(-run.start for run in runs)) for runs in used]
    afters = [max(0, *(run.start + run.reach for run in runs)) for runs in used]
    padded = pad_constant(conv.data, [(0, 0), *zip(befores, afters, strict=True), (0, 0)])
    k.materialize(padded)
    for runs in itertools.product(*by_axis):
        part = _Part(epilogue, conv, runs)
        if any(proves(size == 0) for size in part.pixels):
            continue
        if all(run.taps for run in runs):
            part.convolve(padded, befores)
            yield part
        else:  # The stride is longer than the window, so no input reaches these outputs.
            part.store_zeros()
