"""A temporary directory."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(path, ignore_errors=True)


class TempDirectory:
    """It is deleted with this object, or at exit, unless it is kept for debugging."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = os.fspath(custom_path or tempfile.mkdtemp(prefix="tvm-"))
        self.remove = weakref.finalize(self, _remove, os.path.abspath(self.temp_dir), os.getpid())
        if keep_for_debug:
            self.remove.detach()

    @property
    def path(self) -> Path:
        return Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, other: str) -> Path:
        return self.path / other

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


tempdir = TempDirectory
