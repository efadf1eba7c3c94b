"""A line that says what is going on. It shows only on a terminal, and only for long work."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from typing import Any

TICK = 0.5  # Seconds.
CLEAR = "\r\x1b[K"


class Progress:
    """Use it in a `with` statement, and set `detail`. As a pass instrument, it names each pass."""

    def __init__(self, task: str, is_shown: bool = True) -> None:
        self.task, self.detail, self._done = task, "", threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._is_shown = is_shown and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def __enter__(self) -> Progress:
        if self._is_shown:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._is_shown:
            self._thread.join()

    def _show(self) -> None:
        start, line = time.monotonic(), ""
        while not self._done.wait(TICK):
            line = f"[{time.monotonic() - start:.0f} s] {self.task}: {self.detail}".rstrip(": ")
            width = shutil.get_terminal_size().columns
            print(CLEAR + line[: width - 1], end="", file=sys.stderr, flush=True)
        if line:
            print(CLEAR, end="", file=sys.stderr, flush=True)

    def run_before_pass(self, _: Any, info: Any) -> None:
        self.detail = info.name

    def run_after_pass(self, _: Any, info: Any) -> None:
        self.detail = "kernels and weights" if info.name == "FuseOps" else ""
