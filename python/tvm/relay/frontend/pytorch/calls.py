"""Calling a compiled model on PyTorch's tensors, on the device that they are on."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from tvm.error import DeviceError, UnsupportedError
from tvm.relay.frontend.pytorch.operands import HOST, as_array, as_tensor, torch_type
from tvm.runtime import devices
from tvm.runtime.cuda.memory import VECTOR_BYTES, Block
from tvm.runtime.executable import Executable
from tvm.runtime.frame import Frame
from tvm.runtime.graph_module import GraphModule
from tvm.runtime.ndarray import DeviceArray
from tvm.target.target import Target

# From the graph's inputs, the shape of each output, or None where it depends on data.
Shapes = Callable[[Sequence[Any]], Sequence[Sequence[int] | None]]


def device_of(inputs: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]) -> torch.device:
    """Where a graph runs. As in PyTorch, a CPU tensor with no axes goes with any other."""
    others = {x.device for x in tensors} - {HOST}
    if kinds := {each.type for each in others} - {"cuda"}:
        raise UnsupportedError(f"the relay backend takes CPU and CUDA tensors, not {min(kinds)}")
    given = {x.device for x in inputs if x.ndim or x.device != HOST}
    if len(given) > 1 or len(others) > 1:
        names = " and ".join(sorted(map(str, given | others)))
        raise DeviceError(f"the relay backend runs a graph on one device, and this one has {names}")
    return next(iter(others), HOST)


def target_for(device: torch.device, wanted: Any) -> Target:
    """With none `wanted`, it is the active target if that suits the device."""
    is_gpu, active = device != HOST, Target.current()
    usual = active if active and active.is_gpu == is_gpu else "cuda" if is_gpu else "llvm"
    if isinstance(wanted := wanted or usual, str) and device.index and "arch" not in wanted:
        gpu = devices.cuda(device.index).gpu
        facts = f"cuda -arch=sm_{gpu.version} -multiprocessors={gpu.multiprocessors}"
        wanted = re.sub(r"(?i)^\s*cuda", facts, wanted)
    if (target := Target(wanted)).is_gpu != is_gpu:
        raise DeviceError(f'the target is "{target}", and the tensors are on {device}')
    return target


def predicted_shapes(inputs: Sequence[Any], shapes: Sequence[Sequence[Any] | None]) -> Shapes:
    """Dynamo makes each symbol of a shape an input of the graph."""
    given = {x.node.expr: n for n, x in enumerate(inputs) if isinstance(x, torch.SymInt)}
    places = {symbol: n for symbol, n in given.items() if symbol.is_Symbol}

    def source(shape: Sequence[Any] | None) -> str:
        sizes = [n if isinstance(n, int) else n.node.expr for n in shape or ()]
        used = {symbol for n in sizes if not isinstance(n, int) for symbol in n.free_symbols}
        if shape is None or not used <= places.keys():
            return "None"
        return f"({''.join(f'{PythonPrinter().doprint(n)}, ' for n in sizes)})"

    text = f"lambda {', '.join(map(str, places))}: [{', '.join(map(source, shapes))}]"
    function, positions = eval(text, {"math": math, "torch": torch}), list(places.values())
    return lambda values: function(*map(values.__getitem__, positions))


class CpuCall:
    """`taken` has the positions of the graph's inputs that the model takes."""

    def __init__(self, executable: Executable, taken: Sequence[int]) -> None:
        self._model, self._taken = GraphModule(executable), taken

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        given = (inputs[n] for n in self._taken)
        arrays = [as_array(x) if isinstance(x, torch.Tensor) else x for x in given]
        return list(map(as_tensor, self._model.call(*arrays)))


class GpuCall:
    """Kernels read PyTorch's tensors and write into new ones, so only addresses change hands.

    Dynamo's guards have checked types and shapes. A run comes after the work in the current
    stream and before what is put there later, which is all that PyTorch's allocator asks.
    """

    def __init__(
        self, executable: Executable, taken: Sequence[int], device: torch.device, shapes: Shapes
    ) -> None:
        self._device, self._place, self._shapes = device, devices.cuda(device.index), shapes
        self._frame = Frame(executable, "main", executable.new_context(self._place))
        kinds = (torch_type(info.dtype) for info in executable.inputs)
        self._inputs = list(zip(taken, kinds, strict=True))
        self._outputs = [
            (torch_type(info.dtype), [size or 0 for size in info.shape])
            for info in executable.outputs
        ]
        self._gpu, self._lock = self._place.gpu, threading.Lock()
        self._nothing = Block(self._gpu, 0)  # An empty tensor has no address of its own.

    def _readable(self, value: Any, dtype: torch.dtype) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return torch.full((), value, dtype=dtype, device=self._device)
        if not value.is_cuda:  # Filling does not wait for the GPU, as a copy does.
            if not value.ndim:
                return self._readable(value.item(), dtype)
            value = value.to(self._device)
        if value.is_contiguous() and not (value.is_neg() or value.data_ptr() % VECTOR_BYTES):
            return value
        return torch.empty(value.shape, dtype=dtype, device=self._device).copy_(value)

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        device, nothing = self._device, self._nothing.start
        stream = torch._C._cuda_getCurrentRawStream(device.index)
        if stream and torch.cuda.is_current_stream_capturing():
            raise UnsupportedError("the relay backend makes its own CUDA graphs; do not capture it")
        given = [self._readable(inputs[n], dtype) for n, dtype in self._inputs]
        outputs = [
            torch.empty(least if shape is None else shape, dtype=dtype, device=device)
            for (dtype, least), shape in zip(self._outputs, self._shapes(inputs), strict=True)
        ]
        words: list[int] = []
        for each in (*given, *outputs):
            words += each.data_ptr() or nothing, each.nbytes, *each.shape
        with self._lock:
            if stream:
                self._gpu.order(stream, None)
            try:
                others = self._frame.run_at(words)
                copies = {position: self._copy(made) for position, made in others.items()}
            finally:
                if stream:
                    self._gpu.order(None, stream)
        return [copies.get(*each) for each in enumerate(outputs)] if copies else outputs

    def _copy(self, made: DeviceArray) -> torch.Tensor:
        """Of an output whose size only the run could tell."""
        tensor = torch.empty(made.shape, dtype=torch_type(made.dtype), device=self._device)
        DeviceArray(tensor.data_ptr(), made.shape, made.dtype, made.device, tensor).copyfrom(made)
        return tensor
