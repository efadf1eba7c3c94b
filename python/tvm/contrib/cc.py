"""Link object files with the system's C compiler."""

from __future__ import annotations

import os
import platform
from collections.abc import Sequence

from tvm.runtime.shared_library import link

File = str | os.PathLike[str]


def create_shared(
    output: File,
    objects: File | Sequence[File],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """The compiler is `cc`, or the one that the variable `CC` names."""
    sources = [objects] if isinstance(objects, str | os.PathLike) else objects
    link(["-o", output, *sources, *(options or ())], cc, platform.machine())
