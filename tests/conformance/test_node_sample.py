"""A seeded sample of onnx's node tests. `make conformance` runs them all."""

import os
import random

import node_tests
import pytest
from node_cases import CRASH, PASS, REFUSED, Case, cases, verdict

SAMPLE = random.Random(0).sample(cases(), 80)


@pytest.mark.parametrize("case", SAMPLE, ids=lambda case: case.name)
def test_case(case: Case) -> None:
    """A refusal has to be one that the manual lists."""
    outcome, message = verdict(case)
    if outcome == REFUSED:
        assert node_tests.reason(message) in node_tests.TABLE.read_text()
    else:
        assert outcome == PASS, message


def test_the_runner_outlives_a_worker(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(node_tests, "verdict", lambda c: os._exit(3) if c.data else (PASS, ""))
    selected = [Case("fatal", "", b"1"), Case("harmless", "", b"")]
    assert [outcome for _, outcome, _ in node_tests.run(selected, 1)] == [CRASH, PASS]
