"""What the runtime asks of the operating system."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from tvm.error import TVMError
from tvm.runtime.abi import ALIGNMENT, HUGE_PAGE

MAX_THREADS = 1024
free = ctypes.CDLL(None).free
free.argtypes, free.restype = [ctypes.c_void_p], None


def allocate(size: int) -> np.ndarray:
    """Zeroed bytes, aligned for vectors. Large blocks ask for huge pages, to spare the TLB."""
    if size < HUGE_PAGE:
        block, alignment = np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT
    else:
        try:
            pages = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except (OSError, OverflowError):
            raise MemoryError(f"cannot allocate {size} bytes") from None
        with contextlib.suppress(OSError):  # A kernel may be built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
        block, alignment = np.frombuffer(pages, np.uint8), HUGE_PAGE
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def _cpu_quotas() -> Iterator[float]:
    """The limits, in cores, of this process's control group and of those above it."""
    root = Path("/sys/fs/cgroup")
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                version_1 = [root / "cpu" / folder / f"cpu.cfs_{x}_us" for x in ("quota", "period")]
                for files in ([root / folder / "cpu.max"], version_1):
                    if files[0].exists():
                        quota, period = " ".join(file.read_text() for file in files).split()
                        if quota.isdigit():
                            yield int(quota) / int(period)


def thread_count() -> int:
    """`TVM_NUM_THREADS`, or else as many as the affinity mask and the CPU quota allow."""
    setting = os.environ.get("TVM_NUM_THREADS", "").strip() or "0"
    if not setting.isdecimal() or int(setting) > MAX_THREADS:
        raise TVMError(f"TVM_NUM_THREADS is {setting!r}: expected a number up to {MAX_THREADS}")
    return int(setting) or math.ceil(min([len(os.sched_getaffinity(0)), *_cpu_quotas()]))


def level_2_cache_bytes() -> int | None:
    path = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    return int(path.read_text().strip().removesuffix("K")) << 10 if path.exists() else None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Never replace a pipe or a device.
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:  # Not the file's fault, but that of what was being copied to it.
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
