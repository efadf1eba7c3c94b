"""PyTorch's files: exported programs and TorchScript are read, and checkpoints are turned away."""

from __future__ import annotations

import contextlib
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

from tvm.driver.tvmc.inputs import File, Shapes
from tvm.error import InputError, ModelError

PICKLE_START, ZIP_START = b"\x80", b"PK\x03\x04"
HOW_TO_EXPORT = (
    'save the model with torch.export.save(torch.export.export(model.eval(), inputs), "model.pt2")'
)


def _is_exported(path: File) -> bool:
    """Or else it is TorchScript. Only names in the archive are read, so nothing is unpickled."""
    with open(path, "rb") as file:
        start = file.read(len(ZIP_START))
    is_pickle = start.startswith(PICKLE_START)
    if start == ZIP_START and not zipfile.is_zipfile(path):
        raise ModelError("an archive that is cut short")
    names: set[str] = set()
    if not is_pickle and zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as archive:
                names = {name.partition("/")[2] for name in archive.namelist()}
        except (zipfile.BadZipFile, ValueError) as error:
            raise ModelError(f"a damaged archive: {error}") from error
    if "archive_format" in names or "constants.pkl" in names:
        return "archive_format" in names
    if is_pickle or "data.pkl" in names:
        raise ModelError(f"a pickled checkpoint, which is never loaded; {HOW_TO_EXPORT}")
    raise ModelError(f"neither an exported program nor TorchScript; {HOW_TO_EXPORT}")


def _load(path: File, is_exported: bool) -> Any:
    import torch
    from torch.jit._serialization import load as load_script  # Public until torch 2.15.

    with contextlib.suppress(ImportError, RuntimeError):
        import torchvision  # noqa: F401  It registers operators such as nms.
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            return torch.export.load(file) if is_exported else load_script(file, "cpu")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"PyTorch cannot load it: {reason}") from error


def _with_defaults(program: Any, shapes: Mapping[str, Sequence[Any]]) -> list[tuple[str, Any]]:
    """An exported program's inputs have names and shapes of their own."""
    from tvm.relay.frontend.pytorch.exported import input_names

    names = input_names(program)
    if unknown := shapes.keys() - names:
        listed = ", ".join(f'"{name}"' for name in names)
        raise InputError(f'unknown input "{min(unknown)}"; the inputs are: {listed}')
    return [(name, shapes.get(name)) for name in names]


def read_pytorch(path: File, shapes: Shapes) -> tuple[Any, list[tuple[str, Any]]]:
    """The arguments of `from_pytorch`. For TorchScript, `shapes` names the inputs, in order."""
    is_exported = _is_exported(path)
    if not is_exported and not shapes:
        raise InputError('TorchScript has no shapes: pass --input-shapes, as in "x:[1,3,224,224]"')
    model, shapes = _load(path, is_exported), shapes or {}
    infos = _with_defaults(model, shapes) if is_exported else list(shapes.items())
    return model, infos
