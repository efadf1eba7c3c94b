"""Random bits from the block cipher Threefry-4x64 with 20 rounds, applied to a counter.

A key has ten words, as in TVM. Here the first four are the cipher's, and the next four the counter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import xor

from tvm.error import DTypeError
from tvm.ir.arith import ceil_div, product, ravel
from tvm.ir.scalar import PrimExpr, Size, cast, select
from tvm.te.tensor import Tensor, compute
from tvm.topi.checks import checked_sizes, require_shape

KEY_WORDS = 10
PARITY = 0x1BD11BDAA9FC1A22
ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))


def _word(key: Tensor, position: Size, branch: int = 0) -> PrimExpr:
    """A word of the key's stream. Each `branch` is another stream."""
    secret, counter = [key[n] for n in range(4)], [key[4 + n] for n in range(4)]
    secret.append(reduce(xor, secret) ^ PARITY)
    counter[0], counter[3] = counter[0] + branch, counter[3] + cast(position // 4, "uint64")
    x = [word + part for word, part in zip(counter, secret, strict=False)]
    for step in range(20):
        for n, turn in zip((0, 2), ROTATIONS[step % 8], strict=True):
            x[n] += x[n + 1]
            x[n + 1] = (x[n + 1] << turn | x[n + 1] >> 64 - turn) ^ x[n]
        x[1], x[3] = x[3], x[1]
        if step % 4 == 3:
            count = step // 4 + 1
            x = [word + secret[(count + n) % 5] + count * (n == 3) for n, word in enumerate(x)]
    return reduce(lambda rest, n: select(position % 4 == n, x[n], rest), range(3), x[3])


def _check(key: Tensor) -> None:
    require_shape(key, [KEY_WORDS])
    if key.dtype != "uint64":
        raise DTypeError("a key of uint64, as from threefry_key", key.dtype)


def generate(key: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    _check(key)
    sizes = checked_sizes(shape)
    used = cast(ceil_div(product(sizes), 4), "uint64")
    following = compute([KEY_WORDS], lambda n: key[n] + select(n == 7, used, 0), "key")
    return [following, compute(sizes, lambda *i: _word(key, ravel(i, sizes)), "bits")]


def split(key: Tensor) -> list[Tensor]:
    _check(key)
    return [
        compute([KEY_WORDS], lambda n, side=side: select(n < 4, _word(key, n, side), key[n]), "key")
        for side in (1, 2)
    ]
