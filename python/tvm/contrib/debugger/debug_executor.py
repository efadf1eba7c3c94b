"""A `GraphModule` whose `run` also prints the time of each kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tvm.contrib import graph_executor
from tvm.runtime.devices import Device
from tvm.runtime.executable import Executable
from tvm.runtime.graph_module import GraphModule
from tvm.runtime.profiling import Profile


class GraphModuleDebug(GraphModule):
    dump_root: str | None = None

    def profile(self, /, repeat: int = 20, **inputs: Any) -> Profile:
        return self._frame.profile(partial(super().run, **inputs), repeat)

    def run(self, /, number: int = 10, repeat: int = 1, **inputs: Any) -> None:
        profile = self.profile(number * repeat, **inputs)
        print(profile)
        if self.dump_root:
            Path(self.dump_root).mkdir(parents=True, exist_ok=True)
            Path(self.dump_root, "profile.txt").write_text(f"{profile}\n", "utf-8")
            Path(self.dump_root, "profile.html").write_text(profile.html(), "utf-8")


def create(
    graph_json_str: str,
    libmod: Executable,
    device: Device | Sequence[Device],
    dump_root: str | None = None,
) -> GraphModuleDebug:
    """With `dump_root`, each run also writes profile.txt and profile.html there."""
    module = GraphModuleDebug(
        graph_executor.create(graph_json_str, libmod, device).executable, device
    )
    module.dump_root = dump_root
    return module
