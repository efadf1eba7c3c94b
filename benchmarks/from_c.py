"""One library, run through Python and from C in turns: python benchmarks/from_c.py [ROW ...]"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import tvm
from compare import elsewhere
from engines import build_module, shapes_of
from workloads import WORKLOADS

EXAMPLE = Path(__file__).parents[1] / "examples" / "c"
ROUNDS, RUNS = 15, 30


def row(name: str, folder: Path) -> str:
    """The fastest run of each. The outputs have to be the same."""
    workload = WORKLOADS[name]
    path, feeds = elsewhere(workload.file), workload.feeds()
    built = build_module(path, {} if workload.is_symbolic else shapes_of(feeds))
    built.executable.export_library(library := folder / "model.so")
    module = tvm.runtime.load_module(library)["default"](tvm.cpu())
    module.set_input(**feeds)
    command = [folder / "run_model", "-r", str(RUNS), library]
    for number, info in enumerate(module.executable.inputs):
        feeds[info.name].tofile(file := folder / f"input{number}.bin")
        command += ["x".join(map(str, feeds[info.name].shape)), file]
    in_python, in_c = [], []
    for _ in range(ROUNDS):
        in_python.append(1e3 * min(timeit.repeat(module.run, number=1, repeat=RUNS)))
        in_c.append(float(subprocess.check_output(command, cwd=folder).split()[-2]))
    first = module.get_output(0).numpy().ravel()
    np.testing.assert_array_equal(np.fromfile(folder / "output0.bin", first.dtype), first)
    python, c = min(in_python), min(in_c)
    return f"| {name} | {python:.3f} | {c:.3f} | {c / python:.2f} |"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as build:
        for step in (["-S", EXAMPLE, "-B", build], ["--build", build]):
            subprocess.check_output(["cmake", *step])
        print("| Model | Python, ms | C, ms | C / Python |\n|---|--:|--:|--:|")
        for each in sys.argv[1:] or ("resnet18", "minilm-any-1x16", "minilm-any-1x128", "mlp"):
            print(row(each, Path(build)), flush=True)
