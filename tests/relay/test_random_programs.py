"""Random programs with branches, loops, closures, references and lists, against an interpreter."""

import random

import numpy as np
import pytest
from graph_helpers import active_device
from random_programs import Writer, interpret

import tvm
from tvm import relay
from tvm.relay import transform
from tvm.runtime.abi import Context
from tvm.runtime.vm import VirtualMachine

INPUTS = [(3, [1, -2, 5]), (-1, []), (2, [4]), (7, [0, 3, 3, -1, 2])]
PASSES = [
    transform.DeadCodeElimination,
    transform.DynamicToStatic,
    transform.EliminateCommonSubexpr,
    transform.FoldConstant,
    transform.FuseOps,
    transform.InferType,
    transform.SimplifyExpr,
]


def expected(mod, *args):
    with np.errstate(over="ignore"):
        (number, vector), cell = interpret(relay.GlobalVar("main"), mod, {})(*args)
    values = [number.tolist(), vector.tolist()]
    while len(cell) > 1:
        _, item, cell = cell
        values.append(item.tolist())
    return values


def actual(vm, *args):
    items, cell = vm.run(*args)
    items = list(items)
    while cell:
        item, cell = cell
        items.append(item)
    return [item.numpy().tolist() for item in items]


@pytest.mark.parametrize(("seed", "depth"), [(seed, 3 + seed // 18) for seed in range(21)])
def test_random_program(seed, depth):
    mod = Writer(seed).module(depth)
    with tvm.transform.PassContext(opt_level=seed % 4):
        passes = random.Random(seed).sample(PASSES, seed % 3 * 2)
        optimized = transform.Sequential([make() for make in passes])(mod)
        vm = VirtualMachine(relay.build(optimized), active_device())
    for number, vector in INPUTS:
        args = np.int32(number), np.int32(vector)
        assert actual(vm, *args) == (values := expected(mod, *args))
        # Only the list that was returned is left: its end, and a cell, a view and a tensor each.
        assert vm._context.words[Context.LIVE] <= 1 + 3 * (len(values) - 2)
