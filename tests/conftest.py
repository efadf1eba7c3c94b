"""Set-up that every test shares."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator

import pytest


@pytest.fixture(scope="session", autouse=True)
def _kernel_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Tests compile their own kernels, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def run_python() -> Callable[..., str]:
    """Runs a script in a new process, which must exit cleanly, and returns what it printed."""

    def run(script: str, *args: object, **environment: str) -> str:
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    return run
