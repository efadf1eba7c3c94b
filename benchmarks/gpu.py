"""Time models on a GPU beside PyTorch: python benchmarks/gpu.py [model ...]

Each row has a process, where all engines are built at once and then take turns. Inputs stay on the
GPU, and a burst of calls ends when the GPU has. Nobody uses TF32. `torch.compile` has CUDA graphs
and freezing on, and is told that its inputs do not move.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch

import gpu_models
import tvm
from tvm import relay

OURS, BACKEND, EAGER, COMPILED = "ours", "relay backend", "eager", "torch.compile"
TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
BURST_SECONDS = 0.02
_engines: dict[str, Callable[[], Any]] = {}


def _as_list(result: Any) -> list[torch.Tensor]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _ours(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[Any, float]:
    program, start = torch.export.export(model, inputs), time.perf_counter()
    mod, params = relay.frontend.from_pytorch(program)
    module = relay.build(mod, "cuda", params=params)["default"](tvm.cuda())
    return module, time.perf_counter() - start


def prepare(name: str, batch: int, dtype: str, peers: list[str]) -> tuple[float, dict[str, float]]:
    """Our seconds to compile, and each engine's error against eager PyTorch in float64."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    model, inputs = gpu_models.example(name, batch, dtype)
    module, seconds = _ours(model, inputs)
    model, inputs = model.cuda(), tuple(each.cuda() for each in inputs)
    exact = _as_list(model.double()(*(x.double() if x.is_floating_point() else x for x in inputs)))
    model.to(getattr(torch, dtype))
    for position, each in enumerate(inputs):
        module.set_input_zero_copy(position, each)
        torch._dynamo.mark_static_address(each)
    functions = {
        EAGER: model,
        COMPILED: torch.compile(model, mode="reduce-overhead", dynamic=False),
        BACKEND: torch.compile(lambda *given: model(*given), backend=_backend(), dynamic=False),
    }
    _engines[OURS] = module.run
    _engines.update({peer: lambda peer=peer: functions[peer](*inputs) for peer in peers})
    errors = {}
    for engine, call in _engines.items():
        for _ in range(4):
            result = call()
        if engine == OURS:
            result = [torch.from_dlpack(module.get_output(n)) for n in range(len(exact))]
        pairs = zip(_as_list(result), exact, strict=True)
        errors[engine] = max(((a - b).norm() / b.norm()).nan_to_num(1).item() for a, b in pairs)
    return seconds, errors


def _backend() -> Callable[..., Any]:
    """As `backend="relay"`, which a checkout that is not installed has no entry point for."""
    from tvm.relay.frontend.pytorch.backend import compile_graph

    return compile_graph


def _burst(call: Callable[[], Any], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def take_turns(rounds: int) -> dict[str, float]:
    """The median seconds of a call."""
    counts = {e: max(round(BURST_SECONDS / _burst(call, 3)), 5) for e, call in _engines.items()}
    times = [{e: _burst(call, counts[e]) for e, call in _engines.items()} for _ in range(rounds)]
    return {engine: statistics.median(each[engine] for each in times) for engine in _engines}


def kernel_table() -> str:
    """Our kernels in order: for each, how long after the one before it ends."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _burst(_engines[OURS], 3)
    spans = sorted((e.time_range.end, e.name) for e in profile.events() if "tvmgen" in e.name)
    totals: dict[str, list[float]] = {}
    for (before, _), (end, name) in itertools.pairwise(spans[-len(spans) // 3 - 1 :]):
        totals.setdefault(name.removeprefix("tvmgen_"), []).append(end - before)
    return "\n".join(f"{statistics.fmean(t):8.1f} us x {len(t):2} {n}" for n, t in totals.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(gpu_models.MODELS))
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--dtype", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument(
        "--engines",
        nargs="*",
        choices=[EAGER, COMPILED, BACKEND],
        default=[EAGER, COMPILED, BACKEND],
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--kernels", action="store_true", help="print the time of each kernel")
    args = parser.parse_args()
    os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    print(f"{tvm.cuda().device_name}, torch {torch.__version__}; milliseconds for a call\n")
    engines, wrong = [OURS, *args.engines], []
    print(
        f"| Model | Batch | Type | {' | '.join(engines)} | Speed | Error | Eager's | Compile, s |"
    )
    print("|---|--:|---|" + "--:|" * (len(engines) + 4), flush=True)
    with ExitStack() as stack:
        rows, spawn = (
            itertools.product(args.models, args.batch, args.dtype),
            multiprocessing.get_context("spawn"),
        )
        pools = {row: stack.enter_context(ProcessPoolExecutor(1, spawn)) for row in rows}
        futures = [pool.submit(prepare, *row, args.engines) for row, pool in pools.items()]
        for (row, pool), (seconds, errors) in zip(
            pools.items(), [f.result() for f in futures], strict=True
        ):
            times = pool.submit(take_turns, args.rounds).result()
            best = min((times[peer] for peer in (EAGER, COMPILED) if peer in times), default=0)
            error = max(errors[OURS], errors.get(BACKEND, 0))
            cells = [
                *row,
                *(f"{times[each] * 1e3:.3f}" for each in engines),
                f"{best / times[OURS]:.2f}x",
            ]
            cells += [f"{error:.1e}", f"{errors.get(EAGER, 0):.1e}", f"{seconds:.0f}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            wrong += [row] * (error > TOLERANCES[row[2]])
            if args.kernels:
                print(pool.submit(kernel_table).result(), flush=True)
    if wrong:
        sys.exit(f"outputs are too far from PyTorch's: {wrong}")


if __name__ == "__main__":
    main()
