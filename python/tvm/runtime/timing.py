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
    repeats_to_cooldown: int = 1,
    finish: Callable[[], object] = lambda: None,
) -> BenchmarkResult:
    """After one call to warm up, time `repeat` batches of at least `number` calls.

    It sleeps for `cooldown_ms` after every `repeats_to_cooldown` batches.
    `finish` waits for the work that the calls have only queued.
    """
    counts = {"repeat": repeat, "number": number, "repeats_to_cooldown": repeats_to_cooldown}
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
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
        if cooldown_ms and len(results) % repeats_to_cooldown == 0:
            time.sleep(cooldown_ms / 1e3)
    return BenchmarkResult(results)
