"""The virtual machine: an executable's functions, called with values and returning new ones."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tvm.error import InputError, PackageError
from tvm.runtime import executable
from tvm.runtime.abi import Slot
from tvm.runtime.container import ADT, HeapValue, packed, read_object, unpacked
from tvm.runtime.devices import Device, as_device
from tvm.runtime.executable import OBJECT, leaf_count
from tvm.runtime.frame import Frame
from tvm.runtime.locks import refuse_after_fork
from tvm.runtime.ndarray import NDArray, as_ndarray
from tvm.runtime.port import Port
from tvm.runtime.profiling import Profile
from tvm.runtime.timing import BenchmarkResult, measure

BYTECODE_FORMAT = b"tvm-relay bytecode 1\n"


def _entry(module: executable.Executable, name: str) -> executable.Entry:
    if not isinstance(name, str):
        raise TypeError(f'expected a function name such as "main", got {type(name).__name__}')
    if name not in module.entries:
        raise InputError(f'unknown function "{name}"; there are: {", ".join(module.entries)}')
    return module.entries[name]


class Executable:
    """What `relay.vm.compile` returns. `mod` and `lib` are both the whole compiled module."""

    def __init__(self, mod: executable.Executable) -> None:
        self.mod = self.lib = mod

    @property
    def bytecode(self) -> str:
        return self.mod.bytecode

    @property
    def globals(self) -> list[str]:
        return list(self.mod.entries)

    @property
    def primitive_ops(self) -> list[str]:
        return list(dict.fromkeys(step.kernel for step in self.mod.steps if step.kernel))

    @property
    def stats(self) -> str:
        return (
            f"Functions: {', '.join(self.globals)}\nKernels: {len(self.primitive_ops)}\n"
            f"Constants: {self.mod.constants.nbytes} bytes"
        )

    def get_function_params(self, func_name: str) -> list[str]:
        return [name for name, _ in _entry(self.mod, func_name).parameters]

    def save(self) -> tuple[bytearray, executable.Executable]:
        """The program as text, which only identifies it, and the module that has all of it."""
        return bytearray(BYTECODE_FORMAT + self.bytecode.encode()), self.mod

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: executable.Executable) -> Executable:
        if not isinstance(lib, executable.Executable):
            raise TypeError(f"load_exec takes the module that save gave, not {type(lib).__name__}")
        if bytes(bytecode) != Executable(lib).save()[0]:
            raise PackageError("the bytecode was not saved together with this module")
        return Executable(lib)


def _leaves(value: Any, nesting: Any, name: str) -> Iterator[Any]:
    if nesting is None:
        yield value
        return
    if not isinstance(value, ADT | tuple | list) or len(value) != len(nesting):
        raise InputError(f'input "{name}" has to be a tuple of {len(nesting)} values')
    for position, (field, inner) in enumerate(zip(value, nesting, strict=True)):
        yield from _leaves(field, inner, f"{name}.{position}")


def _nested(leaves: Iterator[Any], nesting: Any) -> Any:
    return next(leaves) if nesting is None else ADT(0, [_nested(leaves, part) for part in nesting])


def _output(port: Port) -> Any:
    if port.info.dtype != OBJECT:
        return port.wrapped(port.take())
    value, contents = read_object(int(port.words[Slot.DATA]), port.device), port.info.contents
    return unpacked(value, contents.containers) if contents else value


class _Function:
    """An entry, and the arguments that it has been given."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self._objects = frame, dict[Port, HeapValue]()
        self.names = [name for name, _ in frame.entry.parameters]
        ports = iter(frame.inputs)
        self._parameters = {
            name: (nesting, [next(ports) for _ in range(leaf_count(nesting))])
            for name, nesting in frame.entry.parameters
        }
        self._unset = set(self.names)
        self._optional = {info.name for info in frame.entry.inputs if info.is_optional}
        self.set_all((), {})

    def set(self, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        """Positional arguments go to the parameters that are not named, in order."""
        free = [name for name in self.names if name not in named] if named else self.names
        if len(args) > len(free):
            raise InputError(f"{len(args)} arguments, but the inputs left are: {', '.join(free)}")
        for name, value in (*zip(free, args, strict=False), *named.items()):
            if name in self._parameters:
                self._set(name, value)
            elif not self.frame.is_folded(name, value):
                raise InputError(f'unknown input "{name}"; the inputs are: {", ".join(self.names)}')

    def _set(self, name: str, value: Any) -> None:
        nesting, ports = self._parameters[name]
        self._unset.add(name)
        for port, leaf in zip(ports, _leaves(value, nesting, name), strict=True):
            if port.info.dtype == OBJECT:
                where, contents = f'input "{port.info.name}"', port.info.contents
                held = packed(leaf, contents, where) if contents else leaf
                self._objects[port] = HeapValue(held, where, port.device)
                port.words[Slot.DATA] = self._objects[port].address
            else:
                port.write(leaf)
        self._unset.remove(name)

    def set_all(self, args: Sequence[Any], named: Mapping[str, Any]) -> None:
        """A short list must not pick up the rest from an earlier call."""
        left = [name for name in self.names if name not in named][len(args) :]
        self._unset.update(left)
        self.set(args, named)
        if left:
            self.set((), {name: None for name in left if name in self._optional})

    def run(self) -> Any:
        if self._unset:
            unset = ", ".join(f'"{name}"' for name in self.names if name in self._unset)
            raise InputError(f"inputs that have no value: {unset}")
        self.frame.run(self.frame.tensor_outputs)
        return _nested(map(_output, self.frame.outputs), self.frame.entry.result)


class VirtualMachine:
    """A result is an `NDArray`, an `ADT`, a list or None, and is the caller's to keep."""

    def __init__(
        self,
        exe: Executable | executable.Executable,
        device: Device | Sequence[Device],
        memory_cfg: Any = None,
    ) -> None:
        if not isinstance(exe, Executable | executable.Executable):
            raise TypeError(f"VirtualMachine takes an executable, not {type(exe).__name__}")
        self.executable = exe.mod if isinstance(exe, Executable) else exe
        self.executable.require_model()
        self._context = self.executable.new_context(device)
        self.device = self._context.device
        self._functions: dict[str, _Function] = {}
        self._outputs: list[Any] | None = None
        self._lock = threading.RLock()
        refuse_after_fork(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle makes a new machine, with no inputs set."""
        return VirtualMachine, (self.executable, self.device)

    def _function(self, name: str) -> _Function:
        if not isinstance(name, str) or name not in self._functions:
            _entry(self.executable, name)
            self._functions[name] = _Function(Frame(self.executable, name, self._context))
        return self._functions[name]

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Copy arguments in. They keep their values between runs."""
        with self._lock:
            self._function(func_name).set(args, kwargs)

    def set_one_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """One argument, as a keyword or as a name or position and a value."""
        if len(args) == 2 and not kwargs:
            names, (key, value) = self._function(func_name).names, args
            kwargs, args = {names[key] if key in range(len(names)) else str(key): value}, ()
        if args or len(kwargs) != 1:
            raise TypeError("set_one_input takes a name or a position and a value, or one keyword")
        self.set_input(func_name, **kwargs)

    def invoke(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call with all the arguments or, given none, with those that have been set."""
        with self._lock:
            function = self._function(func_name)
            if args or kwargs:
                function.set_all(args, kwargs)
            return function.run()

    def call(self, func_name: str, /, *args: Any, **kwargs: Any) -> Any:
        """As `invoke`, but no arguments means none, and not the ones that were set before."""
        with self._lock:
            self._function(func_name).set_all(args, kwargs)
            return self.invoke(func_name)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke("main", *args, **kwargs)

    def invoke_stateful(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        """Keep the result for `get_outputs`."""
        self._outputs = None
        result = self.invoke(func_name, *args, **kwargs)
        is_tuple = _entry(self.executable, func_name).result is not None
        self._outputs = list(result) if is_tuple else [result]

    def get_outputs(self) -> list[Any]:
        if self._outputs is None:
            raise InputError("there are no outputs until invoke_stateful has succeeded")
        return list(self._outputs)

    def invoke_with_outputs(
        self, func_name: str, input_args: Mapping[str, Any], output_args: Sequence[NDArray]
    ) -> None:
        """Copy the result's tensors into `output_args`."""
        nesting = _entry(self.executable, func_name).result
        if len(output_args) != leaf_count(nesting):
            raise InputError(f"{len(output_args)} outputs, but there are {leaf_count(nesting)}")
        with self._lock:
            self.set_input(func_name, **input_args)
            results = _leaves(self.invoke(func_name), nesting, func_name)
        for out, result in zip(output_args, results, strict=True):
            as_ndarray(out, "invoke_with_outputs").copyfrom(result)

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        names = self._function(func_name).names
        return names.index(input_name) if input_name in names else -1

    def benchmark(
        self,
        /,
        device: Device,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **kwargs: Any,
    ) -> BenchmarkResult:
        """Time `invoke`; with `end_to_end`, copying the arguments in too."""
        as_device(device).require()
        self.set_input(func_name, *args, **kwargs)
        call: Callable[[], Any] = partial(self.invoke, func_name)
        call = partial(call, *args, **kwargs) if end_to_end else call
        pause = cooldown_interval_ms, repeats_to_cooldown
        return measure(call, repeat, number, min_repeat_ms or 0, *pause, self.device.sync)

    @property
    def module(self) -> VirtualMachine:
        return self

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[[str], BenchmarkResult]:
        """The older spelling of `benchmark`: `vm.module.time_evaluator("invoke", dev)("main")`."""
        if func_name not in ("invoke", "invoke_stateful"):
            raise InputError(f'only "invoke" and "invoke_stateful" can be timed, not "{func_name}"')
        return lambda name: self.benchmark(
            dev, func_name=name, repeat=repeat, number=number, min_repeat_ms=min_repeat_ms
        )

    def profile(
        self, /, *args: Any, func_name: str = "main", repeat: int = 20, **kwargs: Any
    ) -> Profile:
        """The time of each kernel, added up over the trips of any loop around it."""
        with self._lock:
            run = partial(self.invoke, func_name, *args, **kwargs)
            return self._function(func_name).frame.profile(run, repeat)
