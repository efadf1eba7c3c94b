"""The C programs of these tests. docker/install-system.sh installs the tools that they need."""

from pathlib import Path

import pytest
from deployed_models import printed

EXAMPLE = Path(__file__).parents[2] / "examples" / "c"


def _example(folder, *options):
    printed(["cmake", "-S", EXAMPLE, "-B", folder, "-DCMAKE_C_FLAGS=-Wall -Werror", *options])
    printed(["cmake", "--build", folder])
    return folder / "run_model"


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The command of examples/c."""
    return [_example(tmp_path_factory.mktemp("example"))]


@pytest.fixture(scope="session")
def on_arm():
    return ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]


@pytest.fixture(scope="session")
def arm_example(tmp_path_factory, on_arm):
    options = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc"
    return [*on_arm, _example(tmp_path_factory.mktemp("example"), *options)]
