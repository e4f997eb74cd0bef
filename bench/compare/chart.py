"""Draws the results of scripts/compare --tsv. Usage: chart.py RESULTS.tsv CHART.svg"""

import csv
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
from cases import SECTIONS
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

OURS = "#1f6feb"
PEERS = {"ggml": ("ggml", "#e3a008"), "onnxruntime": ("ONNX Runtime", "#8b949e")}
Ratios = dict[tuple[str, int, str], float]  # by case, threads and contender


def draw_panel(panel: Axes, cases: list[str], threads: int, ratios: Ratios) -> None:
    """A bar for each peer, against a line for nibfold."""
    for row, case in enumerate(cases):
        peers = [peer for peer in PEERS if (case, threads, peer) in ratios]
        for place, peer in enumerate(peers):
            ratio, height = ratios[case, threads, peer], 0.8 / len(peers)
            middle = row - 0.4 + height * (place + 0.5)
            panel.barh(middle, ratio, height, color=PEERS[peer][1])
            panel.text(max(ratio, 1), middle, f" {ratio:.2f}x", va="center", fontsize=8)
    panel.axvline(1, color=OURS)
    panel.set_yticks(range(len(cases)), cases)
    panel.set_ylim(len(cases) - 0.4, -0.6)
    panel.spines[["top", "right"]].set_visible(False)
    panel.margins(x=0.12)
    panel.set_visible(any((case, threads, "nibfold") in ratios for case in cases))


def draw(results: Path, chart: Path) -> None:
    with results.open() as file:
        ratios = {
            (row["case"], int(row["threads"]), row["contender"]): float(row["ratio"])
            for row in csv.DictReader(file, delimiter="\t")
        }
    measured = {case for case, _, _ in ratios}
    threads = sorted({count for _, count, _ in ratios})
    sections = {
        title: names
        for title, cases in SECTIONS.items()
        if (names := [case.name for case in cases if case.name in measured])
    }
    inches = [
        len(cases) * (0.32 if any((c, threads[0], "onnxruntime") in ratios for c in cases) else 0.2)
        for cases in sections.values()
    ]
    matplotlib.rcParams.update({"svg.hashsalt": "", "svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(
        len(sections),
        len(threads),
        figsize=(9, sum(inches) + 0.35 * len(sections) + 0.8),
        height_ratios=inches,
        sharex=True,
        sharey="row",
        squeeze=False,
        layout="constrained",
    )
    for row, (title, cases) in zip(panels, sections.items(), strict=True):
        for panel, count in zip(row, threads, strict=True):
            draw_panel(panel, cases, count, ratios)
            panel.set_title(f"{title}, {count} thread{'s' * (count > 1)}", loc="left", fontsize=10)
    keys = [Patch(color=colour, label=label) for label, colour in PEERS.values()]
    figure.legend(
        handles=[Line2D([], [], color=OURS, label="nibfold"), *keys],
        frameon=False,
        loc="outside upper center",
        ncols=3,
    )
    figure.supxlabel("time over nibfold's (shorter is faster)", fontsize=9)
    figure.savefig(chart, facecolor="white", metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
