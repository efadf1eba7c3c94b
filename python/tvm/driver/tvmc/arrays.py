"""Named arrays in .npz files."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tvm.driver.tvmc.errors import concerning, require_contents
from tvm.error import InputError
from tvm.runtime.dtype import widened
from tvm.runtime.system import replacing


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Never unpickles, so the file cannot run code."""
    require_contents(path)
    with concerning(path), open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            advice = "write one with numpy.savez(path, input_name=array)"
            raise InputError(f"not a whole .npz file; {advice}") from error
        return {name.removesuffix(".npy"): _read(archive, name) for name in archive.namelist()}


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        with archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f'"{name}" cannot be read as an array of numbers ({error})') from error


def write_arrays(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray]) -> None:
    """Write to exactly `path`. Given a name instead of a file, NumPy would append ".npz".

    The format has no names for types such as bfloat16, so a wider one holds their values.
    """
    plain: dict[str, Any] = {name: widened(array) for name, array in arrays.items()}
    with concerning(path), replacing(path) as file:
        np.savez(file, **plain)
