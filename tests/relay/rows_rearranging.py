"""Rows for operators that repack tensors, work on positions, or only mark a place."""

import numpy as np
from operator_rows import Value, floats, ints, row

X, SQUARE = floats(3, 4, 19), floats(2, 4, 5)
POINTS = np.array([[0, 1], [0, 3], [2, 0], [3, 1]])


def _same(x, *_, **__):
    return x


def _set(x, v, begin, end, strides=(1, 1)):
    x = x.copy()
    x[tuple(map(slice, begin, end, strides))] = v
    return x


def _diagonals(x, diagonal, k=0, align="RIGHT_LEFT"):
    x, (low, high) = x.copy(), np.broadcast_to(k, 2)
    for offset in range(low, high + 1):
        values = diagonal[:, high - offset] if low < high else diagonal
        rows, columns = np.nonzero(np.eye(*x.shape[1:], offset))
        is_right = align.split("_")[offset < 0] == "RIGHT"
        x[:, rows, columns] = values[:, -len(rows) :] if is_right else values[:, : len(rows)]
    return x


def _masked(x, lengths, mask_value, axis):
    is_valid = np.arange(x.shape[axis]) < lengths[:, None]
    return np.where((is_valid if axis else is_valid.T)[..., None], x, mask_value)


def _packed(x, *_):
    padded = np.pad(x, [(0, 0), (0, 0), (0, 5)])
    return padded.reshape(3, 4, 3, 8).transpose(0, 2, 1, 3)


def _filled(points, values, shape, default):
    is_empty = ~np.isin(np.arange(shape[0]), points[:, 0])
    added = [((n, 0), default[0]) for n in np.flatnonzero(is_empty)]
    places, entries = zip(
        *sorted([*zip(map(tuple, points), values, strict=True), *added]), strict=True
    )
    return np.array(places), np.array(entries), is_empty


def _reshaped_points(points, old, new):
    shape = np.empty(old).reshape(new).shape
    return np.transpose(np.unravel_index(np.ravel_multi_index(points.T, old), shape)), np.array(
        shape
    )


def _segments(x, ids, num_segments=None):
    return np.stack([x[ids == n].sum(0) for n in range(num_segments or ids.max() + 1)])


def _to_batch(x, blocks, paddings, pad_value=0):
    x = np.pad(x, [(0, 0), *paddings, (0, 0)], constant_values=pad_value)
    return np.concatenate([x[:, i :: blocks[0], j :: blocks[1]] for i, j in np.ndindex(*blocks)])


def _dilated(x, strides, value):
    result = np.full(
        [(n - 1) * step + 1 for n, step in zip(x.shape, strides, strict=True)], value, "f"
    )
    result[tuple(slice(None, None, step) for step in strides)] = x
    return result


