"""Compiled kernels on disk, keyed by their content. A cache that cannot be used is passed over."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from tvm.runtime.system import replacing

MAX_BYTES = 256 << 20
SHARDS = 256  # Each is trimmed by itself, so a write never lists the whole cache.
DIGEST_BYTES = 32


def directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("TVM_CACHE_DIR") or f"{base}/tvm-relay"))


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from an earlier call with the same key if there was one."""
    digest = hashlib.sha256(key.encode()).digest()
    path = directory() / "kernels" / f"{digest[0] % SHARDS:02x}" / f"{digest.hex()}.o"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:DIGEST_BYTES] == hashlib.sha256(digest + entry[DIGEST_BYTES:]).digest():
            with contextlib.suppress(OSError):
                os.utime(path)
            return entry[DIGEST_BYTES:]
    data = build()
    with contextlib.suppress(OSError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(hashlib.sha256(digest + data).digest() + data)
        _trim(path.parent)
    return data


def _trim(shard: Path) -> None:
    """Keep the most recently used entries."""
    room = MAX_BYTES // SHARDS
    for path in sorted(shard.glob("*.o"), key=lambda path: -path.stat().st_mtime_ns):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()
