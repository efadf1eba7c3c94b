"""Rows for operators that make, rearrange, cut or index tensors."""

from functools import partial

import numpy as np
from operator_rows import Fixed, Value, floats, ints, row

X, EMPTY, THIN = floats(3, 4, 19), floats(2, 0, 3), floats(1, 3, 1, 5, 1)
ONE, TWO = np.array(1, "float32"), np.array(2, "float32")
FAR = np.iinfo("int64").max


def _reshaped(*shape):
    return lambda x, *_, **__: x.reshape(shape)


def _sliced(x, begin, end, strides=None, axes=None):
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(axes or range(len(begin))):
        index[axis] = slice(begin[n], end[n], strides and strides[n])
    return x[tuple(index)]


def _padded(x, widths, value=0, pad_mode="constant"):
    x = x[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in widths)]
    options = {"constant_values": value} if pad_mode == "constant" else {}
    return np.pad(x, np.maximum(widths, 0), pad_mode, **options)


def _one_hot(indices, on, off, depth, axis, dtype):
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


def _dense(indices, shape, values, default=0):
    result = np.full(shape, default, values.dtype)
    result[tuple(indices.reshape(-1, len(shape)).T)] = values
    return result


def _scattered(data, indices, updates, mode):
    np.add.at(result := data.copy(), tuple(indices), updates)
    return result


def _arange(*bounds, dtype):
    """The bounds are tensors whatever the mode."""
    return row("arange", np.arange, *(np.array(x, dtype) for x in bounds), dtype=dtype)


def _squeeze(x, axes):
    return row("squeeze", lambda x, axes: np.squeeze(x, tuple(axes)), x, Value(axes))


def _expand_dims(x, axis, count):
    def reference(x, axis, count):
        return np.expand_dims(x, tuple(axis % (x.ndim + 1) + n for n in range(count)))

    return row("expand_dims", reference, x, Value(axis), count)


def _slice(x, *bounds, **options):
    return row("strided_slice", _sliced, x, *map(Value, bounds), **options)


