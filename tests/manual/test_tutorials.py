"""Every tutorial runs as a user would run it, checks its own results, and is in the manual."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The packages whose versions a tutorial prints first, and a text that it must print.
TUTORIALS = {
    "custom_pass": ((), "every output is 12"),
    "dynamic_operator": ((), "1000 elements in"),
    "dynamic_shapes": (("onnx",), 'refused: node "biased"'),
    "from_onnx": (("onnx",), "the saved model agrees"),
    "from_pytorch": (("torch",), "torch.compile agrees"),
    "matmul_schedule": ((), "parallel:"),
    "new_operator": (("onnx", "torch"), "expected: an even last size"),
    "pattern_rewrite": ((), "results agree"),
    "ray_batch_inference": (("onnx", "ray"), "1000 rows agree"),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tutorials/*.py")))
def test_tutorial(name, tmp_path):
    packages, text = TUTORIALS[name]
    command = [sys.executable, ROOT / "tutorials" / f"{name}.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "ray" in packages or not done.stderr  # Ray logs its progress there.
    assert text in done.stdout
    for package in packages:
        assert f"{package} {version(package)}" in done.stdout.splitlines()[0]


@pytest.mark.parametrize("name", TUTORIALS)
def test_the_manual_includes_the_file(name):
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert f"{{literalinclude}} ../tutorials/{name}.py" in manual
