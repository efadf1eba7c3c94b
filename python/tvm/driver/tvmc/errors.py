"""Errors as `tvmc` reports them: one line, with the file and the cause."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from tvm.error import MismatchError, TVMError

LFS_POINTER = b"version https://git-lfs"


class TVMCException(TVMError):
    """What the functions of `tvmc` raise. `__cause__` has the original error, if any."""


def one_line(error: BaseException) -> str:
    match error:
        case MismatchError(where=where, expected=expected, got=got):
            text = f"{where}: expected {expected}, got {got}".removeprefix(": ")
        case OSError(filename=str(path), strerror=str(cause)):
            text = f"{path}: {cause}"
        case _:
            text = str(error) or type(error).__name__
    return " ".join(line.strip() for line in text.splitlines())


@contextlib.contextmanager
def concerning(path: str | os.PathLike[str] | None) -> Iterator[None]:
    """Blame the file at `path` for a user's mistake, unless the error names a file already."""
    try:
        yield
    except TVMCException:
        raise
    except (TVMError, OSError, MemoryError) as error:
        is_named = path is None or getattr(error, "filename", None)
        raise TVMCException(("" if is_named else f"{path}: ") + one_line(error)) from error


def require_contents(path: str | os.PathLike[str]) -> None:
    """Name the two things that a failed download leaves behind. A pipe is left unread."""
    if os.path.isfile(path):
        with concerning(path), open(path, "rb") as file:
            start = file.read(len(LFS_POINTER))
        if not start:
            raise TVMCException(f"{path}: the file is empty")
        if start == LFS_POINTER:
            raise TVMCException(f"{path}: a Git LFS pointer; fetch the file with `git lfs pull`")


def require_destination(path: str | os.PathLike[str], *inputs: str | None) -> None:
    """Refuse a path that cannot be written before the work is done, rather than after it."""
    if not os.fspath(path):
        raise TVMCException("the name of the output file is empty")
    folder = os.path.dirname(path) or os.curdir
    if not os.path.isdir(folder):
        raise TVMCException(f"{path}: the folder {folder} does not exist")
    if os.path.isdir(path):
        raise TVMCException(f"{path}: is a folder; give the name of a file")
    files = [each for each in inputs if each and os.path.isfile(each)]
    if os.path.isfile(path) and any(os.path.samefile(path, each) for each in files):
        raise TVMCException(f"{path}: is an input too; give the output another name")
