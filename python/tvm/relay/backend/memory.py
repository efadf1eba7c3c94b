"""Where tensors live: intermediates in a planned arena, and constants in one block."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np

from tvm.ir.arith import ceil_div, proves, simplify
from tvm.ir.guards import require
from tvm.ir.scalar import HANDLE, Apply, PrimExpr, Size, Var, binary, cast, itemsize, maximum
from tvm.relay.backend.instructions import CONSTANTS, Address, ComputeSize
from tvm.relay.expr import Expr
from tvm.runtime import system
from tvm.te.tensor import Tensor

ALIGNMENT = 128  # A line of a GPU's cache, and two of a CPU's.
MAX_CANDIDATES = 64
MAX_PACKERS = 4  # Threads that compute constants. Each holds a few copies of one weight.
MAX_BYTES = 1 << 46  # Beyond any machine, and small enough that sums of sizes cannot overflow.


def _estimate(size: Size) -> PrimExpr:
    """`size` in floating point, where a product that is too large does not wrap around."""
    match size:
        case Apply("add" | "sub" | "mul" as op, (a, b)):
            return binary(op, _estimate(a), _estimate(b))
        case Apply("floordiv", (a, b)):
            return _estimate(a) / maximum(_estimate(b), 1)
    return cast(size, "float64")


def require_addressable(tensor: Expr) -> None:
    """A byte count that overflowed would get a small block, which a kernel then writes past."""
    size = math.prod(tensor.shape) * itemsize(tensor.dtype)
    fits = size < MAX_BYTES if isinstance(size, int) else _estimate(size) < MAX_BYTES
    require(fits, "a size that fits in memory", got=tensor)


def _aligned(size: Size) -> Size:
    return simplify(ceil_div(size, ALIGNMENT) * ALIGNMENT)


@attrs.define(eq=False)
class Region:
    """A part of the arena that tensors take turns in. It is as large as the largest."""

    sizes: list[Size]
    address: Address

    def holds(self, size: Size) -> bool:
        return any(proves(size <= mine) for mine in self.sizes)


class Arena:
    def __init__(self) -> None:
        self.base = Var("arena", HANDLE)
        self._regions: list[Region] = []
        self._free: list[Region] = []

    def take(self, size: Size) -> Region:
        """Prefer the region that was freed last, which is the likeliest to be in cache."""
        recent = self._free[: -MAX_CANDIDATES - 1 : -1]
        region = next((each for each in recent if each.holds(size)), recent[0] if recent else None)
        if region is None:
            region = Region([size], Address(self.base, Var(f"offset{len(self._regions)}")))
            self._regions.append(region)
            return region
        self._free.remove(region)
        if not region.holds(size):
            region.sizes = [size, *(mine for mine in region.sizes if not proves(mine <= size))]
        return region

    def release(self, region: Region) -> None:
        self._free.append(region)

    def layout(self) -> tuple[list[ComputeSize], Size]:
        """The instructions that place each region, and the arena's size."""
        instructions, end = list[ComputeSize](), simplify(0)
        for region in self._regions:
            offset, largest = region.address.offset, region.sizes[0]
            assert isinstance(offset, Var)
            instructions.append(ComputeSize(offset, end))
            for size in region.sizes[1:]:
                largest = maximum(largest, size)
            end = (end if isinstance(end, int) else offset) + _aligned(largest)
        return instructions, end


class ConstantPool:
    """Constants in order of first use, so that a kernel's prefetch runs on into the next one's."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[int, Tensor, Callable[[], np.ndarray]]] = {}
        self._size = 0

    def add(self, key: Hashable, like: Tensor, value: Callable[[], np.ndarray]) -> Address:
        if key not in self._entries:
            self._entries[key] = (self._size, like, value)
            self._size += int(_aligned(math.prod(like.shape) * itemsize(like.dtype)))
        return Address(CONSTANTS, self._entries[key][0])

    def build(self) -> np.ndarray:
        """Each value is computed only now, straight into its place."""
        block = system.allocate(self._size)

        def fill(offset: int, like: Tensor, value: Callable[[], np.ndarray]) -> None:
            np.ndarray(tuple(map(int, like.shape)), like.dtype, block.data, offset)[...] = value()

        with ThreadPoolExecutor(min(system.thread_count(), MAX_PACKERS)) as threads:
            list(threads.map(fill, *zip(*self._entries.values(), strict=True)))
        return block
