"""The native runtime, written in the kernel language. It travels in every package."""

from functools import cache

from tvm.runtime.native import MachineCode
from tvm.target.llvm.functions import module_text
from tvm.target.llvm.objects import object_file
from tvm.target.support import device, heap, memory, pool, run
from tvm.target.support.language import SOURCES
from tvm.target.target import Target


@cache
def _support_object(architecture: str, for_gpu: bool) -> bytes:
    target = Target(f"llvm -mtriple={architecture} -mcpu=generic")
    modules = [pool, run, memory, heap, *[device] * for_gpu]
    functions = [build() for module in modules for build in SOURCES[module.__name__]]
    return object_file(module_text(functions, target), target)


def machine_code(objects: list[bytes], target: Target) -> MachineCode:
    """`objects` together with the native runtime that they call."""
    cpu = target.processor
    return MachineCode(cpu.arch, cpu.features, _support_object(cpu.arch, target.is_gpu), objects)
