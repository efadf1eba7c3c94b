"""Schedules by TVM's names. One serves every compute: each `schedule_*` here is that one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm.target.target import Target
from tvm.te.schedule import Schedule
from tvm.te.tensor import Tensor
from tvm.topi.cpu.generic import schedule_generic


def schedule_injective(outs: Tensor | Sequence[Tensor], *_: object) -> Schedule:
    """Inline what is cheap, then vectorize and parallelize for the current target."""
    first, *others = [outs] if isinstance(outs, Tensor) else outs
    return schedule_generic(first, (), Target.resolve(None), others)


def __getattr__(name: str) -> Callable[..., Schedule]:
    if not name.startswith("schedule_") and name != "default_schedule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return schedule_injective
