"""Draws how many times faster than its fastest peer each benchmark runs.

Our times and FBGEMM's come from the bench.json that `cargo xtask bench` writes, and the other
peers' from peers.json.
"""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
LEFT, WIDTH, RIGHT, ROW, TOP = 170, 420, 210, 20, 52
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
FASTER, SLOWER = "#2a6fb0", "#c0563b"
LEGEND = "A bar is FBGEMM at its best setting, and a dot at its default one."
POOLED = ("multi-hot", "one-hot", "ragged")


class Speedup(NamedTuple):
    """A peer's time over ours. FBGEMM has a second one, for its default setting."""

    benchmark: str
    ratio: float
    peer: str
    by_default: float | None = None


def beside_fbgemm(
    ours: dict[str, float], fbgemm: dict[str, dict[str, Any]]
) -> list[Speedup]:
    """One for each benchmark that FBGEMM ran, the pooled ones first."""

    def order(name: str) -> tuple[int, list[str]]:
        kind = [*map(name.startswith, POOLED), True].index(True)
        return kind, [
            part.zfill(9) if part.isdigit() else part for part in name.split("/")
        ]

    rows = []
    for name in sorted(fbgemm, key=order):
        best, default = (fbgemm[name].get(key) for key in ("best", "default"))
        if best:
            by_default = default and default / ours[name]
            rows.append(Speedup(name, best / ours[name], "FBGEMM", by_default))
    return rows


def beside_others(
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


def times(ratio: float) -> str:
    """A ratio as a label, with a second decimal where the race is close."""
    return f"{ratio:.{1 if ratio >= 1.1 else 2}f}x"


def draw(rows: list[Speedup], device: str) -> str:
    """An SVG with a bar from 1 to each ratio, on a logarithmic scale."""
    low = min(1.0, *(row.ratio for row in rows))
    high = max(2.0, *(row.by_default or row.ratio for row in rows))

    def x_of(ratio: float) -> float:
        return round(LEFT + WIDTH * math.log(ratio / low, high / low), 1)

    bottom = TOP + ROW * len(rows)
    size = f'width="{LEFT + WIDTH + RIGHT}" height="{bottom + 26}"'
    title = f"Times faster than the fastest peer, on one {escape(device)}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        f'<text x="{LEFT}" y="18" font-weight="bold">{title}</text>',
        f'<text x="{LEFT}" y="36">{LEGEND}</text>',
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        parts += [
            f'<path d="M{x_of(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>',
            f'<text x="{x_of(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>',
        ]
    for index, (name, ratio, peer, by_default) in enumerate(rows):
        y, colour = TOP + ROW * index, FASTER if ratio >= 1 else SLOWER
        label, end = f"{times(ratio)} {escape(peer)}", max(ratio, by_default or 1, 1)
        if by_default:
            label += f" ({times(by_default)} by default)"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{x_of(1)} {y + 7}H{x_of(ratio)}" stroke="{colour}" stroke-width="14"/>',
            f'<text x="{x_of(end) + 8:.1f}" y="{y + 11}">{label}</text>',
        ]
        if by_default:
            parts.append(f'<circle cx="{x_of(by_default)}" cy="{y + 7}" r="3"/>')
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
    rows = beside_fbgemm(ours["microseconds"], ours.get("fbgemm", {}))
    if not rows:
        sys.exit(f"{arguments.bench} has no times of FBGEMM: install fbgemm_gpu")
    rows += beside_others(ours["microseconds"], peers)
    arguments.out.write_text(draw(rows, ours["device"]))


if __name__ == "__main__":
    main()
