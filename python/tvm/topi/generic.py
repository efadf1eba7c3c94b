"""Schedules by TVM's names. One serves every compute: each `schedule_*` here is that one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.ir.arith import product, proves
from tvm.target.target import Target
from tvm.te.schedule import AutoInlineInjective, Schedule, create_schedule
from tvm.te.stage import Stage, thread_axis
from tvm.te.tensor import Tensor
from tvm.topi.cpu.generic import schedule_generic

BLOCK_THREADS = 256


def _bind(stage: Stage) -> None:
    """A thread for each element, or a block for each if there are more terms than elements."""
    op, block, thread = stage.op, thread_axis("blockIdx.x"), thread_axis("threadIdx.x")
    terms, outputs = product(axis.length for axis in op.reduce_axis), stage.fuse(*op.axis)
    if isinstance(terms, int) and proves(terms >= BLOCK_THREADS, terms > outputs.length):
        inner = stage.split(stage.fuse(*op.reduce_axis), BLOCK_THREADS)[1]
    else:
        outputs, inner = stage.split(outputs, BLOCK_THREADS)
    stage.bind(outputs, block)
    stage.bind(inner, thread)


def schedule_injective(outs: Tensor | Sequence[Tensor], *_: object) -> Schedule:
    """Inline what is cheap, then vectorize and parallelize, or bind, for the current target."""
    first, *others = [outs] if isinstance(outs, Tensor) else outs
    if not (target := Target.resolve(None)).is_gpu:
        return schedule_generic(first, (), target, others)
    AutoInlineInjective(schedule := create_schedule([first, *others]))
    for stage in schedule.stages:
        _bind(stage)
    return schedule


def __getattr__(name: str) -> Callable[..., Schedule]:
    if not name.startswith("schedule_") and name != "default_schedule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return schedule_injective
