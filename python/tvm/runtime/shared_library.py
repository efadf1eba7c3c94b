"""A model as an ELF shared library: its code and a C interface, linked, and its whole package."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO

import llvmlite.binding as llvm

from tvm.error import PackageError
from tvm.runtime import c_interface
from tvm.runtime.executable import Executable

SECTION = ".tvm_package"
# The section is mapped, and kernels read the weights where they lie in it.
_EMBEDDING = f""".section {SECTION},"a",%progbits
.balign 4096
.globl package
.hidden package
package: .incbin {{}}
.section .note.GNU-stack,"",%progbits
"""
_OPTIONS = (
    *("-O1", "-fvisibility=hidden", "-pthread"),
    "-Wl,-Bsymbolic",  # Every library has the same symbols, and has to call its own.
    "-Wl,-z,now,--wrap=pthread_create",  # For c/workers.c.
    # Behind everything else, so that weights of any size never come between code and its data.
    f"-Wl,--section-start={SECTION}=0x10000000",
)


def _sections(file: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """The start of each one's name, its offset and its size."""
    file.seek(0)
    table, length, count, names = struct.unpack_from("<Q10xHHH", file.read(64), 0x28)
    file.seek(table)
    sections = [struct.unpack_from("<I20xQQ", file.read(length)) for _ in range(count)]
    for label, offset, size in sections:
        file.seek(sections[names][1] + label)
        yield file.read(32).partition(b"\0")[0], offset, size


def _renamed(names: bytes, level: int) -> bytes:
    """Each level needs symbols of its own. They keep their length, and so their place."""
    return re.sub(rb"tvm(?!_call_packed)", b"v%02d" % level, names) if level else names


def _object_for(image: bytes, level: int) -> bytes:
    start, size = next(place for name, *place in _sections(BytesIO(image)) if name == b".strtab")
    return image[:start] + _renamed(image[start : start + size], level) + image[start + size :]


def _compiler(cc: str | None, architecture: str) -> list[str]:
    usual = "cc" if architecture == platform.machine() else f"{architecture}-linux-gnu-gcc"
    compiler = shlex.split(cc or "") or shlex.split(os.environ.get("CC", "")) or [usual]
    if not shutil.which(compiler[0]):
        raise PackageError(
            f"a .so file needs {compiler[0]} to link it; a .tar package needs nothing"
        )
    return compiler


def link(arguments: Sequence[str | os.PathLike[str]], cc: str | None, architecture: str) -> None:
    """Make a shared library with the C compiler `cc`, or `$CC`, or the architecture's usual one."""
    compiler = _compiler(cc, architecture)
    command = [*compiler, "-shared", "-fPIC", *arguments]
    linked = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if linked.returncode:
        raise PackageError(f"{compiler[0]} could not link the model: {linked.stderr.strip()}")


def write(
    levels: Sequence[Executable],
    write_package: Callable[[IO[bytes]], Sequence[int]],
    file: IO[bytes],
    cc: str | None,
    options: Sequence[str],
) -> None:
    """`write_package` returns the offset of each level's weights."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "package.tar").open("wb") as package:
            offsets = write_package(package)
        symbols = [
            {key: _renamed(each.symbol.encode(), n).decode() for key, each in level.entries.items()}
            for n, level in enumerate(levels)
        ]
        sources = c_interface.sources(levels, symbols, offsets)
        sources["package.s"] = _EMBEDDING.format(c_interface.quoted(package.name)).encode()
        for n, level in enumerate(levels):
            for number, image in enumerate([level.code.support, *level.code.objects]):
                sources[f"{n}-{number}.o"] = _object_for(image, n)
        for source, data in sources.items():
            (folder / source).write_bytes(data)
        command: list[str | Path] = [*_OPTIONS, "-I", c_interface.include_dir()]
        command += ["-x", "c", *sorted(folder.glob("*.c"))]
        command += ["-x", "none", *sorted(folder.glob("*.[os]"))]
        command += [*options, "-lm", "-o", folder / "model.so"]
        link(command, cc, levels[0].code.architecture)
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
    if file.read(6) != b"\x7fELF\x02\x01":
        return 0
    try:
        for name, offset, _ in _sections(file):
            if name == SECTION.encode():
                return offset
    except (struct.error, IndexError, OverflowError, OSError):
        raise PackageError("the library is damaged or cut short") from None
    raise PackageError("a library that tvm-relay did not write; compile the model again")
