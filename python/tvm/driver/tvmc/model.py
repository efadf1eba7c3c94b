"""What `load`, `compile` and `run` hand to each other."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from tvm.driver.tvmc.arrays import write_arrays
from tvm.driver.tvmc.errors import TVMCException, concerning
from tvm.runtime.profiling import Profile
from tvm.runtime.system import replacing
from tvm.runtime.timing import BenchmarkResult

if TYPE_CHECKING:
    from tvm.ir.module import IRModule


def temporary_path(owner: object, name: str) -> str:
    """In a folder that lasts as long as `owner`."""
    from tvm.contrib.utils import TempDirectory

    folder = TempDirectory()
    weakref.finalize(owner, lambda: folder.remove())  # It also keeps `folder` alive.
    return folder.relpath(name)


class TVMCModel:
    """An imported model, or the one that `save` wrote to `model_path`.

    Errors in compiling it name `source`, the file that it came from.
    """

    def __init__(
        self,
        mod: IRModule | None = None,
        params: Mapping[str, Any] | None = None,
        model_path: str | os.PathLike[str] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
    ) -> None:
        if model_path is not None:
            from tvm.driver.tvmc.relay_files import read_archive

            with concerning(model_path):
                mod, params = read_archive(model_path)
        if mod is None:
            raise TVMCException("a TVMCModel needs a module or a model_path")
        self.mod, self.params, self.source = mod, params, source or model_path

    @staticmethod
    def require(given: object) -> None:
        if not isinstance(given, TVMCModel):
            ways = "tvmc.load(path) or TVMCModel(mod, params)"
            raise TypeError(f"expected the result of {ways}, got {type(given).__name__}")

    @cached_property
    def own_records_path(self) -> str:
        """Where `tune` writes if it is given no path."""
        return temporary_path(self, "records.json")

    @property
    def tuning_records(self) -> str | None:
        """Those that `compile` uses if it is given none."""
        path = vars(self).get("own_records_path")
        return path if path and os.path.exists(path) else None

    def save(self, model_path: str | os.PathLike[str]) -> None:
        from tvm.driver.tvmc.relay_files import write_archive

        with concerning(model_path):
            write_archive(model_path, self.mod, self.params or {})

    def summary(self) -> None:
        print(self.mod)


@attrs.define(eq=False)
class TVMCPackage:
    """A compiled model on disk. It is read only when run, as it may be for another machine."""

    package_path: str | os.PathLike[str]


@attrs.define(eq=False)
class TVMCResult:
    """`outputs` are named "output_0", "output_1" and so on."""

    outputs: dict[str, np.ndarray]
    times: BenchmarkResult | None = None
    profile: Profile | None = None

    def get_output(self, name: str) -> np.ndarray:
        if name not in self.outputs:
            raise TVMCException(f'no output "{name}"; the outputs are: {", ".join(self.outputs)}')
        return self.outputs[name]

    def format_times(self) -> str:
        if self.times is None:
            raise TVMCException("the run was not timed; pass benchmark=True")
        return str(self.times)

    def format_top(self, count: int) -> str:
        """The largest values in row 0 of the first output, with their positions."""
        output = self.get_output("output_0")
        row = (output[:1] if output.ndim > 1 else output).ravel().astype(np.float64)
        lines = [f"{i:8} {row[i]:12.6g}" for i in np.argsort(-row, kind="stable")[:count]]
        return "\n".join([f"{'index':>8} {'value':>12}", *lines])

    def save(self, output_path: str | os.PathLike[str]) -> None:
        write_arrays(output_path, self.outputs)

    def save_report(self, path: str | os.PathLike[str], title: str = "Profile") -> None:
        """The profile, as one HTML page."""
        if self.profile is None:
            raise TVMCException("the run was not profiled; pass profile=True")
        with concerning(path), replacing(path) as file:
            file.write(self.profile.html(title).encode())

    def __str__(self) -> str:
        lines = [f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.outputs.items()]
        return "\n".join([*lines, self.format_times()] if self.times else lines)
