"""Draw the ratios to the fastest peers: `python -m benchmarks.chart RESULTS.json... OUT.png` (or .svg)."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.workloads import WORKLOADS

FASTER, SLOWER, INK = "#2a6fb0", "#c9772b", "#444444"
TITLES = {
    True: "Whole scripts, with imports and compilation",
    False: "Repeated calls, once compiled",
}
ROOM_FOR_LABELS = 6  # the factor by which the axis goes beyond the longest bar on each side


class Bar(NamedTuple):
    ratio: float
    label: str
    is_script: bool


def bars_of(workloads: list[dict[str, Any]]) -> list[Bar]:
    """One for each workload that has a `label`, and in which glmjax and a peer both ran."""
    bars = []
    for result in workloads:
        workload = WORKLOADS[result["name"]]
        ratios = [row["ratio"] for row in result.get("rows", []) if row["engine"] == "glmjax" and row["ratio"]]
        if ratios and workload.label:
            peer = result["fastest_peer"].split()[0].rstrip(",")
            bars.append(Bar(ratios[0], f"{workload.label}, vs {peer}", workload.new_process))
    return sorted(bars)


def draw(workloads: list[dict[str, Any]]) -> Figure:
    """A panel of whole scripts above one of warm calls, on one logarithmic scale."""
    bars = bars_of(workloads)
    if not bars:
        raise ValueError("These results have no ratio to a peer. Install the peers and run without --only.")
    panels = {title: chosen for kind, title in TITLES.items() if (chosen := [b for b in bars if b.is_script == kind])}
    figure = Figure(figsize=(9, 0.6 * len(panels) + 0.3 * (len(bars) + 1)), layout="constrained")
    heights = [len(chosen) for chosen in panels.values()]
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, chosen) in zip(column, panels.items(), strict=True):
        _draw_panel(axes, title, chosen)
    column[-1].set_xlim(min(bars[0].ratio, 1) / ROOM_FOR_LABELS, max(bars[-1].ratio, 1) * ROOM_FOR_LABELS)
    column[-1].set_xticks([1], ["glmjax is as fast as the peer (logarithmic scale)"])
    return figure


def _draw_panel(axes: Axes, title: str, bars: list[Bar]) -> None:
    axes.set_xscale("log")
    colours = [FASTER if bar.ratio >= 1 else SLOWER for bar in bars]
    drawn = axes.barh([bar.label for bar in bars], [bar.ratio - 1 for bar in bars], 0.65, left=1, color=colours)
    words = [f"{bar.ratio:.1f}x faster" if bar.ratio >= 1 else f"{1 / bar.ratio:.1f}x slower" for bar in bars]
    axes.bar_label(drawn, words, padding=4, color=INK)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.minorticks_off()
    axes.margins(y=0.2 / len(bars))
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left", fontweight="bold")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    measured = [each for path in args.results for each in json.loads(path.read_text())["workloads"]]
    draw(measured).savefig(args.out, dpi=160)
