"""Draws the results of scripts/compare --tsv. Usage: chart.py RESULTS.tsv CHART.svg"""

import csv
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

BARS = {
    "nibfold": ("nibfold", "#1f6feb"),
    "ggml": ("ggml", "#e3a008"),
    "onnxruntime": ("ONNX Runtime", "#8b949e"),
}


def draw(results: Path, chart: Path) -> None:
    with results.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    cases = sorted({row["case"] for row in rows}, key=lambda name: (name[0] != "d", name))
    threads = sorted({int(row["threads"]) for row in rows})
    matplotlib.rcParams.update({"svg.hashsalt": "", "svg.fonttype": "none", "font.size": 9})
    figure, panels = plt.subplots(
        1, len(threads), figsize=(9, 4.8), sharex=True, sharey=True, squeeze=False
    )
    for panel, count in zip(panels[0], threads, strict=True):
        for place, (contender, (label, colour)) in enumerate(BARS.items()):
            own = [r for r in rows if r["contender"] == contender and int(r["threads"]) == count]
            heights = [cases.index(row["case"]) + 0.27 * (place - 1) for row in own]
            bars = panel.barh(
                heights, [float(r["ratio"]) for r in own], 0.27, color=colour, label=label
            )
            texts = [
                f"{float(r['ratio']):.2f}x" if place else f"{float(r['ms']):.0f} ms" for r in own
            ]
            panel.bar_label(bars, texts, padding=2, fontsize=8)
        panel.set_title(f"{count} thread{'s' * (count > 1)}")
        panel.set_xlabel("time over nibfold's (shorter is faster)")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.12)
    panels[0][0].set_yticks(range(len(cases)), cases)
    panels[0][0].invert_yaxis()
    panels[0][-1].legend(frameon=False, loc="upper right")
    figure.tight_layout()
    figure.savefig(chart, facecolor="white", metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(Path(sys.argv[1]), Path(sys.argv[2]))
