"""The saved form of an executable: a flat, uncompressed tar file. See docs/package-format.md."""

from __future__ import annotations

import hashlib
import io
import json
import os
import tarfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

from tvm.error import PackageError, UnsupportedError
from tvm.runtime import abi, shared_library, system
from tvm.runtime.built import FunctionModule
from tvm.runtime.cuda.module import DeviceCode, Image
from tvm.runtime.executable import Contents, Entry, Executable, Step, TensorInfo
from tvm.runtime.native import MachineCode

FORMAT = "tvm-relay package"
VERSION = 3
MANIFEST, CHECKSUMS, SUPPORT, CONSTANTS = (
    "manifest.json",
    "SHA256SUMS",
    "support.o",
    "constants.bin",
)


def _checksum_line(name: str, data: memoryview) -> bytes:
    """As `sha256sum` prints it."""
    return f"{hashlib.sha256(data).hexdigest()}  {name}\n".encode()


class _Reader:
    """Lets tarfile read memory without copying all of it first."""

    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def read(self, size: int = -1, /) -> bytes:
        part = self._rest if size < 0 else self._rest[:size]
        self._rest = self._rest[len(part) :]
        return bytes(part)


def save_package(executable: Executable, path: str | os.PathLike[str]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in (".dylib", ".dll", ".o"):
        raise UnsupportedError(f"{path}: a model is saved as a .tar package or a .so library")
    with system.replacing(path) as file:
        if suffix == ".so":
            shared_library.write(executable.code, partial(_write_archive, executable), file)
        else:
            _write_archive(executable, file)


def save_object(executable: Executable, path: str | os.PathLike[str]) -> None:
    """An object file that holds the package, for a program that runs the linker itself."""
    _write_archive(executable, archive := io.BytesIO())
    with system.replacing(path) as file:
        file.write(shared_library.holder(archive.getvalue(), executable.code.architecture))


def _write_archive(executable: Executable, file: IO[bytes]) -> None:
    code, gpu_code = executable.code, executable.gpu_code
    images, apart = (
        gpu_code.images if gpu_code else (),
        ("code", "constants", "sources", "gpu_code"),
    )
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "abi": abi.VERSION,
        **attrs.asdict(executable, filter=lambda field, _: field.name not in apart),
        "architecture": code.architecture,
        "features": code.features,
        "objects": len(code.objects),
        "gpu": gpu_code
        and {"architecture": gpu_code.architecture, "images": [i.kernels for i in images]},
    }
    members = {
        MANIFEST: memoryview(json.dumps(manifest, indent=1).encode()),
        SUPPORT: memoryview(code.support),
        **{f"{number}.o": memoryview(image) for number, image in enumerate(code.objects)},
        **{f"{n}.cu": memoryview(image.source.encode()) for n, image in enumerate(images)},
        **{f"{n}.gpu": memoryview(image.binary) for n, image in enumerate(images)},
        CONSTANTS: executable.constants.data,
    }
    members[CHECKSUMS] = memoryview(b"".join(_checksum_line(*item) for item in members.items()))
    with tarfile.open(fileobj=file, mode="w|") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, _Reader(data))


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Executable:
    """Read a package. It holds machine code, so load only what you would run as a program."""
    with open(path, "rb") as file:
        try:
            return _executable(_members(file))
        except PackageError as error:
            raise PackageError(f"{path}: {error}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise PackageError(f"{path}: the package is damaged ({error!r})") from None


def _members(file: io.BufferedReader) -> dict[str, np.ndarray]:
    """Each file of the archive, read straight into memory that kernels can use."""
    if not file.seekable():
        raise PackageError("a package is read from a file, not from a pipe")
    file.seek(shared_library.package_offset(file))
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            entries = [entry for entry in tar if entry.isfile()]
    except tarfile.TarError:
        raise PackageError(f"not a {FORMAT}, or one that is cut short") from None
    members = {}
    for entry in entries:
        block = members[os.path.normpath(entry.name)] = system.allocate(entry.size)
        file.seek(entry.offset_data)
        file.readinto(block.data)
    return members


def _manifest(members: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The version comes first: another one may keep its checksums in another way."""
    if "mod.json" in members:
        raise PackageError(
            "a package of Apache TVM, which cannot run here; compile the model again"
        )
    manifest = dict(json.loads(members[MANIFEST].tobytes())) if MANIFEST in members else {}
    if manifest.get("format") != FORMAT:
        raise PackageError(f"not a {FORMAT}")
    for key, known in (("version", VERSION), ("abi", abi.VERSION)):
        if manifest[key] not in range(1, known + 1):
            raise PackageError(
                f"its {key} is {manifest[key]}, and this release reads up to {known}; "
                "upgrade tvm-relay, or compile the model again"
            )
    return manifest


def _verify(members: Mapping[str, np.ndarray], names: list[str]) -> None:
    for name in (*names, CHECKSUMS):
        if name not in members:
            raise PackageError(f"the package is damaged or cut short: it has no {name}")
    recorded = members[CHECKSUMS].tobytes()
    for name in names:
        if _checksum_line(name, members[name].data) not in recorded:
            raise PackageError(f"the package is damaged: {name} does not match its checksum")


def _entries(manifest: Mapping[str, Any]) -> Any:
    """Version 1 has one entry, and no record of tuples."""
    if manifest["version"] > 1:
        return manifest["entries"]
    inputs, outputs = manifest["inputs"], manifest["outputs"]
    parameters = [(info["name"], None) for info in inputs]
    result = None if len(outputs) == 1 else [None] * len(outputs)
    main = {"inputs": inputs, "outputs": outputs, "parameters": parameters, "result": result}
    return {"main": {"symbol": "tvm_main", **main}}


def _info(contents: Any = None, **others: Any) -> TensorInfo:
    return TensorInfo(contents=contents and Contents(**contents), **others)


def _entry(inputs: list[Any], outputs: list[Any], **others: Any) -> Entry:
    return Entry(
        inputs=tuple(_info(**info) for info in inputs),
        outputs=tuple(_info(**info) for info in outputs),
        **others,
    )


def _gpu_code(
    members: Mapping[str, np.ndarray], architecture: str, images: list[Any]
) -> DeviceCode:
    def image(number: int, kernels: Mapping[str, int]) -> Image:
        _verify(members, names := [f"{number}.cu", f"{number}.gpu"])
        source, binary = (members[name].tobytes() for name in names)
        return Image(source.decode(), binary, kernels)

    return DeviceCode(architecture, [image(*each) for each in enumerate(images)])


def _executable(members: Mapping[str, np.ndarray]) -> Executable:
    manifest = _manifest(members)
    _verify(members, [MANIFEST])
    images = [SUPPORT, *(f"{number}.o" for number in range(manifest["objects"]))]
    _verify(members, [*images, CONSTANTS])
    support, *objects = (members[name].tobytes() for name in images)
    features = tuple(manifest["features"])
    code = MachineCode(manifest["architecture"], features, support, objects)
    code.check_host()
    return (FunctionModule if manifest.get("kind") == "functions" else Executable)(
        **{key: manifest[key] for key in ("name", "target", "folded", "bytecode")},
        entries={name: _entry(**fields) for name, fields in _entries(manifest).items()},
        steps=tuple(Step(**step) for step in manifest["steps"]),
        code=code,
        constants=members[CONSTANTS],
        gpu_code=_gpu_code(members, **manifest["gpu"]) if manifest.get("gpu") else None,
    )
