"""Operators and shape functions written as plain Python loops.

@script
def doubled_shape(shape):
    out = output_tensor((shape.shape[0],), "int64")
    for i in const_range(shape.shape[0]):
        out[i] = shape[i] * int64(2)
    return out
"""

from tvm.te.hybrid.functions import script
