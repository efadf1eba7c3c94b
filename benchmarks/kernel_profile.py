"""Time each kernel of a workload: python benchmarks/kernel_profile.py resnet18"""

import argparse

from engines import build_module
from workloads import WORKLOADS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--calls", action="store_true", help="a row for each call of a kernel")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    feeds = workload.feeds()
    print(build_module(workload.file(), feeds).profile(50, **feeds).table(by_kernel=not args.calls))
