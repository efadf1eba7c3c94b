"""The tutorial's hand-scheduled 1024 x 1024 matrix product, against NumPy's BLAS.

python benchmarks/schedules.py [TARGET]

For AVX2 code on a newer machine, pass "llvm -mcpu=haswell" and set OPENBLAS_CORETYPE=Haswell.
"""

import runpy
import sys
import time
from pathlib import Path

import numpy as np

import tvm
from tvm.runtime.timing import measure

TUTORIAL = runpy.run_path(str(Path(__file__).parents[1] / "tutorials" / "matmul_schedule.py"))
ROUNDS = 5
SETTLING_SECONDS = 0.3  # Each side's threads spin for a while after their work, taking the cores.


def main() -> None:
    target, size = tvm.target.Target(" ".join(sys.argv[1:]) or "llvm"), TUTORIAL["SIZE"]
    matmul = TUTORIAL["build"](TUTORIAL["STEPS"][-1], target)
    a, b, c = map(tvm.nd.array, np.random.default_rng(0).random((3, size, size), "float32"))
    expected = tvm.nd.empty(c.shape).view
    calls = {
        "NumPy": lambda: np.matmul(a.view, b.view, out=expected),
        "schedule": lambda: matmul(a, b, c),
    }
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SETTLING_SECONDS)
            times[name] += measure(call, repeat=15, number=1).results
    np.testing.assert_allclose(c.numpy(), expected, rtol=1e-5)
    medians = {name: float(np.median(each)) for name, each in times.items()}
    for name, seconds in medians.items():
        print(f"{name:>8}: {seconds * 1e3:6.2f} ms {2 * size**3 / seconds / 1e9:6.1f} GFLOP/s")
    print(f"{medians['NumPy'] / medians['schedule']:.0%} of NumPy's speed")


if __name__ == "__main__":
    main()
