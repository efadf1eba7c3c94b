"""Schedule a 1024 x 1024 matrix product by hand, one step at a time.

A compute says what each element is. A schedule says in which order to do the work, and never
changes the result. Each improvement is built, checked against NumPy and timed.
"""

import numpy as np

import tvm
from tvm import te

SIZE = 1024
A, B = te.placeholder((SIZE, SIZE), name="A"), te.placeholder((SIZE, SIZE), name="B")
k = te.reduce_axis((0, SIZE), "k")


def register_tile(target):
    """Rows and columns of totals that fill three quarters of the vector registers."""
    return 6, target.vector_bytes // 4 * target.registers // 8


def product():
    return te.compute((SIZE, SIZE), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def plain(target):
    """Three loops, which take seconds: the innermost walks down a column of B."""
    C = product()
    return te.create_schedule(C.op), C


def vectorized(target):
    """Move a stretch of a row inside the sum: B is read along its rows, a vector at a time."""
    s, C = plain(target)
    j_outer, j_inner = s[C].split(C.op.axis[1], register_tile(target)[1])
    s[C].reorder(j_outer, k, j_inner)
    s[C].vectorize(j_inner)
    return s, C


def tile_in_registers(s, C, target):
    """Returns the two loops over tiles. 6 does not divide 1024, so the last tiles are guarded."""
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, *register_tile(target))
    s[C].reorder(j_outer, i_outer, k, i_inner, j_inner)
    s[C].unroll(i_inner)
    s[C].vectorize(j_inner)
    return j_outer, i_outer


def tiled(target):
    """Keep a tile of totals in registers, so that each vector loaded from B serves six rows."""
    s, C = plain(target)
    tile_in_registers(s, C, target)
    return s, C


def packed(target):
    """Rows of B are 4 KB apart, and compete for the same few cache sets. Copy each panel first."""
    s, C = plain(target)
    panel = s.cache_read(B, "global", [C])
    panels, _ = tile_in_registers(s, C, target)
    s[panel].compute_at(s[C], panels)  # Only the columns that this iteration reads.
    s[panel].vectorize(panel.op.axis[1])
    return s, C


def parallel(target):
    """Give panels to threads, each of which has a copy of its own."""
    s, C = packed(target)
    s[C].parallel(s[C].leaf_iter_vars[0])
    return s, C


STEPS = [vectorized, tiled, packed, parallel]


def build(step, target):
    s, C = step(target)
    return tvm.build(s, [A, B, C], target, name="matmul")


if __name__ == "__main__":
    target, device = tvm.target.Target("llvm"), tvm.cpu()
    a, b = np.random.default_rng(0).random((2, SIZE, SIZE), "float32")
    s, C = plain(target)
    print(tvm.lower(s, [A, B, C]))
    for step in STEPS:
        matmul, c = build(step, target), tvm.nd.empty((SIZE, SIZE))
        timer = matmul.time_evaluator("matmul", device, number=1, min_repeat_ms=50)
        seconds = timer(tvm.nd.array(a), tvm.nd.array(b), c).mean
        np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
        rate = 2 * SIZE**3 / seconds / 1e9
        print(f"{step.__name__:>10}: {seconds * 1e3:8.1f} ms {rate:6.1f} GFLOP/s")
    s, C = parallel(target)
    print(tvm.lower(s, [A, B, C]))