def _darknet(x, stride):
    n, depth, height, width = x.shape
    k, j, i = np.indices(x.shape[1:])
    channel, offset = k % (depth // stride**2), k // (depth // stride**2)
    across, down = i * stride + offset % stride, j * stride + offset // stride
    source = across + width * stride * (down + height * stride * channel)
    return x.reshape(n, -1)[:, source].reshape(n, -1, height // stride, width // stride)


def _einsum(equation, *operands):
    return row("einsum", lambda xs, text: np.einsum(text, *xs), list(operands), equation)


IMAGE, BLOCKS = floats(2, 5, 6, 3), ([2, 3], [[1, 0], [1, 2]])
ROWS = [
    _einsum("bij,bkj->bki", X, floats(3, 2, 19)),
    _einsum("...ii->...", floats(2, 5, 5)),
    row("meshgrid", lambda xs: np.meshgrid(*xs, indexing="ij"), [ints(3), ints(), ints(4)]),
    row(
        "meshgrid",
        lambda xs, how: np.meshgrid(*xs, indexing=how),
        [ints(3), ints(2), ints(4)],
        "xy",
    ),
    row("broadcast_to_like", lambda x, like: np.broadcast_to(x, like.shape), floats(4, 1), X),
    row("collapse_sum_like", lambda x, _: x.sum((0, 2))[:, None], X, floats(4, 1)),
    row("collapse_sum_to", lambda x, _: x.sum(1, keepdims=True), X, Value([3, 1, 19])),
    row("reshape_like", lambda x, like: x.reshape(like.shape), X, ints(19, 12)),
    row("reshape_like", lambda x, *_: x.reshape(3, 2, 2, 19), X, ints(7, 2, 2), 1, -1, 1),
    row("slice_like", lambda x, _: x[:2, :3], X, ints(2, 3)),
    row("slice_like", lambda x, *_: x[..., :5], X, SQUARE, [-1]),
    row("contrib_reverse_reshape", lambda x, _: x.reshape(12, 19), X, [-1, 0]),
    row("reverse_reshape", lambda x, _: x.reshape(3, 76), X, [0, -3]),
    row("layout_transform", _packed, X, "NWC", "NCW8c"),
    row("layout_transform", lambda x, *_: x.transpose(1, 0, 2).reshape(4, -1), X, "CN19c", "NC"),
    row("strided_set", _set, X, floats(2, 2, 19), [1, 0], [3, 4], [1, 2]),
    row("strided_set", _set, X, floats(3, 1, 19), *map(Value, [[2, -1], [-9, 9], [-1, 1]])),
    row("matrix_set_diag", _diagonals, SQUARE, floats(2, 4)),
    row("matrix_set_diag", _diagonals, SQUARE, floats(2, 3), 2),
    *(
        row("matrix_set_diag", _diagonals, SQUARE, floats(2, 6, 4), (-2, 3), align)
        for align in ("RIGHT_LEFT", "LEFT_RIGHT")
    ),
    row("sequence_mask", _masked, X, np.int32([0, 3, 1, 2]), -1.5, 0),
    row("sequence_mask", _masked, X, np.int32([4, 0, 2]), 0.0, 1),
    row("adv_index", lambda xs: xs[0][xs[1]], [X, ints(2, 5, low=-3, high=3)]),
    row(
        "adv_index", lambda xs: xs[0][xs[1], xs[2]], [X, np.int32([[0], [-1]]), np.array([3, 0, 1])]
    ),
    row("invert_permutation", lambda x: np.argsort(x).astype("int32"), np.int32([3, 4, 0, 2, 1])),
    *(
        row(
            "unravel_index",
            lambda i, shape: np.array(np.unravel_index(i, shape)),
            i,
            np.array([7, 2, 6]),
        )
        for i in (np.array([22, 83, 37, 0]), np.array(50))
    ),
    row("sparse_reshape", _reshaped_points, POINTS, np.array([5, 6]), np.array([3, -1, 2])),
    row(
        "sparse_reshape",
        lambda *_: (np.int32([[45_000, 7]]), np.int32([50_000, 200_000])),
        *(np.int32([[90_000, 7]]), np.int32([100_000, 100_000]), np.int32([-1, 200_000])),
    ),
    row("sparse_fill_empty_rows", _filled, POINTS, floats(4), np.array([6, 5]), floats(1)),
    row("segment_sum", _segments, X, np.int32([2, 0, 2]), 4),
    row("segment_sum", _segments, floats(5), np.array([1, 1, 0, 2, 0])),
    row("segment_sum", lambda x, _: x, floats(0, 2), ints(0)),
    row("nn.mirror_pad", lambda x, w: np.pad(x, w, "symmetric"), X, [[0, 3], [4, 1], [0, 0]]),
    row(
        "nn.mirror_pad",
        lambda x, w, _: np.pad(x, w, "reflect"),
        X,
        [[2, 2], [0, 0], [5, 18]],
        "REFLECT",
    ),
    row("nn.dilate", _dilated, X, [1, 3, 2], 0.5),
    row("nn.space_to_batch_nd", _to_batch, IMAGE, *BLOCKS, 2.0),
    row("nn.batch_to_space_nd", lambda *_: IMAGE, _to_batch(IMAGE, *BLOCKS), *BLOCKS),
    row(
        "nn.fifo_buffer",
        lambda x, old, _: np.concatenate([old, x], 1)[:, 4:],
        X,
        floats(3, 7, 19),
        1,
    ),
    row("vision.yolo_reorg", _darknet, floats(2, 8, 4, 6), 2),
    *(row(f"annotation.{name}", _same, X) for name in ("stop_fusion", "checkpoint")),
    *(row(f"annotation.compiler_{side}", _same, X, "other") for side in ("begin", "end")),
    row("on_device", _same, X, "cpu"),
    row("device_copy", _same, X, "cpu", "llvm"),
    row("debug", _same, X),
    row("std", lambda x, axis, **_: x.std(axis, ddof=1), X, 1, unbiased=True),
    row("mean_variance", lambda x, axes: (x.mean(axes), x.var(axes)), X, (0, 2)),
    row("mean_std", lambda x, *_: (x.mean(2, keepdims=True), x.std(2, keepdims=True)), X, 2, True),
    row(
        "variance",
        lambda x, axis, with_mean: ((x - with_mean[:, None]) ** 2).mean(1),
        X,
        1,
        with_mean=floats(3, 19),
    ),
    row("logsumexp", lambda x, axis: np.logaddexp.reduce(x, axis), X * 50, 1),
    row(
        "logsumexp", lambda x, axis: np.logaddexp.reduce(x, axis), np.full((2, 3), -np.inf, "f"), 1
    ),
]
