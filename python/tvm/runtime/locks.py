"""Locks that a fork does not leave held by a thread that the child lacks."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from tvm.error import TVMError

Lock = TypeVar("Lock")
T = TypeVar("T")
_awaited: list[Any] = []
_forking = threading.local()
_instances: weakref.WeakSet[Any] = weakref.WeakSet()


def awaited_by_fork(lock: Lock, is_innermost: bool = False) -> Lock:
    """For a lock of the whole process. Inside one, a thread may take only the innermost."""
    _awaited.insert(len(_awaited) if is_innermost else 0, lock)
    return lock


def refuse_after_fork(instance: Any) -> None:
    """If a fork finds `instance._lock` held, the child's copy is half changed, and must not run."""
    _instances.add(instance)


class cached_property(functools.cached_property[T]):
    """Python 3.11 holds one lock for all instances while it computes a value. Later ones do not."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = contextlib.nullcontext()


class _Abandoned:
    def _refuse(self, *_: object) -> NoReturn:
        raise TVMError("another thread was using this instance at the fork; make a new one")

    __enter__ = __exit__ = locked = _refuse


def _before_fork() -> None:
    _forking.locks = contextlib.ExitStack()
    for lock in tuple(_awaited):
        _forking.locks.enter_context(lock)


def _after_fork() -> None:
    _forking.locks.close()


def _in_child() -> None:
    _after_fork()
    for instance in list(_instances):
        if instance._lock.acquire(blocking=False):
            instance._lock.release()
        else:
            instance._lock = _Abandoned()
            _instances.remove(instance)


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
