"""The instructions of a program, for tensors. Each prints itself, and writes its native code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from tvm.ir.guards import Guard
from tvm.ir.intrinsics import checked
from tvm.ir.scalar import HANDLE, INDEX, Operand, PrimExpr, Size, Var, apply, cast, const, itemsize
from tvm.runtime.abi import Context, Slot
from tvm.runtime.executable import Step
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, Evaluate, Let

CONSTANTS, FRAME = Var("constants", HANDLE), Var("frame", HANDLE)
context, frame = Buffer(CONTEXT, INDEX), Buffer(FRAME, INDEX)


@attrs.frozen(eq=False)
class Address:
    """A byte offset into a register that holds a pointer."""

    base: Var
    offset: Size = 0

    @property
    def pointer(self) -> PrimExpr:
        return Buffer(self.base, "uint8").address(self.offset)

    def __str__(self) -> str:
        return f"{self.base}" if self.offset == 0 else f"{self.base}+{self.offset}"


class Code(Builder):
    """A segment of native code. It returns the address of the next one, or 0 to end the run."""

    reserve = "tvm_reserve"

    def __init__(self, steps: Mapping[Instruction, int], symbols: Mapping[str, str]) -> None:
        super().__init__()
        self._steps, self.symbols = steps, symbols
        for register, word in ((CONSTANTS, Context.CONSTANTS), (FRAME, Context.FRAME)):
            self.emit(Let(register, cast(context[word], HANDLE)))

    @staticmethod
    def address_of(symbol: str) -> PrimExpr:
        return cast(apply("function", (), HANDLE, detail=symbol), INDEX)

    def new_tensor(self, tag: int, words: int, size: Size) -> PrimExpr:
        return self.call("tvm_new", CONTEXT, tag, 0, words, size, result=HANDLE)

    def copy(self, destination: PrimExpr, source: PrimExpr, size: Size) -> None:
        self.call("memcpy", destination, source, size, result=HANDLE)

    def element(self, tensor: Buffer, index: int) -> PrimExpr:
        return tensor[index]

    def set_scalar(self, data: PrimExpr, value: PrimExpr) -> None:
        self.store(Buffer(data, value.dtype), 0, value)

    def begin_step(self, instruction: Instruction) -> None:
        """For a kernel that runs later, and has to say which step it was."""

    def finish_step(self, instruction: Instruction) -> None:
        """End the run if the instruction has failed."""
        with self.if_(self.call("tvm_after_step", CONTEXT, self._steps[instruction]) != 0):
            self.return_(const(0))

    def require(self, instruction: Instruction, holds: PrimExpr, *message: str | Operand) -> None:
        """`message` is what was expected, what came, and the sizes that those texts quote."""
        with self.if_(~holds):
            self.emit(Evaluate(checked(const(0), False, *message)))  # type: ignore[arg-type]
            self.finish_step(instruction)
            self.return_(const(0))


class GpuCode(Code):
    """For a program whose tensors are on a GPU."""

    reserve = "tvm_device_reserve"

    def begin_step(self, instruction: Instruction) -> None:
        self.store(context, Context.ERROR_STEP, self._steps[instruction])

    def new_tensor(self, tag: int, words: int, size: Size) -> PrimExpr:
        return self.call("tvm_device_new", CONTEXT, tag, size, result=HANDLE)

    def _succeed(self, name: str, *args: Operand) -> None:
        self.call(name, CONTEXT, *args)
        with self.if_(context[Context.ERROR] != 0):
            self.return_(const(0))

    def copy(self, destination: PrimExpr, source: PrimExpr, size: Size) -> None:
        self._succeed("tvm_device_copy", destination, source, size)

    def element(self, tensor: Buffer, index: int) -> PrimExpr:
        held = self.local(const(0, tensor.dtype))
        self._succeed(
            "tvm_device_read", held.cell.data, tensor.address(index), itemsize(tensor.dtype)
        )
        return held.value

    def set_scalar(self, data: PrimExpr, value: PrimExpr) -> None:
        self._succeed("tvm_device_write", data, self.local(value).cell.data, itemsize(value.dtype))


class Instruction:
    """One that can fail has a `step`, which says where in the model it comes from."""

    __slots__ = ()

    @property
    def consumed(self) -> Sequence[Var]:
        """The objects that it takes over one user of."""
        return ()

    def write(self, k: Code) -> None:
        raise NotImplementedError


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


@attrs.frozen(eq=False)
class Port:
    """An input or an output, and the word of the frame at which its `Slot` starts."""

    label: str
    start: int

    def __str__(self) -> str:
        return self.label


@attrs.frozen(eq=False)
class LoadInput(Instruction):
    """Read an input's address, or with an `axis`, one of its sizes."""

    into: Var
    port: Port
    axis: int | None = None

    def write(self, k: Code) -> None:
        word = self.port.start + (Slot.DATA if self.axis is None else Slot.SHAPE + self.axis)
        k.emit(Let(self.into, cast(frame[word], self.into.dtype)))

    def __str__(self) -> str:
        return f"{self.into} = {self.port}" + ("" if self.axis is None else f" size {self.axis}")


