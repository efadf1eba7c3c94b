"""A compiled model: machine code, constants, and a description of its inputs and outputs."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import attrs
import numpy as np

from tvm.error import DeviceError, UnsupportedError
from tvm.runtime.abi import Slot
from tvm.runtime.cuda.context import DeviceContext
from tvm.runtime.cuda.module import DeviceCode, Resident
from tvm.runtime.devices import Device, as_device, cpu, cuda
from tvm.runtime.locks import cached_property
from tvm.runtime.native import Library, MachineCode, RunContext, best_level
from tvm.runtime.ndarray import NDArray

if TYPE_CHECKING:
    from tvm.runtime.graph_module import GraphModule

OBJECT = "object"  # In place of an element type: a value of a data type, as an `abi.Object`.
SEQUENCE, OPTIONAL = "Sequence", "Optional"


def _as_shape(sizes: Iterable[int | None]) -> tuple[int | None, ...]:
    return tuple(sizes)


def _as_texts(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(texts)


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


def leaf_count(nesting: Any) -> int:
    return sum(map(leaf_count, nesting)) if isinstance(nesting, list | tuple) else 1


@attrs.frozen
class Step:
    """A kernel call or a check.

    Where `flops` and `bytes` depend on run-time sizes they are 0, and `work` has their formulas.
    `value` names the result, and `reads` the results and the model's inputs that it is made from.
    """

    where: str
    kernel: str = ""
    flops: int = 0
    bytes: int = 0
    work: tuple[str, ...] = attrs.field(default=(), converter=_as_texts)
    nodes: tuple[str, ...] = attrs.field(default=(), converter=_as_texts)  # The model's own names.
    value: str = ""
    reads: tuple[str, ...] = attrs.field(default=(), converter=_as_texts)

    @property
    def operators(self) -> str:
        """The kernel's name, without its prefix and its hash."""
        return self.kernel.removeprefix("tvmgen_").rpartition("_")[0]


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
    gpu_code: DeviceCode | None = None
    other_levels: tuple[Executable, ...] = ()  # The same model, for CPUs with other features.

    @property
    def levels(self) -> list[Executable]:
        """All that a package of this model carries, slowest first."""
        every = [attrs.evolve(self, other_levels=()), *self.other_levels]
        return sorted(every, key=lambda level: len(level.code.features))

    @staticmethod
    def best_of(levels: Sequence[Executable]) -> Executable:
        """The fastest that runs on this machine, or else the slowest. It keeps the others."""
        best = levels[best_level([level.code for level in levels])]
        return attrs.evolve(best, other_levels=tuple(each for each in levels if each is not best))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the package, so the machine that reads it picks its own level."""
        from tvm.runtime.package import from_bytes, to_bytes

        return from_bytes, (to_bytes(self),)

    def __deepcopy__(self, memo: object = None) -> Executable:
        """Nothing in it changes, and a copy by way of the package would lose the sources."""
        return self

    __copy__ = __deepcopy__

    @property
    def imported_modules(self) -> list[DeviceCode]:
        return [self.gpu_code] if self.gpu_code else []

    @property
    def default_device(self) -> Device:
        return cuda() if self.gpu_code else cpu()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.entries["main"].inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.entries["main"].outputs

    @cached_property
    def library(self) -> Library:
        """Threads that get here together all keep the first, since dropping one unloads it."""
        made = Library(self.code, [entry.symbol for entry in self.entries.values()])
        first: Library = vars(self).setdefault("library", made)
        return first

    @cached_property
    def _residents(self) -> MutableMapping[Device, Resident]:
        """Instances on one GPU share its copy of the weights, which goes with the last of them."""
        return WeakValueDictionary()

    def require_model(self) -> None:
        """Raise if the entries are not those of a model, whose frames the executors fill in."""

    def new_context(self, devices: Device | Sequence[Device]) -> RunContext:
        """On the first of `devices` that is of the model's kind."""
        listed = devices if isinstance(devices, list | tuple) and devices else [devices]
        given, kind = list(map(as_device, listed)), self.default_device.device_type
        device = next((each for each in given if each.device_type == kind), given[0])
        if device.device_type != kind:
            raise DeviceError(f'a model built for "{self.target}" cannot run on {device}')
        if not self.gpu_code:
            return RunContext(self.library, self.constants.ctypes.data, cpu())
        resident = self._residents.get(device) or Resident(self.gpu_code, self.constants, device)
        return DeviceContext(self.library, self._residents.setdefault(device, resident), device)

    def instantiate(self, device: Device | Sequence[Device]) -> GraphModule:
        from tvm.runtime.graph_module import GraphModule

        return GraphModule(self, device)

    def __getitem__(self, name: str) -> Callable[[Device], GraphModule]:
        if name != self.name:
            raise KeyError(f"the module is named {self.name!r}, not {name!r}")
        return self.instantiate

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        """The older spelling: `graph, lib, params = relay.build(...)`."""
        return iter((self.get_graph_json(), self.get_lib(), self.get_params()))

    def get_graph_json(self) -> str:
        return self.get_source("json")

    def get_lib(self) -> Executable:
        """Code and weights stay together, so this is the whole model."""
        return self

    def get_params(self) -> dict[str, NDArray]:
        """All the weights, as the one block of bytes that the kernels read. It is read-only."""
        taken = {*self.folded, *(info.name for info in self.inputs)}
        name = next(name for n in itertools.count() if (name := f"p{n}") not in taken)
        block = self.constants.view()
        block.flags.writeable = False
        return {name: NDArray(block)} if block.size else {}

    graph_json, params = property(get_graph_json), property(get_params)
    lib = module = property(get_lib)

    def get_source(self, fmt: str = "ll") -> str:
        """The model as "relay", "tir", "ll", "asm", "json" or "cu". A package keeps only "cu"."""
        if (fmt := fmt or "ll") == "cu" and self.gpu_code:
            return self.gpu_code.get_source()
        if fmt not in self.sources:
            raise KeyError(
                f"no {fmt!r} source; this module has: {', '.join(self.sources) or 'none'}"
            )
        return self.sources[fmt]()

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        fcompile: None = None,
        workspace_dir: object = None,
        *,
        cc: str | None = None,
        options: Sequence[str] | None = None,
    ) -> None:
        """Save as a package, or as a .so file, which C programs can use too.

        That is linked with `options` by the C compiler `cc`, or `$CC`, or the target's usual one.
        """
        from tvm.runtime.package import save_package

        if fcompile:
            raise UnsupportedError("fcompile is not supported: name the linker in cc= or in CC")
        save_package(self, file_name, cc, options or ())
