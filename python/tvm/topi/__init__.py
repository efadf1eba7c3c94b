"""What each operator computes, as tensor expressions. `cpu` says how to compute it fast.

These functions are also the operators' type relations and shape functions: each works on sizes
that are integers or symbols, and states its conditions with `require`.
"""

from tvm.topi import (
    coordinates,
    creation,
    elementwise,
    image,
    indexing,
    reduction,
    shape,
    slicing,
    sorting,
    suppression,
)
