"""Time and peak memory of compiling a model, and of loading it: python benchmarks/startup.py"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from compare import elsewhere, peak_megabytes
from engines import build_module, load_onnxruntime, shapes_of
from models import Feeds
from workloads import WORKLOADS


def compile_package(path: Path, feeds: Feeds, package: Path) -> Callable[[], None]:
    os.environ["TVM_CACHE_DIR"] = str(package.parent / "cache")
    module = build_module(path, shapes_of(feeds))
    module.run(**feeds)
    return lambda: module.executable.export_library(package)


def load_package(path: Path, feeds: Feeds, package: Path) -> None:
    import tvm

    tvm.runtime.load_module(package)["default"](tvm.cpu()).run(**feeds)


def create_session(path: Path, feeds: Feeds, package: Path) -> None:
    load_onnxruntime(path, {}, len(os.sched_getaffinity(0)))(feeds)


def cost(action: Callable[..., Callable[[], None] | None], *args: object) -> str:
    """Up to the first result, imports included. An action may return what to do after that."""
    start = time.perf_counter()
    afterwards = action(*args)
    text = f"{time.perf_counter() - start:.2f} s, {peak_megabytes():.0f} MB"
    if afterwards:
        afterwards()
    return text


if __name__ == "__main__":
    print(
        "| Model | File | Compile | Load a package | ONNX Runtime session |\n|---|--:|--:|--:|--:|"
    )
    for name in ("resnet50", "bert-base-128"):
        path, feeds = elsewhere(WORKLOADS[name].file), WORKLOADS[name].feeds()
        with tempfile.TemporaryDirectory() as folder:
            actions = compile_package, load_package, create_session
            costs = [elsewhere(cost, each, path, feeds, Path(folder, "m.tar")) for each in actions]
        print(f"| {name} | {path.stat().st_size >> 20} MB | {' | '.join(costs)} |")
