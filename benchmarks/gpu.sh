#!/bin/sh
# Runs the GPU's tests, and then its benchmark, which takes the arguments. It needs no network.
set -eu
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}"
"${PYTHON:-python3}" -c 'import tvm; tvm.cuda().require()'
"${PYTHON:-python3}" -m pytest -q -n auto --maxprocesses 16 tests/cuda
"${PYTHON:-python3}" benchmarks/gpu.py "$@"
