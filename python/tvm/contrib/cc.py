"""Link object files with the system's C compiler."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Sequence

from tvm.error import PackageError

Path = str | os.PathLike[str]


def create_shared(
    output: Path,
    objects: Path | Sequence[Path],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """The compiler is `cc`, or the one that the variable `CC` names."""
    compiler = shlex.split(cc or os.environ.get("CC") or "cc")
    sources = [objects] if isinstance(objects, str | os.PathLike) else objects
    command = [*compiler, "-shared", "-fPIC", "-o", output, *sources, *(options or ())]
    linked = subprocess.run(command, capture_output=True, text=True)
    if linked.returncode:
        raise PackageError(f"{compiler[0]} could not link {output}: {linked.stderr.strip()}")
