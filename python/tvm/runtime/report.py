"""A profile in, one HTML page out: a roofline plot, the fused graph, and the table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

from tvm.runtime.limits import Limits
from tvm.runtime.profiling import HEADINGS, Profile, Row, printable

PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 560, 380, 48
BOX_LEFT, BOX_WIDTH, BOX_HEIGHT, PITCH, LABEL_LENGTH = 70, 470, 36, 50, 62


def _text(text: str) -> str:
    return escape(printable(text))


def _kernel(position: int, row: Row) -> str:
    """The attributes by which the page's script selects a kernel in all three views."""
    return f'data-kernel="{position}" class="{row.of_limit[1] if row.of_limit else "unknown"}"'


def _decades(values: Sequence[float]) -> range:
    low, high = math.log10(min(values)), math.log10(max(values))
    return range(math.floor(low - 0.05), math.ceil(high + 0.05) + 1)


def _roofline(rows: Sequence[Row], limits: Limits | None, total: float) -> Iterator[str]:
    points = {
        position: (row.step.flops / row.step.bytes, rate)
        for position, row in enumerate(rows)
        if row.step.bytes and (rate := row.rate(row.step.flops))
    }
    if not points:
        yield "<p>No kernel has a known count of operations.</p>"
        return
    ridge = [(limits.flops / limits.bytes, limits.flops / 1e9)] if limits else []
    across, up = (_decades(values) for values in zip(*points.values(), *ridge, strict=True))
    right, bottom = PLOT_WIDTH - 16, PLOT_HEIGHT - MARGIN

    def x(value: float) -> float:
        return MARGIN + (math.log10(value) - across[0]) / (len(across) - 1) * (right - MARGIN)

    def y(value: float) -> float:
        return bottom - (math.log10(value) - up[0]) / (len(up) - 1) * (bottom - 12)

    yield f'<svg id="roofline" viewBox="0 0 {PLOT_WIDTH} {PLOT_HEIGHT}">'
    for value in (10.0**n for n in across):
        yield f'<path class="grid" d="M{x(value):.1f} 12V{bottom}"/>'
        yield f'<text class="middle" x="{x(value):.1f}" y="{bottom + 16}">{value:g}</text>'
    for value in (10.0**n for n in up):
        yield f'<path class="grid" d="M{MARGIN} {y(value):.1f}H{right}"/>'
        yield f'<text class="end" x="{MARGIN - 4}" y="{y(value) + 4:.1f}">{value:g}</text>'
    yield f'<text class="middle" x="{PLOT_WIDTH / 2}" y="{bottom + 38}">FLOP per byte</text>'
    yield f'<text class="middle" transform="translate(11 {bottom / 2}) rotate(-90)">GFLOP/s</text>'
    for corner, peak in ridge:
        start = max(10.0 ** across[0], 10.0 ** up[0] * corner / peak)
        slope = f"M{x(start):.1f} {y(start * peak / corner):.1f}L{x(corner):.1f} {y(peak):.1f}"
        yield f'<path class="roof" d="{slope}H{right}"/>'
        yield f'<text class="end" x="{right}" y="{y(peak) + 14:.1f}">{peak:.0f} GFLOP/s</text>'
    for position in sorted(points, key=lambda n: -rows[n].seconds):
        row, (intensity, rate) = rows[position], points[position]
        place = f'cx="{x(intensity):.1f}" cy="{y(rate):.1f}"'
        radius = f'r="{2.5 + 20 * math.sqrt(row.seconds / total):.1f}"'
        title = f"<title>{_text(row.name)}: {rate:.1f} GFLOP/s</title>"
        yield f"<circle {_kernel(position, row)} {place} {radius}>{title}</circle>"
    yield "</svg>"


def _labels(first: str, second: str) -> str:
    lines = (
        text if len(text) <= LABEL_LENGTH else text[: LABEL_LENGTH - 1] + "…"
        for text in (first, second)
    )
    return "".join(f'<text x="8" y="{15 + 14 * n}">{_text(x)}</text>' for n, x in enumerate(lines))


def _graph(rows: Sequence[Row]) -> Iterator[str]:
    """Top to bottom in the order of the program. An edge that skips kernels swings out left."""
    made = {row.step.value for row in rows}
    order: list[str | int] = []  # An input comes just before the first kernel that reads it.
    for position, row in enumerate(rows):
        order += [*(x for x in row.step.reads if x not in made and x not in order), position]
    tops = {rows[x].step.value if isinstance(x, int) else x: n * PITCH for n, x in enumerate(order)}
    longest, box = max((row.seconds for row in rows), default=0) or 1, f'height="{BOX_HEIGHT}"'
    yield f'<svg id="graph" viewBox="0 -2 {PLOT_WIDTH} {len(order) * PITCH}">'
    yield '<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6"'
    yield ' orient="auto"><path d="M0 0L6 3L0 6z"/></marker>'
    for n, item in enumerate(order):
        top = n * PITCH
        place = f'transform="translate({BOX_LEFT} {top})"'
        frame = f'<rect class="box" width="{BOX_WIDTH}" {box}/>'
        if isinstance(item, str):
            yield f'<g class="input" {place}>{frame}{_labels(item, "")}</g>'
            continue
        row = rows[item]
        for start in (tops[name] for name in row.step.reads):
            if top - start == PITCH:
                path = f"M{BOX_LEFT + BOX_WIDTH / 2} {start + BOX_HEIGHT}V{top}"
            else:
                bend = BOX_LEFT - min(16 + 9 * abs(top - start) // PITCH, BOX_LEFT + 16)
                a, b = start + BOX_HEIGHT * 2 // 3, top + BOX_HEIGHT // 3
                path = f"M{BOX_LEFT} {a}C{bend} {a} {bend} {b} {BOX_LEFT} {b}"
            yield f'<path class="edge" d="{path}"/>'
        bar = f'<rect class="bar" width="{BOX_WIDTH * row.seconds / longest:.1f}" {box}/>'
        labels = _labels(row.name, f"{row.seconds * 1e6:.1f} us  {row.step.operators}")
        title = f"<title>{_text(row.name)}</title>"
        yield f"<g {_kernel(item, row)} {place}>{title}{frame}{bar}{labels}</g>"
    yield "</svg>"


def _table(rows: Sequence[Row], total: float) -> Iterator[str]:
    yield "<table><thead><tr>"
    yield from (f"<th>{heading}</th>" for heading in ("#", *HEADINGS, "nodes"))
    yield "</tr></thead><tbody>"
    for position, row in enumerate(rows):
        cells = "".join(f"<td>{each}</td>" for each in (position, *row.figures(total)))
        name = f'<td title="{_text(row.step.kernel)}">{_text(row.name)}</td>'
        yield f"<tr {_kernel(position, row)}>{cells}{name}</tr>"
    yield "</tbody></table>"


def page(profile: Profile, title: str) -> str:
    rows, template = profile.rows(), files("tvm.runtime").joinpath("report.html").read_text("utf-8")
    return Template(template).substitute(
        title=_text(title),
        summary=f"{len(rows)} kernels, {profile.summary()}",
        roofline="\n".join(_roofline(rows, profile.limits, profile.seconds)),
        graph="\n".join(_graph(rows)),
        table="\n".join(_table(rows, profile.seconds)),
    )
