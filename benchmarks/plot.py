"""The picture of the comparison with the peers."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure


def draw(panels: Mapping[str, Mapping[str, float]], path: Path, patience: float) -> None:
    """Draw a bar of seconds for each method, in a panel for each data set.

    A time of infinity stands for a method that was stopped after `patience` seconds.
    """
    names = list(dict.fromkeys(name for seconds in panels.values() for name in seconds))
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (title, seconds) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        edge = 5 * seconds["eigenstream"]
        for place, name in enumerate(names):
            if name in seconds:
                colour = "#0072b2" if name.startswith("eigenstream") else "#b0b7bf"
                time = seconds[name]
                stopped = math.isinf(time)
                axes.barh(place, min(patience if stopped else time, edge), color=colour)
                label = f" over {patience:g}" if stopped else f" {time:.1f}"
                label += " →" if time >= edge else ""
                axes.text(time if time < edge else 0, place, label, va="center", fontsize=9)
        axes.set(
            title=title, xlabel="seconds", xlim=(0, 1.15 * edge), ylim=(len(names) - 0.4, -0.6)
        )
        axes.set_yticks(range(len(names)), names)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
