"""Draws docs/speed.svg from the first table of docs/performance.md: one bar for each row's speed-up."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
LEFT, DECADE, ROW, TOP, WIDTH = 300, 130, 18, 56, 780
FASTER, LEVEL, SLOWER = "#2a78d6", "#8c8c8c", "#d6452a"


def speed_ups(page: str) -> list[tuple[str, float]]:
    """Each row's name and ratio, the largest first."""
    table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)
    rows = re.findall(r"^\| (\w+) .*\| +([\d.]+)x \|", table[0] if table else "", re.MULTILINE)
    return sorted(((name, float(ratio)) for name, ratio in rows), key=lambda row: -row[1])


def position(ratio: float) -> float:
    return LEFT + DECADE * math.log10(ratio)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def chart(rows: list[tuple[str, float]]) -> str:
    bottom = TOP + ROW * len(rows)
    parts = [text(12, 20, "Speed-up over NVIDIA's runtime (log scale; grey is within 10%)")]
    for mark in (1, 10, 100, 1000):
        parts.append(f'<path d="M{position(mark):.0f} {TOP - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(text(position(mark), TOP - 12, f"{mark}x", "middle"))
    for index, (name, ratio) in enumerate(rows):
        y, end = TOP + ROW * index, position(ratio)
        colour = FASTER if ratio > 1.1 else LEVEL if ratio >= 0.9 else SLOWER
        size = f'width="{max(abs(end - LEFT), 2):.0f}" height="{ROW - 5}"'
        parts.append(f'<rect x="{min(end, LEFT):.0f}" y="{y}" {size} fill="{colour}"/>')
        parts.append(text(LEFT - 40, y + 11, name, "end"))
        parts.append(text(max(end, LEFT) + 6, y + 11, f"{ratio:.{0 if ratio >= 10 else 2}f}x"))
    frame = f'width="{WIDTH}" height="{bottom + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {frame} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(speed_ups((DOCS / "performance.md").read_text())))
