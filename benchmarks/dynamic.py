"""What dynamic programs cost beyond their kernels: python benchmarks/dynamic.py"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import tvm
from engines import build_module
from models import Feeds, image, normal, tokens
from tvm import relay
from tvm.runtime.timing import measure
from workloads import MINILM, RESNET18

SHAPES, TRIPS = 1000, 100_000
HEADER = '<ir_version: 8, opset_import: ["" : 17]> g '
LOOP = """(int64 n, bool go, float[16] x) => (float[16] y) <float half = {0.5}> {
    y = Loop(n, go, x) <body = trip (int64 i, bool c, float[16] v) => (bool again, float[16] w) {
        again = Identity(c)
        halved = Mul(v, half)
        w = Add(halved, x)
    }>
}"""
UNSQUEEZE = "(float[3, 4, 5] x, int64[3] axes) => (y) { y = Unsqueeze(x, axes) }"


def compiled(model: onnx.ModelProto) -> Callable[..., Any]:
    return relay.create_executor("vm", relay.frontend.from_onnx(model)[0]).evaluate()


def resident_megabytes() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def unsqueeze() -> None:
    start = time.perf_counter()
    compiled(onnx.parser.parse_model(HEADER + UNSQUEEZE))(normal(3, 4, 5), np.array([5, -4, 0]))
    seconds = time.perf_counter() - start
    print(f"| Unsqueeze with three run-time axes, to the first result | {seconds:.2f} s |")


def loop() -> None:
    model = onnx.parser.parse_model(HEADER + LOOP)
    feeds = {"n": np.array(TRIPS), "go": np.array(True), "x": normal(16)}
    call, session = compiled(model), onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_allclose(call(**feeds).numpy(), session.run(None, feeds)[0], rtol=1e-6)
    ours, theirs = (
        measure(f, 9, 1).median for f in (lambda: call(**feeds), lambda: session.run(None, feeds))
    )
    print(
        f"| A loop of {TRIPS:,} trips | {ours * 1e3:.1f} ms; ONNX Runtime {theirs * 1e3:.0f} ms |"
    )


def memory(
    name: str,
    path: Path,
    feeds_of: Callable[..., Feeds],
    largest: tuple[int, ...],
    smallest: tuple[int, ...],
) -> None:
    module, rng = build_module(path, {}), np.random.default_rng(0)
    grid = np.array(list(np.ndindex(*np.subtract(largest, smallest) + 1))) + smallest
    module.run(**feeds_of(*largest))
    before = resident_megabytes()
    for sizes in rng.permutation(grid)[:SHAPES].tolist():
        module.run(**feeds_of(*sizes))
    growth = resident_megabytes() - before
    print(f"| {name}: memory after the largest shape and {SHAPES:,} more | {growth:+.0f} MB |")


if __name__ == "__main__":
    print(f"{tvm.runtime.num_threads()} threads\n\n| Measure | Result |\n|---|--:|")
    unsqueeze()
    loop()
    memory("MiniLM", MINILM(), tokens, (256, 4), (1, 1))
    memory("ResNet-18", RESNET18(True), image, (160, 2, 160), (32, 1, 32))
