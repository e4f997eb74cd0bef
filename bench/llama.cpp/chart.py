"""Draws scripts/compare-llama --depth --tsv. Usage: chart.py RESULTS.tsv CHART.svg"""

import csv
import itertools
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

COLOURS = {"nibfold": "#1f6feb", "stock": "#e3a008"}
STYLES = {"f16": "o-", "q8_0": "s--"}


def draw(results: Path, chart: Path) -> None:
    with results.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    matplotlib.rcParams.update({"svg.hashsalt": "", "svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for panel, work in zip(panels, ("decode", "prefill"), strict=True):
        for contender, cache in itertools.product(COLOURS, STYLES):
            line = [row for row in rows if (row["contender"], row["cache"]) == (contender, cache)]
            panel.plot(
                [int(row["depth"]) for row in line],
                [float(row[work]) for row in line],
                STYLES[cache],
                color=COLOURS[contender],
                markersize=4,
                label=f"{contender}, {cache} cache",
            )
        panel.set(xlabel="tokens so far", ylabel=f"{work}, tokens a second", ylim=0)
        panel.set_xticks(sorted({int(row["depth"]) for row in rows}))
        panel.spines[["top", "right"]].set_visible(False)
    panels[1].legend(frameon=False)
    figure.savefig(chart, facecolor="white", metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
