"""PyTorch's own operator samples, through torch.export: python operator_samples.py [name ...]

An operator passes if every sample that PyTorch can export gives eager PyTorch's results. It is
refused if the importer says that it is unsupported. Anything else is wrong, and fails the run.
"""

import argparse
import collections
import contextlib
import io
import logging
import multiprocessing
import random
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch_models import Wrapped, arrays, build, capture, imported

from tvm.error import UnsupportedError

OPERATORS = {each.full_name: each for each in op_db}
REQUIRED = 400  # In float32.
# Their values are whatever the memory held.
UNINITIALIZED = ("empty", "new_empty", "resize_")
# Which of several equal elements they point to is not specified.
ANY_OF_EQUALS = ("topk", "kthvalue")


def picked(sample, positions):
    """The elements of the sample at these positions."""
    data, axis = sample.input.numpy(), [*sample.args, -1][1]
    if positions.ndim == data.ndim:
        return np.take_along_axis(data, positions, axis)
    return np.take_along_axis(data, np.expand_dims(positions, axis), axis).squeeze(axis)


def samples(name, dtype, most):
    torch.manual_seed(0)
    every = list(OPERATORS[name].sample_inputs("cpu", dtype))
    return random.Random(0).sample(every, most) if 0 < most < len(every) else every


def as_model(name, sample):
    """A module that takes the sample's tensors as its inputs."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    is_tensor = [isinstance(leaf, torch.Tensor) for leaf in leaves]

    def call(*tensors):
        supply = iter(tensors)
        given = [next(supply) if flag else x for x, flag in zip(leaves, is_tensor, strict=True)]
        first, args, kwargs = pytree.tree_unflatten(given, structure)
        return OPERATORS[name].op(first, *args, **kwargs)

    return Wrapped(call), tuple(x for x, flag in zip(leaves, is_tensor, strict=True) if flag)


def compare(name, actual, expected):
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    for ours, theirs in (
        zip(actual, expected, strict=True) if not name.startswith(UNINITIALIZED) else ()
    ):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            tolerance = 1e-4 if theirs.itemsize > 2 else 1e-2
            ours, theirs = ours.astype("float64"), theirs.astype("float64")
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def outcome(name, dtype, most=0, route="export", dynamic=False):
    """Gives "passed", "refused", "wrong" or "not exported", and a note."""
    verdict = "not exported", ""
    for sample in samples(name, dtype, most):
        model, inputs = as_model(name, sample)
        try:
            expected = model(*(x.clone() for x in inputs))
            program = capture(route, model, inputs, dynamic)
        except Exception:
            continue
        try:
            actual = build(*imported(program, inputs, dynamic))(*inputs)
            if name in ANY_OF_EQUALS and sample.input.ndim:
                actual[1], expected = picked(sample, actual[1]), [expected[0]] * 2
            compare(name, actual, arrays(expected))
        except UnsupportedError as error:
            verdict = "refused", " ".join(str(error).split("\n")[1:2]).strip() or str(error)
        except Exception as error:
            try:
                (program.module() if route == "export" else program)(*inputs)
            except RuntimeError:  # The program breaks an assertion of its own.
                continue
            return "wrong", f"{sample.summary()}: {type(error).__name__}: {error}"
        else:
            verdict = verdict if verdict[0] == "refused" else ("passed", "")
    return verdict


def quietly(name, **options):
    logging.disable(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        return outcome(name, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators, as OpInfo names them; default all")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int64"])
    parser.add_argument("--samples", type=int, default=0, help="for each operator; default all")
    parser.add_argument("--route", choices=["export", "trace"], default="export")
    parser.add_argument("--dynamic", action="store_true", help="leave every size open")
    parser.add_argument("--jobs", type=int, default=1)
    args, failures = parser.parse_args(), []
    for dtype in (getattr(torch, name) for name in args.dtypes):
        names = [n for n in args.names or OPERATORS if OPERATORS[n].supports_dtype(dtype, "cpu")]
        totals = collections.Counter()
        with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("fork")) as pool:
            options = {"most": args.samples, "route": args.route, "dynamic": args.dynamic}
            outcomes = pool.map(partial(quietly, dtype=dtype, **options), names)
            for name, (verdict, note) in zip(names, outcomes, strict=True):
                totals[verdict] += 1
                if verdict != "passed":
                    print(f"{verdict}: {name}: {' '.join(note.split())[:400]}", flush=True)
        print(f"{dtype}: of {len(names)} operators, {dict(totals)}", flush=True)
        if totals["wrong"]:
            failures.append(f"{totals['wrong']} operators are wrong in {dtype}")
        if dtype is torch.float32 and not args.names and totals["passed"] < REQUIRED:
            failures.append(f"fewer than {REQUIRED} operators pass")
    sys.exit("; ".join(failures) or None)


if __name__ == "__main__":
    main()
