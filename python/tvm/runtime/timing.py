"""Timing a call, and reporting the time of each kernel."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import attrs

from tvm.runtime.executable import Step


class BenchmarkResult:
    """Seconds per call, one entry of `results` for each repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        columns = ("mean", "median", "max", "min", "std")
        header = " ".join(f"{name + ' (ms)':>12}" for name in columns)
        values = " ".join(f"{getattr(self, name) * 1e3:12.4f}" for name in columns)
        return f"Execution time summary:\n{header}\n{values}"


def measure(
    call: Callable[[], object],
    repeat: int,
    number: int,
    min_repeat_ms: float = 0,
    cooldown_ms: float = 0,
    finish: Callable[[], object] = lambda: None,
) -> BenchmarkResult:
    """After one call to warm up, time `repeat` batches of at least `number` calls.

    `finish` waits for the work that the calls have only queued.
    """
    if repeat < 1 or number < 1:
        raise ValueError(f"repeat and number must be at least 1, not {repeat} and {number}")
    call()
    finish()
    results = []
    for _ in range(repeat):
        calls, start = 0, time.perf_counter()
        while calls < number or (time.perf_counter() - start) * 1e3 < min_repeat_ms:
            call()
            calls += 1
        finish()
        results.append((time.perf_counter() - start) / calls)
        if cooldown_ms:
            time.sleep(cooldown_ms / 1e3)
    return BenchmarkResult(results)


@attrs.frozen
class Profile:
    """The median seconds of each kernel call, in program order."""

    calls: tuple[tuple[Step, float], ...]

    def table(self, by_kernel: bool = False) -> str:
        """Rates count a direct algorithm's operations, and each tensor's bytes once."""
        rows: dict[object, list[tuple[Step, float]]] = {}
        for position, call in enumerate(self.calls):
            rows.setdefault(call[0].kernel if by_kernel else position, []).append(call)
        total = sum(seconds for _, seconds in self.calls) or 1e-9
        lines = [f"{'us':>9} {'share':>6} {'calls':>5} {'GFLOP/s':>8} {'GB/s':>6}  kernel"]
        for calls in rows.values():
            step, count = calls[0][0], len(calls)
            seconds = sum(each for _, each in calls) or 1e-9
            flops, traffic = (amount * count / seconds / 1e9 for amount in (step.flops, step.bytes))
            figures = (
                f"{seconds * 1e6:9.1f} {seconds / total:6.1%} {count:5} {flops:8.1f} {traffic:6.1f}"
            )
            lines.append(f"{figures}  {step.kernel}  {step.where}")
        return "\n".join([*lines, f"{total * 1e6:9.1f} in all"])

    def __str__(self) -> str:
        return self.table()
