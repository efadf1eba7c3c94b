"""The paths of the generic schedule and its helpers, at sizes with tails, against NumPy."""

import ctypes
import mmap

import numpy as np
import pytest
from cpu_models import MACHINES, build, kernels, variable
from numpy.lib.stride_tricks import sliding_window_view

import tvm
from tvm import relay


def against_a_wall(array, is_at_end):
    """A copy next to an unreadable page, so that a load beyond it cannot go unnoticed."""
    page, room = mmap.PAGESIZE, -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for wall in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + wall), page, 0) == 0
    first = page + (room - array.nbytes) * is_at_end
    copy = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def pooled(combine, x, size, stride, pad, axes=(2, 3)):
    x = np.pad(x, [(pad, pad) if axis in axes else (0, 0) for axis in range(4)], constant_values=-9)
    steps = tuple(slice(None, None, stride if axis in axes else 1) for axis in range(4))
    return combine(sliding_window_view(x, (size, size), axes)[steps], axis=(4, 5))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def transposing(shape, order, dtype="float32"):
    return [shape], lambda x: relay.transpose(x, order), lambda x: x.transpose(order), dtype


def padding(mode, widths, shape=(3, 5, 37)):
    return [shape], lambda x: relay.nn.pad(x, widths, 0, mode), lambda x: np.pad(x, widths, mode)


def slicing(start, step):
    def ours(x):
        return relay.strided_slice(x, [start], [99 * step], [step], axes=[1])

    return [(3, 91)], ours, lambda x: x[:, start::step]


def reducing(name, shape, axis, dtype="float32"):
    ours, theirs = getattr(relay, name), getattr(np, name)
    return [shape], lambda x: ours(x, axis), lambda x: theirs(x, axis), dtype


def max_pooling(shape, size, stride, pad, layout="NCHW"):
    def ours(x):
        return relay.nn.max_pool2d(x, (size, size), (stride, stride), padding=pad, layout=layout)

    axes = layout.index("H"), layout.index("W")
    return [shape], ours, lambda x: pooled(np.max, x, size, stride, pad, axes)


ROWS = {
    "every-other": slicing(0, 2),
    "every-third": slicing(0, 3),
    "backwards": slicing(90, -1),
    "backwards-by-two": slicing(90, -2),
    "repeat": ([(3, 45)], lambda x: relay.repeat(x, 2, 1), lambda x: x.repeat(2, 1)),
    "tile": ([(3, 19)], lambda x: relay.tile(x, (2, 3)), lambda x: np.tile(x, (2, 3))),
    "same-shapes": ([(3, 45), (3, 45)], relay.add, np.add),
    "column": ([(3, 45), (3, 1)], relay.add, np.add),
    "outer": ([(1, 45), (3, 1)], relay.subtract, np.subtract),
    "bytes": ([(3, 300), (3, 300)], relay.maximum, np.maximum, "uint8"),
    "to-channels-last": transposing((2, 19, 5, 7), (0, 2, 3, 1)),
    "to-channels-first": transposing((2, 17, 19, 21), (0, 3, 1, 2)),
    "from-three-channels": transposing((1, 5, 9, 3), (0, 3, 1, 2)),
    "few-rows": transposing((2, 37), (1, 0)),
    "transpose-bytes": transposing((21, 37), (1, 0), "uint8"),
    "transpose-int64": transposing((21, 37), (1, 0), "int64"),
    "pad-constant": padding("constant", [(0, 0), (1, 2), (3, 18)]),
    "pad-edge": padding("edge", [(0, 0), (1, 2), (2, 1)]),
    "pad-reflect": padding("reflect", [(0, 0), (2, 0), (1, 3)]),
    "pad-reflect-twice": padding("reflect", [(0, 0), (9, 7)], (2, 4)),
    "concatenate": (
        [(700, 3), (700, 1)],
        lambda *parts: relay.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
    ),
    "one-row-products": (
        [(3, 1, 45), (3, 45, 70)],
        lambda a, b: relay.nn.batch_matmul(a, b, transpose_b=False),
        np.matmul,
    ),
    "one-row-dense": ([(1, 45), (70, 45)], relay.nn.dense, lambda a, b: a @ b.T),
    "sum-middle": reducing("sum", (3, 5, 131), 1),
    "sum-of-three": reducing("sum", (77, 3), 1),
    "sum-all": reducing("sum", (3, 17, 301), None),
    "max-odd": reducing("max", (9, 21), 1),
    "min-long": reducing("min", (3, 149), 1, "int32"),
    "argmax": reducing("argmax", (9, 21), 1),
    "cumsum-wide": reducing("cumsum", (5, 70), 0),
    "softmax-short": ([(40, 21)], relay.nn.softmax, softmax),
    "softmax-long": ([(40, 333)], relay.nn.softmax, softmax),
    "log-softmax": ([(40, 333)], relay.nn.log_softmax, lambda x: np.log(softmax(x))),
    "pool-strided": max_pooling((1, 3, 9, 151), 3, 2, 1),
    "pool-apart": max_pooling((1, 3, 9, 71), 2, 2, 0),
    "pool-overlapping": max_pooling((1, 3, 9, 20), 5, 1, 2),
    "pool-transposed": max_pooling((1, 19, 9, 20), 3, 1, 1),
    "pool-channels-last": max_pooling((1, 9, 7, 21), 5, 1, 2, "NHWC"),
}


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_against_numpy(name, is_symbolic):
    shapes, ours, theirs, dtype = (*ROWS[name], "float32")[:4]
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0, 2 if dtype == "float32" else 99, s).astype(dtype) for s in shapes]
    inputs = [variable(f"x{n}", x, range(x.ndim * is_symbolic)) for n, x in enumerate(arrays)]
    machine = list(MACHINES)[(list(ROWS).index(name) + is_symbolic) % len(MACHINES)]
    module = build(relay.Function(inputs, ours(*inputs)), machine)["default"](tvm.cpu())
    for is_at_end in (False, True):
        (result,) = module.call(*(against_a_wall(x, is_at_end) for x in arrays))
        np.testing.assert_allclose(result, theirs(*arrays), rtol=1e-5)


@pytest.mark.parametrize("length", [2, 5, 21, 64, 77])
@pytest.mark.parametrize("reduce", [relay.max, relay.min])
def test_a_nan_in_any_lane_is_the_extreme(reduce, length):
    x = np.where(np.eye(length + 1, length), np.nan, 1).astype("float32")
    module = build(reduce(variable("x", x), 1), "avx512")["default"](tvm.cpu())
    np.testing.assert_array_equal(module.call(x)[0], x.max(1))


def test_a_pool_keeps_the_layout_of_its_input():
    x = relay.var("x", shape=(1, 8, 32, 32))
    assert len(kernels(build(relay.nn.max_pool2d(x, (2, 2), (2, 2))))) == 1
