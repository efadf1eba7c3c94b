"""Fetch a file that the program asks for by its URL, once."""

from __future__ import annotations

import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from tvm.error import TVMError
from tvm.runtime.system import replacing

TIMEOUT_SECONDS = 60


def _fetch(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as source, replacing(path) as file:
        shutil.copyfileobj(source, file)
        if file.tell() < int(source.headers.get("Content-Length") or 0):
            raise http.client.HTTPException(f"it ended after {file.tell()} bytes")


def download(
    url: str,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    size_compare: bool = False,
    retries: int = 3,
) -> None:
    """`path` appears only once it is whole. `size_compare` fetches it again, like `overwrite`."""
    if os.path.isfile(path) and not (overwrite or size_compare):
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for tries_left in reversed(range(max(retries, 1))):
        try:
            return _fetch(url, Path(path))
        except (OSError, http.client.HTTPException) as error:
            is_refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if is_refused or not tries_left:
                raise TVMError(f"{url} could not be downloaded: {error}") from error


def download_testdata(
    url: str, relpath: str, module: str | Sequence[str] | None = None, overwrite: bool = False
) -> str:
    """Its path: `module`/`relpath` under `$TEST_DATA_ROOT_PATH`, or else `~/.tvm_test_data`."""
    root = os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data"
    path = Path(root, *([module] if isinstance(module, str) else module or ()), relpath)
    download(url, path, overwrite)
    return str(path)
