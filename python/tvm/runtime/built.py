"""What `tvm.build` returns: functions that are called with their outputs as arguments."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from tvm.error import DeviceError, DTypeError, InputError, ShapeError, UnsupportedError
from tvm.runtime.cuda.memory import VECTOR_BYTES
from tvm.runtime.devices import CUDA, Device, as_device
from tvm.runtime.dtype import DTYPES, bit_width
from tvm.runtime.executable import Executable, TensorInfo
from tvm.runtime.locks import cached_property, refuse_after_fork
from tvm.runtime.native import RunContext
from tvm.runtime.ndarray import NDArray, as_ndarray
from tvm.runtime.timing import BenchmarkResult, measure

SCALAR = "scalar"  # In place of a parameter's nesting: a number, passed by value.


def _scalar_word(info: TensorInfo, value: Any, where: str) -> int:
    is_real = "float" in info.dtype
    if not isinstance(value, numbers.Real if is_real else numbers.Integral | np.bool_):
        raise DTypeError(f"a number of type {info.dtype}", type(value).__name__, where)
    number: Any = value
    if is_real:
        return int(np.float64(number).view(np.int64))
    number, count = int(number), 1 << (bit_width(info.dtype) if info.dtype in DTYPES else 64)
    lowest = -count // 2 if info.dtype.startswith("int") else 0
    if not lowest <= number < lowest + count:
        raise DTypeError(info.dtype, f"{number}, which {info.dtype} cannot hold", where)
    return int(number - (1 << 64) if number >= 1 << 63 else number)


def _tensor_words(info: TensorInfo, value: Any, where: str, device: Device) -> list[int]:
    if not info.accepts(as_ndarray(value, where).shape):
        raise ShapeError(str(info), str(TensorInfo("", value.dtype, value.shape)), where)
    if value.dtype != info.dtype:
        raise DTypeError(info.dtype, value.dtype, where)
    if value.device != device:
        raise DeviceError(f"{where} is on {value.device}, and the function runs on {device}")
    if device.device_type == CUDA and value.address % VECTOR_BYTES:
        raise ShapeError(f"an address that {VECTOR_BYTES} divides", hex(value.address), where)
    return [value.address, *value.shape]


class Function:
    """Native code checks how the sizes of the arguments relate; their kinds are checked here."""

    def __init__(self, module: FunctionModule, name: str) -> None:
        self.name, self._entry, self._library = name, module.entries[name], module.library
        self._steps = [step.where for step in module.steps]
        self._module, self._contexts = module, dict[Device, RunContext]()
        self._lock = threading.Lock()
        refuse_after_fork(self)

    def bound(self, values: Sequence[Any]) -> Callable[[], None]:
        """It runs on the device that its tensors are on."""
        inputs, words, usual = self._entry.inputs, [], self._module.default_device
        places = (each.device for each in values if isinstance(each, NDArray))
        device = next((each for each in places if each.device_type == usual.device_type), usual)
        if len(values) != len(inputs):
            raise DTypeError(f"{len(inputs)} arguments", str(len(values)), self.name)
        for info, (_, kind), value in zip(inputs, self._entry.parameters, values, strict=True):
            where = f"argument {info.name} of {self.name}"
            is_scalar = kind == SCALAR
            words += (
                [_scalar_word(info, value, where)]
                if is_scalar
                else _tensor_words(info, value, where, device)
            )
        if device not in self._contexts:
            self._contexts[device] = self._module.new_context(device)
        context, code = self._contexts[device], self._library.entries[self._entry.symbol]
        return partial(self._run, context, context.starter(code, np.array(words, np.int64), False))

    def _run(self, context: RunContext, start: Callable[[], int]) -> None:
        with self._lock:
            if start():
                raise context.error(self._steps)

    def __call__(self, *values: Any) -> None:
        self.bound(values)()


@attrs.frozen(eq=False, repr=False, slots=False)
class FunctionModule(Executable):
    """Calling the module calls its first function. `module[name]` is any of them."""

    kind: str = "functions"
    type_key = "llvm"

    @property
    def entry_name(self) -> str:
        return self.name

    @cached_property
    def _functions(self) -> dict[str, Function]:
        return {name: Function(self, name) for name in self.entries}

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self.entries

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        if (name := self.name if name == "__tvm_main__" else name) not in self.entries:
            raise InputError(f"no function {name!r}; the module has: {', '.join(self.entries)}")
        return self._functions[name]

    def __getitem__(self, name: str) -> Any:
        return self.get_function(name)

    @property
    def entry_func(self) -> Function:
        return self._functions[self.name]

    def __call__(self, *values: Any) -> None:
        self.entry_func(*values)

    def require_model(self) -> None:
        raise UnsupportedError("this module holds functions from tvm.build, not a model: call it")

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Callable[..., BenchmarkResult]:
        """A function of the same arguments that returns how long a call takes."""
        as_device(dev).require()
        if cache_flush_bytes or f_preproc:
            raise UnsupportedError(
                "time_evaluator supports neither cache_flush_bytes nor f_preproc"
            )
        function = self.get_function(func_name)

        def time(*values: Any) -> BenchmarkResult:
            call = function.bound(values)
            pause = cooldown_interval_ms, repeats_to_cooldown
            return measure(call, repeat, number, min_repeat_ms, *pause, dev.sync)

        return time

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write source, or an object file that `load_module` reads, also after it is linked."""
        from tvm.runtime.package import save_object

        if (fmt := fmt or Path(file_name).suffix[1:]) in ("o", "obj"):
            save_object(self, file_name)
        else:
            Path(file_name).write_text(self.get_source(fmt))
