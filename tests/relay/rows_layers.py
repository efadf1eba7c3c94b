"""Rows for the layers of neural networks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from operator_rows import Fixed, Value, floats, row

X, IMAGE = floats(3, 4, 19), floats(2, 4, 6, 6)
GAMMA, BETA = floats(4, seed=1), floats(4, seed=2)
IMAGES = {rank: floats(2, 4, *[6, 5, 7][:rank]) for rank in (1, 2, 3)}


def _spatial(x):
    return tuple(range(2, x.ndim))


def _windows(x, size, strides=1, padding=0):
    """[N, C, *outputs, *taps]"""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * len(size))
    steps = [slice(None, None, strides)] * len(size)
    return sliding_window_view(x, size, _spatial(x))[:, :, *steps]


def _conv(x, w, strides=1, padding=0):
    windows = _windows(x, w.shape[2:], strides, padding)
    y = np.tensordot(windows, w, [[1, *range(x.ndim, windows.ndim)], range(1, w.ndim)])
    return np.moveaxis(y, -1, 1)


def _conv_transpose(x, w):
    return _conv(x, np.flip(w.swapaxes(0, 1), _spatial(w)), padding=w.shape[-1] - 1)


def _pools(kind, combine, rank):
    def pool(x, size, strides):
        return combine(_windows(x, size, strides), tuple(range(-rank, 0)))

    def adaptive(x, size):
        for axis in _spatial(x):
            n = x.shape[axis]
            spans = [range(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
            x = np.stack([combine(x.take(span, axis), axis) for span in spans], axis)
        return x

    x, name = IMAGES[rank], f"{kind}_pool{rank}d"
    yield row(f"nn.{name}", pool, x, [3] * rank, 2)
    yield row(f"nn.global_{name}", lambda x: combine(x, _spatial(x), keepdims=True), x)
    yield row(f"nn.adaptive_{name}", adaptive, x, 4)
    if kind == "avg":
        yield row(f"nn.adaptive_{name}", lambda x, sizes: adaptive(x, 3), x, Value([3] * rank))


def _channels(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _group_norm(x, gamma, beta, groups=4):
    y = _normalized(x.reshape(len(x), groups, -1), -1).reshape(x.shape)
    return y * _channels(gamma, x) + _channels(beta, x)


def _batch_norm(x, gamma, beta, mean, variance):
    scale = gamma / np.sqrt(variance + 1e-5)
    return [x * _channels(scale, x) + _channels(beta - mean * scale, x), mean, variance]


def _softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def _lrn(x, size, alpha):
    squares = np.pad(x * x, [(0, 0), (size // 2, size // 2), (0, 0), (0, 0)])
    return x / (2 + alpha * sliding_window_view(squares, size, 1).mean(-1)) ** 0.75


def _depth_to_space(x, _):
    return x.reshape(2, 2, 2, 1, 6, 6).transpose(0, 3, 4, 1, 5, 2).reshape(2, 1, 12, 12)


def _space_to_depth(x, _):
    return x.reshape(2, 4, 3, 2, 3, 2).transpose(0, 3, 5, 1, 2, 4).reshape(2, 16, 3, 3)


def _fold(x, size, window):
    y = np.zeros((len(x), x.shape[1] // window[0], *size), x.dtype)
    for tap in range(window[0]):
        y[..., tap : tap + x.shape[2]] += x[:, tap :: window[0]]
    return y


def _pool_indices(x, pooled, size):
    starts = np.arange(x.size).reshape(x.shape)[..., : pooled.shape[2]]
    return starts + _windows(x, size).argmax(-1)


ROWS = [
    row("nn.fold", _fold, X, Value([20]), Value([2])),
    row("nn.sum_pool", lambda x, size: _windows(x, size).sum((-1, -2)), IMAGE, [2, 3]),
    row("nn.max_pool_indices", _pool_indices, X, _windows(X, [3]).max(-1), [3]),
    row("nn.dense", lambda x, w: x @ w.T, X[0], floats(7, 19)),
    row("nn.dense", lambda x, w: x @ w.T, floats(3, 0), floats(7, 0)),
    row("nn.matmul", np.matmul, X[0], floats(19, 7)),
    row("nn.batch_matmul", lambda a, b: a @ b.mT, X, floats(1, 7, 19)),
    row("nn.bias_add", lambda x, b: x + _channels(b, x), X, BETA),
    row("nn.leaky_relu", lambda x, alpha: np.where(x < 0, x * alpha, x), X, 0.1),
    row("nn.prelu", lambda x, alpha: np.where(x < 0, x * _channels(alpha, x), x), X, GAMMA),
    row("nn.softmax", _softmax, X),
    row("nn.fast_softmax", _softmax, X),
    row("nn.softmax", _softmax, floats(0, 3)),
    row("nn.log_softmax", lambda x, axis: np.log(_softmax(x, axis)), X, 1),
    row("nn.batch_norm", _batch_norm, IMAGE, GAMMA, BETA, -BETA, abs(GAMMA)),
    row("nn.layer_norm", lambda x, g, b: _normalized(x, -1) * g + b, X, X[0, 0], X[0, 1]),
    row("nn.instance_norm", _group_norm, IMAGE, GAMMA, BETA),
    row("nn.group_norm", _group_norm, IMAGE, GAMMA, BETA, 2),
    row("nn.lrn", _lrn, IMAGE, 3, alpha=0.5),
    row("nn.depth_to_space", _depth_to_space, IMAGE, 2),
    row("nn.space_to_depth", _space_to_depth, IMAGE, 2),
    row("nn.adaptive_max_pool2d", lambda x, _: x, IMAGE, []),
    row("nn.conv2d", _conv, IMAGE, Fixed(floats(3, 4, 3, 3)), np.int64(2), np.int64(1)),
    row("nn.conv2d", _conv, IMAGE[:0], Fixed(floats(3, 4, 3, 3))),
]
for rank, image in IMAGES.items():
    weight = floats(4, 4, *[3] * rank) / 4
    ROWS += [
        row(f"nn.conv{rank}d", _conv, image, Fixed(weight), strides=2, padding=1),
        row(f"nn.conv{rank}d_transpose", _conv_transpose, image, Fixed(weight)),
        *_pools("max", np.max, rank),
        *_pools("avg", np.mean, rank),
    ]
