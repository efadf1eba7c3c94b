"""What a GPU is like, from the options of a target such as "cuda -arch=sm_80"."""

from __future__ import annotations

import re
from collections.abc import Mapping

import attrs

from tvm.error import DeviceError, UnsupportedError
from tvm.runtime.cuda import driver

WARP, MAX_THREADS = 32, 1024
OLDEST = 75
# By compute capability: the KiB of shared memory that a block may have, from the CUDA programming
# guide, and the multiprocessors of a typical part. Others count as the last.
KNOWN = {75: (64, 40), 80: (163, 108), 87: (163, 16), 90: (227, 132), 100: (227, 148), 86: (99, 80)}
OPTIONS = (
    *("arch", "multiprocessors", "tf32", "max-num-threads", "max-shared-memory-per-block"),
    *("max-threads-per-block", "thread-warp-size", "registers-per-block", "l2-cache-size-bytes"),
    *("keys", "device", "model", "libs"),
)
TAGS = {
    "sm_75": r"geforce-(rtx-20|gtx-16)\d0.*|nvidia-(t4|titan-rtx)",
    "sm_80": r"nvidia-a(100|30)",
    "sm_86": r"geforce-rtx-30\d0.*|nvidia-a(10|16|2|40)|rtx-a\d000",
    "sm_87": r"jetson-(agx-)?orin.*",
    "sm_89": r"geforce-rtx-40\d0.*|nvidia-l40?",
    "sm_90": r"nvidia-h[12]00",
}


@attrs.frozen
class Gpu:
    """`version` is the compute capability, 80 for sm_80. Portable code is PTX."""

    version: int
    is_portable: bool
    multiprocessors: int
    shared_bytes: int
    max_threads: int
    allows_tf32: bool

    @property
    def name(self) -> str:
        return f"{'compute' if self.is_portable else 'sm'}_{self.version}"

    @property
    def has_wgmma(self) -> bool:
        return self.name == "sm_90"

    @property
    def has_clusters(self) -> bool:
        return self.version >= 90

    @property
    def architecture(self) -> str:
        """As NVRTC names it."""
        return self.name + "a" * self.has_wgmma


def target_of_tag(tag: str) -> str:
    for name, pattern in TAGS.items():
        if re.fullmatch(f"nvidia/({pattern})", tag):
            return f"cuda -arch={name}"
    raise UnsupportedError(f'the tag "{tag}" is unknown; write a target such as "cuda -arch=sm_80"')


def _count(options: Mapping[str, str], key: str, default: int) -> int:
    if not re.fullmatch(r"\d{1,9}", text := options.get(key, str(default))) or not int(text):
        raise UnsupportedError(f"-{key} is {text!r}: expected a positive number")
    return int(text)


def describe(options: Mapping[str, str]) -> Gpu:
    """With no -arch it is this machine's first GPU or, if there is none, any GPU."""
    here, name = None, options.get("arch", "native")
    if name == "native":
        try:
            name = f"sm_{(here := driver.gpu(0)).version}"
        except DeviceError:
            name = f"compute_{OLDEST}"
    match = re.fullmatch(r"(sm|compute)_(\d{2,3})a?", name)
    if not match or (version := int(match[2])) < OLDEST:
        raise UnsupportedError(f"the GPU is {name}: expected sm_{OLDEST} or later, such as sm_80")
    kibibytes, multiprocessors = KNOWN.get(version, KNOWN[86])
    if is_portable := match[1] == "compute":
        kibibytes = min(kibibytes, KNOWN[86][0])
    if (tf32 := options.get("tf32", "0")) not in ("", "1", "true", "0", "false"):
        raise UnsupportedError(f"-tf32 is {tf32!r}: expected 1 or 0")
    shared = here.shared_bytes if here else kibibytes << 10
    return Gpu(
        version,
        is_portable,
        _count(options, "multiprocessors", here.multiprocessors if here else multiprocessors),
        _count(options, "max-shared-memory-per-block", shared),
        min(_count(options, "max-num-threads", MAX_THREADS), MAX_THREADS),
        tf32 not in ("0", "false") and version >= 80,
    )
