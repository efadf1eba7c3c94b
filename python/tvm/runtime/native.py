"""Load machine code into this process, and hold the state that it runs with."""

from __future__ import annotations

import ctypes
import itertools
import os
import platform
import secrets
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import attrs
import llvmlite.binding as llvm
import numpy as np

from tvm.error import PackageError, ShapeError
from tvm.runtime import callbacks, system
from tvm.runtime.abi import (
    CONTEXT_WORDS,
    ERROR_SIZES,
    LINE,
    PAUSED,
    SIZE_CLASSES,
    Context,
    Object,
    Pool,
)
from tvm.runtime.devices import Device
from tvm.runtime.locks import awaited_by_fork

Native = Callable[[Any, Any], int]  # An entry, which takes a context and a frame.
_lock = awaited_by_fork(threading.RLock())
awaited_by_fork(llvm.ffi.lib._lock, is_innermost=True)
_library_names = (f"library{number}" for number in itertools.count())  # LLVM never reuses one.


@cache
def host_features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


@attrs.frozen(repr=False)
class MachineCode:
    """Object files, the thread pool and allocator that they call, and the CPU that they need."""

    architecture: str
    features: Sequence[str]
    support: bytes
    objects: Sequence[bytes]

    @property
    def runs_here(self) -> bool:
        return self.architecture == platform.machine() and host_features() >= set(self.features)

    def check_host(self) -> None:
        if self.architecture != platform.machine():
            built, here = self.architecture, platform.machine()
            raise PackageError(f"the model was built for {built}, and this machine is {here}")
        if missing := sorted(set(self.features) - host_features()):
            raise PackageError(
                f"the model needs CPU features that are missing: {', '.join(missing)}"
            )


def best_level(codes: Sequence[MachineCode]) -> int:
    """The position of the code with the most features that runs here, or else the fewest."""
    order = sorted(range(len(codes)), key=lambda n: len(codes[n].features))
    return next((n for n in reversed(order) if codes[n].runs_here), order[0])


def _link(
    builder: llvm.JITLibraryBuilder, jit: llvm.LLJIT, name: str, exports: Sequence[str]
) -> Any:
    for symbol in exports:
        builder.export_symbol(symbol)
    try:
        return builder.add_current_process().link(jit, name)
    except RuntimeError as error:
        raise PackageError(f"the model's code cannot be linked: {error}") from None


class _Process:
    """The linker and the thread pool that all models share. Workers never stop, so it stays."""

    instance: _Process | None = None

    def __init__(self) -> None:
        threads = system.thread_count()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # The default linker aborts on a relocation once a large library such as torch is loaded.
        self.jit = llvm.create_lljit_compiler(use_jit_link=True)
        self._supports: dict[bytes, str] = {}
        self.pool = system.allocate(8 * (Pool.RANGES + LINE * threads)).view(np.int64)
        self.pool[Pool.SIZE] = threads
        # A child has no workers: it starts its own on its first run.
        os.register_at_fork(after_in_child=lambda: self.pool[Pool.SIZE + 1 :].fill(0))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Outlive the interpreter's shutdown.

    def support_library(self, image: bytes) -> str:
        """Each model calls the native runtime that it was built with. Workers may be inside any."""
        if image not in self._supports:
            name, builder = next(_library_names), llvm.JITLibraryBuilder().add_object_img(image)
            _link(builder, self.jit, name, ["tvm_begin"]).detach()
            self._supports[image] = name
        return self._supports[image]


class Library:
    """Machine code that is ready to call. It is unloaded when this object is dropped."""

    def __init__(self, code: MachineCode, entries: Sequence[str]) -> None:
        code.check_host()
        with _lock:
            process = _Process.instance = _Process.instance or _Process()
            builder = llvm.JITLibraryBuilder().add_jit_library(
                process.support_library(code.support)
            )
            builder.import_symbol(callbacks.SYMBOL, callbacks.ADDRESS)
            for image in code.objects:
                builder.add_object_img(image)
            self._tracker = _link(builder, process.jit, next(_library_names), entries)
        self.pool = process.pool
        signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
        self.entries: dict[str, Native] = {
            symbol: signature(self._tracker[symbol]) for symbol in entries
        }


class RunContext:
    """The words of `abi.Context`, and the memory that native code hangs on them."""

    def __init__(self, library: Library, constants: int, device: Device) -> None:
        self.words, self.device = system.allocate(8 * CONTEXT_WORDS).view(np.int64), device
        self.words[Context.POOL], self.words[Context.CONSTANTS] = (
            library.pool.ctypes.data,
            constants,
        )
        self.words[Context.RANDOM] = secrets.randbits(31) << 32
        self.address: int = self.words.ctypes.data
        weakref.finalize(self, self._release, self.words, self.free_data(device)).atexit = False

    @staticmethod
    def free_data(device: Device) -> Callable[[int], object]:
        """How to free the memory that holds tensors."""
        return system.free

    @staticmethod
    def _release(words: np.ndarray, free_data: Callable[[int], object]) -> None:
        for slot in (Context.ARENA, Context.SCRATCH):
            free_data(int(words[slot]))
        system.free(int(words[Context.STACK]))
        address = int(words[Context.BLOCKS])
        while address:
            block = list((ctypes.c_int64 * Object.FIRST_FIELD).from_address(address))
            if block[Object.SIZE_CLASS] >= SIZE_CLASSES:
                free_data(block[Object.DATA])
            system.free(address)
            address = block[Object.OLDER]

    def starter(self, entry: Native, frame: np.ndarray, may_replay: bool) -> Callable[[], int]:
        """A function that calls an entry on `frame`. Its status is 0 unless it pauses or fails."""
        return partial(entry, ctypes.c_void_p(self.address), frame.ctypes.data_as(ctypes.c_void_p))

    def resume(self, entry: Native, status: int) -> int:
        while status == PAUSED:  # In between, Python handles signals such as Ctrl-C.
            status = entry(self.address, 0)
        return status

    def message(self) -> str:
        sizes = self.words[Context.ERROR_SIZES :][:ERROR_SIZES].tolist()
        return ctypes.string_at(int(self.words[Context.ERROR])).decode().format(*sizes)

    def error(self, steps: Sequence[str]) -> BaseException:
        """The error that ended the last run. `steps` says where each step came from."""
        if raised := callbacks.failures.pop(self.address, None):
            return raised
        expected, got = self.message().split("\n")
        return ShapeError(expected, got, steps[self.words[Context.ERROR_STEP]])
