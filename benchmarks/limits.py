"""This machine's limits, measured with kernels that do nothing else: FMA rate and memory speed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

import tvm
from tvm import te
from tvm.ir.intrinsics import fma, reduce_lanes
from tvm.ir.scalar import PrimExpr
from tvm.te.tensor import Extern
from tvm.tir import Buffer, Builder, ForKind

TARGET = tvm.target.Target("llvm")
LANES = TARGET.vector_bytes // 4
TASKS = 8 * TARGET.num_cores


def _seconds(floats: int, chains: int, steps: int, step: Callable[..., PrimExpr]) -> float:
    """The best time for each task to take `steps` steps on independent chains of vectors."""

    def write(k: Builder, inputs: Sequence[Buffer], out: Buffer) -> None:
        with k.range(TASKS, kind=ForKind.PARALLEL) as task:
            totals = [k.local(inputs[0].vector(n * LANES, LANES)) for n in range(chains)]
            with k.range(steps) as i:
                for n, total in enumerate(totals):
                    position = ((task * steps + i) * chains + n) * LANES
                    total.set(step(total.value, inputs[0], position))
            k.store(out, task, reduce_lanes("add", sum(total.value for total in totals)))

    data = te.placeholder([floats])
    result = Extern([TASKS], "float32", "result", (data,), write)
    function = tvm.build(te.create_schedule(result), [data, result], TARGET)
    timer = function.time_evaluator(function.entry_name, tvm.cpu(), number=1, repeat=40)
    return timer(tvm.nd.array(np.ones(floats, "float32")), tvm.nd.empty([TASKS])).min


def flops_per_second() -> float:
    chains, steps = TARGET.registers - 4, 200_000
    seconds = _seconds(chains * LANES, chains, steps, lambda total, *_: fma(total, 0.75, 0.25))
    return 2 * LANES * chains * steps * TASKS / seconds


def bytes_per_second() -> float:
    chains = 4
    steps = (1 << 27) // (TASKS * chains * LANES)
    floats = TASKS * steps * chains * LANES
    return 4 * floats / _seconds(floats, chains, steps, lambda t, x, i: t + x.vector(i, LANES))
