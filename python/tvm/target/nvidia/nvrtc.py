"""CUDA C to a GPU's machine code, by NVIDIA's run-time compiler."""

from __future__ import annotations

import importlib
import re
from functools import cache, lru_cache
from typing import Any

from tvm.error import TVMError, UnsupportedError
from tvm.target import cache as disk_cache

OPTIONS = ("--std=c++17", "--ptxas-options=--verbose", "--diag-suppress=177,186,550")


@cache
def _library() -> tuple[Any, str]:
    """NVRTC, and its version."""
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        return nvrtc, "NVRTC {1}.{2}".format(*nvrtc.nvrtcVersion())
    except (ImportError, RuntimeError) as error:
        advice = "compiling for a GPU needs NVRTC: install tvm-relay with its extra, [cuda]"
        raise UnsupportedError(f"{advice} ({error})") from None


def run_compiler(source: str, architecture: str) -> tuple[bytes, str]:
    """The image, which is PTX for an architecture such as "compute_80", and the log."""
    nvrtc, version = _library()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def part(name: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{name}Size")(program)
        getattr(nvrtc, f"nvrtcGet{name}")(program, data := bytearray(size))
        return bytes(data)

    try:
        options = [each.encode() for each in (f"--gpu-architecture={architecture}", *OPTIONS)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = part("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise TVMError(f"{version} could not compile a kernel for {architecture}:\n{log}")
        return part("PTX" if architecture.startswith("compute") else "CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@lru_cache(16)
def _compiled(source: str, architecture: str) -> tuple[bytes, bytes]:
    def build() -> bytes:
        image, log = run_compiler(source, architecture)
        return b"%b\0%b" % (log.encode(), image)

    entry = disk_cache.fetch(f"{_library()[1]} {architecture} {OPTIONS}\n{source}", build)
    log, _, image = entry.partition(b"\0")
    return log, image


def compile_source(source: str, architecture: str) -> bytes:
    return _compiled(source, architecture)[1]


def spilling_kernels(source: str, architecture: str) -> list[str]:
    """Those that have run out of registers. For PTX, that is not known yet."""
    log = _compiled(source, architecture)[0].decode()
    return re.findall(r"properties for (\w+)\n.* [1-9]\d* bytes spill stores", log)


def without_spills(source: str, architecture: str) -> str:
    """A kernel that spills asks for fewer blocks at a time, each of which has more registers."""
    for name in spilling_kernels(source, architecture):
        bounds = re.search(rf"(__launch_bounds__\(\d+)(?:, (\d+))?(\).* {name}\()", source)
        if bounds and (blocks := int(bounds[2] or 2) - 1):
            fewer = f"{bounds[1]}, {blocks}{bounds[3]}"
            return without_spills(source.replace(bounds[0], fewer), architecture)
    return source
