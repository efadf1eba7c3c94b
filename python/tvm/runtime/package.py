"""The saved form of an executable: a flat, uncompressed tar file. See docs/package-format.md."""

from __future__ import annotations

import hashlib
import io
import json
import os
import tarfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

from tvm.error import PackageError, UnsupportedError
from tvm.runtime import abi, shared_library, system
from tvm.runtime.built import FunctionModule
from tvm.runtime.cuda.module import DeviceCode, Image
from tvm.runtime.dtype import DTYPES
from tvm.runtime.executable import (
    OBJECT,
    OPTIONAL,
    SEQUENCE,
    Contents,
    Entry,
    Executable,
    Step,
    TensorInfo,
    leaf_count,
)
from tvm.runtime.locks import cached_property
from tvm.runtime.native import MachineCode, best_level

FORMAT = "tvm-relay package"
VERSION = 4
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


def save_package(
    executable: Executable, path: str | os.PathLike[str], cc: str | None, options: Sequence[str]
) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in (".dylib", ".dll", ".o"):
        raise UnsupportedError(f"{path}: a model is saved as a .tar package or a .so library")
    write = partial(_write_archive, executable.levels)
    with system.replacing(path) as file:
        if suffix == ".so":
            shared_library.write(executable.levels, write, file, cc, options)
        else:
            write(file)


def to_bytes(executable: Executable) -> bytes:
    _write_archive(executable.levels, archive := io.BytesIO())
    return archive.getvalue()


def save_object(executable: Executable, path: str | os.PathLike[str]) -> None:
    """An object file that holds the package, for a program that runs the linker itself."""
    with system.replacing(path) as file:
        file.write(shared_library.holder(to_bytes(executable), executable.code.architecture))


def _prefix(level: int) -> str:
    return f"level{level}." if level else ""


def _level_members(executable: Executable, **more: object) -> dict[str, memoryview]:
    """All but the weights. `more` goes into the manifest."""
    code, gpu_code = executable.code, executable.gpu_code
    images = gpu_code.images if gpu_code else ()
    apart = ("code", "constants", "sources", "gpu_code", "other_levels")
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
        **more,
    }
    return {
        MANIFEST: memoryview(json.dumps(manifest, indent=1).encode()),
        SUPPORT: memoryview(code.support),
        **{f"{number}.o": memoryview(image) for number, image in enumerate(code.objects)},
        **{f"{n}.cu": memoryview(image.source.encode()) for n, image in enumerate(images)},
        **{f"{n}.gpu": memoryview(image.binary) for n, image in enumerate(images)},
    }


def _write_archive(levels: Sequence[Executable], file: IO[bytes]) -> list[int]:
    """Returns the offset of each level's weights. Levels that pack them alike share them."""
    members, weights, offsets = dict[str, memoryview](), list[str](), dict[str, int]()
    for number, level in enumerate(levels):
        alike = (name for name in weights if np.array_equal(members[name], level.constants))
        weights.append(next(alike, _prefix(number) + CONSTANTS))
        own = _level_members(level, constants=weights[-1], levels=len(levels))
        members |= {_prefix(number) + name: data for name, data in own.items()}
        members[weights[-1]] = level.constants.data
    members[CHECKSUMS] = memoryview(b"".join(_checksum_line(*item) for item in members.items()))
    with tarfile.open(fileobj=file, mode="w|") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, _Reader(data))
            offsets[name] = tar.offset - info.size - -info.size % tarfile.BLOCKSIZE
    return [offsets[name] for name in weights]


