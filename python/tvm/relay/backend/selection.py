"""Which of their templates' choices the kernels of a build take, and what each one was offered."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import attrs

from tvm.target.target import Target
from tvm.topi.choices import Choices


def kernel_key(target: Target, kernel: object) -> str:
    """The same in every process, for one computation on one kind of machine."""
    machine = (
        repr(target)
        if target.is_gpu
        else (target.arch, target.features, target.tune_cpu, target.num_cores)
    )
    return hashlib.sha256(repr((machine, kernel)).encode()).hexdigest()[:24]


@attrs.define
class Selection:
    """All is by `kernel_key`. A build inside `applied` fills in `choices` and `symbols`."""

    wanted: Mapping[str, Mapping[str, str]]
    choices: dict[str, Choices] = attrs.field(factory=dict)
    symbols: dict[str, str] = attrs.field(factory=dict)

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)


active: ContextVar[Selection | None] = ContextVar("selection", default=None)
