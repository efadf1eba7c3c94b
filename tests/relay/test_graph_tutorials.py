"""The tutorials on passes and patterns stay true. Each checks its own results."""

from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parents[2] / "tutorials"


@pytest.mark.parametrize(
    ("name", "text"), [("custom_pass", "CapActivations: "), ("pattern_rewrite", "results agree")]
)
def test_tutorial(name, text, run_python):
    assert text in run_python((TUTORIALS / f"{name}.py").read_text())
