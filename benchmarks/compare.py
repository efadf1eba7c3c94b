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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from engines import (
    ENGINES,
    OURS,
    OURS_FIXED,
    PEERS,
    REFERENCE,
    Model,
    Shapes,
    build_module,
    shapes_of,
)
from models import Feeds
from workloads import GROUPS, WORKLOADS

QUANTIZED_ERROR = 1.2  # Against the float model, as a multiple of the reference's.
BURST_SECONDS = 0.25
PAUSE_SECONDS = 0.1  # Lets the threads of the last runtime stop spinning.

_loaded: tuple[Model, Feeds]


def load(
    engine: str, path: Path, shapes: Shapes, feeds: Feeds, threads: int
) -> tuple[list[np.ndarray], float]:
    return hold(lambda: ENGINES[engine](path, shapes, threads), feeds)


def hold(make: Callable[[], Model], feeds: Feeds) -> tuple[list[np.ndarray], float]:
    """In a runtime's process: its first outputs, and the time to them, imports included."""
    global _loaded
    with tempfile.TemporaryDirectory() as os.environ["TVM_CACHE_DIR"]:
        start = time.perf_counter()
        _loaded = make(), feeds
        return _loaded[0](feeds), time.perf_counter() - start


def burst() -> list[float]:
    model, feeds = _loaded
    times: list[float] = []
    end = time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 4:
        model(feeds)
        times.append(time.perf_counter() - start)
    return times[1:]  # The first call refills the caches.


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def demands(path: Path, feeds: Feeds) -> tuple[int, int]:
    """A direct algorithm's floating-point operations, and the bytes of weights that it reads."""
    import onnx

    graph = onnx.load(path).graph
    multiplied = {x for n in graph.node if n.op_type in ("Conv", "Gemm", "MatMul") for x in n.input}
    weights = sum(4 * math.prod(t.dims) for t in graph.initializer if t.name in multiplied)
    steps = build_module(path, shapes_of(feeds)).executable.steps
    return sum(step.flops for step in steps), weights


def measure_limits() -> tuple[int, float, float]:
    from tvm.runtime.limits import host_limits

    limits = host_limits()
    return limits.threads, limits.flops, limits.bytes


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def elsewhere(function: Callable[..., Any], *args: object) -> Any:
    """In a new process, so that what it imports and allocates does not stay in this one."""
    with process() as pool:
        return pool.submit(function, *args).result()


def relative_error(
    outputs: list[np.ndarray], expected: list[np.ndarray], view: Callable[[np.ndarray], np.ndarray]
) -> float:
    if [each.shape for each in outputs] != [each.shape for each in expected]:
        return math.inf
    pairs = zip(map(view, outputs), map(view, expected), strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def take_turns(pools: dict[str, ProcessPoolExecutor], rounds: int) -> dict[str, float]:
    """The median seconds of what each process has loaded."""
    times: dict[str, list[float]] = {engine: [] for engine in pools}
    for _ in range(rounds):
        for engine, pool in pools.items():
            time.sleep(PAUSE_SECONDS)
            times[engine] += pool.submit(burst).result()
    return {engine: statistics.median(values) for engine, values in times.items()}


def compare(
    name: str, rounds: int, threads: int, flops: float, bandwidth: float
) -> tuple[float, bool]:
    """Print one workload's rows. Returns our speed against the faster peer, and if we are right."""
    workload = WORKLOADS[name]
    path, feeds = elsewhere(workload.file), workload.feeds()
    engines = [OURS, *[OURS_FIXED] * (name in GROUPS["symbolic"]), *PEERS]
    with ExitStack() as stack:
        pools, first = {engine: stack.enter_context(process()) for engine in engines}, {}
        for engine in engines:
            shapes = shapes_of(feeds, workload.is_symbolic and engine != OURS_FIXED)
            loading = pools[engine].submit(load, engine, path, shapes, feeds, threads)
            if loading.exception() and engine not in (OURS, OURS_FIXED, REFERENCE):
                print(f"| {name} | {engine} | fails | | | | | |")
                del pools[engine]
            else:
                first[engine] = loading.result()
        medians = take_turns(pools, rounds)
        memory = {engine: pool.submit(peak_megabytes).result() for engine, pool in pools.items()}
    expected = first[REFERENCE][0]
    if workload.original:
        expected = elsewhere(load, REFERENCE, elsewhere(workload.original), {}, feeds, threads)[0]
    errors = {engine: relative_error(first[engine][0], expected, workload.view) for engine in pools}
    peer = min(seconds for engine, seconds in medians.items() if engine in PEERS)
    floor, limit = 0.0, ""
    if not workload.original and (not workload.is_symbolic or OURS_FIXED in engines):
        operations, weights = elsewhere(demands, path, feeds)
        floor, limit = max((operations / flops, "FMA"), (weights / bandwidth, "memory"))
    for engine, seconds in medians.items():
        share = f"{floor / seconds:.0%} {limit}" if limit else ""
        print(
            f"| {name} | {engine} | {seconds * 1e3:.4g} | {peer / seconds:.2f}x | {share}"
            f" | {first[engine][1]:.1f} | {memory[engine]:.0f} | {errors[engine]:.1e} |",
            flush=True,
        )
    allowed = max(workload.tolerance, QUANTIZED_ERROR * errors[REFERENCE])
    return peer / medians[OURS], errors[OURS] <= allowed


def spin() -> None:
    while True:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join([*GROUPS, *WORKLOADS])}")
    parser.add_argument("--rounds", type=int, default=10, help="bursts for each runtime")
    parser.add_argument("--busy", action="store_true", help="keep one core busy meanwhile")
    args = parser.parse_args()
    names = [name for each in args.workloads or GROUPS for name in GROUPS.get(each, [each])]
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"unknown workload {', '.join(unknown)}")
    threads, flops, bandwidth = machine = elsewhere(measure_limits)
    print(f"{threads} threads, {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s from memory\n")
    print(
        "| Model | Runtime | ms | Against the faster peer | Share of limit | First result, s"
        " | Peak MB | Error |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    if args.busy:
        multiprocessing.Process(target=spin, daemon=True).start()
    results = {name: compare(name, args.rounds, *machine) for name in names}
    for label, group in GROUPS.items():
        if ratios := [ratio for name, (ratio, _) in results.items() if name in group]:
            mean = statistics.geometric_mean(ratios)
            print(f"\nGeometric mean of {len(ratios)} {label} rows: {mean:.2f}x")
    if wrong := [name for name, (_, is_right) in results.items() if not is_right]:
        sys.exit(f"outputs differ from {REFERENCE} by too much: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
