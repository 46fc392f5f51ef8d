"""The chart of docs/performance.md. Run as a module on a data file, it redraws the chart."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scripts.benchmarks.sampler.measure import Record
from scripts.benchmarks.sampler.report import PASS_NAMES, mean_speedup

COLOURS = {"forward": "#2b6cb0", "both": "#dd8a2b"}
PEER_MARKS = {"compile": ("torch.compile", "o"), "cv2": ("cv2.remap", "D")}
BAR = 0.38


def draw(data_file: Path) -> Path | None:
    """Draw the speedups of the "rows" suite beside `data_file`, if it has any."""
    data = json.loads(data_file.read_text())
    records = [
        record
        for record in data["records"]
        if record["suite"] == "rows" and record["pass"] in COLOURS and "speedup" in record
    ]
    if not records:
        return None
    machine = data["machine"]
    thread_counts = sorted({record["threads"] for record in records})
    figure = Figure(figsize=(1.5 + 4 * len(thread_counts), 5), layout="constrained")
    panels = figure.subplots(ncols=len(thread_counts), sharex=True, sharey=True, squeeze=False)[0]
    for panel, threads in zip(panels, thread_counts, strict=True):
        _draw_panel(panel, [record for record in records if record["threads"] == threads])
        if machine["device"] == "cpu":
            panel.set_title(f"{threads} thread{'s' * (threads > 1)}", fontsize=10)
    panels[0].invert_yaxis()
    handles, labels = panels[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(
        f"gridwarp on {machine['hardware']} ({machine['backend']}), torch {machine['torch']}"
    )
    path = data_file.with_suffix(".svg")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gridwarp"}):
        figure.savefig(path, metadata={"Date": None})
    return path


def _draw_panel(panel: Axes, records: list[Record]) -> None:
    names = list(dict.fromkeys(record["name"] for record in records))
    for offset, (pass_, colour) in zip((-BAR / 2, BAR / 2), COLOURS.items(), strict=True):
        chosen = [record for record in records if record["pass"] == pass_]
        if not chosen:
            continue
        mean = dict.fromkeys(("median", "low", "high"), mean_speedup(chosen))
        speedups = [*(record["speedup"] for record in chosen), mean]
        median, low, high = (np.array([each[key] for each in speedups]) for key in mean)
        places = np.arange(len(speedups)) + offset
        spread = {"xerr": [median - low, high - median], "error_kw": {"linewidth": 0.8}}
        bars = panel.barh(places, median, BAR, color=colour, label=PASS_NAMES[pass_], **spread)
        panel.bar_label(bars, [f"{each:.1f}×" for each in median], padding=3, fontsize=8)
        for record, place in zip(chosen, places, strict=False):
            for peer, (label, marker) in PEER_MARKS.items():
                if peer in record["ratios"]:
                    over_torch = record["speedup"]["median"] / record["ratios"][peer]["median"]
                    panel.plot(over_torch, place, marker, c="black", mfc="white", ms=4, label=label)
    panel.set_yticks(range(len(names) + 1), [*names, "geometric mean"])
    panel.axvline(1, color="grey", linewidth=0.8)
    panel.set_xlabel("times as fast as F.grid_sample")
    panel.margins(x=0.12, y=0.02)
    panel.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    print(draw(Path(sys.argv[1])))