@attrs.frozen(eq=False)
class LoadElement(Instruction):
    into: Var
    tensor: Address
    index: int

    def write(self, k: Code) -> None:
        k.emit(Let(self.into, k.element(Buffer(self.tensor.pointer, self.into.dtype), self.index)))

    def __str__(self) -> str:
        return f"{self.into} = element {self.index} of {self.tensor}"


@attrs.frozen(eq=False)
class ComputeSize(Instruction):
    into: Var
    size: Size

    def write(self, k: Code) -> None:
        k.emit(Let(self.into, cast(self.size, INDEX)))

    def __str__(self) -> str:
        return f"{self.into} = {self.size}"


@attrs.frozen(eq=False)
class Check(Instruction):
    guard: Guard
    step: Step

    def write(self, k: Code) -> None:
        guard = self.guard
        k.require(self, guard.condition, guard.expected, guard.got, *guard.sizes)

    def __str__(self) -> str:
        return f"check {self.guard.condition}"


@attrs.frozen(eq=False)
class Allocate(Instruction):
    """Make room for an output or, with no `port`, for the first arena. Later runs use it again."""

    into: Var
    bytes: Size
    step: Step
    port: Port | None = None

    def write(self, k: Code) -> None:
        slot = frame.address(self.port.start) if self.port else context.address(Context.ARENA)
        # An old output may still be in the caller's hands, so it is the caller's to free.
        frees = const(self.port is None, "int32")
        memory = k.call(k.reserve, CONTEXT, slot, self.bytes, frees, result=HANDLE)
        k.emit(Let(self.into, memory))
        k.finish_step(self)

    def __str__(self) -> str:
        return f"{self.into} = allocate {self.port or 'arena'}, {self.bytes} bytes"


@attrs.frozen(eq=False)
class SetShape(Instruction):
    port: Port
    shape: Sequence[Size]

    def write(self, k: Code) -> None:
        for axis, size in enumerate(self.shape):
            k.store(frame, self.port.start + Slot.SHAPE + axis, size)

    def __str__(self) -> str:
        return f"shape of {self.port} = [{listed(self.shape)}]"


@attrs.frozen(eq=False)
class Invoke(Instruction):
    """Call a kernel on its output, its inputs and its sizes."""

    tensors: Sequence[Address]
    sizes: Sequence[Var]
    step: Step

    def write(self, k: Code) -> None:
        k.begin_step(self)
        k.call(self.step.kernel, CONTEXT, *(each.pointer for each in self.tensors), *self.sizes)
        k.finish_step(self)

    def __str__(self) -> str:
        return f"invoke {self.step.kernel}({listed([*self.tensors, *self.sizes])})"


@attrs.frozen(eq=False)
class Copy(Instruction):
    destination: Address
    source: Address
    bytes: Size

    def write(self, k: Code) -> None:
        k.copy(self.destination.pointer, self.source.pointer, self.bytes)

    def __str__(self) -> str:
        return f"copy {self.bytes} bytes from {self.source} to {self.destination}"
