"""Weights that are folded into a compiled graph, and how a change to one is noticed.

PyTorch's version counters miss writes through `.data`. So each weight shares its memory with a
copy-on-write clone: any write first moves the weight to new memory, and its address gives it away.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch

from tvm.relay.frontend.pytorch.operands import as_array, element_type

MAX_REFOLDS = 3  # What changes more often is passed in with each call instead.
_address = torch._C._data_address  # Unlike `data_ptr`, this does not count as a write.


def _private_file_mappings() -> list[range]:
    with contextlib.suppress(OSError):
        rows = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (row[0].split("-") for row in rows if row[1].endswith("p") and row[4] != "0")
        return [range(int(start, 16), int(stop, 16)) for start, stop in spans]
    return []


def _snapshot(weight: torch.Tensor, files: Sequence[range]) -> torch.Tensor | None:
    """None if the weight may be written without PyTorch knowing, as through a NumPy array."""
    storage = weight.untyped_storage()
    others = torch._C._storage_Use_Count(storage._cdata) - 2 - (weight._base is not None)
    is_shared = weight.is_cpu and storage.is_shared()  # PyTorch says so of all GPU memory.
    if is_shared or (not storage.resizable() and others > 0):
        return None
    with contextlib.suppress(RuntimeError):
        return torch._lazy_clone(weight.detach())
    # Memory that PyTorch does not own cannot be shared this way. If it is only a private view of
    # a file, as after from_pretrained, nothing else can see it, and PyTorch may as well own a copy.
    if any(_address(weight) in each for each in files):
        with contextlib.suppress(RuntimeError, AttributeError):
            _adopt(weight)
            return torch._lazy_clone(weight.detach())
    return None


def _adopt(weight: torch.Tensor) -> None:
    """All tensors on the storage move with it."""
    storage: Any = weight.untyped_storage()
    storage._swap_data_ptr_(storage.clone())


def _read_only(snapshot: torch.Tensor) -> np.ndarray:
    """DLPack would count as a write, and so cost a copy."""
    size, dtype = snapshot.itemsize, element_type(snapshot.dtype)
    if not snapshot.is_cpu:
        return as_array(snapshot)
    if snapshot.numel() == 0 or snapshot.is_neg():
        return as_array(snapshot.clone())
    memory: Any = (ctypes.c_uint8 * snapshot.untyped_storage().nbytes()).from_address(
        _address(snapshot)
    )
    memory.owner, strides = snapshot, [step * size for step in snapshot.stride()]
    array = np.ndarray(snapshot.shape, dtype, memory, snapshot.storage_offset() * size, strides)
    array.flags.writeable = False
    return array


def _places(tensors: Iterable[torch.Tensor]) -> list[int]:
    """What tells where the first element of each is. This runs for every weight in every call."""
    if hasattr(torch.Tensor, "const_data_ptr"):
        return list(map(torch.Tensor.const_data_ptr, tensors))
    tensors = list(tensors)
    return [*map(_address, tensors), *map(torch.Tensor.storage_offset, tensors)]


def _have_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    bits = (x.detach().resolve_neg().unsqueeze(-1).view(torch.uint8) for x in (a, b))
    return bool(a.device == b.device and torch.equal(*bits))


@attrs.define
class _Folded:
    """One build, with a snapshot of each input that it has folded, by position."""

    snapshots: dict[int, torch.Tensor]
    run: Any
    places: list[int] = attrs.field(factory=list)

    def changed(self, inputs: Sequence[Any]) -> list[int]:
        """Some operators move a weight without changing it. Then it only needs a new snapshot."""
        if _places(map(inputs.__getitem__, self.snapshots)) == self.places:
            return []
        changed = []
        for n, old in self.snapshots.items():
            if _places([inputs[n]]) != _places([old]):
                if (
                    _have_same_bits(inputs[n], old)
                    and (new := _snapshot(inputs[n], [])) is not None
                ):
                    self.snapshots[n] = new
                else:
                    changed.append(n)
        self.places = _places(self.snapshots.values())
        return changed


class Builds:
    """The builds of one graph. Dynamo gives modules of one class the same graph."""

    def __init__(
        self, weights: Sequence[int], build: Callable[[dict[int, np.ndarray]], Any]
    ) -> None:
        self.weights, self._build = weights, build
        self._builds: dict[tuple[int, ...], _Folded] = {}
        self._changes = collections.Counter[int]()
        self._watchers: dict[tuple[int, ...], list[Any]] = {}
        self._lock = threading.Lock()

    def current(self, inputs: Sequence[Any]) -> Any:
        """What `build` gives for the weights as they are now."""
        with self._lock:
            key = tuple(map(id, map(inputs.__getitem__, self.weights)))
            if folded := self._builds.get(key):
                if not (changed := folded.changed(inputs)):
                    return folded.run
                self._forget(key, changed)
                key = tuple(map(id, map(inputs.__getitem__, self.weights)))
            files = _private_file_mappings()
            with torch.inference_mode(False), torch.no_grad():
                taken = ((n, _snapshot(inputs[n], files)) for n in self.weights)
                snapshots = {n: each for n, each in taken if each is not None}
                run = self._build({n: _read_only(each) for n, each in snapshots.items()})
            self._builds[key] = _Folded(snapshots, run)
            self._watchers[key] = [
                weakref.ref(inputs[n], lambda _, n=n: self._forget(key, [n]))  # type: ignore[misc]
                for n in self.weights
            ]
            return run

    def _forget(self, key: tuple[int, ...], changed: Sequence[int]) -> None:
        self._builds.pop(key, None)
        self._changes.update(changed)
        self.weights = [n for n in self.weights if self._changes[n] <= MAX_REFOLDS]
        for gone in self._watchers.keys() - self._builds.keys() - {key}:
            del self._watchers[gone]
