"""The ONNX importer. Importing the converter families below registers them."""

from tvm.relay.frontend.onnx import (
    attention,
    casts,
    control,
    einsum,
    elementwise,
    indexing,
    layers,
    microsoft,
    microsoft_attention,
    microsoft_quantization,
    quantization,
    random,
    recurrent,
    reduction,
    resize,
    sampling,
    selection,
    shape,
    signal,
    window,
)
