"""A row of Relay's operator table, among random neighbours that it may be fused with.

The neighbours only move elements, so NumPy still knows the answer.
"""

from random import Random

import numpy as np
from test_operators import ROWS

from tvm import relay


def _moves(rng, array):
    """Pairs of a Relay operator and the same in NumPy, for tensors like `array`."""
    rank, order = array.ndim, rng.sample(range(array.ndim), array.ndim)
    yield lambda x: relay.expand_dims(x, 0), lambda x: x[None]
    yield lambda x: relay.reshape(x, [-1]), np.ravel
    yield lambda x: relay.stack([x, x], rank), lambda x: np.stack([x, x], rank)
    if not rank:
        return
    axis, step = rng.randrange(rank), rng.choice([1, 2, 3])
    widths = [(rng.randrange(3), rng.randrange(3)) for _ in order]
    yield lambda x: relay.transpose(x, order), lambda x: x.transpose(order)
    yield lambda x: relay.reverse(x, axis), lambda x: np.flip(x, axis)
    yield lambda x: relay.repeat(x, step, axis), lambda x: x.repeat(step, axis)
    yield lambda x: relay.concatenate([x, x], axis), lambda x: np.concatenate([x, x], axis)
    yield lambda x: relay.nn.pad(x, widths), lambda x: np.pad(x, widths)
    yield (
        lambda x: relay.strided_slice(x, [1], [1 << 30], [step], [axis]),
        lambda x: x.take(range(1, x.shape[axis], step), axis),
    )


class Setting(Random):
    """`function`, given `feed`, returns `expected`."""

    def __init__(self, seed, depth):
        super().__init__(seed)
        self.row, self.feed, self._params = self.choice(ROWS), {}, []
        plain, feed = self.row.build(self.choice(self.row.modes))
        sources = {
            param: self._source(feed[param.name_hint], param.type_annotation.is_static, depth)
            for param in plain.params
        }
        body, expected = relay.bind(plain.body, sources), self.row.expected()
        is_tuple = isinstance(plain.body.checked_type, relay.TupleType)
        results = list(relay.TupleWrapper(body, len(expected))) if is_tuple else [body]
        pairs = [self._used(*pair, depth) for pair in zip(results, expected, strict=True)]
        pairs += [(results[0], expected[0])] * (self.random() < 0.2)
        self.function = relay.Function(self._params, relay.Tuple([x for x, _ in pairs]))
        self.expected = [array for _, array in pairs]

    def _input(self, array, is_fixed):
        if self.random() < 0.2:
            return relay.const(array, array.dtype.name)
        shape = array.shape if is_fixed else [relay.Any() for _ in array.shape]
        self._params.append(relay.var(f"x{len(self.feed)}", shape=shape, dtype=array.dtype.name))
        self.feed[self._params[-1].name_hint] = array
        return self._params[-1]

    def _source(self, array, is_fixed, depth):
        """An expression that has the value `array`."""
        if not depth or not array.ndim or not array.size or self.random() < 0.3:
            return self._input(array, is_fixed)

        def given(x):
            return self._source(x, is_fixed, depth - 1)

        axis, order = self.randrange(array.ndim), self.sample(range(array.ndim), array.ndim)
        parts = np.split(array, [self.randint(0, array.shape[axis])], axis)
        return self.choice([
            lambda: relay.transpose(given(array.transpose(np.argsort(order))), order),
            lambda: relay.reverse(given(np.flip(array, axis)), axis),
            lambda: relay.reshape(given(array.ravel()), array.shape),
            lambda: relay.concatenate(list(map(given, parts)), axis),
            lambda: relay.strided_slice(given(array.repeat(2, axis)), [1], [1 << 30], [2], [axis]),
        ])()  # fmt: skip

    def _used(self, result, array, depth):
        for _ in range(self.randint(0, depth)):
            move, reference = self.choice(list(_moves(self, array)))
            result, array = move(result), reference(array)
        return result, array
