"""A compiled model: machine code, constants, and a description of its inputs and outputs."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from tvm.runtime.abi import Slot
from tvm.runtime.devices import Device
from tvm.runtime.native import Library, MachineCode

if TYPE_CHECKING:
    from tvm.runtime.graph_module import GraphModule

OBJECT = "object"  # In place of an element type: a value of a data type, as an `abi.Object`.
SEQUENCE, OPTIONAL = "Sequence", "Optional"


def _as_shape(sizes: Iterable[int | None]) -> tuple[int | None, ...]:
    return tuple(sizes)


@attrs.frozen
class Contents:
    """Tensors inside a `SEQUENCE`, an `OPTIONAL` or both. With no `shape`, they have any rank."""

    containers: Sequence[str]  # The outer one first.
    dtype: str
    shape: Sequence[int | None] | None


@attrs.frozen
class TensorInfo:
    """`None` in `shape` is a size that is known only at run time."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] = attrs.field(converter=_as_shape)
    contents: Contents | None = None  # For an object that a caller sees as a list, or as None.

    @property
    def is_optional(self) -> bool:
        return self.contents is not None and self.contents.containers[0] == OPTIONAL

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        sizes = tuple(size for size in self.shape if size is not None)
        return sizes if len(sizes) == len(self.shape) else None

    def accepts(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(mine in (None, size) for mine, size in pairs)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"


@attrs.frozen
class Entry:
    """A function that can be called from outside. Its inputs and outputs are the leaves of tuples.

    A *nesting* is None for a leaf, or a list of nestings. `parameters` has a name and one for each.
    """

    symbol: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    parameters: Sequence[tuple[str, Any]]
    result: Any

    @property
    def slots(self) -> list[int]:
        """The word at which each input and each output starts in the frame, and then its end."""
        lengths = (Slot.SHAPE + len(info.shape) for info in (*self.inputs, *self.outputs))
        return [0, *itertools.accumulate(lengths)]


@attrs.frozen
class Step:
    """A kernel call or a check. `flops` and `bytes` are 0 where they depend on run-time sizes."""

    where: str
    kernel: str = ""
    flops: int = 0
    bytes: int = 0


def fingerprint(array: np.ndarray) -> str:
    """Recognises a weight that was folded into the model, if it is passed again."""
    digest = hashlib.sha256(f"{array.dtype.name}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).view("uint8").data)
    return digest.hexdigest()


@attrs.frozen(eq=False, repr=False, slots=False)
class Executable:
    """What `relay.build` and `load_module` return. `executable[name](device)` makes an instance."""

    name: str
    target: str
    entries: Mapping[str, Entry]
    folded: Mapping[str, str]
    steps: tuple[Step, ...]
    bytecode: str
    code: MachineCode
    constants: np.ndarray
    sources: Mapping[str, Callable[[], str]] = attrs.field(factory=dict)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.entries["main"].inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.entries["main"].outputs

    @cached_property
    def library(self) -> Library:
        return Library(self.code, [entry.symbol for entry in self.entries.values()])

    def instantiate(self, device: Device) -> GraphModule:
        from tvm.runtime.graph_module import GraphModule

        device.require()
        return GraphModule(self)

    def __getitem__(self, name: str) -> Callable[[Device], GraphModule]:
        if name != self.name:
            raise KeyError(f"the module is named {self.name!r}, not {name!r}")
        return self.instantiate

    def get_source(self, fmt: str = "ll") -> str:
        """The model as "relay", "tir", "ll" or "asm". A saved package does not keep these."""
        if fmt not in self.sources:
            raise KeyError(
                f"no {fmt!r} source; this module has: {', '.join(self.sources) or 'none'}"
            )
        return self.sources[fmt]()

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Save for `tvm.runtime.load_module` and `tvmc run`: as a package, or in a .so file."""
        from tvm.runtime.package import save_package

        save_package(self, file_name)
