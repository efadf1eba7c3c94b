"""Tuning records: for each kernel, what has been measured and what was chosen. A JSON file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

import attrs
from attrs.validators import deep_mapping, instance_of, optional

from tvm.driver.tvmc.errors import TVMCException, concerning, require_contents
from tvm.driver.tvmc.inputs import File
from tvm.runtime.system import replacing

FORMAT, VERSION = "tvm-relay tuning records", 1
Answers = Mapping[str, str]  # To a template's questions. The others keep their defaults.
_ANSWERS = deep_mapping(instance_of(str), instance_of(str), instance_of(dict))


@attrs.frozen
class Trial:
    """`ratio` is the time over the default's, or None if the build failed or was wrong."""

    answers: Answers = attrs.field(validator=_ANSWERS)
    ratio: float | None = attrs.field(validator=optional(instance_of((int, float))))


@attrs.define
class Record:
    """`trials` hold for model inputs of these `shapes`. A build reads only `chosen`."""

    nodes: str
    shapes: str
    chosen: Answers = attrs.field(factory=dict, validator=_ANSWERS)
    trials: list[Trial] = attrs.field(factory=list)


def read_records(path: File) -> dict[str, Record]:
    """By `kernel_key`."""
    require_contents(path)
    with concerning(path):
        data = Path(path).read_bytes()
    try:
        stored = json.loads(data)
        if stored["format"] != FORMAT:
            raise ValueError(stored["format"])
        if stored["version"] != VERSION:
            raise TVMCException(
                f"{path}: its version is {stored['version']}, and this release reads {VERSION}; "
                "upgrade tvm-relay, or tune again"
            )
        return {
            key: Record(**fields | {"trials": [Trial(**each) for each in fields["trials"]]})
            for key, fields in stored["kernels"].items()
        }
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise TVMCException(
            f"{path}: not {FORMAT}, or damaged ones; those of Apache TVM do not apply"
        ) from error


def write_records(path: File, records: Mapping[str, Record]) -> None:
    kernels = {key: attrs.asdict(record) for key, record in records.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, "kernels": kernels}, indent=1)
    with concerning(path), replacing(path) as file:
        file.write(f"{text}\n".encode())
