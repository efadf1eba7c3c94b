"""The text of `--input-shapes` in, a shape for each name out."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError

# A name may hold anything, colons and spaces too: it ends where the first bracketed list begins.
_ENTRY = re.compile(r"(?P<name>.+?)\s*[:=]\s*[\[(](?P<sizes>[^\[\]()]*)[\])][\s,;'\"]*")
_PADDING = " \t\n'\""


def _size(text: str) -> int | None:
    if re.fullmatch(r"[+-]?[0-9]+", text):
        return int(text) if int(text) > 0 else None
    if text == "?" or text.isidentifier():
        return None
    raise ArgumentTypeError(f'"{text}" is not a size; write a whole number, or ? if it varies')


def parse_shape_string(text: str) -> dict[str, list[int | None]]:
    """The text `a:[1, 3] b:[?]` becomes {"a": [1, 3], "b": [None]}."""
    shapes: dict[str, list[int | None]] = {}
    rest = text.strip(_PADDING + "{}")
    while rest or not shapes:
        if not (entry := _ENTRY.match(rest)):
            raise ArgumentTypeError(
                f'expected shapes like "a:[1,3,224,224] b:[1,10]", got {rest!r}'
            )
        name, sizes = entry["name"].strip(_PADDING), entry["sizes"].strip().removesuffix(",")
        if name in shapes:
            raise ArgumentTypeError(f'"{name}" is given twice')
        parts = re.split(r"\s*,\s*|\s+|(?<=[0-9])x(?=[0-9])", sizes) if sizes else []
        shapes[name] = [_size(part) for part in parts]
        rest = rest[entry.end() :]
    return shapes
