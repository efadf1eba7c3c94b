"""The errors that a user's mistake raises."""

from __future__ import annotations


class TVMError(RuntimeError):
    """The base of every error below."""


class MismatchError(TVMError):
    """A broken rule. The rule gives `expected` and `got`; its caller adds `where`."""

    def __init__(self, expected: str, got: str, where: str = "") -> None:
        super().__init__(expected, got)
        self.expected, self.got, self.where = expected, got, where

    def __str__(self) -> str:
        return f"{self.where}\n  expected: {self.expected}\n  got:      {self.got}"


class ShapeError(MismatchError, ValueError):
    """A shape, an axis or an index that an operator or a model does not accept."""


class DTypeError(MismatchError, TypeError):
    """An element type that an operator or a model does not accept."""


class InputError(TVMError, ValueError):
    """An input that is unknown or was never set."""


class ModelError(TVMError, ValueError):
    """A model file or graph that breaks its format's rules."""


class DiagnosticError(ModelError):
    """Text that does not parse. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


class UnknownOptionError(TVMError, AttributeError):
    """A key that `PassContext` does not take in its `config`."""


class PackageError(TVMError):
    """A saved model that cannot be read, or cannot run on this machine."""


class DeviceError(TVMError):
    """A GPU that is missing, full or failing, or a tensor or a model on the wrong device."""


class ScheduleError(TVMError, ValueError):
    """A schedule step that would change the result."""


class UnsupportedError(TVMError, NotImplementedError):
    """Something valid that this compiler cannot do."""


class OpNotImplemented(UnsupportedError):
    """Operators of a model that have no converter."""


class OpAttributeUnImplemented(UnsupportedError):
    """An attribute, or a value of one, that a converter does not handle."""
