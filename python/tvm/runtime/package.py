"""The saved form of an executable: a flat, uncompressed tar file. See docs/package-format.md."""

from __future__ import annotations

import hashlib
import io
import json
import os
import tarfile
from collections.abc import Iterable
from pathlib import Path

import attrs
import numpy as np

from tvm.error import PackageError, UnsupportedError
from tvm.runtime import abi, system
from tvm.runtime.executable import Executable, Step, TensorInfo
from tvm.runtime.native import MachineCode

FORMAT = "tvm-relay package"
VERSION = 1
COPY_BYTES = 1 << 20


def _checksum(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


class _Reader(io.RawIOBase):
    """Lets tarfile read memory without copying it first."""

    def __init__(self, data: bytes | np.ndarray) -> None:
        self._rest = memoryview(data)  # type: ignore[arg-type]

    def read(self, size: int = -1) -> bytes:
        part, self._rest = self._rest[:size], self._rest[size:]
        return bytes(part)


def save_package(executable: Executable, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() in (".so", ".dylib", ".dll", ".o"):
        raise UnsupportedError(f"{path}: a model is saved as a .tar package, not as a library")
    code = executable.code
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "abi": abi.VERSION,
        **attrs.asdict(
            executable, filter=lambda a, _: a.name not in ("code", "constants", "sources")
        ),
        "architecture": code.architecture,
        "features": code.features,
        "objects": len(code.objects),
        "code_sha256": _checksum([code.support, *code.objects]),
    }
    members: dict[str, bytes | np.ndarray] = {
        "manifest.json": json.dumps(manifest, indent=1).encode(),
        "support.o": code.support,
        **{f"{number}.o": image for number, image in enumerate(code.objects)},
        "constants.bin": executable.constants,
    }
    with (
        system.replacing(path) as file,
        tarfile.open(fileobj=file, mode="w|", bufsize=COPY_BYTES) as tar,
    ):
        tar.copybufsize = COPY_BYTES  # type: ignore[attr-defined]
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, _Reader(data))


def load_module(path: str | os.PathLike[str]) -> Executable:
    """Read a package. It holds machine code, so load only what you would run as a program."""
    with open(path, "rb") as file:
        try:
            return _read(file)
        except PackageError as error:
            raise PackageError(f"{path}: {error}") from None
        except (tarfile.TarError, KeyError, TypeError, ValueError) as error:
            raise PackageError(f"{path}: not a whole {FORMAT} ({error})") from None


def _read(file: io.BufferedReader) -> Executable:
    with tarfile.open(fileobj=file, mode="r:") as tar:
        members = {os.path.normpath(member.name): member for member in tar}

    def seek(name: str) -> int:
        file.seek(members[name].offset_data)
        return members[name].size

    manifest = json.loads(file.read(seek("manifest.json")))
    if manifest["format"] != FORMAT:
        raise ValueError("its manifest belongs to something else")
    if (manifest["version"], manifest["abi"]) != (VERSION, abi.VERSION):
        raise PackageError("written by a newer release of tvm-relay; upgrade to load it")
    names = ("support", *range(min(manifest["objects"], len(members))))
    support, *objects = images = [file.read(seek(f"{name}.o")) for name in names]
    if _checksum(images) != manifest["code_sha256"]:
        raise ValueError("its code is damaged")
    code = MachineCode(manifest["architecture"], manifest["features"], support, objects)
    code.check_host()
    constants = system.allocate(seek("constants.bin"))
    file.readinto(constants.data)
    return Executable(
        **{key: manifest[key] for key in ("name", "target", "folded", "bytecode")},
        inputs=tuple(TensorInfo(**info) for info in manifest["inputs"]),
        outputs=tuple(TensorInfo(**info) for info in manifest["outputs"]),
        steps=tuple(Step(**step) for step in manifest["steps"]),
        code=code,
        constants=constants,
    )
