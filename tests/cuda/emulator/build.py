"""Compiling the stand-in driver and kernels with g++, once for each content."""

import fcntl
import hashlib
import importlib.metadata
import os
import platform
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
COMMON_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fwrapv", "-pipe")
DRIVER_FLAGS = ("-std=c++20", "-O2", "-Wall", *COMMON_FLAGS)
KERNEL_FLAGS = (
    *("-std=c++17", "-O1", "-w", "-DTVM_EMULATED", *COMMON_FLAGS),
    *("-fno-exceptions", "-fno-math-errno", "-fno-stack-protector", "-ffp-contract=off"),
    "-fno-asynchronous-unwind-tables",
    # access.cc has the hooks that these call.
    *("-fsanitize=thread,bounds", "-fno-sanitize-recover=bounds"),
    "--param=tsan-instrument-func-entry-exit=0",
    # Either would split a vector's load into its elements, which need less alignment.
    *("-fno-tree-sra", "-fno-tree-fre"),
)


def cuda_headers() -> Path:
    """The folder of NVIDIA's cuda.h."""
    files = importlib.metadata.files("nvidia-cuda-runtime") or []
    return Path(next(file for file in files if file.name == "cuda.h").locate()).parent


def run_compiler(*arguments: object, source: str = "") -> None:
    command = ["g++", *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"g++ failed:\n{done.stderr}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def driver_library() -> Path:
    sources = sorted(HERE.glob("*.cc"))
    texts = [file.read_text() for file in (*sources, *sorted(HERE.glob("*.h")))]
    headers = cuda_headers()
    folder = CACHE / _digest(
        texts, DRIVER_FLAGS, (headers / "cuda.h").read_bytes(), platform.machine()
    )
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "driver.so"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(4) as pool:

                def compile_one(source: Path) -> str:
                    result = f"{scratch}/{source.stem}.o"
                    run_compiler(*DRIVER_FLAGS, "-isystem", headers, "-c", source, "-o", result)
                    return result

                objects = pool.map(compile_one, sources)
                run_compiler("-shared", "-Wl,-Bsymbolic,-z,defs", *objects, "-o", f"{scratch}/so")
                os.replace(f"{scratch}/so", library)
    return library


def _exports(source: str) -> str:
    """A line for each kernel, with what its header says of clusters and threads."""
    lines = []
    for header in re.findall(r'^\s*extern "C" __global__ void (.*)', source, re.MULTILINE):
        pattern = r"__(launch_bounds|cluster_dims)__\((.*?)\)"
        given = dict(re.findall(pattern, header))
        name = re.sub(pattern, "", header).partition("(")[0].strip()
        cluster, bounds = given.get("cluster_dims", ""), given.get("launch_bounds", "1024")
        lines.append(f"EXPORT_KERNEL({name}, {{{cluster}}}, {bounds})\n")
    return "".join(lines)


def kernel_library(source: str) -> Path:
    """Compiling and linking are apart, since g++ would link the sanitizers' own hooks."""
    driver, source = driver_library(), f"{source}\n{_exports(source)}"
    library = driver.with_name(f"{_digest(source, KERNEL_FLAGS)}.so")
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=driver.parent) as scratch:
            inputs = "-include", HERE / "prelude.h", "-x", "c++", "-"
            run_compiler(*KERNEL_FLAGS, *inputs, "-c", "-o", f"{scratch}/o", source=source)
            linked = f"{scratch}/o", driver, "-lm", "-lgcc"
            run_compiler("-shared", "-nostdlib", *linked, "-o", f"{scratch}/so")
            os.replace(f"{scratch}/so", library)
    return library
