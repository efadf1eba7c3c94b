"""Whether a result agrees with the one that is expected."""

from __future__ import annotations

import math

import attrs
import numpy as np

TOLERANCE, NARROW_TOLERANCE = 1e-4, 1e-2  # For float32 and wider, and for narrower floats.


@attrs.frozen
class Comparison:
    name: str
    agrees: bool
    finding: str

    def __str__(self) -> str:
        return f'"{self.name}" {"agrees" if self.agrees else "differs"}: {self.finding}'


def compare(
    name: str, got: np.ndarray, expected: np.ndarray, tolerance: float | None = None
) -> Comparison:
    """Floats by relative L2 error, with NaN and infinity in the same places; others exactly."""
    if got.shape != expected.shape:
        return Comparison(name, False, f"shape {list(got.shape)}, not {list(expected.shape)}")
    if "float" not in expected.dtype.name:
        wrong = np.count_nonzero(got != expected)
        return Comparison(name, not wrong, f"{wrong} of {got.size} elements are different")
    if tolerance is None:
        tolerance = NARROW_TOLERANCE if min(got.itemsize, expected.itemsize) < 4 else TOLERANCE
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return Comparison(name, False, "NaN or infinity in other places")
    scale = np.abs(expected[finite]).max(initial=0) or 1  # Squares must stay in float64's range.
    got, expected = got[finite] / scale, expected[finite] / scale
    distance, size = float(np.linalg.norm(got - expected)), float(np.linalg.norm(expected))
    error = distance / size if size else math.inf if distance else 0.0
    return Comparison(
        name, error <= tolerance, f"relative error {error:.1e} (at most {tolerance:g})"
    )
