"""What this CPU can do at most, measured with two loops that do nothing else."""

from __future__ import annotations

import ctypes
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import attrs
import llvmlite.binding as llvm
import numpy as np

from tvm.runtime import system
from tvm.runtime.native import host_features

BURSTS, MULTIPLY_STEPS, BURST_BYTES = 100, 400_000, 1 << 23
MEMORY_BYTES = 1 << 28  # Well beyond the caches.
MULTIPLY_CHAINS, READ_CHAINS = 12, 4  # Independent totals, which hide an instruction's latency.


@attrs.frozen
class Limits:
    """A second's float32 operations, and bytes read from memory, on all `threads` together."""

    flops: float
    bytes: float
    threads: int

    def seconds(self, flops: int, traffic: int) -> tuple[float, float]:
        """The least that the arithmetic takes, and the least that the memory does."""
        return flops / self.flops, traffic / self.bytes


def _loop(name: str, lanes: int, chains: int, step: str) -> str:
    """LLVM IR. In `step`, V is the vector type and # the number of a chain."""

    def each(lines: str) -> str:
        return "\n".join(lines.replace("#", str(n)) for n in range(chains))

    return f"""
        define void @{name}(ptr %data, i64 %steps) "min-legal-vector-width"="512" {{
        start:
            {each("%home# = getelementptr V, ptr %data, i64 #")}
            {each("%first# = load V, ptr %home#")}
            br label %loop
        loop:
            %i = phi i64 [0, %start], [%j, %loop]
            {each("%old# = phi V [%first#, %start], [%new#, %loop]")}
            {each(step)}
            %j = add i64 %i, 1
            %more = icmp ult i64 %j, %steps
            br i1 %more, label %loop, label %end
        end:
            {each("store V %new#, ptr %home#")}
            ret void
        }}""".replace("V", f"<{lanes} x float>")


def _bursts_per_second(burst: Callable[[int, int], object], threads: int) -> float:
    """Of all threads at once. Bursts are short, so that the median one is not interrupted."""

    def rate(thread: int) -> float:
        clock = [time.perf_counter()]
        for number in range(BURSTS):
            burst(thread, number)
            clock.append(time.perf_counter())
        return float(1 / np.median(np.diff(clock)))

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(rate, range(threads)))


@cache
def host_limits() -> Limits:
    """Takes a few tenths of a second. It needs no compiler, so that `tvmc run` can ask."""
    features, threads = host_features(), system.thread_count()
    lanes = 16 if "avx512f" in features else 8 if "avx" in features else 4
    multiply = f"""%new# = call V @llvm.fmuladd.v{lanes}f32(
        V %first0, V %first1, V %old#)"""
    read = f"""%at# = getelementptr [{READ_CHAINS} x V], ptr %data, i64 %i, i64 #
        %read# = load V, ptr %at#
        %new# = fadd V %old#, %read#"""
    text = _loop("multiply", lanes, MULTIPLY_CHAINS, multiply)
    text += _loop("read_all", lanes, READ_CHAINS, read)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(f"{platform.machine()}-linux-gnu").create_target_machine(
        features=llvm.get_host_cpu_features().flatten(), reloc="pic", codemodel="small"
    )
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module))
    jit = llvm.create_lljit_compiler(use_jit_link=True)
    library = builder.export_symbol("multiply").export_symbol("read_all").link(jit, "limits")

    multiply_all, read_all = (
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library[name])
        for name in ("multiply", "read_all")
    )
    count = max(MEMORY_BYTES // BURST_BYTES // threads, 1)
    parts = system.allocate(threads * count * BURST_BYTES).reshape(threads, count, BURST_BYTES)
    parts.fill(0)  # Pages that were never written would all be the same one.
    starts = [[part.ctypes.data for part in own] for own in parts]
    lines = BURST_BYTES // (4 * lanes * READ_CHAINS)
    products = _bursts_per_second(lambda t, _: multiply_all(starts[t][0], MULTIPLY_STEPS), threads)
    reads = _bursts_per_second(lambda t, n: read_all(starts[t][n % count], lines), threads)
    operations = 2 * lanes * MULTIPLY_CHAINS * MULTIPLY_STEPS
    return Limits(products * operations, reads * BURST_BYTES, threads)
