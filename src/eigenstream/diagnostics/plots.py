"""Drawing on Matplotlib's axes, for the plots and for the report.

A name of the user's is never read as mathematics. The report sets those as text of its own, so
they keep every character.
"""

import base64
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Matrix, Vector
from eigenstream.errors import require
from eigenstream.prepare.preprocessor import Preprocessor

BLUE, ORANGE, INK, GREY = "#0072B2", "#D55E00", "#1f2933", "#b4bcc6"
# Okabe and Ito's colours and three of Paul Tol's, each with a shape of its own as well.
CLASS_STYLES = (
    (BLUE, "o"),
    ("#E69F00", "^"),
    ("#009E73", "s"),
    ("#CC79A7", "D"),
    ("#56B4E9", "v"),
    (ORANGE, "P"),
    ("#000000", "X"),
    ("#332288", "*"),
    ("#999933", "<"),
    ("#882255", ">"),
)
_STYLE = {
    "font.size": 10.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "eigenstream",
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#52606d",
    "ytick.labelcolor": "#52606d",
    "lines.markersize": 4,
}
AS_TEXT = {"parse_math": False, "usetex": False}
_MOST_DOTS = 40
_LONGEST_NAME = 32
_FEWEST_IN_A_CURVE = 12
_MOST_PIXELS = 256


@dataclass(frozen=True)
class Line:
    """A value for each of some k. With no `ks`, for every k from 1 up."""

    values: Vector
    colour: str = BLUE
    dashed: bool = False
    ks: Indices | None = None


def picture(draw: Callable[..., Any], *arguments: Any, height: float = 3.0, **options: Any) -> str:
    """Return what a function draws on axes as a `data:` address, in the page's style."""
    with page_style():
        figure = require("matplotlib.figure", "report").Figure((4.4, height))
        # Fixed margins: to fit them would draw each figure twice.
        box = (0.165, 0.5 / height, 0.79, 1 - 0.72 / height)
        draw(figure.add_axes(box), *arguments, **options)
        file = io.BytesIO()
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(file, format="svg", dpi=190, metadata=blank)
    return _address("image/svg+xml", file)


def page_style() -> Any:
    return require("matplotlib.style", "report").context(["default", _STYLE])


def against_k(
    axes: Any,
    lines: Sequence[Line],
    label: str,
    chosen: int | None,
    levels: Sequence[tuple[float, str]] = (),
    shares: bool = False,
    log: bool = False,
) -> None:
    """Draw lines against k, with the `chosen` k marked, and levels given with their line style."""
    ticker, most = require("matplotlib.ticker", "report"), 1
    for line in lines:
        ks = np.arange(1, len(line.values) + 1) if line.ks is None else line.ks
        dot = ("s" if line.dashed else "o") if len(ks) <= _MOST_DOTS else ""
        style, width = ("--", 1.5) if line.dashed else ("-", 2.3)
        axes.plot(ks, line.values, dot + style, color=line.colour, linewidth=width)
        most = max(most, int(ks.max(initial=1)))
    for level, style in levels:
        axes.axhline(level, color=INK, linestyle=style, linewidth=1, zorder=1.8)
    if chosen is not None:
        axes.axvline(chosen, color=INK, linewidth=5, alpha=0.13, zorder=1.7)
        above = axes.get_xaxis_transform()
        side = "right" if chosen > 0.7 * most > 1 else "center"
        axes.text(chosen, 1.02, f"k = {chosen:,}", transform=above, ha=side, weight="bold")
    if most > _MOST_DOTS:
        axes.set_xscale("log")
        steps = (1, 2, 5) if most < 200 else (1, 3) if most < 3000 else (1,)
        ticks = [k for power in range(7) for step in steps if (k := step * 10**power) <= most]
        axes.set_xticks(ticks, [f"{k:,}" for k in ticks])
    else:
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(8, steps=(1, 2, 5, 10), integer=True, min_n_ticks=1)
        )
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(numticks=7))
    elif shares:
        axes.set_ylim(-0.02, 1.03)
    else:
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=1.6)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_formatter("{x:.0%}" if shares else _tick)
    axes.minorticks_off()
    axes.set(xlabel="Components, k", ylabel=label)


def cloud(
    axes: Any, scores: Matrix, groups: Indices, labels: Sequence[str], size: float = 0
) -> None:
    """Draw rows on two axes, or their histograms on one. Group -1 is grey, and lies below."""
    size = size or float(np.clip(14_000 / len(scores), 11, 26))
    for group in np.unique(groups):
        colour, shape = (GREY, "o") if group < 0 else CLASS_STYLES[group]
        own = scores[groups == group]
        if scores.shape[1] == 1:
            counts, edges = np.histogram(own, np.histogram_bin_edges(scores, 40))
            axes.stairs(counts, edges, color=colour, fill=True, alpha=0.3)
            axes.stairs(counts, edges, color=colour, linewidth=1.4)
            axes.plot(edges[counts.argmax() :][:2].mean(), counts.max(), shape, color=colour, ms=7)
        else:
            # A few coloured rows among many grey ones must be large to be found.
            rare = group >= 0 and np.mean(groups >= 0) < 0.1
            style = {"marker": shape, "color": colour, "linewidths": 0, "rasterized": True}
            axes.scatter(*own.T, s=36 if rare else size, alpha=1 if rare else 0.7, **style)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_tick)
    axes.set(xlabel=labels[0], ylabel=labels[1] if scores.shape[1] > 1 else "Sampled rows")


