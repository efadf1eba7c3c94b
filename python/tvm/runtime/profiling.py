"""The time of each kernel call in, rates and a table out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from tvm.runtime.executable import Step
from tvm.runtime.limits import Limits, host_limits
from tvm.runtime.work import evaluate

HEADINGS = ("us", "share", "calls", "GFLOP/s", "GB/s", "of limit", "bound by")


@attrs.frozen
class Row:
    """A line of a profile: one or more calls of a kernel. Work that is not known counts as 0."""

    step: Step
    seconds: float
    count: int
    limits: Limits | None

    @property
    def name(self) -> str:
        """The model's own nodes, if it has any."""
        return ", ".join(self.step.nodes) or self.step.where

    def rate(self, amount: int) -> float | None:
        """In billions a second."""
        return amount * self.count / self.seconds / 1e9 if amount and self.seconds else None

    @property
    def of_limit(self) -> tuple[float, str] | None:
        """The share that it reaches of the limit that binds it, and which limit that is."""
        if not (self.limits and self.seconds and self.step.bytes):
            return None
        arithmetic, memory = self.limits.seconds(self.step.flops, self.step.bytes)
        share = max(arithmetic, memory) * self.count / self.seconds
        return share, "compute" if arithmetic > memory else "memory"

    def figures(self, total: float) -> list[str]:
        """Under `HEADINGS`."""
        rates = (self.rate(self.step.flops), self.rate(self.step.bytes))
        share, bound = self.of_limit or (None, "-")
        return [
            *(f"{self.seconds * 1e6:.1f}", f"{self.seconds / (total or 1):.1%}", str(self.count)),
            *("-" if rate is None else f"{rate:.1f}" for rate in rates),
            *("-" if share is None else f"{share:.0%}", bound),
        ]


@attrs.frozen
class Profile:
    """The median seconds of each kernel call, in program order."""

    calls: tuple[tuple[Step, float], ...]
    is_on_cpu: bool = True

    @staticmethod
    def of(
        steps: Iterable[tuple[Step, float]], shapes: Sequence[Sequence[int]], is_on_cpu: bool
    ) -> Profile:
        """The kernels among `steps`, with the work that they do on inputs of these shapes."""

        def sized(step: Step) -> Step:
            if not step.work:
                return step
            flops, traffic = (evaluate(formula, shapes) for formula in step.work)
            return attrs.evolve(step, flops=flops, bytes=traffic)

        return Profile(tuple((sized(step), t) for step, t in steps if step.kernel), is_on_cpu)

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.calls)

    @property
    def limits(self) -> Limits | None:
        """Those of a GPU are not measured."""
        return host_limits() if self.is_on_cpu else None

    def rows(self, by_kernel: bool = False) -> list[Row]:
        groups: dict[object, list[tuple[Step, float]]] = {}
        for position, (step, seconds) in enumerate(self.calls):
            key = (step.kernel, step.flops, step.bytes) if by_kernel else position
            groups.setdefault(key, []).append((step, seconds))
        return [
            Row(calls[0][0], sum(seconds for _, seconds in calls), len(calls), self.limits)
            for calls in groups.values()
        ]

    def summary(self) -> str:
        text = f"{self.seconds * 1e6:.1f} us in all"
        if limits := self.limits:
            rates = f"{limits.flops / 1e9:.0f} GFLOP/s and {limits.bytes / 1e9:.0f} GB/s"
            text += f". This machine's limits are {rates} (threads: {limits.threads})"
        return text + "."

    def table(self, by_kernel: bool = False) -> str:
        """Rates count a direct algorithm's operations, and each tensor's bytes once."""
        total, lines = self.seconds, [([*HEADINGS], "nodes (kernel)")]
        for row in self.rows(by_kernel):
            lines.append((row.figures(total), printable(f"{row.name} ({row.step.kernel})")))
        widths = [max(map(len, column)) for column in zip(*(x for x, _ in lines), strict=True)]
        texts = ("  ".join([*map(str.rjust, figures, widths), name]) for figures, name in lines)
        return "\n".join([*texts, self.summary()])

    def html(self, title: str = "Profile") -> str:
        """One page that needs no other file, with the table, the graph and a roofline plot."""
        from tvm.runtime.report import page

        return page(self, title)

    def __str__(self) -> str:
        return self.table()


def printable(text: str) -> str:
    """A model's names may hold line breaks, or a terminal's control codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