def load_module(path: str | os.PathLike[str], fmt: str = "") -> Executable:
    """Read a package. It holds machine code, so load only what you would run as a program."""
    with open(path, "rb") as file:
        try:
            executable = _executable(_Archive(file))
            executable.code.check_host()
        except PackageError as error:
            raise PackageError(f"{path}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise PackageError(f"{path}: the package is damaged ({error!r})") from None
    return executable


def from_bytes(package: bytes) -> Executable:
    """Pickles name this function. A model for another CPU is refused only when it is to run."""
    return _executable(_Archive(io.BytesIO(package)))


class _Archive:
    """The members of a package, checked as they are read."""

    def __init__(self, file: io.BufferedReader | io.BytesIO) -> None:
        if not file.seekable():
            raise PackageError("a package is read from a file, not from a pipe")
        file.seek(shared_library.package_offset(file))
        try:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                plain = (each for each in tar if each.isfile() and not each.issparse())
                self.members = {os.path.normpath(each.name): each for each in plain}
        except (tarfile.TarError, OSError, OverflowError, MemoryError):  # Sizes may be absurd.
            raise PackageError(f"not a {FORMAT}, or one that is cut short") from None
        self._file = file

    def unchecked(self, name: str, is_needed: bool = True) -> np.ndarray:
        """In memory that kernels can use or, if no kernel will, left in the file."""
        if name not in self.members:
            raise PackageError(f"the package is damaged or cut short: it has no {name}")
        member = self.members[name]
        if member.size and not is_needed and not isinstance(self._file, io.BytesIO):
            return np.memmap(self._file, np.uint8, "r", member.offset_data, member.size)
        block = system.allocate(member.size)
        self._file.seek(member.offset_data)
        self._file.readinto(block.data)
        return block

    @cached_property
    def _checksums(self) -> bytes:
        return self.unchecked(CHECKSUMS).tobytes()

    def array(self, name: str, is_needed: bool = True) -> np.ndarray:
        block = self.unchecked(name, is_needed)
        if _checksum_line(name, block.data) not in self._checksums:
            raise PackageError(f"the package is damaged: {name} does not match its checksum")
        return block

    def read(self, name: str) -> bytes:
        return self.array(name).tobytes()


def _check_format(archive: _Archive) -> None:
    """The version comes first: another one may keep its checksums in another way."""
    if "mod.json" in archive.members:
        raise PackageError(
            "a package of Apache TVM, which cannot run here; compile the model again"
        )
    text = archive.unchecked(MANIFEST).tobytes() if MANIFEST in archive.members else b"{}"
    manifest = dict(json.loads(text))
    if manifest.get("format") != FORMAT:
        raise PackageError(f"not a {FORMAT}")
    for key, known in (("version", VERSION), ("abi", abi.VERSION)):
        if manifest[key] not in range(1, known + 1):
            raise PackageError(
                f"its {key} is {manifest[key]}, and this release reads up to {known}; "
                "upgrade tvm-relay, or compile the model again"
            )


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
    info = TensorInfo(contents=Contents(**contents) if contents else None, **others)
    if not isinstance(info.name, str) or info.dtype not in (*DTYPES, OBJECT):
        raise ValueError(f"{info.name} is a {info}")
    if info.contents and not {*info.contents.containers} & {SEQUENCE, OPTIONAL}:
        raise ValueError(f"{info.name} is in no container")
    return info


def _entry(inputs: list[Any], outputs: list[Any], **others: Any) -> Entry:
    if not others["symbol"] or not others["symbol"].isprintable():  # LLVM aborts on an empty one.
        raise ValueError("an entry has no symbol")
    if not all(isinstance(name, str) for name, _ in others["parameters"]):
        raise ValueError("a parameter's name is not text")
    if sum(leaf_count(nesting) for _, nesting in others["parameters"]) != len(inputs):
        raise ValueError("the parameters do not match the inputs")
    return Entry(
        inputs=tuple(_info(**info) for info in inputs),
        outputs=tuple(_info(**info) for info in outputs),
        **others,
    )


def _gpu_code(archive: _Archive, architecture: str, images: list[Any]) -> DeviceCode:
    def image(number: int, kernels: Mapping[str, int]) -> Image:
        return Image(archive.read(f"{number}.cu").decode(), archive.read(f"{number}.gpu"), kernels)

    return DeviceCode(architecture, [image(*each) for each in enumerate(images)])


def _machine_code(archive: _Archive, manifest: Mapping[str, Any], prefix: str) -> MachineCode:
    objects = [archive.read(f"{prefix}{number}.o") for number in range(manifest["objects"])]
    features, support = tuple(manifest["features"]), archive.read(prefix + SUPPORT)
    return MachineCode(manifest["architecture"], features, support, objects)


def _executable(archive: _Archive) -> Executable:
    _check_format(archive)
    manifests = [first := json.loads(archive.read(MANIFEST))]
    for number in range(1, first.get("levels", 1)):
        manifests.append(json.loads(archive.read(_prefix(number) + MANIFEST)))
    codes = [_machine_code(archive, each, _prefix(n)) for n, each in enumerate(manifests)]
    names = [manifest.get("constants", CONSTANTS) for manifest in manifests]
    weights = {name: archive.array(name, name == names[best_level(codes)]) for name in set(names)}
    levels = [
        (FunctionModule if manifest.get("kind") == "functions" else Executable)(
            **{key: manifest[key] for key in ("name", "target", "folded", "bytecode")},
            entries={name: _entry(**fields) for name, fields in _entries(manifest).items()},
            steps=tuple(Step(**step) for step in manifest["steps"]),
            code=code,
            constants=weights[member],
            gpu_code=_gpu_code(archive, **manifest["gpu"]) if manifest.get("gpu") else None,
        )
        for manifest, code, member in zip(manifests, codes, names, strict=True)
    ]
    return Executable.best_of(levels)
