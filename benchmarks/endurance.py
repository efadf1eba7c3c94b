"""Long runs and large graphs, each in a new process with an empty kernel cache.

python benchmarks/endurance.py [NAME ...] prints what it measures, and fails if a bound is broken.
"""

from __future__ import annotations

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tvm
from tvm import relay

MAX_GROWTH_MB, MAX_IDLE_SECONDS, MAX_RATIO = 20, 0.005, 10
Result = tuple[str, bool]


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TVM_CACHE_DIR"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function, *args).result()


def held() -> np.ndarray:
    """Threads, file handles, and resident megabytes."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    counts = [len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd")]
    return np.array([*counts, pages * resource.getpagesize() / 1e6])


def peak_mb() -> float:
    """Not from getrusage, which starts with the peak of the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def growth(step: Callable[[int], object], count: int, what: str) -> Result:
    for number in range(10):
        step(number)
    before = held()
    for number in range(count):
        step(number)
    threads, files, megabytes = held() - before
    text = f"{count:,} {what}: {threads:+.0f} threads, {files:+.0f} files, {megabytes:+.1f} MB"
    return text, threads == files == 0 and megabytes <= MAX_GROWTH_MB


def onnx_model(nodes: list[onnx.NodeProto], shape: list[Any], weights: dict[str, Any]) -> Any:
    """From x to the last node's result."""
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name in ("x", nodes[-1].output[0])
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "model", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def transformer(layers: int, width: int = 256, heads: int = 4) -> onnx.ModelProto:
    """An encoder for any number of tokens. Each layer has weights of its own."""
    nodes, weights, random = [], {}, np.random.default_rng(0)

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name := f"n{len(nodes)}"], **attributes))
        return name

    def constant(array: np.ndarray) -> str:
        weights[name := f"w{len(weights)}"] = array
        return name

    def weight(*shape: int) -> str:
        return constant(random.standard_normal(shape, "float32") / shape[0] ** 0.5)

    def linear(x: str, inputs: int, outputs: int) -> str:
        return node("Add", node("MatMul", x, weight(inputs, outputs)), weight(outputs))

    def split(x: str, order: list[int]) -> str:
        shape = constant(np.array([0, 0, heads, width // heads]))
        return node("Transpose", node("Reshape", linear(x, width, width), shape), perm=order)

    def residual(x: str, y: str) -> str:
        return node("LayerNormalization", node("Add", x, y), weight(width), weight(width))

    x = "x"
    for _ in range(layers):
        scores = node("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
        scores = node("Mul", scores, constant(np.array((width // heads) ** -0.5, "float32")))
        mixed = node("MatMul", node("Softmax", scores), split(x, [0, 2, 1, 3]))
        mixed = node("Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = node("Reshape", mixed, constant(np.array([0, 0, width])))
        x = residual(x, linear(mixed, width, width))
        x = residual(x, linear(node("Gelu", linear(x, width, 4 * width)), 4 * width, width))
    return onnx_model(nodes, [1, "tokens", width], weights)


def compiled(model: onnx.ModelProto) -> Any:
    mod, params = relay.frontend.from_onnx(model)
    return relay.build(mod, "llvm", params=params)


def tokens(count: int, width: int) -> np.ndarray:
    return np.random.default_rng(count).standard_normal((1, count, width), "float32")


def inferences() -> Result:
    """Sizes change with each run, and one run in a thousand is large enough for the pool."""
    module = compiled(transformer(1, width=32))["default"](tvm.cpu())
    inputs = [tokens(512 if number == 0 else 1 + number % 4, 32) for number in range(1000)]

    def step(number: int) -> None:
        module.run(x=inputs[number % len(inputs)])
        module.get_output(0).numpy()

    return growth(step, 1_000_000, "inferences")


def loads() -> Result:
    with tempfile.TemporaryDirectory() as folder:
        compiled(transformer(1)).export_library(path := f"{folder}/model.tar")
        x = tokens(32, 256)

        def step(_: int) -> None:
            tvm.runtime.load_module(path)["default"](tvm.cpu()).run(x=x)

        return growth(step, 1000, "rounds of load, run and drop")


def idle() -> Result:
    module = compiled(transformer(1))["default"](tvm.cpu())
    module.run(x=tokens(512, 256))
    time.sleep(0.5)
    start = time.process_time()
    time.sleep(5)
    spent = time.process_time() - start
    return f"5 s idle after a run: {spent * 1e3:.2f} ms of CPU", spent <= MAX_IDLE_SECONDS


def chain(length: int = 20_000) -> Result:
    """No two neighbours cancel or merge, and NumPy's result is exact."""
    steps = [("Add", np.add), ("Abs", np.abs), ("Sub", np.subtract), ("Neg", np.negative)]
    expected = x = np.arange(64, dtype="float32").reshape(4, 16)
    nodes, last = [], "x"
    for number in range(length):
        op, function = steps[number % len(steps)]
        nodes.append(helper.make_node(op, [last, "x"][: function.nin], [last := f"n{number}"]))
        expected = function(*[expected, x][: function.nin])
    model, clock = onnx_model(nodes, [4, 16], {}), [time.process_time()]

    def lap(value: Any) -> Any:
        clock.append(time.process_time())
        return value

    mod, _ = lap(relay.frontend.from_onnx(model))
    lines = lap(mod.astext()).count("\n")
    (result,) = lap(relay.build(mod, "llvm"))["default"](tvm.cpu()).call(x)
    spent = "imports in {:.1f} s, prints in {:.1f} s, compiles in {:.1f} s".format(*np.diff(clock))
    text = f"A chain of {length:,} operators {spent} of CPU; peak {peak_mb():.0f} MB"
    return text, lines >= length and np.array_equal(result, expected)


def compile_cost(path: str) -> tuple[float, float]:
    """CPU seconds, and the most megabytes above what the process began with."""
    _ = relay.frontend.from_onnx, relay.build  # Importing the compiler is not part of it.
    start, before = time.process_time(), held()[-1]
    compiled(path)
    return time.process_time() - start, peak_mb() - before


def depth() -> Result:
    def costs(folder: str) -> Iterator[tuple[float, float]]:
        for layers in (12, 120):
            onnx.save(apart(transformer, layers), path := f"{folder}/model.onnx")
            yield apart(compile_cost, path)

    with tempfile.TemporaryDirectory() as folder:
        small, large = costs(folder)
    ratios = np.divide(large, small)
    text = "12 layers: {:.1f} s, {:.0f} MB; 120 layers: {:.1f} s, {:.0f} MB; {:.1f}x and {:.1f}x"
    return text.format(*small, *large, *ratios), max(ratios) <= MAX_RATIO


CHECKS = {each.__name__: each for each in (inferences, loads, idle, chain, depth)}

if __name__ == "__main__":
    failures = 0
    for name in sys.argv[1:] or CHECKS:
        text, holds = apart(CHECKS[name])
        failures += not holds
        print("ok  " if holds else "FAIL", text, flush=True)
    sys.exit(failures)
