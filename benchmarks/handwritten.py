"""`relay.testing`'s ResNet-18 beside the imported one: python benchmarks/handwritten.py"""

import statistics

import numpy as np

import tvm
from engines import build_module, shapes_of
from tvm import relay
from workloads import WORKLOADS

if __name__ == "__main__":
    workload = WORKLOADS["resnet18"]
    mod, params = relay.testing.resnet.get_workload(num_layers=18)
    modules = {
        "relay.testing": relay.build(mod, "llvm", params=params)["default"](tvm.cpu()),
        "imported": build_module(workload.file(), shapes_of(workload.feeds())),
    }
    image = np.random.default_rng(0).random((1, 3, 224, 224), "float32")
    times: dict[str, list[float]] = {name: [] for name in modules}
    for _ in range(20):  # In turns, so that a change in the machine's speed touches both.
        for name, module in modules.items():
            module.set_input(0, image)
            times[name].append(module.benchmark(tvm.cpu(), repeat=3, number=5).median)
    for name, seconds in times.items():
        print(f"{name:>14} {statistics.median(seconds) * 1e3:6.2f} ms")
