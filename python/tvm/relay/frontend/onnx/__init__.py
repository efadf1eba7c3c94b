"""The ONNX importer. Importing the converter families below registers them."""

from tvm.relay.frontend.onnx import elementwise, indexing, layers, reduction, shape, window