ROWS = [
    row("reshape", np.reshape, X, Value([19, 12])),
    row("reshape", _reshaped(3, 38, 2), X, Value([0, -1, 2], "int32")),
    row("reshape", _reshaped(3, 4, 19, 1), X, Value([-1, 0, 0, 1])),
    row("reshape", _reshaped(0, 7), EMPTY, Value([0, 7]), allowzero=True),
    row("reshape", _reshaped(2, 5, 0), EMPTY, Value([0, 5, -1])),
    row("reshape", _reshaped(), floats(1, 1), Value([])),
    row("reshape", _reshaped(3, 2, 2, 19), X, [0, -4, 2, -1, -2]),
    row("reshape", _reshaped(12, 19), X, [-3, 0]),
    row("nn.batch_flatten", _reshaped(3, 76), X),
    _squeeze(THIN, [0]),
    _squeeze(THIN, [-1, 0]),
    _squeeze(THIN, [2, 4, -5]),
    _squeeze(THIN, []),
    _squeeze(floats(1), [0]),
    _squeeze(floats(0, 1), [1]),
    *(_expand_dims(X, axis, count) for axis, count in [(0, 1), (2, 3), (-1, 2), (-4, 1), (1, 0)]),
    _expand_dims(floats(), 0, 2),
    _expand_dims(EMPTY, 2, 1),
    row("unsqueeze", np.expand_dims, X, Value([5, 0, -3])),
    row("transpose", np.transpose, X, [2, 0, 1]),
    row("transpose", np.transpose, EMPTY),
    row("broadcast_to", np.broadcast_to, floats(4, 1), Value([2, 4, 9])),
    row("broadcast_to", np.broadcast_to, floats(1, 3), Value([0, 3])),
    row("concatenate", np.concatenate, [X, floats(3, 0, 19), floats(3, 2, 19)], 1),
    row("stack", np.stack, [X, -X], -1),
    row("tile", np.tile, floats(2, 3), Value([2, 1, 3], "float32")),
    row("tile", np.tile, floats(2, 3), Value([0])),
    row("tile", np.tile, EMPTY, Value([1, 2, 2])),
    row("repeat", np.repeat, X, 2, -1),
    row("reverse", np.flip, X, 1),
    _slice(X, [1, -3], [FAR, -1]),
    _slice(X, [0, 3, -2], [9, 0, -FAR], [2, -1, -3]),
    _slice(X, [FAR, 2], [-FAR - 1, 1], [-FAR - 1, 1]),
    _slice(X, [1], [18], [FAR], axes=[-1]),
    _slice(EMPTY, [0, -1], [2, -9], [1, -1]),
    row(
        "strided_slice",
        lambda x, *_, **__: x[1:, 2:3],
        *(X, Value([1, 2]), Value([-1, 1])),
        slice_mode="size",
    ),
    row("strided_slice", lambda x, *_: x[1:3, ::-2], X, Value([1]), Value([3]), Value([1, -2])),
    row("split", np.split, X, 2, 1),
    row("split", np.split, X, np.int64(4), np.int32(1)),
    row("split", np.split, X, [1, 7], -1),
    row("split_part", lambda x, *_: x[..., 4:15], X, Value([4, 0, 11, 4]), -1, 2),
    row("nn.pad", _padded, X, Value([[1, 0], [-1, 2], [3, -2]]), 7.5),
    row("nn.pad", _padded, EMPTY, Value([[0, 0], [1, 1], [0, 0]]), TWO),
    row("nn.pad", _padded, EMPTY, Value([[1, 0], [0, 0], [0, 1]]), pad_mode="edge"),
    *(
        row("nn.pad", _padded, floats(3, 4), Value([[5, 0], [-1, 2]]), pad_mode=mode)
        for mode in ("edge", "reflect", "wrap")
    ),
    row("full", lambda x, shape, dtype: np.full(shape, x, dtype), TWO, Value([2, 9]), "int8"),
    row("full", lambda x, shape: np.full(shape, x), TWO, Value([])),
    row("full_like", np.full_like, X, TWO),
    row("zeros", np.zeros, Value([3, 0]), "float32"),
    row("ones", np.ones, Value([3, 11], "int32"), "bool"),
    row("zeros_like", np.zeros_like, X),
    row("ones_like", np.ones_like, ints(3, 2)),
    row("shape_of", lambda x: np.int32(x.shape), EMPTY),
    row("ndarray_size", lambda x: np.int32(x.size), X),
    row("sizes", lambda *_: np.int32([[4], [5]]), [4, 5], [2, 1], "int32"),
    row("axis_positions", lambda *_: np.int64([1, 2, 2, 0]), Value([-1, 0]), 4),
    _arange(7, dtype="int32"),
    _arange(10, -3, -4, dtype="int64"),
    _arange(3, 1, dtype="int32"),
    _arange(1, 200, 7, dtype="uint8"),
    _arange(0.5, 3, 0.25, dtype="float32"),
    _arange(0, 1, -0.5, dtype="float64"),
    row("one_hot", _one_hot, ints(2, 3, low=-1, high=6), ONE, TWO, Value(5), 1, "float32"),
    row("one_hot", _one_hot, ints(4), ONE, TWO, Value(0), -1, "float32"),
    row("sparse_to_dense", _dense, np.int32([[0, 1], [2, 3]]), Value([3, 5]), floats(2), 9),
    row("sparse_to_dense", _dense, np.int64([4, 0]), Value([6]), TWO, ONE),
    row("sparse_to_dense", _dense, np.array(1), Value([3]), TWO),
    row("sparse_to_dense", _dense, ints(0, 2), Value([2, 2]), floats(0)),
    row("take", partial(np.take, mode="clip"), X, ints(2, 5), axis=1),
    row("take", np.take, X, ints(5, low=-999, high=999), mode="wrap"),
    row("take", np.take, X, ints(0), axis=0),
    row("gather", lambda x, a, i: np.take_along_axis(x, i, a), X, 2, ints(3, 4, 5)),
    row("gather_nd", lambda x, i: x[tuple(i)], X, Fixed(ints(2, 5, low=0, high=3))),
    row("scatter_nd", _scattered, X, Fixed(ints(2, 5, low=0, high=3)), floats(5, 19), "add"),
    row("trilu", np.triu, X, 1),
]
