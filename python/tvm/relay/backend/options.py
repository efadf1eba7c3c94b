"""The `executor` and `runtime` of `relay.build`. Every choice gives the same native program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tvm.error import UnsupportedError


class _Choice:
    kinds: ClassVar[Mapping[str, tuple[str, ...]]]  # The options of each.

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        what = type(self).__name__.lower()
        if name not in self.kinds:
            raise UnsupportedError(f'the {what} "{name}" is not one of: {", ".join(self.kinds)}')
        self.name, self._options = name, dict(options or {})
        for key, value in self._options.items():
            if value and key not in self.kinds[name]:
                raise UnsupportedError(f'the {name} {what} has no option "{key}"')

    def __contains__(self, key: str) -> bool:
        return key in self._options

    def __getitem__(self, key: str) -> Any:
        return self._options[key]

    def __repr__(self) -> str:
        return self.name

    @classmethod
    def list_registered(cls) -> list[str]:
        return list(cls.kinds)


class Executor(_Choice):
    kinds = {"graph": ("link-params",)}


class Runtime(_Choice):
    kinds = {"cpp": ()}
