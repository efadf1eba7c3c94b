"""Set-up that every test shares."""

import os
import signal
import subprocess
import sys
import textwrap
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import emulator
import pytest

import tvm


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cuda", action="store_true", help="build for a GPU where no target is named")


def pytest_configure() -> None:
    """A shell starts a background job with Ctrl-C ignored, and some tests wait for one."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def has_gpu() -> bool:
    return tvm.cuda().exist


@pytest.fixture
def gpu(has_gpu: bool, request: pytest.FixtureRequest) -> Iterator[tvm.runtime.Device]:
    """Makes "cuda" the active target: this machine's GPU, or an emulated one if it has none."""
    seed = zlib.crc32(request.node.nodeid.encode())
    order = emulator.ORDERS[seed % len(emulator.ORDERS)]
    machine = nullcontext() if has_gpu else emulator.installed(order=order, seed=seed)
    with machine, tvm.target.Target("cuda"):
        yield tvm.cuda()


@pytest.fixture(autouse=True)
def _target(request: pytest.FixtureRequest) -> None:
    if request.config.getoption("--cuda"):
        request.getfixturevalue("gpu")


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
