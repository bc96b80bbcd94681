# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib"]
# ///
"""Draws the figures of compare.py, which pipes them in as JSON."""

import json
import sys

from matplotlib.figure import Figure

PANELS = {
    "short": "ms an iteration,\n10-iteration turn (less is better)",
    "at_200": "ms an iteration,\nat iteration 200 (less is better)",
    "many": "iterations a second,\n50 at once (more is better)",
    "resume": "seconds to resume\nafter kill -9 (less is better)",
}
COLOURS = {"perdure": "#2563eb", "floor": "#d4d4d8", "LangGraph": "#a7c4a0", "DBOS": "#a7c4a0"}

figures = json.load(sys.stdin)
names = list(figures)
colours = [COLOURS.get(name.split(",")[0], "#71717a") for name in names]
chart = Figure(figsize=(13, 4.2), layout="constrained")
for panel, (key, title) in zip(chart.subplots(1, 4, sharey=True), PANELS.items(), strict=True):
    values = [figures[name].get(key, "") for name in names]
    bars = panel.barh(names, [v if isinstance(v, float) else 0 for v in values], color=colours)
    panel.bar_label(bars, [f"{v:.3g}" if isinstance(v, float) else v for v in values], padding=3)
    panel.set_title(title, loc="left", fontsize=10)
    panel.set_xticks([])
    panel.margins(x=0.2)
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)
chart.axes[0].invert_yaxis()
chart.supxlabel("Dark grey: peers on Temporal. Green: peers that run in process.", fontsize=9)
chart.savefig(sys.argv[1], dpi=110)
