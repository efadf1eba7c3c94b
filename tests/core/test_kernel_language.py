"""Kernels written with the builder."""

import numpy as np
import pytest
from te_helpers import call

import tvm
from tvm import te
from tvm.ir.scalar import const
from tvm.te.tensor import Extern
from tvm.tir import ForKind

DATA = np.array([3, 1, 6, 7, 27, 2])


def run(write):
    x = te.placeholder(DATA.shape, "int64")
    y = Extern(x.shape, x.dtype, "y", (x,), lambda k, inputs, out: write(k, *inputs, out))
    return call(tvm.build(te.create_schedule(y), [x, y]), [DATA], (x.shape, x.dtype))[0]


@pytest.mark.parametrize("kind", [ForKind.SERIAL, ForKind.UNROLLED, ForKind.PARALLEL])
def test_each_iteration_has_its_own_bindings(kind):
    def write(k, x, out):
        with k.range(len(DATA), kind=kind) as i:
            k.store(out, i, k.let(x[i]) + 1)

    np.testing.assert_array_equal(run(write), DATA + 1)


def test_while_branches_and_locals():
    def collatz_steps(k, x, out):
        with k.range(len(DATA)) as i:
            value, steps = k.local(x[i]), k.local(const(0))
            with k.while_(value.value != 1):
                for is_even in k.cases(value.value % 2 == 0):
                    value.set(value.value // 2 if is_even else value.value * 3 + 1)
                steps.set(steps.value + 1)
            k.store(out, i, steps.value)

    assert run(collatz_steps).tolist() == [7, 0, 8, 16, 111, 1]


def test_a_load_sees_the_store_before_it():
    def write(k, x, out):
        k.store(out, 0, x.vector(0, len(DATA)))
        for _ in range(2):
            k.store(out, 0, out[0] * 10)

    assert run(write).tolist() == [300, *DATA[1:]]
