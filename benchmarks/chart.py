"""Draw a run's ratios to the fastest peers: `python -m benchmarks.chart RESULTS.json OUT.svg` (or .png)."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

FASTER, SLOWER, INK = "#2a6fb0", "#c9772b", "#444444"


def draw(results: dict[str, Any]) -> Figure:
    """One bar for each workload in which glmjax and a peer both ran."""
    bars = {
        f"{workload['name']} vs {workload['fastest_peer'].split()[0].rstrip(',')}": row["ratio"]
        for workload in results["workloads"]
        for row in workload.get("rows", [])
        if row["engine"] == "glmjax" and row["ratio"]
    }
    if not bars:
        raise ValueError("These results have no ratio to a peer. Install the peers and run without --only.")
    labels = sorted(bars, key=bars.__getitem__)
    ratios = [bars[label] for label in labels]
    figure = Figure(figsize=(7.5, 1 + 0.36 * len(bars)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(labels, ratios, height=0.65, color=[FASTER if r >= 1 else SLOWER for r in ratios])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(drawn, [f"{r:.{1 if r >= 1 else 2}f}x" for r in ratios], padding=4, color=INK, bbox=backing)
    axes.axvline(1, color=INK, linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xticks([1], ["as fast as the peer"])
    axes.set_xlim(0, 1.12 * max(1, *ratios))
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.set_title("Speed of glmjax over the fastest peer", loc="left", fontweight="bold")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    draw(json.loads(args.results.read_text())).savefig(args.out, dpi=160)
