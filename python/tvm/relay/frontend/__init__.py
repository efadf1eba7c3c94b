"""Importers. Each returns a module and a dict of parameters."""

from tvm.relay.frontend.onnx.importer import from_onnx

__all__ = ["from_onnx"]
