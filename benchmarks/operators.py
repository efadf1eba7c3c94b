"""Time single operators beside ONNX Runtime: python benchmarks/operators.py [pattern ...]

Both runtimes have their inputs and outputs bound beforehand, and take turns in short bursts. A
figure is ONNX Runtime's median time over ours, so above 1 we are faster.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tvm
from engines import build_module, shapes_of
from models import Feeds
from single_nodes import ROWS, Fed, Operand, Row, Size

OPSET, IR_VERSION = 23, 11
TOLERANCE = 1e-4
BURST_SECONDS = 0.006
SPIN_SECONDS = 0.001  # How long idle threads spin. By default, ONNX Runtime's outlast our burst.
COLUMNS = ("small", "small, symbolic", "large", "large, symbolic")

Run = Callable[[], object]


def pick(size: Size, is_large: bool) -> int:
    return size if isinstance(size, int) else size[is_large]


def values_of(operand: Operand, is_large: bool, rng: np.random.Generator) -> np.ndarray:
    shape = [pick(size, is_large) for size in operand.shape]
    if operand.dtype == "float32":
        return rng.standard_normal(shape, np.float32)
    bound = pick(operand.bound or (2 if operand.dtype == "bool" else 100), is_large)
    return rng.integers(bound, size=shape).astype(operand.dtype)


def model_of(row: Row, is_large: bool) -> tuple[onnx.ModelProto, Feeds]:
    rng, names = np.random.default_rng(0), []
    feeds, inputs, constants = {}, [], []
    for position, given in enumerate(row.inputs):
        names.append(name := "" if given is None else f"x{position}")
        if isinstance(given, Operand):
            value = values_of(given, is_large, rng)
            value = abs(value) if row.op in ("Log", "Sqrt", "Pow") else value
        else:
            value = np.array(given.values if isinstance(given, Fed) else given)
        if isinstance(given, Fed) or (isinstance(given, Operand) and not given.is_constant):
            shape = [
                n if isinstance(n, int) else None for n in getattr(given, "shape", value.shape)
            ]
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            inputs.append(helper.make_tensor_value_info(name, kind, shape))
            feeds[name] = value
        elif name:
            constants.append(numpy_helper.from_array(value, name))
    results = [f"y{position}" for position in range(row.outputs)]
    outputs = [onnx.ValueInfoProto(name=name) for name in results]
    node = helper.make_node(row.op, names, results, **row.attributes)
    graph = helper.make_graph([node], row.op, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as a runtime's own buffers do."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def bind_reference(model: onnx.ModelProto, feeds: Feeds) -> tuple[Run, list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tvm.target.Target("llvm").num_cores
    options.log_severity_level = 3
    options.add_session_config_entry(
        "session.intra_op.spin_duration_us", str(round(SPIN_SECONDS * 1e6))
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, expected = session.io_binding(), session.run(None, feeds)
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    buffers = [wrap(aligned(array)) for array in expected]
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    for output, buffer in zip(model.graph.output, buffers, strict=True):
        binding.bind_ortvalue_output(output.name, buffer)
    return lambda keep=buffers: session.run_with_iobinding(binding), expected


def agrees(got: np.ndarray, expected: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return bool(np.square(got - expected).sum() <= TOLERANCE**2 * np.square(expected).sum())


def contenders(row: Row, is_large: bool) -> Iterator[Run]:
    """ONNX Runtime, then ours with fixed and with symbolic sizes, once their results agree."""
    model, feeds = model_of(row, is_large)
    feeds = {name: aligned(value) for name, value in feeds.items()}
    reference, expected = bind_reference(model, feeds)
    yield reference
    for is_symbolic in (False, True):
        module = build_module(model, shapes_of(feeds, is_symbolic))
        for name, value in feeds.items():
            module.set_input_zero_copy(name, value)
        module.run()
        if not all(agrees(module.get_output(n).numpy(), y) for n, y in enumerate(expected)):
            raise ArithmeticError("results differ from ONNX Runtime's")
        yield module.run


def take_turns(runs: list[Run], rounds: int) -> list[float]:
    """The median seconds of each."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, samples in zip(runs, times, strict=True):
            time.sleep(2 * SPIN_SECONDS)
            run()  # Wakes the threads and refills the caches.
            stop = (now := time.perf_counter()) + BURST_SECONDS
            while (start := now) < stop:
                run()
                samples.append((now := time.perf_counter()) - start)
    return list(map(statistics.median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions for the names of rows")
    parser.add_argument("--rounds", type=int, default=10, help="bursts for each runtime")
    parser.add_argument("--large", action="store_true", help="leave out the small sizes")
    args = parser.parse_args()
    names = [name for name in ROWS if re.search("|".join(args.patterns), name)]
    if not names:
        parser.error("no row has such a name")
    columns = COLUMNS[2 * args.large :]
    print(f"| Operator | {' | '.join(columns)} | ONNX Runtime, large, us |")
    print(f"|---|{'--:|' * (len(columns) + 1)}")
    table, wrong = {}, []
    for name in names:
        ratios = []
        try:
            for is_large in (False, True)[args.large :]:
                theirs, *ours = take_turns(list(contenders(ROWS[name], is_large)), args.rounds)
                ratios += [theirs / seconds for seconds in ours]
        except ArithmeticError as error:
            wrong.append(f"{name}: {error}")
            continue
        table[name] = dict(zip(columns, ratios, strict=True))
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"| {name} | {cells} | {theirs * 1e6:.0f} |", flush=True)
    for column in columns if table else ():
        ranked = sorted((row[column], name) for name, row in table.items())
        mean = statistics.geometric_mean(ratio for ratio, _ in ranked)
        slower = "; ".join(f"{name} {ratio:.2f}" for ratio, name in ranked if ratio < 1)
        print(
            f"\n{column}: geometric mean {mean:.2f}x of {len(ranked)}. Slower: {slower or 'none'}"
        )
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main()
