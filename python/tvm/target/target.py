"""What a machine is like, parsed from a string such as "llvm -mcpu=skylake-avx512"."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import attrs
import llvmlite.binding as llvm

from tvm.error import UnsupportedError
from tvm.ir.scalar import itemsize
from tvm.runtime import system
from tvm.runtime.native import host_features
from tvm.target.nvidia import gpu as gpus

_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


@attrs.frozen
class InstructionSet:
    """Code uses exactly these features, so one package runs on every CPU that has them."""

    architecture: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    cpus: str  # A pattern for the names that -mcpu takes.


# Newest first, for each architecture.
INSTRUCTION_SETS = (
    InstructionSet(
        "x86_64", (*_V4, "avx512vnni"), 64, 32,
        "(cascade|cooper|tiger|rocket)lake|icelake-(client|server)"
        "|(sapphire|emerald|granite|diamond)rapids|znver[45]",
    ),
    InstructionSet("x86_64", _V4, 64, 32, "x86-64-v4|skylake-avx512|skx|cannonlake"),
    InstructionSet("x86_64", (*_V3, "avxvnni"), 32, 16, "(alder|raptor|meteor|arrow|lunar)lake"),
    InstructionSet(
        "x86_64", _V3, 32, 16,
        "x86-64-v3|core-avx2|haswell|broadwell|skylake|znver[123]",
    ),
    InstructionSet(
        "x86_64", _V2, 16, 16,
        "x86-64-v2|nehalem|westmere|corei7(-avx)?|core-avx-i|(sandy|ivy)bridge",
    ),
    InstructionSet("x86_64", (), 16, 16, "x86-64|generic"),
    InstructionSet("aarch64", ("neon",), 16, 32, r"generic|(cortex|neoverse|apple)-\w+"),
)  # fmt: skip

# Bytes a cycle from memory: for one core, as measured on Zen 3 and Zen 5, and for a whole socket.
STREAMING_RATE, STREAMING_RATES, MAX_MEMORY_RATE = 4.5, {"znver5": 6.0}, 64

_OPTIONS = {
    "llvm": ("mcpu", "mattr", "mtriple", "num-cores", "keys", "device", "model", "libs"),
    "cuda": gpus.OPTIONS,
}
_active: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


@attrs.frozen
class TargetKind:
    name: str


def _parse(text: str) -> tuple[str, dict[str, str]]:
    text = re.sub(r"^nvidia/\S*", lambda tag: gpus.target_of_tag(tag[0]), text.strip().lower())
    kind, *options = re.split(r"(?<!\s)\s+-++(?=[a-z_][a-z\d_-]*(?:[=\s]|$))", text)
    pairs = (re.split(r"\s*=\s*|\s+", option, maxsplit=1) for option in options)
    return kind, {key.replace("_", "-"): "".join(value) for key, *value in pairs}


class Target:
    """Plain "llvm" is this machine. Templates read widths and sizes here, never a CPU's name.

    A "cuda" target has a `gpu`, and the `host` that launches its kernels.
    """

    gpu: gpus.Gpu

    def __init__(self, target: str | Target | Mapping[str, Any], host: Any = None) -> None:
        if isinstance(target, Target):
            vars(self).update(vars(target), **({"host": _host(host)} if host else {}))
            return
        if isinstance(target, Mapping):
            values = {k: ",".join(v) if isinstance(v, list) else v for k, v in target.items()}
            own_host = values.pop("host", None)
            host = host or own_host
            target = " ".join([values.pop("kind", ""), *(f"-{k}={v}" for k, v in values.items())])
        if not isinstance(target, str):
            raise TypeError(f"a target is a string or a mapping, not {type(target).__name__}")
        kind, options = _parse(target)
        if kind not in _OPTIONS:
            raise UnsupportedError(f'the target "{kind}" is not supported; use "llvm" or "cuda"')
        if unknown := [f"-{key}" for key in options if key not in _OPTIONS[kind]]:
            raise UnsupportedError(f"the {kind} target has no option {', '.join(unknown)}")
        self.kind, self._options, self.is_gpu = TargetKind(kind), options, kind == "cuda"
        self.keys = ["cuda", "gpu"] if self.is_gpu else ["cpu"]
        self.libs = list(filter(None, options.get("libs", "").split(",")))  # None is ever called.
        self.host = None if host is None else _host(host)
        if self.is_gpu:
            self._describe_gpu(options)
        else:
            several = "," in options.get("mcpu", "")
            self._describe_cpu(self.levels[0]._options if several else options)

    @property
    def levels(self) -> list[Target]:
        """One for each instruction set in `-mcpu=a,b,c`, oldest first. This target is like that."""
        if self.is_gpu or "," not in (names := self._options.get("mcpu", "")):
            return [self]
        if not all(cpus := [name.strip() for name in names.split(",")]):
            raise UnsupportedError(f"-mcpu={names} has an empty name")
        every = (Target({"kind": "llvm", **self._options, "mcpu": cpu}, self.host) for cpu in cpus)
        distinct = {level.features: level for level in every}
        return sorted(distinct.values(), key=lambda level: len(level.features))

    def _describe_gpu(self, options: dict[str, str]) -> None:
        self.gpu = gpus.describe(options)
        self.arch = options["arch"] = self.gpu.name
        self.max_num_threads, self.thread_warp_size = self.gpu.max_threads, gpus.WARP
        self.max_shared_memory_per_block = self.gpu.shared_bytes

    @property
    def processor(self) -> Target:
        """The CPU that runs the program. Launching kernels needs none of its features."""
        return (self.host or Target("llvm -mcpu=generic")) if self.is_gpu else self

    def _describe_cpu(self, options: Mapping[str, str]) -> None:
        self.mcpu = options.get("mcpu", "").replace("native", "")
        self.mattr = [name for name in re.split(r"[,\s]+", options.get("mattr", "")) if name]
        arch, _, platform_name = options.get("mtriple", platform.machine()).partition("-")
        if platform_name and "linux" not in platform_name:
            raise UnsupportedError(f"-mtriple={options['mtriple']} is not a Linux target")
        self.arch = arch.replace("arm64", "aarch64")
        is_host = self.arch == platform.machine() and not self.mcpu
        instructions = self._instruction_set(is_host)
        self.features = instructions.features
        self.vector_bytes, self.registers = instructions.vector_bytes, instructions.registers
        self.tune_cpu: str = llvm.get_host_cpu_name() if is_host else self.mcpu or "generic"
        self.cache_bytes = (is_host and system.level_2_cache_bytes()) or 1 << 20  # Level 2.
        cores = options.get("num-cores") or str(system.thread_count())
        if not re.fullmatch(r"\d{1,9}", cores) or not int(cores):
            raise UnsupportedError(f"-num-cores is {cores!r}: expected a positive number")
        self.num_cores = int(cores)
        per_core = STREAMING_RATES.get(self.tune_cpu, STREAMING_RATE)
        self.memory_rate = min(self.num_cores * per_core, MAX_MEMORY_RATE)
        # Two vector additions a cycle run beside two multiply-adds, with registers for both.
        self.has_spare_adders = self.tune_cpu == "znver5" and self.registers >= 32

    def _instruction_set(self, is_host: bool) -> InstructionSet:
        choices = [each for each in INSTRUCTION_SETS if each.architecture == self.arch]
        if not choices:
            raise UnsupportedError(f"the architecture {self.arch} is not x86_64 or aarch64")
        if is_host:
            base = next(each for each in choices if host_features() >= set(each.features))
        elif named := [each for each in choices if re.fullmatch(each.cpus, self.mcpu or "generic")]:
            base = named[0]
        else:
            raise UnsupportedError(f"unknown {self.arch} CPU -mcpu={self.mcpu}")
        # -mattr moves to the oldest set with the added features, or the newest without the removed.
        added = {name.lstrip("+") for name in self.mattr if name[0] != "-"}
        removed = {name[1:] for name in self.mattr if name[0] == "-"}
        if unused := (added | removed).difference(*(each.features for each in choices)):
            raise UnsupportedError(
                f"-mattr names features that are not used: {', '.join(sorted(unused))}"
            )
        wanted = added | set(base.features)
        richest = next((each for each in choices[::-1] if wanted <= set(each.features)), None)
        allowed = (set(richest.features) if richest else wanted.union(_V4)) - removed
        for each in choices:
            if allowed >= set(each.features):
                return each
        raise UnsupportedError(f"{self.arch} code needs {', '.join(sorted(removed))}")

    def lanes(self, dtype: str) -> int:
        """Elements in a vector. Narrow types count as 32 bits, which most sums widen them to."""
        return self.vector_bytes // max(itemsize(dtype), 4)

    @property
    def converts_halves(self) -> bool:
        return not {"f16c", "neon"}.isdisjoint(self.features)

    @property
    def has_dot_product(self) -> bool:
        """Whether one instruction adds four products of bytes to each 32-bit lane."""
        return not {"avx512vnni", "avxvnni"}.isdisjoint(self.features)

    @property
    def triple(self) -> str:
        return f"{self.arch}-unknown-linux-gnu"

    def __enter__(self) -> Target:
        _active.set((*_active.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _active.set(_active.get()[:-1])

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _active.get() and not allow_none:
            raise ValueError("no target is active: use `with Target(...)`")
        return _active.get()[-1] if _active.get() else None

    @staticmethod
    def resolve(target: str | Target | Mapping[str, Any] | None, host: Any = None) -> Target:
        """The given target, or else the active one, or else this machine."""
        return Target(target or Target.current() or "llvm", host)

    def __repr__(self) -> str:
        return " ".join([self.kind.name, *(f"-{k}={v}" for k, v in self._options.items())])


def _host(host: Any) -> Target:
    if (target := Target(host)).is_gpu:
        raise UnsupportedError(f'the host is "{target}": expected a CPU, such as "llvm"')
    return target


def _with_options(target: str, options: str | list[str] | None) -> Target:
    return Target(" ".join([target, *([options] if isinstance(options, str) else options or [])]))


def arm_cpu(model: str = "unknown", options: str | list[str] | None = None) -> Target:
    """64-bit Arm Linux."""
    return _with_options(f"llvm -device=arm_cpu -model={model} -mtriple=aarch64-linux-gnu", options)


def cuda(
    model: str = "unknown", arch: str | None = None, options: str | list[str] | None = None
) -> Target:
    return _with_options(f"cuda -model={model} -arch={arch or 'native'}", options)
