"""CUDA C to a GPU's machine code, by NVIDIA's run-time compiler."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from tvm.error import TVMError, UnsupportedError
from tvm.target import cache as disk_cache

OPTIONS = ("--std=c++17", "--ptxas-options=--verbose", "--diag-suppress=177,550")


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


def compile_source(source: str, architecture: str) -> bytes:
    key = f"{_library()[1]} {architecture} {OPTIONS}\n{source}"
    return disk_cache.fetch(key, lambda: run_compiler(source, architecture)[0])
