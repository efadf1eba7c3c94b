"""Loop functions in, code for a target out. LLVM and NVRTC work on other threads meanwhile."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import attrs

from tvm.runtime import system
from tvm.runtime.cuda.module import DeviceCode, Image, kernel_key
from tvm.runtime.native import MachineCode
from tvm.target.llvm.functions import module_text
from tvm.target.llvm.objects import assembly, object_file
from tvm.target.nvidia import nvrtc
from tvm.target.nvidia.functions import source_text
from tvm.target.nvidia.launches import split
from tvm.target.support import machine_code
from tvm.target.target import Target
from tvm.tir.stmt import PrimFunc

UNNAMED = "tvmgen_unnamed"
MAX_COMPILERS, MAX_LABEL = 8, 60


class CodeGenerator:
    """Use it in a `with` statement. Equal texts are compiled once."""

    def __init__(self, target: Target, optimizes: bool = True) -> None:
        self.target, self._processor, self._optimizes = target, target.processor, optimizes
        # LLVM compiles one module at a time.
        self._threads = ThreadPoolExecutor(
            min(system.thread_count(), MAX_COMPILERS) if target.is_gpu else 1
        )
        self._objects: dict[str, Future[bytes]] = {}
        self._images: dict[str, Future[Image]] = {}

    def __enter__(self) -> CodeGenerator:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def add_text(self, text: str, optimize: bool = True) -> None:
        if text not in self._objects:
            optimize = optimize and self._optimizes
            self._objects[text] = self._threads.submit(object_file, text, self._processor, optimize)

    def add_host(self, functions: Sequence[PrimFunc], optimize: bool = True) -> None:
        self.add_text(module_text(functions, self._processor), optimize)

    def add_kernel(self, function: PrimFunc, label: str, distinct_buffers: bool) -> str:
        """Its symbol is `label` and a hash of its code."""
        function = attrs.evolve(function, name=UNNAMED)
        if not self.target.is_gpu:
            text = module_text([function], self.target, distinct_buffers)
            self.add_text(text.replace(f"@{UNNAMED}", f"@{(name := _symbol(label, text))}"))
            return name
        gpu = self.target.gpu
        host, kernels = split(function, gpu)
        source = source_text(kernels, gpu, distinct_buffers)
        text = module_text([host], self._processor)
        name = _symbol(label, source + text)
        for each in kernels:
            keys = (
                f"i64 {kernel_key(each.name.replace(UNNAMED, new))}," for new in (UNNAMED, name)
            )
            text = text.replace(*keys)  # type: ignore[arg-type]
        self.add_text(text.replace(f"@{UNNAMED}", f"@{name}"), optimize=False)
        if kernels and name not in self._images:
            shared = {each.name.replace(UNNAMED, name): each.shared_bytes for each in kernels}
            source = source.replace(f" {UNNAMED}_", f" {name}_")
            self._images[name] = self._threads.submit(_image, source, gpu.architecture, shared)
        return name

    def machine_code(self) -> MachineCode:
        return machine_code([each.result() for each in self._objects.values()], self.target)

    def gpu_code(self) -> DeviceCode | None:
        images = [each.result() for each in self._images.values()]
        return DeviceCode(self.target.gpu.name, images) if self.target.is_gpu else None

    def sources(self) -> dict[str, Callable[[], str]]:
        """Of the host's code."""
        texts, processor = list(self._objects), self._processor
        return {
            "ll": lambda: "\n".join(texts),
            "asm": lambda: "\n".join(assembly(text, processor) for text in texts),
        }


def _image(source: str, architecture: str, kernels: Mapping[str, int]) -> Image:
    source = nvrtc.without_spills(source, architecture)
    return Image(source, nvrtc.compile_source(source, architecture), kernels)


def _symbol(label: str, code: str) -> str:
    word = re.sub(r"\W", "_", label[:MAX_LABEL], flags=re.ASCII)
    return f"tvmgen_{word}_{hashlib.sha256(code.encode()).hexdigest()[:16]}"
