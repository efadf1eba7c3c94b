"""The tour in examples/ stays true."""

from pathlib import Path

TOUR = Path(__file__).parents[2] / "examples" / "tour.py"


def test_tour_shows_every_stage(run_python):
    printed = run_python(TOUR.read_text())
    for text in ("nn.softmax", "invoke tvmgen_dense", "target triple", "GFLOP/s"):
        assert text in printed
