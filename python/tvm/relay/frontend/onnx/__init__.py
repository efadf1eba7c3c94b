"""The ONNX importer. Importing the converter families below registers them."""

from tvm.relay.frontend.onnx import (
    attention,
    einsum,
    elementwise,
    indexing,
    layers,
    reduction,
    resize,
    shape,
    window,
)
