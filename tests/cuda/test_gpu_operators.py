"""Every second row of the operator table on a GPU. `pytest --cuda` runs whole tables there."""

import pytest
from test_operators import ROWS

SAMPLE = [(row, row.modes[n % len(row.modes)]) for n, row in enumerate(ROWS[::2])]


@pytest.mark.parametrize(("row", "mode"), SAMPLE, ids=[f"{r.name}-{mode}" for r, mode in SAMPLE])
@pytest.mark.usefixtures("gpu")
def test_operator(row, mode):
    row.check(mode)
