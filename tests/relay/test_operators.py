"""Every operator against NumPy: with fixed sizes, with unknown ones, and with run-time values.

To cover an operator, add a `row(name, reference, *arguments)` to one of the `rows_*.py` files.
"""

import importlib
from pathlib import Path

import pytest

from tvm.relay.op import registry

FAMILIES = sorted(path.stem for path in Path(__file__).parent.glob("rows_*.py"))
ROWS = [row for family in FAMILIES for row in importlib.import_module(family).ROWS]


def _cases():
    counts = {}
    for row in ROWS:
        counts[row.name] = number = counts.get(row.name, 0) + 1
        yield from (pytest.param(row, mode, id=f"{row.name}-{number}-{mode}") for mode in row.modes)


@pytest.mark.parametrize(("row", "mode"), list(_cases()))
def test_operator(row, mode):
    row.check(mode)


def test_every_operator_has_a_row():
    covered = {row.name for row in ROWS} | {f"dyn.{row.name}" for row in ROWS if row.has_values}
    # The quantised operators have a table of their own, and the checks are part of control flow.
    wanted = {name for name in registry.operator_names() if not name.startswith(("qnn.", "test."))}
    assert sorted(wanted - covered - {"require", "require_between"}) == []
