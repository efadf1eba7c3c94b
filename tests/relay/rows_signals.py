"""Rows for operators on sequences: transforms, recurrence, caches, losses and random numbers."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from operator_rows import Fixed, Value, floats, ints, row

X = floats(3, 4, 6)


def _parts(z):
    return np.stack([z.real, z.imag], -1).astype("float32")


def _dft(real, imaginary):
    z = np.fft.fft(real + 1j * imaginary)
    return [z.real, z.imag]


def _fourier(x, length):
    return _parts(np.fft.fft(x[..., 0] + 1j * x[..., 1], length, 1))


def _stft(x, size, hop):
    return _parts(np.fft.rfft(sliding_window_view(x, size, 1)[:, ::hop]).swapaxes(1, 2))


def _sliding(x, axis, window, strides):
    return sliding_window_view(x, window, (1, 2))[:, :: strides[0], :: strides[1]]


def _reverse_sequence(x, lengths):
    return np.stack([[*s[:n][::-1], *s[n:]] for s, n in zip(x, lengths, strict=True)])


def _overwrite(x, update, starts, axis):
    x = x.copy()
    for sample, start in enumerate(starts):
        x[sample, start : start + update.shape[1]] = update[sample]
    return x


def _scatter(x, indices, updates, axis, reduction):
    np.add.at(x := x.copy(), (indices, np.arange(x.shape[1])), updates)
    return x


def _rnn(projected, weight, states, *_):
    steps = [states[0]]
    for inputs in projected:
        steps.append(np.tanh(inputs + steps[-1] @ weight[0].T))
    return np.stack([*steps[1:], steps[-1]])


def _nll_loss(x, targets, weights):
    return -np.average(x[range(len(x)), targets], weights=weights[targets])


def _splitmix(seed, position=0):
    z = (seed + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def _draw(key, shape):
    draws = [_splitmix(int(key), n) / 2**64 for n in range(math.prod(shape))]
    return np.float32(draws).reshape(shape)


ROWS = [
    row("dft", _dft, X, floats(3, 4, 6, seed=1)),
    row("fourier", _fourier, Fixed(floats(2, 6, 3, 2)), Value(8)),
    row("stft", _stft, floats(2, 30), 8, 3),
    row("sliding_window", _sliding, X, 1, Value([2, 3]), Value([1, 2])),
    row("reverse_sequence", _reverse_sequence, X, np.int32([4, 1, 3])),
    row("overwrite", _overwrite, X, floats(3, 2, 6), np.int32([0, 2, 1]), 1),
    row("scatter_elements", _scatter, X[0], ints(2, 6, low=-4, high=4), floats(2, 6), 0, "add"),
    row(
        "nn.recurrence",
        _rnn,
        *(floats(3, 2, 1, 4), Fixed(floats(1, 4, 4)), floats(1, 2, 1, 4), np.int32([3, 3])),
        *(Fixed(floats(1, 0, 4)), "rnn", [False], [("tanh", 0.0, 0.0)]),
    ),
    row("nn.nll_loss", _nll_loss, X[0], np.int32([5, 0, 0, 2]), abs(floats(6))),
    row("nn.determinant", np.linalg.det, floats(5, 3, 3)),
    row(
        "nn.grouped_matmul",
        lambda x, w, groups: np.einsum("mk,mskn->msn", x, w[groups]),
        *(floats(5, 4), X, ints(5, 2, low=0, high=3)),
    ),
    row("normal_cdf", np.vectorize(lambda x: math.erfc(-x / 2**0.5) / 2, otypes="f"), X),
    row("random.next_key", lambda seed: np.uint64(_splitmix(_splitmix(seed))), 3),
    row("random.draw", _draw, np.array(7, "uint64"), Value([2, 9])),
]
