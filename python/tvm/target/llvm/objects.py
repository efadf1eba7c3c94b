"""LLVM IR text to object files and assembly."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import llvmlite
import llvmlite.binding as llvm

from tvm.runtime.locks import awaited_by_fork
from tvm.target import cache as disk_cache
from tvm.target.target import Target

T = TypeVar("T")
_lock = awaited_by_fork(threading.Lock())  # A target machine is not thread-safe.
# Part of the cache key: change it with the options below.
_RECIPE = f"llvmlite {llvmlite.__version__}, O1, pic, small"


@cache
def _machine(triple: str, level: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kind = llvm.Target.from_triple(triple)
    return kind.create_target_machine(opt=level, reloc="pic", codemodel="small")


def _emit(text: str, target: Target, optimize: bool, emit: Callable[..., T]) -> T:
    """Our IR is already vectorized and unrolled, so LLVM only tidies it and allocates registers."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(target.triple, 2 if optimize else 0)
        module.data_layout = str(machine.target_data)
        module.verify()
        if optimize:
            options = llvm.create_pipeline_tuning_options(speed_level=1)
            options.loop_unrolling = options.loop_interleaving = False
            options.loop_vectorization = options.slp_vectorization = False
            with (
                llvm.create_pass_builder(machine, options) as passes,
                passes.getModulePassManager() as manager,
            ):
                manager.run(module, passes)
        return emit(machine, module)


def object_file(text: str, target: Target, optimize: bool = True) -> bytes:
    def compile_text() -> bytes:
        return bytes(_emit(text, target, optimize, llvm.TargetMachine.emit_object))

    return disk_cache.fetch(f"{_RECIPE} {optimize}\n{text}", compile_text)


def assembly(text: str, target: Target) -> str:
    return str(_emit(text, target, True, llvm.TargetMachine.emit_assembly))