def class_styles(counts: Array) -> Indices:
    """Return the style number of each class, or -1 for all but the largest few."""
    largest = np.sort(np.argsort(-counts, kind="stable")[: len(CLASS_STYLES)])
    largest = largest[counts[largest] > 0]
    styles = np.full(len(counts), -1)
    styles[largest] = np.arange(len(largest))
    return styles


def legend(axes: Any, handles: Sequence[Any], names: Sequence[object], **place: Any) -> None:
    """Add a legend whose names are shown as they are, even if they start with an underscore."""
    made = axes.legend(handles, ["name"] * len(names), frameon=False, **place)
    for text, name in zip(made.get_texts(), names, strict=True):
        text.set(text=shortened(name), **AS_TEXT)


def shortened(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def is_grid(columns: Preprocessor) -> bool:
    """Return whether rows are images or maps."""
    return sum(length > 4 for length in columns.row_shape) >= 2 and columns.feature_names is None


def column_order(columns: Preprocessor, first: Vector) -> tuple[Vector, str] | None:
    """Return each input column's place and what that is, if they are in order, as wavelengths are.

    Columns that have no names are in order if the `first` component is smooth along them.
    """
    grid, names, width = columns.grid, columns.feature_names, columns.width_in
    if width < _FEWEST_IN_A_CURVE or len(columns.row_shape) > 1:
        return None
    if grid is not None and (found := grid.coordinates.get(grid.axes[0])):
        places, title = found[1], grid.axes[0]
    elif names is not None:
        # A letter or a unit may go with each number, but not with a count such as x0, x1, x2.
        numbers = [
            re.fullmatch(r"[A-Za-z_ ]*(-?\d+(?:\.\d+)?)\s*([^\d]*(?:-1)?)", it) for it in names
        ]
        places, title = np.array([float(it[1]) if it else np.nan for it in numbers]), "Column"
        counts = places[0] in (0, 1) and (np.diff(places) == 1).all()
        if counts and not _is_smooth(first):
            return None
    else:
        return (np.arange(float(width)), "Column") if _is_smooth(first) else None
    if places.dtype.kind not in "iuf":
        return None
    steps = np.diff(places.astype(np.float64))
    return (places, title) if (steps > 0).all() or (steps < 0).all() else None


def _is_smooth(values: Vector) -> bool:
    return bool(np.square(np.diff(values)).mean() < 0.2 * values.var())


def curves(axes: Any, places: Vector, title: str, loadings: Matrix, names: Sequence[str]) -> None:
    """Draw each component along ordered columns."""
    axes.axhline(0, color=GREY, linewidth=0.8)
    lines = [
        axes.plot(places, loading, color=colour, linewidth=1.6)[0]
        for loading, (colour, _) in zip(loadings, CLASS_STYLES, strict=False)
    ]
    axes.set_xlabel(title, **AS_TEXT)
    axes.set_ylabel("Loading")
    axes.yaxis.set_major_formatter(_tick)
    legend(axes, lines, names, fontsize="small")


def signed_colours() -> Any:
    """Return the colours of signed values: blue above zero, red below it, and grey if missing."""
    return require("matplotlib", "report").colormaps["RdBu"].with_extremes(bad=GREY)


def plane_of(values: Array, latitudes: Array | None) -> tuple[Matrix, str]:
    """Return the slice across the two longest axes that weighs most, north up, and its index."""
    across = tuple(sorted(np.argsort(values.shape, kind="stable")[-2:].tolist()))
    weights = np.nansum(np.square(values), axis=across, keepdims=True)
    heaviest = np.unravel_index(weights.argmax(), weights.shape)
    index = tuple(slice(None) if i in across else int(at) for i, at in enumerate(heaviest))
    plane = values[index]
    if latitudes is not None:
        latitudes = latitudes[index]
        if np.ptp(latitudes[0]) > np.ptp(latitudes[:, 0]):
            plane, latitudes = plane.T, latitudes.T
        plane = plane[::-1] if latitudes[0, 0] < latitudes[-1, 0] else plane
    where = ", ".join(":" if isinstance(at, slice) else str(at) for at in index)
    return plane, f"[{where}]" if weights.size > 1 else ""


def field(values: Matrix) -> str:
    """Return signed values as pixels, in a `data:` address."""
    step = -(-max(values.shape) // _MOST_PIXELS)
    size, file = np.nanmax(np.abs(values)) or 1.0, io.BytesIO()
    style = {"vmin": -size, "vmax": size, "cmap": signed_colours(), "origin": "upper"}
    require("matplotlib.image", "report").imsave(
        file, values[::step, ::step], format="png", metadata={"Software": None}, **style
    )
    return _address("image/png", file)


def outline(shape: str) -> str:
    """Return the corners of a marker, as the `points` of an SVG polygon within ±1."""
    marker = require("matplotlib.markers", "report").MarkerStyle(shape)
    corners: Array = marker.get_path().transformed(marker.get_transform()).vertices
    corners = corners[:-1] / np.abs(corners[:-1]).max()
    return " ".join(f"{x:.2f},{-y:.2f}" for x, y in corners)


def _tick(value: float, _: object) -> str:
    # Written in full, 0.0001 would push the axis's label out of the picture.
    text = "1e-04" if np.isclose(value, 1e-4, atol=0) else f"{value:.4g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
