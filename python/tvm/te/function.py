"""`tvm.build`: compile one schedule into a function that Python can call."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvm.error import DTypeError, ScheduleError, ShapeError
from tvm.ir.arith import simplify
from tvm.ir.scalar import HANDLE, INDEX, Var, as_expr, cast, substitute
from tvm.runtime.native import Library, RunContext
from tvm.runtime.ndarray import NDArray
from tvm.runtime.timing import BenchmarkResult, measure
from tvm.target.llvm.functions import module_text
from tvm.target.llvm.objects import assembly, object_file
from tvm.target.support import machine_code
from tvm.target.target import Target
from tvm.te.lower import lower_schedule
from tvm.te.schedule import Schedule
from tvm.te.tensor import Tensor
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, PrimFunc

ENTRY = "tvm_main"


class BuiltFunction:
    """Takes one NDArray for each tensor argument, outputs included, and an int for each size."""

    def __init__(
        self, schedule: Schedule, args: Sequence[Tensor | Var], target: Target, name: str
    ) -> None:
        self.entry_name, self._args, self._target = name, list(args), target
        kernel = lower_schedule(schedule, args, "kernel")
        self._extra_sizes = kernel.params[1 + len(args) :]
        self._text = module_text([kernel, _entry(kernel)], target)
        self._library = Library(machine_code([object_file(self._text, target)], target), [ENTRY])
        self._context, self._lock = RunContext(self._library), threading.Lock()

    def _where(self, arg: Tensor | Var) -> str:
        return f"argument {arg.name} of {self.entry_name}"

    def _frame(self, values: Sequence[Any]) -> np.ndarray:
        """Read the sizes off the arguments, and check every shape against them."""
        if len(values) != len(self._args):
            raise TypeError(
                f"{self.entry_name} takes {len(self._args)} arguments, not {len(values)}"
            )
        sizes: dict[Var, int] = {}
        for arg, value in zip(self._args, values, strict=True):
            if isinstance(arg, Var):
                sizes[arg] = operator.index(value)
                if value < 0:
                    raise ShapeError("a size of zero or more", str(value), self._where(arg))
            elif not isinstance(value, NDArray):
                raise TypeError(f"{arg.name} must be an NDArray, not {type(value).__name__}")
            elif len(value.shape) != arg.ndim:
                raise ShapeError(f"shape {arg.shape}", f"shape {value.shape}", self._where(arg))
            else:
                pairs = zip(arg.shape, value.shape, strict=True)
                sizes = {size: n for size, n in pairs if isinstance(size, Var)} | sizes
        if unknown := [size.name for size in self._extra_sizes if size not in sizes]:
            raise ScheduleError(f"no argument gives the size {', '.join(unknown)}")
        words = []
        for arg, value in zip(self._args, values, strict=True):
            if isinstance(arg, Tensor):
                shape = tuple(simplify(substitute(as_expr(size), sizes)) for size in arg.shape)
                if value.shape != shape:
                    raise ShapeError(f"shape {shape}", f"shape {value.shape}", self._where(arg))
                if value.dtype != arg.dtype:
                    raise DTypeError(arg.dtype, value.dtype, self._where(arg))
            words.append(value.view.ctypes.data if isinstance(arg, Tensor) else sizes[arg])
        return np.array([*words, *(sizes[size] for size in self._extra_sizes)], np.int64)

    def _run(self, frame: np.ndarray) -> None:
        with self._lock:
            if self._library.entries[ENTRY](self._context.address, frame.ctypes.data):
                raise self._context.error([self.entry_name])

    def __call__(self, *values: Any) -> None:
        self._run(self._frame(values))

    def time_evaluator(
        self, func_name: str, dev: Any, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., BenchmarkResult]:
        def time(*values: Any) -> BenchmarkResult:
            frame = self._frame(values)
            return measure(lambda: self._run(frame), repeat, number, min_repeat_ms)

        return time

    def get_source(self, fmt: str = "ll") -> str:
        return assembly(self._text, self._target) if fmt in ("asm", "s") else self._text


def _entry(kernel: PrimFunc) -> PrimFunc:
    k, frame = Builder(), Var("frame", HANDLE)
    words = Buffer(frame, INDEX)
    k.call("tvm_begin", CONTEXT)
    k.call(
        kernel.name, CONTEXT, *(cast(words[i], p.dtype) for i, p in enumerate(kernel.params[1:]))
    )
    k.return_(k.call("tvm_end", CONTEXT))
    return PrimFunc(ENTRY, (CONTEXT, frame), k.finish())


def build(
    inputs: Schedule,
    args: Sequence[Tensor | Var],
    target: str | Target | None = None,
    target_host: Any = None,
    name: str = "default_function",
) -> BuiltFunction:
    return BuiltFunction(inputs, args, Target.resolve(target), name)
