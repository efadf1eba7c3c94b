"""The native runtime, written in the kernel language. It travels in every package."""

from functools import cache

from tvm.runtime.native import MachineCode
from tvm.target.llvm.functions import module_text
from tvm.target.llvm.objects import object_file
from tvm.target.support import heap
from tvm.target.support.pool import SOURCES
from tvm.target.target import Target


@cache
def _support_object(architecture: str) -> bytes:
    target = Target(f"llvm -mtriple={architecture} -mcpu=generic")
    return object_file(module_text([build() for build in SOURCES], target), target)


def machine_code(objects: list[bytes], target: Target) -> MachineCode:
    """`objects` together with the native runtime that they call."""
    return MachineCode(target.arch, target.features, _support_object(target.arch), objects)
