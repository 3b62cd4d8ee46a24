"""Draws how many times faster than its fastest peer each benchmark runs.

Our times come from the bench.json that `cargo xtask bench` writes, and the peers' from peers.json.
"""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
LEFT, WIDTH, RIGHT, ROW, TOP = 150, 420, 150, 20, 34
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
FASTER, SLOWER = "#2a6fb0", "#c0563b"


class Speedup(NamedTuple):
    """A peer's time over ours."""

    benchmark: str
    ratio: float
    peer: str


def speedups(
    ours: dict[str, float], peers: dict[str, dict[str, float]]
) -> list[Speedup]:
    """One for each measured benchmark that has a peer, in the order of the peers' file."""
    fastest: dict[str, Speedup] = {}
    for peer, times in peers.items():
        for name in filter(ours.__contains__, times):
            speedup = Speedup(name, times[name] / ours[name], peer)
            if name not in fastest or speedup.ratio < fastest[name].ratio:
                fastest[name] = speedup
    return list(fastest.values())


def draw(rows: list[Speedup], device: str) -> str:
    """An SVG with a bar from 1 to each ratio, on a logarithmic scale."""
    low = min(1.0, *(row.ratio for row in rows))
    high = max(2.0, *(row.ratio for row in rows))

    def x_of(ratio: float) -> float:
        return round(LEFT + WIDTH * math.log(ratio / low, high / low), 1)

    bottom = TOP + ROW * len(rows)
    size = f'width="{LEFT + WIDTH + RIGHT}" height="{bottom + 26}"'
    title = f"Times faster than the fastest peer, on one {escape(device)}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        f'<text x="{LEFT}" y="18" font-weight="bold">{title}</text>',
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        parts += [
            f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>',
            f'<text x="{x_of(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>',
        ]
    for index, (name, ratio, peer) in enumerate(rows):
        y, colour = TOP + ROW * index, FASTER if ratio >= 1 else SLOWER
        label = f"{ratio:.{1 if ratio >= 1.1 else 2}f}x {escape(peer)}"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{x_of(1)} {y + 7}H{x_of(ratio)}" stroke="{colour}" stroke-width="14"/>',
            f'<text x="{x_of(max(ratio, 1)) + 6:.1f}" y="{y + 11}">{label}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    """Reads both files, and writes the chart."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", type=Path, default=HERE.parent / "bench.json")
    parser.add_argument("--out", type=Path, default=HERE.parent / "docs/speedup.svg")
    arguments = parser.parse_args()
    if not arguments.bench.is_file():
        sys.exit(f"{arguments.bench} is missing: run `cargo xtask bench`")
    ours = json.loads(arguments.bench.read_text())
    theirs = json.loads((HERE / "peers.json").read_text())
    if ours["device"] != theirs["device"]:
        sys.exit(f"we ran on {ours['device']}, but the peers on {theirs['device']}")
    peers = {name: peer["microseconds"] for name, peer in theirs["peers"].items()}
    rows = speedups(ours["microseconds"], peers)
    if not rows:
        sys.exit(f"no benchmark in {arguments.bench} has a peer")
    arguments.out.write_text(draw(rows, ours["device"]))


if __name__ == "__main__":
    main()
