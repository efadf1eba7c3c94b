"""Package attributes that are imported on first use."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(package: str, names: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` for names given as ".module" or ".module:attribute"."""

    def load(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        path, _, attribute = names[name].partition(":")
        module = importlib.import_module(path, package)
        value = getattr(module, attribute) if attribute else module
        setattr(sys.modules[package], name, value)
        return value

    return load


def also_known_as(module: str, *names: str, package: str = "") -> None:
    """Let programs import `module` as submodules too, where TVM spreads its names over several."""
    for name in names:
        sys.modules[f"{package or module}.{name}"] = sys.modules[module]
        setattr(sys.modules[package or module], name, sys.modules[module])
