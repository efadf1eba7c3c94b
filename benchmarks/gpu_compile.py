"""Compile every benchmark's model for GPUs, which needs none: python benchmarks/gpu_compile.py"""

from __future__ import annotations

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import gpu_models
from engines import shapes_of
from tvm import relay
from tvm.target.nvidia import nvrtc
from tvm.target.target import Target
from workloads import WORKLOADS


def from_file(name: str) -> Any:
    workload = WORKLOADS[name]
    shapes = None if workload.is_symbolic else shapes_of(workload.feeds())
    return relay.frontend.from_onnx(workload.file(), shapes)


def from_code(*row: Any) -> Any:
    return relay.frontend.from_pytorch(torch.export.export(*gpu_models.example(*row)))


def main() -> None:
    rows = itertools.product(gpu_models.MODELS, (1, 32), ("float32", "float16"))
    importers: dict[str, Callable[[], Any]] = {n: partial(from_file, n) for n in WORKLOADS}
    importers |= {"-".join(map(str, row)): partial(from_code, *row) for row in rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(importers))
    parser.add_argument("--arch", nargs="+", default=["sm_80", "sm_90"])
    args, spilling = parser.parse_args(), []
    print("| Model | GPU | Seconds | Kernels | That spill |\n|---|---|--:|--:|--:|")
    for name in args.models:
        mod, params = importers[name]()
        for target in (Target(f"cuda -arch={each}") for each in args.arch):
            start = time.perf_counter()
            images = relay.build(mod, target, params=params).imported_modules[0].images
            seconds, architecture = time.perf_counter() - start, target.gpu.architecture
            found = [
                n for each in images for n in nvrtc.spilling_kernels(each.source, architecture)
            ]
            count = sum(len(each.kernels) for each in images)
            print(
                f"| {name} | {target.arch} | {seconds:.1f} | {count} | {len(found)} |", flush=True
            )
            spilling += found
    if spilling:
        sys.exit(f"kernels that spill registers: {', '.join(spilling)}")


if __name__ == "__main__":
    main()
