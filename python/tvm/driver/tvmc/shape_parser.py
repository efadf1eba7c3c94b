"""The text of `--input-shapes` in, a shape for each name out."""

from __future__ import annotations

import re
from argparse import ArgumentTypeError
from collections.abc import Sequence

# A name may hold anything, colons and spaces too: it ends where the first bracketed list begins.
_ENTRY = re.compile(r"(?P<name>.*?\S)\s*[:=]\s*[\[(](?P<sizes>[^\[\]()]*)[\])][\s,;'\"]*")
# With no brackets anywhere, as in "a:1x3x224x224,b:1,10", it ends where only sizes follow.
_BARE = re.compile(r"(?P<name>.*?\S)\s*[:=]\s*(?P<sizes>(-?\d+|\?)([x,] ?(-?\d+|\?))*)([\s,;]+|$)")
_PADDING = " \t\n'\""


def _size(text: str) -> int | None:
    if re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        return int(text) if int(text) > 0 else None
    if text == "?" or text.isidentifier():
        return None
    raise ArgumentTypeError(f'"{text}" is not a size; write a whole number, or ? if it varies')


def rejoined(words: Sequence[str]) -> list[str]:
    """Undo a shell's splitting of shapes that were not quoted: `x:[1, 3] y:[2]` is three words."""
    joined: list[str] = []
    for word in words:
        flags = [each.partition("=")[0] for each in joined[-2:]]
        if "--input-shapes" in flags and joined[-1] != "--input-shapes" and word[:2] != "--":
            text = joined[-1]
            is_open = sum(map(text.count, "[(")) > sum(map(text.count, "])")) or text[-1:] in ":,"
            follows = flags[-1] == "--input-shapes" or joined[-2] == "--input-shapes"
            if follows and (is_open or re.search(r"[:=]([\[(]|$)", word)):
                joined[-1] += f" {word}"
                continue
        joined.append(word)
    return joined


def parse_shape_string(text: str) -> dict[str, list[int | None]]:
    """The text `a:[1, 3] b:[?]` becomes {"a": [1, 3], "b": [None]}."""
    shapes: dict[str, list[int | None]] = {}
    rest = text.strip(_PADDING + "{}")
    pattern = _ENTRY if re.search(r"[\[(]", rest) else _BARE
    while rest or not shapes:
        if not (entry := pattern.match(rest)):
            raise ArgumentTypeError(
                f'expected shapes like "a:[1,3,224,224] b:[1,10]", got {rest!r}'
            )
        name, sizes = entry["name"].strip(_PADDING), entry["sizes"].strip().removesuffix(",")
        if name in shapes:
            raise ArgumentTypeError(f'"{name}" is given twice')
        parts = re.split(r"\s*,\s*|\s+|(?<=[0-9?])x(?=[-0-9?])", sizes) if sizes else []
        shapes[name] = [_size(part) for part in parts]
        rest = rest[entry.end() :]
    return shapes
