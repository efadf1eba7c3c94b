"""Time each kernel of a workload: python benchmarks/kernel_profile.py resnet18"""

import argparse

from engines import build_module, shapes_of
from workloads import WORKLOADS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--calls", action="store_true", help="a row for each call of a kernel")
    parser.add_argument("--repeat", type=int, default=20)
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    feeds = workload.feeds()
    module = build_module(workload.file(), shapes_of(feeds, workload.is_symbolic))
    print(module.profile(args.repeat, **feeds).table(by_kernel=not args.calls))
