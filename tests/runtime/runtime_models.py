"""Small models for the runtime's tests, with what NumPy makes of them."""

from functools import cache

import numpy as np

import tvm
from tvm import relay

WEIGHT = (np.arange(64 * 32, dtype="float32").reshape(64, 32) % 7 - 3) / 4


def rows(count, seed=0):
    """Small whole numbers, so that every sum is exact."""
    return np.random.default_rng(seed).integers(-4, 5, (count, 32)).astype("float32")


def expected_layer(x):
    return np.maximum(x @ WEIGHT.T, 0)


@cache
def layer(batch=None, target="llvm"):
    """relu(x @ w.T), with w folded in. By default x has any number of rows."""
    x = relay.var("x", shape=(batch or relay.Any(), 32))
    w = relay.var("w", shape=WEIGHT.shape)
    function = relay.Function([x, w], relay.nn.relu(relay.nn.dense(x, w)))
    return relay.build(function, target, params={"w": WEIGHT})


@cache
def difference(names=("a", "b"), size=3, dtype="float32"):
    """Two inputs, and two outputs: their difference and their sum."""
    a, b = (relay.var(name, shape=(size or relay.Any(),), dtype=dtype) for name in names)
    return relay.build(relay.Function([a, b], relay.Tuple([a - b, a + b])), "llvm")


@cache
def repeated(target="llvm"):
    """`main(x, n)` adds x to itself n times. `swap((a, b))` gives (b, (-a,))."""
    x, total = (relay.var(name, shape=(relay.Any(),)) for name in ("x", "total"))
    n, i = relay.var("n", "int32"), relay.var("i", "int32")
    loop = relay.loops.while_loop(
        lambda i, _: i < n, [i, total], lambda i, total: [i + relay.const(1), total + x]
    )
    pair = relay.Var("pair", relay.TupleType([x.checked_type, n.checked_type]))
    a, b = relay.TupleWrapper(pair, 2)
    main = relay.Function([x, n], relay.TupleGetItem(loop(relay.const(0), x), 1))
    swap = relay.Function([pair], relay.Tuple([b, relay.Tuple([-a])]))
    return relay.vm.compile(tvm.IRModule({"main": main, "swap": swap}), target)


def instance(lib):
    return tvm.contrib.graph_executor.GraphModule(lib["default"](tvm.cpu()))


def output(module, **inputs):
    module.run(**inputs)
    return module.get_output(0).numpy()
