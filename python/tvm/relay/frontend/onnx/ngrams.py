"""The converter for TfIdfVectorizer, on integer tokens."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.frontend.onnx.operands import integers, require_supported, sizes_of
from tvm.relay.frontend.onnx.registry import converter


def _occurrences(rows: Expr, grams: np.ndarray, step: int) -> Expr:
    """How often each of grams[count, n] occurs in each row, with its tokens `step` apart."""
    reach = (grams.shape[1] - 1) * step
    matches: Expr = const(True)
    for n, tokens in enumerate(grams.T):
        shifted = op.strided_slice(rows, [n * step], [n * step - reach or 1 << 62], axes=[1])
        matches = op.logical_and(matches, op.equal(op.expand_dims(shifted, 2), integers(tokens)))
    return op.sum(matches.astype("float32"), 1)


@converter("TfIdfVectorizer")
def count_ngrams(
    x: Expr,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Expr:
    require_supported("mode", mode, "TF", "IDF", "TFIDF")
    require(x.ndim in (1, 2), "1 or 2 axes", got=x)
    rows = op.expand_dims(x.astype("int64"), 0, 2 - x.ndim)
    shape = op.concatenate([sizes_of(rows, 0, 1), integers([max(ngram_indexes) + 1])], 0)
    totals, first = op.zeros(shape, "float32"), 0
    for n, pool in enumerate(np.split(np.array(pool_int64s, "int64"), ngram_counts)[1:], 1):
        grams = pool.reshape(-1, n)
        own, first = slice(first, first + len(grams)), first + len(grams)
        if not min_gram_length <= n <= max_gram_length:
            continue
        steps = range(1, 2 + max_skip_count * (n > 1))
        counts = reduce(op.add, (_occurrences(rows, grams, step) for step in steps))
        if mode == "IDF":
            counts = op.minimum(counts, const(1.0))
        if mode != "TF" and weights:
            counts *= Constant(np.array(weights[own], "float32"))
        places = op.broadcast_to(integers(ngram_indexes[own]), sizes_of(counts))
        totals = op.scatter_elements(totals, places, counts, 1, "add")
    return op.squeeze(totals, [0]) if x.ndim == 1 else totals
