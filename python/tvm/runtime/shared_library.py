"""A model as an ELF shared library: its code, linked, and its package in a section of its own."""

from __future__ import annotations

import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import llvmlite.binding as llvm

from tvm.error import PackageError
from tvm.runtime.native import MachineCode

SECTION = ".tvm_package"
_EMBEDDING = f""".section {SECTION},"",%progbits
.incbin "package.tar"
.section .note.GNU-stack,"",%progbits
"""


def write(code: MachineCode, write_package: Callable[[IO[bytes]], None], file: IO[bytes]) -> None:
    """The linker is the C compiler that `CC` names, or `cc`."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise PackageError(
            f"a .so file needs {compiler[0]} to link it; a .tar package needs nothing"
        )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = {f"{n}.o": image for n, image in enumerate([code.support, *code.objects])}
        sources["package.s"] = _EMBEDDING.encode()
        for source, data in sources.items():
            (folder / source).write_bytes(data)
        with (folder / "package.tar").open("wb") as package:
            write_package(package)
        command = [*compiler, "-shared", "-o", "model.so", *sources, "-pthread", "-lm"]
        linked = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if linked.returncode:
            raise PackageError(f"{compiler[0]} could not link the model: {linked.stderr.strip()}")
        with (folder / "model.so").open("rb") as library:
            shutil.copyfileobj(library, file)


def holder(package: bytes, architecture: str) -> bytes:
    """An object file with nothing but the section for a package."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(f"{architecture}-unknown-linux-gnu").create_target_machine(
        reloc="pic", codemodel="small"
    )
    escaped = "".join(f"\\{byte:02x}" for byte in package)
    text = f'@tvm_package = constant [{len(package)} x i8] c"{escaped}", section "{SECTION}"'
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return bytes(machine.emit_object(module))


def package_offset(file: IO[bytes]) -> int:
    """Where the package starts: at 0, unless the file is a library."""
    header = file.read(64)
    if not header.startswith(b"\x7fELF\x02\x01"):
        return 0
    try:
        table, length, count, names = struct.unpack_from("<Q10xHHH", header, 0x28)
        file.seek(table)
        sections = [struct.unpack_from("<I20xQQ", file.read(length)) for _ in range(count)]
        for label, offset, _ in sections:
            file.seek(sections[names][1] + label)
            if file.read(len(SECTION) + 1) == SECTION.encode() + b"\0":
                return int(offset)
    except (struct.error, IndexError, OverflowError, OSError):
        raise PackageError("the library is damaged or cut short") from None
    raise PackageError("a library that tvm-relay did not write; compile the model again")
