"""One running instance of a compiled model."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tvm.error import DeviceError, InputError, ShapeError, TVMError, UnsupportedError
from tvm.runtime.devices import Device, as_device
from tvm.runtime.executable import OBJECT, Executable
from tvm.runtime.frame import Frame
from tvm.runtime.locks import refuse_after_fork
from tvm.runtime.ndarray import NDArray, as_ndarray, from_dlpack
from tvm.runtime.params import load_param_dict
from tvm.runtime.port import Port
from tvm.runtime.profiling import Profile
from tvm.runtime.timing import BenchmarkResult, measure


class GraphModule:
    """Set inputs, run, and read outputs. Each thread needs an instance of its own."""

    def __new__(cls, module: GraphModule | Executable, device: object = None) -> GraphModule:
        """`lib["default"](device)` is an instance already, so wrapping it changes nothing."""
        return module if isinstance(module, GraphModule) else super().__new__(cls)

    def __init__(
        self, module: GraphModule | Executable, device: Device | Sequence[Device] | None = None
    ) -> None:
        if isinstance(module, GraphModule):
            return
        if not isinstance(module, Executable):
            raise TypeError(
                f'GraphModule takes lib["default"](device), not {type(module).__name__}'
            )
        module.require_model()
        self.executable = module
        if any(info.dtype == OBJECT for info in (*module.inputs, *module.outputs)):
            raise UnsupportedError("a model that takes or returns lists needs a VirtualMachine")
        context = module.new_context(module.default_device if device is None else device)
        self._frame, self.device = Frame(module, "main", context), context.device
        self._inputs, self._outputs = self._frame.inputs, self._frame.outputs
        self._by_name = {port.info.name: port for port in self._inputs}
        self._by_key: dict[str | int, Port] = dict(
            [*enumerate(self._inputs), *self._by_name.items()]
        )
        self._by_index = dict(enumerate(self._outputs))
        self._resizable = [port for port in self._outputs if None in port.info.shape]
        self._destinations: dict[int, NDArray] = {}
        self._has_run = False
        self._has_lent = False  # Whether the caller may have arrays on the outputs' memory.
        self._lock = threading.Lock()  # Native code must never see the frame change under it.
        refuse_after_fork(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle makes a new instance, with no inputs set."""
        return GraphModule, (self.executable, self.device)

    @property
    def module(self) -> GraphModule:
        return self

    def __getitem__(self, name: str) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(self, name)
        return method

    def _input(self, key: str | int) -> Port:
        if key not in self._by_key:
            known = ", ".join(f'"{name}"' for name in self._by_name) or "none"
            raise InputError(f'unknown input "{key}"; the inputs are: {known}')
        return self._by_key[key]

    def _output(self, index: int) -> Port:
        if index not in self._by_index:
            raise IndexError(f"no output {index!r}: the model has {len(self._outputs)}, from 0 on")
        return self._by_index[index]

    def _set(self, key: str | int, value: Any) -> None:
        if key in self._by_key or not self._frame.is_folded(key, value):
            self._input(key).write(value)

    def set_input(self, key: str | int | None = None, value: Any = None, /, **params: Any) -> None:
        """Copy in one input by name or position, or several by keyword.

        `key=` and `value=` give one input too, unless they are the model's own inputs.
        """
        if key is None and "key" in params:
            if isinstance(params["key"], str) or ("key" not in self._by_name and "value" in params):
                key = params.pop("key")
        if key is not None and value is None:
            value = params.pop("value", None)
        if (key is None) != (value is None):
            raise TypeError("set_input takes a name and a value, or keywords such as **inputs")
        with self._lock:
            if key is not None:
                self._set(key, value)
            for name, array in params.items():
                self._set(name, array)

    def set_input_zero_copy(
        self, key: str | int | None = None, value: Any = None, **params: Any
    ) -> None:
        """Let runs read an array, or any DLPack tensor, where it is. Its type must be exact."""
        for name, each in [(key, value)] * (key is not None) + list(params.items()):
            self._borrow(name, each)

    def set_output_zero_copy(self, key: int, value: NDArray) -> None:
        """Have each run leave an output in `value` too. That takes one copy."""
        info, where = self._output(key).info, f"output {key}"
        if as_ndarray(value, where).dtype != info.dtype or not info.accepts(value.shape):
            raise ShapeError(str(info), f"{value.dtype}{list(value.shape)}", where)
        with self._lock:
            self._destinations[key] = value

    def _borrow(self, key: Any, value: Any) -> None:
        is_foreign = not isinstance(value, NDArray | np.ndarray)
        port, array = self._input(key), from_dlpack(value) if is_foreign else value
        where, tensor = f'input "{port.info.name}"', array
        if not isinstance(tensor, NDArray):
            tensor = NDArray(tensor)
        if tensor.device != self.device:
            raise DeviceError(f"{where} is on {tensor.device}, and the model runs on {self.device}")
        with self._lock:
            if self._has_lent and any(each.holds(tensor.address) for each in self._outputs):
                raise InputError(
                    f"{where} is an output of this module, which a run would overwrite while it "
                    "reads it; copy it in with set_input"
                )
            if not port.borrow(array):
                strides = f" with strides {array.strides}" if isinstance(array, np.ndarray) else ""
                got = f"{array.dtype}{list(array.shape)}{strides}"
                raise ShapeError(f"a contiguous, aligned {port.info}", got, where)

    def call(self, *inputs: Any) -> list[Any]:
        """Run on all the inputs, read in place where they allow it. The caller owns the results.

        They are NumPy arrays or, on a GPU, NDArrays.
        """
        if len(inputs) != len(self._inputs):
            raise InputError(f"the model has {len(self._inputs)} inputs, and gets {len(inputs)}")
        with self._lock:
            self._has_run = False
            if self._has_lent:  # One of those arrays may be among the inputs.
                for port in self._outputs:
                    port.let_go()
                self._has_lent = False
            try:
                for port, value in zip(self._inputs, inputs, strict=True):
                    if not port.borrow(value):
                        port.write(value)
                self._frame.run(self._outputs)
            finally:
                for port in self._inputs:
                    port.give_back()
            return [port.take() for port in self._outputs]

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        """Set inputs from what `save_param_dict` made. Names that the model lacks are ignored."""
        with self._lock:
            for name, value in load_param_dict(params_bytes).items():
                if name in self._by_name:
                    self._by_name[name].write(value)
                else:
                    self._frame.is_folded(name, value)

    def share_params(self, other: GraphModule, params_bytes: bytes | bytearray) -> None:
        """Read the inputs that `params_bytes` names from the memory of `other`."""
        for name, value in load_param_dict(params_bytes).items():
            if name in self._by_name:
                self.set_input_zero_copy(name, other.get_input(name))
            else:
                self._frame.is_folded(name, value)

    def run(self, /, **inputs: Any) -> None:
        if self._lock.locked():  # To wait would be to overwrite the other thread's outputs.
            raise TVMError("another thread is using this instance; give each its own, or use call")
        with self._lock:
            # Whatever stops this run, the last one's outputs must not pass for its own.
            had_run, self._has_run = self._has_run, False
            for name in inputs:
                if name in self._by_name:  # The smallest models take as long as a few calls.
                    self._by_name[name].write(inputs[name])
                else:
                    self._set(name, inputs[name])
            if not had_run:
                unset = [f'"{port.info.name}"' for port in self._inputs if port.array is None]
                if unset:
                    raise InputError(f"inputs that were never set: {', '.join(unset)}")
            self._frame.run(self._resizable if had_run else self._outputs)
            self._has_run = True
            if self._destinations:
                for index, destination in self._destinations.items():
                    self.get_output(index, destination)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """The module's own buffer, which the next run overwrites, or a copy in `out`."""
        port = self._output(index)
        if (array := port.array) is None or not self._has_run:
            raise InputError("there are no outputs until a run has succeeded")
        if out is not None:
            return as_ndarray(out, "get_output").copyfrom(array)
        self._has_lent = True
        return port.wrapped(array)

    def get_input(self, index: str | int, out: NDArray | None = None) -> NDArray:
        """The module's own buffer, or a copy in `out`.

        The caller may write to the buffer, so taking it counts as setting the input.
        """
        port = self._input(index)
        with self._lock:
            if out is None:
                return port.wrapped(port.write_zeros() if port.array is None else port.array)
            if port.array is None:
                raise InputError(f'input "{port.info.name}" was never set')
            return as_ndarray(out, "get_input").copyfrom(port.array)

    def get_num_inputs(self) -> int:
        return len(self._inputs)

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def get_input_index(self, name: str) -> int:
        """The position of an input, or -1 if there is none of that name."""
        return self._inputs.index(self._by_name[name]) if name in self._by_name else -1

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """Shapes, with -1 for a size chosen at run time, and element types."""
        infos = self.executable.inputs
        shapes = {i.name: tuple(-1 if size is None else size for size in i.shape) for i in infos}
        return shapes, {info.name: info.dtype for info in infos}

    @contextlib.contextmanager
    def _zeros_for_unset_inputs(self) -> Iterator[None]:
        """For timing only: afterwards they are unset again, and there are no outputs."""
        unset = [port for port in self._inputs if port.array is None]
        try:
            with self._lock:
                for port in unset:
                    port.write_zeros()
            yield
        finally:
            with self._lock:
                for port in unset:
                    port.array, self._has_run = None, False

    def benchmark(
        self,
        /,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: Any,
    ) -> BenchmarkResult:
        """Time `run`; with `end_to_end`, copying inputs in and outputs out too.

        Inputs of fixed shape that were never set are zeros while the timing lasts.
        """
        as_device(device).require()
        self.set_input(**inputs)
        with self._zeros_for_unset_inputs():
            copied = (name for name, port in self._by_name.items() if not port.is_borrowed)
            values = {name: self.get_input(name).numpy() for name in copied}

            def whole() -> list[np.ndarray]:
                self.run(**values)
                return [self.get_output(index).numpy() for index in range(len(self._outputs))]

            call = whole if end_to_end else self[func_name]
            pause = cooldown_interval_ms, repeats_to_cooldown
            return measure(call, repeat, number, min_repeat_ms or 0, *pause, self.device.sync)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **options: Any,
    ) -> Callable[[], BenchmarkResult]:
        """The older spelling of `benchmark`: `m.module.time_evaluator("run", dev)()`."""
        return partial(self.benchmark, dev, func_name, repeat, number, min_repeat_ms, **options)

    def profile(self, /, repeat: int = 20, **inputs: Any) -> Profile:
        return self._frame.profile(partial(self.run, **inputs), repeat)
