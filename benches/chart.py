"""Draws docs/speedup.svg from the first table with peers in docs/performance.md."""

import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
LEFT, WIDTH, ROW, TOP, LARGEST = 120, 420, 20, 34, 10.0


def speedups() -> list[tuple[str, float, str]]:
    """The workload, the peer's time over ours, and the peer, for each row of the table."""
    section = (DOCS / "performance.md").read_text().split("## Against the peers")[1]
    lines = section.split("\n## ")[0].splitlines()
    table = [line.strip("|").split("|") for line in lines if line.startswith("| `")]
    rows = [[cell.strip(" `*").replace(",", "") for cell in row] for row in table]
    return [(row[0], float(row[4]) / float(row[1]), row[5].split()[0]) for row in rows]


def x_of(ratio: float) -> float:
    """Ratios are drawn on a logarithmic scale that starts at 1."""
    return LEFT + WIDTH * math.log(ratio) / math.log(LARGEST)


def main() -> None:
    rows = speedups()
    bottom = TOP + ROW * len(rows)
    size = f'width="{LEFT + WIDTH + 130}" height="{bottom + 26}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        f'<text x="{LEFT}" y="18" font-weight="bold">Times faster than the peer, on an H100</text>',
    ]
    for tick in (1, 2, 5, 10):
        x = f"{x_of(tick):.1f}"
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>'
        )
    for index, (name, ratio, peer) in enumerate(rows):
        y, end = TOP + ROW * index, x_of(ratio)
        parts.append(
            f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{name}</text>'
        )
        parts.append(
            f'<path d="M{LEFT} {y + 7}H{end:.1f}" stroke="#2a6fb0" stroke-width="14"/>'
        )
        parts.append(f'<text x="{end + 6:.1f}" y="{y + 11}">{ratio:.1f}x {peer}</text>')
    (DOCS / "speedup.svg").write_text("\n".join([*parts, "</svg>", ""]))


if __name__ == "__main__":
    main()
