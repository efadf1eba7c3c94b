"""Draw the first table of docs/performance.md for the README: python benchmarks/chart.py"""

from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, UNIT, ROW, TOP = 250, 160, 24, 34  # Pixels. `UNIT` is the peer's speed.


def speeds() -> dict[str, float]:
    lines = (DOCS / "performance.md").read_text().splitlines()
    table = takewhile(bool, dropwhile(lambda line: not line.startswith("|"), lines))
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return {row[0]: float(row[header.index("Speed")].removesuffix("x")) for row in rows}


def chart(ratios: dict[str, float]) -> str:
    width, bottom = LEFT + round(UNIT * max(ratios.values())) + 60, TOP + ROW * len(ratios)
    parts = [f'<rect width="{width}" height="{bottom + 10}" fill="white"/>']
    for position, (name, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * position, round(UNIT * ratio)
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 6}" fill="#2a6fbb"/>',
            f'<text x="{LEFT + length + 6}" y="{y + 14}">{ratio:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} {TOP - 8}V{bottom}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{LEFT + UNIT}" y="{TOP - 14}" text-anchor="middle">'
        "the faster of ONNX Runtime and OpenVINO</text>",
    ]
    size = f'width="{width}" height="{bottom + 10}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(speeds()))
