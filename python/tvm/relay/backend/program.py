"""The register program that a model becomes, and its translation to a native function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import attrs

from tvm.ir.guards import Guard
from tvm.ir.intrinsics import checked
from tvm.ir.scalar import HANDLE, INDEX, PrimExpr, Size, Var, cast, const
from tvm.runtime.abi import Context, Slot
from tvm.runtime.executable import ENTRY, Step, TensorInfo
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, Evaluate, Let, PrimFunc


@attrs.frozen(eq=False)
class Address:
    """A byte offset into a register that holds a pointer."""

    base: Var
    offset: Size = 0

    def __str__(self) -> str:
        return f"{self.base}" if self.offset == 0 else f"{self.base}+{self.offset}"


@attrs.frozen(eq=False)
class LoadInput:
    """Read an input's address, or with an `axis`, one of its sizes."""

    into: Var
    input: int
    axis: int | None = None

    def __str__(self) -> str:
        return f"{self.into} = input {self.input}" + (
            "" if self.axis is None else f" size {self.axis}"
        )


@attrs.frozen(eq=False)
class ComputeSize:
    into: Var
    size: Size

    def __str__(self) -> str:
        return f"{self.into} = {self.size}"


@attrs.frozen(eq=False)
class Check:
    guard: Guard
    step: Step

    def __str__(self) -> str:
        return f"check {self.guard.condition}"


@attrs.frozen(eq=False)
class Allocate:
    """Make room for an output of the given shape or, with no `output`, for the arena."""

    into: Var
    bytes: Size
    step: Step
    output: int | None = None
    shape: Sequence[Size] = ()

    def __str__(self) -> str:
        role = "arena" if self.output is None else f"output {self.output} {list(self.shape)}"
        return f"{self.into} = allocate {role}, {self.bytes} bytes"


@attrs.frozen(eq=False)
class Invoke:
    """Call a kernel on its output, its inputs and its sizes."""

    tensors: Sequence[Address]
    sizes: Sequence[Var]
    step: Step

    def __str__(self) -> str:
        return f"invoke {self.step.kernel}({', '.join(map(str, [*self.tensors, *self.sizes]))})"


@attrs.frozen(eq=False)
class Copy:
    destination: Address
    source: Address
    bytes: Size

    def __str__(self) -> str:
        return f"copy {self.bytes} bytes from {self.source} to {self.destination}"


Instruction: TypeAlias = LoadInput | ComputeSize | Check | Allocate | Invoke | Copy
CONSTANTS = Var("constants", HANDLE)


@attrs.frozen(slots=False)
class Program:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    instructions: Sequence[Instruction]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(
            each.step for each in self.instructions if isinstance(each, Check | Allocate | Invoke)
        )

    def __str__(self) -> str:
        return "\n".join(map(str, self.instructions))

    def native_functions(self) -> list[PrimFunc]:
        """Take the pool, run the instructions up to the first error, and give the pool back."""
        frame, k, steps = Var("frame", HANDLE), Builder(), 0
        k.emit(Let(CONSTANTS, cast(Buffer(CONTEXT, INDEX)[Context.CONSTANTS], HANDLE)))
        for instruction in self.instructions:
            self._write(k, instruction, Buffer(frame, INDEX))
            if hasattr(instruction, "step"):
                with k.if_(k.call("tvm_after_step", CONTEXT, steps) != 0):
                    k.return_(const(1, "int32"))
                steps += 1
        entry = Builder()
        entry.call("tvm_begin", CONTEXT)
        entry.call("tvm_program", CONTEXT, frame)
        entry.return_(entry.call("tvm_end", CONTEXT))
        return [
            PrimFunc(name, (CONTEXT, frame), b.finish())
            for name, b in (("tvm_program", k), (ENTRY, entry))
        ]

    @cached_property
    def _slots(self) -> list[int]:
        """Where each input and output starts in the frame."""
        tensors = (*self.inputs, *self.outputs)
        return [0, *accumulate(Slot.SHAPE + len(info.shape) for info in tensors)]

    def _write(self, k: Builder, instruction: Instruction, frame: Buffer) -> None:
        def pointer(address: Address) -> PrimExpr:
            return Buffer(address.base, "uint8").address(address.offset)

        match instruction:
            case LoadInput(into, position, axis):
                word = frame[
                    self._slots[position] + (Slot.DATA if axis is None else Slot.SHAPE + axis)
                ]
                k.emit(Let(into, cast(word, into.dtype)))
            case ComputeSize(into, size):
                k.emit(Let(into, cast(size, INDEX)))
            case Check(guard):
                k.emit(
                    Evaluate(
                        checked(const(0), guard.condition, guard.expected, guard.got, *guard.sizes)
                    )
                )
            case Allocate(into, size, _, output, shape):
                slot = (
                    k.view(Buffer(CONTEXT, INDEX), Context.ARENA)
                    if output is None
                    else k.view(frame, self._slots[len(self.inputs) + output])
                )
                # An old output may still be in the caller's hands, so it is the caller's to free.
                frees = const(output is None, "int32")
                memory = k.call("tvm_reserve", CONTEXT, slot.data, size, frees, result=HANDLE)
                k.emit(Let(into, memory))
                with k.if_(cast(into, INDEX) != 0):
                    for axis, extent in enumerate(shape):
                        k.store(slot, Slot.SHAPE + axis, extent)
            case Invoke(tensors, sizes, step):
                k.call(step.kernel, CONTEXT, *map(pointer, tensors), *sizes)
            case Copy(destination, source, size):
                k.call("memcpy", pointer(destination), pointer(source), size, result=HANDLE)
