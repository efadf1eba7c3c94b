"""Strategies: the ways to compute and schedule a user's operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from tvm._lazy import also_known_as
from tvm.error import UnsupportedError
from tvm.topi.generic import schedule_injective as _schedule_any

also_known_as(__name__, "generic")


@attrs.frozen
class OpImplementation:
    """`compute(attrs, inputs, out_type)` gives tensors; `schedule(attrs, outs, target)` loops."""

    compute: Callable[..., Any]
    schedule: Callable[..., Any] | None
    name: str = "default"
    plevel: int = 10


class OpStrategy:
    def __init__(self) -> None:
        self.implementations: list[OpImplementation] = []

    def add_implementation(
        self,
        compute: Callable[..., Any],
        schedule: Callable[..., Any],
        name: str = "default",
        plevel: int = 10,
    ) -> None:
        self.implementations.append(OpImplementation(compute, schedule, name, plevel))

    def best(self) -> OpImplementation:
        """The first of those with the highest level."""
        if not self.implementations:
            raise UnsupportedError("its strategy has no implementation")
        return max(self.implementations, key=lambda each: each.plevel)


def wrap_topi_compute(topi_compute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attrs, inputs, out_type: [topi_compute(*inputs)]


def wrap_topi_schedule(topi_schedule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attrs, outs, target: topi_schedule(outs)


schedule_injective = schedule_reduce = schedule_extern = wrap_topi_schedule(_schedule_any)
