"""Time the ways in from PyTorch: python benchmarks/pytorch.py [workload ...]

torch.export is compared with the same model's ONNX file, and the torch.compile backend with
Inductor, with freezing on. Every cache starts empty. The first result is timed from a module that
is already in memory.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import compare
import models
from engines import OURS, Model, shapes_of
from models import Feeds
from workloads import WORKLOADS

TOLERANCE = 1e-4
MODULES = {
    "resnet50": partial(models.timm_module, "resnet50.a1_in1k"),
    "mobilenet_v2": partial(models.torchvision_module, "mobilenet_v2"),
    "bert-base-128": partial(models.text_module, "google-bert/bert-base-uncased"),
}
ONNX, EXPORT, RELAY, INDUCTOR, EAGER = "ONNX file", "torch.export", "relay", "inductor", "eager"
BASELINES = {ONNX: ONNX, EXPORT: ONNX, RELAY: INDUCTOR, INDUCTOR: INDUCTOR, EAGER: INDUCTOR}


def exported(module: Any, feeds: Feeds) -> Model:
    import torch

    import tvm
    from tvm import relay
    from tvm.contrib import graph_executor

    program = torch.export.export(module, tuple(map(torch.from_numpy, feeds.values())))
    mod, params = relay.frontend.from_pytorch(program, list(shapes_of(feeds).items()))
    with tvm.transform.PassContext(opt_level=3):
        model = graph_executor.GraphModule(relay.build(mod, params=params)["default"](tvm.cpu()))

    def run(inputs: Feeds) -> list[np.ndarray]:
        model.run(**inputs)
        return [model.get_output(0).numpy()]

    return run


def in_pytorch(module: Any, backend: str) -> Model:
    import torch

    function = module if backend == EAGER else torch.compile(module, backend=backend)
    return torch.no_grad()(lambda feeds: [function(*map(torch.from_numpy, feeds.values())).numpy()])


def load(route: str, name: str, threads: int, cache: str) -> tuple[list[np.ndarray], float]:
    feeds = WORKLOADS[name].feeds()
    if route == ONNX:
        return compare.load(OURS, WORKLOADS[name].file(), shapes_of(feeds), feeds, threads)
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_FREEZING=f"{route == INDUCTOR:d}"
    )
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(threads)
    module = MODULES[name]().eval()
    make = (
        partial(exported, module, feeds) if route == EXPORT else partial(in_pytorch, module, route)
    )
    return compare.hold(make, feeds)


def measure(name: str, rounds: int, threads: int) -> tuple[float, bool]:
    """Print one model's rows. Returns our backend's speed against Inductor, and if we are right."""
    compare.elsewhere(WORKLOADS[name].file)
    with ExitStack() as stack:
        pools, first = {route: stack.enter_context(compare.process()) for route in BASELINES}, {}
        for route, pool in pools.items():
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            first[route] = pool.submit(load, route, name, threads, cache).result()
        medians = compare.take_turns(pools, rounds)
    errors = {r: compare.relative_error(first[r][0], first[EAGER][0], np.asarray) for r in pools}
    for route, baseline in BASELINES.items():
        label = f"torch.compile, {route}" if route in (RELAY, INDUCTOR) else route
        print(
            f"| {name} | {label} | {medians[route] * 1e3:.4g}"
            f" | {medians[baseline] / medians[route]:.2f}x {baseline} | {first[route][1]:.1f}"
            f" | {errors[route]:.1e} |",
            flush=True,
        )
    return medians[INDUCTOR] / medians[RELAY], max(errors[EXPORT], errors[RELAY]) <= TOLERANCE


def main() -> None:
    from tvm.runtime.system import thread_count

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(MODULES)}; default all")
    parser.add_argument("--rounds", type=int, default=20, help="bursts for each route")
    args = parser.parse_args()
    if unknown := set(args.workloads) - MODULES.keys():
        parser.error(f"unknown workload {', '.join(unknown)}")
    print("| Model | Route | ms | Speed | First result, s | Error |\n|---|---|--:|--:|--:|--:|")
    results = {n: measure(n, args.rounds, thread_count()) for n in args.workloads or MODULES}
    mean = statistics.geometric_mean(speed for speed, _ in results.values())
    print(f"\nGeometric mean against Inductor: {mean:.2f}x")
    if wrong := [name for name, (_, is_right) in results.items() if not is_right]:
        sys.exit(f"outputs differ from eager PyTorch by more than {TOLERANCE}: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
