"""Kernels with faults put into them, in the mode that checks accesses and poisons memory."""

import attrs
import numpy as np
import pytest

import tvm
from tvm import relay
from tvm.error import ShapeError, UnsupportedError
from tvm.ir.base import SourceName, Span
from tvm.ir.intrinsics import ramp, reduce_lanes
from tvm.ir.scalar import HANDLE, const, select, splat
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer, ForKind, Store, load
from tvm.topi.cpu import dispatch

DATA = np.arange(10, dtype="float32")
CHECKED = {"tir.instrument_bound_checkers": True}


def negation(size=10):
    x = relay.var("x", shape=[size])
    call = relay.Call(relay.op.get("negative"), [x], span=Span(SourceName("the_node"), 0, 0, 0, 0))
    return tvm.IRModule.from_expr(call)


@pytest.fixture(params=[10, relay.Any()], ids=["fixed", "unknown"])
def run(request, monkeypatch):
    """Runs `write(k, x, out)` as the kernel of an operator on ten floats."""
    lower_kernel = dispatch.lower_kernel

    def run(write):
        def replaced(*args):
            kernel, k = lower_kernel(*args), Builder()
            out, x = (Buffer(each, "float32") for each in kernel.function.params[1:3])
            write(k, x, out)
            return attrs.evolve(kernel, function=kernel.function.with_body(k.finish()))

        monkeypatch.setattr(dispatch, "lower_kernel", replaced)
        with tvm.transform.PassContext(3, config=CHECKED):
            model = relay.build(negation(request.param), "llvm")["default"](tvm.cpu())
        return model.call(DATA)[0]

    return run


def first_lanes(count):
    return ramp(0, 1, 8) < count


def summed(k, out, vector):
    k.store(out, 0, reduce_lanes("add", vector))


def in_a_task(k, out, n):
    with k.range(n + 1, kind=ForKind.PARALLEL) as i:
        k.store(out, i, 0.0)


def either(k, x, n):
    pointer = k.let(select(x[1] > 0, k.allocate("float32", [3]).data, x.data))
    return load(pointer, n, "float32")


# Each with the greatest `n` that is in bounds.
ACCESSES = {
    "load": (9, lambda k, x, out, n: k.store(out, 0, x[n])),
    "before-the-start": (0, lambda k, x, out, n: k.store(out, 0, x[-n])),
    "store": (9, lambda k, x, out, n: k.store(out, n, 0.0)),
    "vector": (2, lambda k, x, out, n: summed(k, out, x.vector(n, 8))),
    "view": (3, lambda k, x, out, n: k.store(out, 0, k.view(k.view(x, 4), 2)[n])),
    "masked-load": (
        3,
        lambda k, x, out, n: summed(k, out, load(x.data, 7, "float32", 8, first_lanes(n))),
    ),
    "masked-store": (
        3,
        lambda k, x, out, n: k.emit(Store(out.data, const(7), splat(x[0], 8), first_lanes(n))),
    ),
    "gather": (3, lambda k, x, out, n: summed(k, out, load(x.data, ramp(0, n, 4), "float32", 4))),
    "stack": (4, lambda k, x, out, n: k.store(k.allocate("float32", [5]), n, 0.0)),
    "scratch": (9999, lambda k, x, out, n: k.store(k.allocate("float32", [10000]), n, 0.0)),
    "chosen-pointer": (2, lambda k, x, out, n: k.store(out, 0, either(k, x, n))),
    "task": (9, lambda k, x, out, n: in_a_task(k, out, n)),
    "copy": (40, lambda k, x, out, n: k.call("memcpy", out.data, x.data, n, result=HANDLE)),
}


@pytest.mark.parametrize(("last", "write"), ACCESSES.values(), ids=ACCESSES)
def test_one_element_too_far_is_an_error_that_names_the_node(run, last, write):
    assert run(lambda *args: write(*args, last)).shape == DATA.shape
    with pytest.raises(ShapeError, match=r"(?s)the_node.*an access within the \d+ bytes"):
        run(lambda *args: write(*args, last + 1))


def test_what_was_never_written_is_nan_and_a_prefetch_may_stray(run):
    def write(k, x, out):
        k.prefetch(x, 1000)
        k.store(out, 0, x[3])
        for n, size in enumerate([4, 10000], 1):
            k.store(out, n, k.allocate("float32", [size])[2])

    np.testing.assert_array_equal(run(write), [3, *[np.nan] * 9])


def test_a_gpu_is_refused():
    with tvm.transform.PassContext(config=CHECKED), pytest.raises(UnsupportedError, match="CPU"):
        relay.build(negation(), "cuda -arch=sm_90")
