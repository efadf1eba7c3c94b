"""Winograd's minimal filtering in one dimension: y = A (G g * B d), from interpolation points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations, count

import attrs
import numpy as np

from tvm.ir.intrinsics import fma
from tvm.ir.scalar import PrimExpr, is_float

# With the point at infinity these allow six inputs. More would cost a digit of accuracy.
POINTS = (0, 1, -1, 2, -2)
# Where all five are needed and fractions are allowed, these have a third of the error.
FRACTIONS = (0, 0.625, -0.625, 1.5, -1.5)
MAX_INPUTS = len(POINTS) + 1


@attrs.frozen(eq=False)
class Transforms:
    outputs: int
    inputs: int
    result: np.ndarray  # A
    weight: np.ndarray  # G
    data: np.ndarray  # B

    @property
    def denominator(self) -> int:
        """The least factor that makes G whole. With `is_whole`, A and B are whole already."""
        return next(n for n in count(1) if np.allclose(self.weight * n, np.rint(self.weight * n)))


def _unstrided(outputs: int, taps: int, is_whole: bool) -> Transforms:
    inputs = outputs + taps - 1
    if taps == 1:
        return Transforms(outputs, inputs, np.eye(inputs), np.ones((inputs, 1)), np.eye(inputs))
    points = np.array(POINTS[: inputs - 1] if is_whole or inputs < MAX_INPUTS else FRACTIONS, float)

    def powers(number: int) -> np.ndarray:
        return np.vstack([np.vander(points, number, increasing=True), np.eye(number)[-1]])

    data, scales = np.zeros((inputs, inputs)), np.ones(inputs)
    for row in range(inputs):
        roots = np.delete(points, row) if row < len(points) else points
        data[row, : len(roots) + 1] = np.polynomial.polynomial.polyfromroots(roots)
        if row < len(points):
            scales[row] = np.prod(points[row] - roots)
    return Transforms(outputs, inputs, powers(outputs).T, powers(taps) / scales[:, None], data)


def most_outputs(taps: int, stride: int) -> int:
    return MAX_INPUTS + 1 - -(-taps // stride)


@cache
def transforms(outputs: int, taps: int, stride: int, is_whole: bool = False) -> Transforms:
    """A strided filter is the sum of an unstrided one over each phase of its input and its taps."""
    inputs = (outputs - 1) * stride + taps
    result, weight, data = (
        np.zeros((outputs, inputs)),
        np.zeros((inputs, taps)),
        np.zeros((inputs, inputs)),
    )
    for phase in range(stride):
        mine, own = (
            slice(phase, None, stride),
            _unstrided(outputs, len(range(phase, taps, stride)), is_whole),
        )
        result[:, mine], weight[mine, mine], data[mine, mine] = own.result, own.weight, own.data
    return Transforms(outputs, inputs, result, weight, data)


def _combination(coefficients: np.ndarray, values: Sequence[PrimExpr]) -> PrimExpr:
    number = float if is_float(values[0].dtype) else int
    terms = [(number(c), value) for c, value in zip(coefficients, values, strict=True) if c]
    (scale, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total *= scale
    for c, value in rest:
        total = total + value if c == 1 else total - value if c == -1 else fma(value, c, total)
    return total


def apply_matrix(matrix: np.ndarray, values: Sequence[PrimExpr]) -> list[PrimExpr]:
    """`matrix @ values`. Rows or columns that differ only in signs share their work."""

    def mirrored(a: np.ndarray, b: np.ndarray) -> bool:
        return bool((abs(a) == abs(b)).all() and (a + b).any() and (a - b).any())

    matrix, values = matrix.copy(), list(values)
    for i, j in combinations(range(len(values)), 2):
        if mirrored(a := matrix[:, i].copy(), b := matrix[:, j].copy()):
            matrix[:, i], matrix[:, j] = (a + b) / 2, (a - b) / 2
            values[i], values[j] = values[i] + values[j], values[i] - values[j]
    results = [_combination(row, values) for row in matrix]
    for i, j in combinations(range(len(matrix)), 2):
        if mirrored(a := matrix[i], b := matrix[j]):
            even, odd = _combination((a + b) / 2, values), _combination((a - b) / 2, values)
            results[i], results[j] = even + odd, even - odd
    return results
