"""How long a call takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence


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
