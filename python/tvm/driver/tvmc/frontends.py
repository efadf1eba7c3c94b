"""A model file in, a `TVMCModel` out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tvm.driver.tvmc.errors import concerning
from tvm.driver.tvmc.model import TVMCModel
from tvm.driver.tvmc.pytorch_files import read_pytorch
from tvm.driver.tvmc.relay_files import read_text
from tvm.error import ModelError, UnsupportedError
from tvm.relay.frontend import from_onnx

# Any other name is read as ONNX: downloaded files often have no suffix, or an odd one.
OTHER_FORMATS = {
    ".h5": "keras",
    ".pdmodel": "paddle",
    ".pt": "pytorch",
    ".pt2": "pytorch",
    ".torchscript": "pytorch",
    ".ckpt": "pytorch",
    ".pth": "pytorch",
    ".zip": "pytorch",
    ".pb": "pb",
    ".relay": "relay",
    ".tflite": "tflite",
}
LFS_POINTER = b"version https://git-lfs"


def _read_onnx(path: str | os.PathLike[str]) -> onnx.ModelProto:
    with open(path, "rb") as file:
        data = file.read()
    if not data:
        raise ModelError("the file is empty")
    if data.startswith(LFS_POINTER):
        raise ModelError("a Git LFS pointer, not the model; fetch it with `git lfs pull`")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    # A file that ends between two fields still parses. Opsets came with IR version 3.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        raise ModelError("not an ONNX model, or one that is cut short")
    try:
        onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(path)))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"its external data cannot be read: {error}") from error
    return model


def load_model(
    path: str | os.PathLike[str],
    model_format: str | None = None,
    shape_dict: Mapping[str, Sequence[Any]] | None = None,
    **options: Any,
) -> TVMCModel:
    """Import a model. `options` go to `from_onnx` or `from_pytorch`."""
    with concerning(path):
        kind = model_format or OTHER_FORMATS.get(Path(path).suffix.lower(), "onnx")
        if kind.lower() == "relay":
            return TVMCModel(*read_text(path, shape_dict), source=path)
        if kind.lower() == "pytorch":
            return TVMCModel(*read_pytorch(path, shape_dict, **options), source=path)
        if kind.lower() != "onnx":
            raise UnsupportedError(
                f'the model format "{kind}" is not supported; only onnx, pytorch and relay are'
            )
        mod, params = from_onnx(_read_onnx(path), shape_dict, **options)
    return TVMCModel(mod, params, source=path)
