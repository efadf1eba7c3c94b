"""Time tvm-relay beside ONNX Runtime and OpenVINO: python benchmarks/compare.py [workload ...]

Each runtime has a process of its own, and they take turns in short bursts, so that all meet the
same noise. A time is the median of whole calls, from NumPy arrays to NumPy arrays.
"""

from __future__ import annotations

import argparse
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from engines import ENGINES, OURS, REFERENCE, Model
from workloads import WORKLOADS, Feeds

TOLERANCE = 1e-4
BURST_SECONDS = 0.25
PAUSE_SECONDS = 0.1  # Lets the threads of the last runtime stop spinning.

_loaded: tuple[Model, Feeds]


def load(engine: str, path: Path, feeds: Feeds, threads: int) -> tuple[list[np.ndarray], float]:
    """In a runtime's process: its first outputs, and the time to them, imports included."""
    global _loaded
    with tempfile.TemporaryDirectory() as os.environ["TVM_CACHE_DIR"]:
        start = time.perf_counter()
        _loaded = ENGINES[engine](path, feeds, threads), feeds
        return _loaded[0](feeds), time.perf_counter() - start


def burst() -> list[float]:
    model, feeds = _loaded
    times: list[float] = []
    while len(times) < 4 or sum(times) < BURST_SECONDS:
        start = time.perf_counter()
        model(feeds)
        times.append(time.perf_counter() - start)
    return times[1:]  # The first call refills the caches.


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def demands(path: Path, feeds: Feeds) -> tuple[int, int]:
    """A direct algorithm's floating-point operations, and the bytes of weights that it reads."""
    import onnx

    from engines import build_module

    graph = onnx.load(path).graph
    multiplied = {x for n in graph.node if n.op_type in ("Conv", "Gemm", "MatMul") for x in n.input}
    weights = sum(4 * math.prod(t.dims) for t in graph.initializer if t.name in multiplied)
    return sum(step.flops for step in build_module(path, feeds).executable.steps), weights


def measure_limits() -> tuple[int, float, float]:
    import limits

    return limits.TARGET.num_cores, limits.flops_per_second(), limits.bytes_per_second()


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def elsewhere(function, *args):
    with process() as pool:
        return pool.submit(function, *args).result()


def relative_error(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    pairs = zip(outputs, expected, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def compare(
    name: str, rounds: int, threads: int, flops: float, bandwidth: float
) -> tuple[float, float]:
    """Print one workload's rows. Returns our speed against the faster peer, and our error."""
    path, feeds = elsewhere(WORKLOADS[name].file), WORKLOADS[name].feeds()
    operations, weights = elsewhere(demands, path, feeds)
    floor, limit = max((operations / flops, "FMA"), (weights / bandwidth, "memory"))
    times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    with ExitStack() as stack:
        pools = {engine: stack.enter_context(process()) for engine in ENGINES}
        first = {
            e: pool.submit(load, e, path, feeds, threads).result() for e, pool in pools.items()
        }
        for _ in range(rounds):
            for engine, pool in pools.items():
                time.sleep(PAUSE_SECONDS)
                times[engine] += pool.submit(burst).result()
        memory = {engine: pool.submit(peak_megabytes).result() for engine, pool in pools.items()}
    medians = {engine: statistics.median(values) for engine, values in times.items()}
    errors = {engine: relative_error(first[engine][0], first[REFERENCE][0]) for engine in ENGINES}
    peer = min(seconds for engine, seconds in medians.items() if engine != OURS)
    for engine, seconds in medians.items():
        print(
            f"| {name} | {engine} | {seconds * 1e3:.2f} | {peer / seconds:.2f}x"
            f" | {floor / seconds:.0%} {limit} | {first[engine][1]:.1f} | {memory[engine]:.0f}"
            f" | {errors[engine]:.0e} |",
            flush=True,
        )
    return peer / medians[OURS], errors[OURS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--rounds", type=int, default=20, help="bursts for each runtime")
    args = parser.parse_args()
    if unknown := set(args.workloads) - WORKLOADS.keys():
        parser.error(f"unknown workload {', '.join(unknown)}")
    threads, flops, bandwidth = machine = elsewhere(measure_limits)
    print(f"{threads} threads, {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s from memory\n")
    print(
        "| Model | Runtime | ms | Against the faster peer | Share of limit | First result, s"
        " | Peak MB | Error |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    results = {name: compare(name, args.rounds, *machine) for name in args.workloads or WORKLOADS}
    print(f"\nGeometric mean: {statistics.geometric_mean(r for r, _ in results.values()):.2f}x")
    if wrong := [name for name, (_, error) in results.items() if not error <= TOLERANCE]:
        sys.exit(f"outputs differ from {REFERENCE} by more than {TOLERANCE}: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
