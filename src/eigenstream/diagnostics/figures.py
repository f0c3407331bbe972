"""`plot_scree`, `plot_components` and `plot_scores`."""

import io
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Matrix, Vector
from eigenstream.diagnostics import plots
from eigenstream.diagnostics.density import Density, DensityReduction
from eigenstream.diagnostics.plots import AS_TEXT, BLUE, CLASS_STYLES, GREY, ORANGE, Line
from eigenstream.diagnostics.words import percent
from eigenstream.errors import InputError, require
from eigenstream.fitting import components, results
from eigenstream.fitting.fit import Fit
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location
from eigenstream.methods.covariance import column_deviations
from eigenstream.moments.sample import SampleReduction
from eigenstream.prepare.preprocessor import Preprocessor

# A scree plot shows the first of these figures that the model has.
_VALUES = {
    "explained_variance": "Variance",
    "correlations": "Correlation",
    "eigenvalues": "Eigenvalue",
    "singular_values": "Covariance",
}
_MOST_PANELS, _MOST_CURVES, _BARS = 6, 4, 10
# Up to this many rows are drawn one by one.
_MOST_POINTS = 5000
_SIGNATURES = {".png": b"\x89PNG", ".pdf": b"%PDF", ".svg": b"<?xml"}


def plot_scree(model: Any, errors: Any = None, *, ax: Any = None) -> Any:
    """Draw each component's variance, or its eigenvalue or correlation.

    Parameters
    ----------
    model : fitted model
        Any that gives scores.
    errors : result of `standard_errors`, optional
        Each value then has a bar for its 95% interval.
    ax : Matplotlib axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 5)) * [5, 3, 1, 1, 1]
    >>> es.plot_scree(es.PCA().fit(X)).get_ylabel()
    'Variance'
    """
    figures = components.figures(fit := _fit_of(model))
    if (name := next((name for name in _VALUES if name in figures), None)) is None:
        raise InputError(f"A {fit.method.name} has no variances to draw. Use plot_components.")
    values = figures[name]
    spread: Any = None if errors is None else getattr(errors, name, None)
    if errors is not None and np.shape(spread) != values.shape:
        raise InputError("These errors are not the model's. Give standard_errors(model, X).")
    ax = _new_axes(1) if ax is None else ax
    steep = bool(values.min() > 0 and values.max() > 30 * values.min())
    plots.against_k(ax, [Line(values)], _VALUES[name], None, log=steep)
    if spread is not None:
        from scipy.special import stdtrit

        reach = stdtrit(errors.n_groups - 1, 0.975) * spread
        ax.errorbar(np.arange(1, len(values) + 1), values, reach, fmt="none", color=BLUE, capsize=3)
    ax.set_xlabel("Component")
    return ax


def plot_components(model: Any, *, ax: Any = None) -> Any:
    """Draw the leading components: as maps of a grid, curves along ordered columns, or else bars.

    Parameters
    ----------
    model : fitted linear model
        Of two inputs, the components of X are drawn. An LDA's are for standardised columns.
    ax : Matplotlib axes, or several, optional
        Curves share one. Maps and bars take one each, so as many are drawn as there are axes. The
        default is a new figure, of up to six.

    Returns
    -------
    Matplotlib axes
        An array of them, for maps and bars in a new figure.

    Examples
    --------
    >>> images = np.random.default_rng(0).normal(size=(100, 8, 8))
    >>> len(es.plot_components(es.PCA(3).fit(images)))
    3
    """
    fit = _fit_of(model)
    loadings, columns, titles = _loadings_of(fit), fit.preprocessor, _titles(fit)
    if order := plots.column_order(columns, loadings[0]):
        ax, shown = _new_axes(1) if ax is None else ax, loadings[:_MOST_CURVES]
        plots.curves(np.ravel(ax)[0], *order, columns.as_maps(shown), titles[: len(shown)])
        return ax
    ax = np.ravel(_new_axes(_panels(fit))) if ax is None else ax
    for axes, loading, title in zip(np.ravel(ax), loadings, titles, strict=False):
        (_map if plots.is_grid(columns) else _bars)(axes, loading, columns)
        axes.set_title(title, fontsize="medium")
    return ax


def plot_scores(model: Any, X: Any, y: Any = None, *, ax: Any = None) -> Any:
    """Draw the rows on the first two components, from one pass in bounded memory.

    Up to 5,000 rows are points. More are a density of them all, under a sample if they have labels.

    Parameters
    ----------
    model : fitted model
        Any that gives scores. One component gives histograms.
    X : array, frame, path, source or iterator
        The rows.
    y : array, path or name, optional
        Labels, of which the ten commonest have a colour and a shape.
    ax : Matplotlib axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Matplotlib axes

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 5))
    >>> es.plot_scores(es.PCA(2).fit(X), X, X[:, 0] > 0).get_xlabel()[:3]
    'PC1'
    """
    fit = _fit_of(model)
    require("matplotlib", "report")
    solution, (through, gaps) = fit.solution, results.for_gaps(fit, None)
    scratch = gaps.scratch if gaps else solution.n_components
    reduction = DensityReduction(gaps or solution, scratch, SampleReduction(_MOST_POINTS))
    density, sample = results.reduced(fit, reduction, through, X, y, None, y is not None).parts
    if not len(sample):
        raise InputError("There are no rows to draw. Give at least one.")
    ax, many = _new_axes(1) if ax is None else ax, density.counts.sum() > len(sample)
    scores, titles = sample.rows[:, : solution.n_components], _titles(fit)
    groups = np.zeros(len(scores), np.intp)
    if sample.labels is not None:
        classes, groups, counts = np.unique(sample.labels, return_inverse=True, return_counts=True)
        groups = (styles := plots.class_styles(counts))[groups]
        _class_legend(ax, classes[styles >= 0].tolist(), others=bool((styles < 0).any()))
    if many and scores.shape[1] > 1:
        _density(ax, density, labelled=sample.labels is not None)
    if not many or sample.labels is not None or scores.shape[1] == 1:
        plots.cloud(ax, scores, groups, titles, 5 if many else 0)
    if scores.shape[1] > 1:
        ax.set(xlabel=titles[0], ylabel=titles[1])
    return ax


def require_picture_path(path: str | os.PathLike[str], overwrite: bool) -> Location:
    """Return the place of a picture, or refuse one that it cannot be written at."""
    require("matplotlib", "report")
    target = Location.of(path)
    if (signature := _SIGNATURES.get(target.suffix)) is None:
        raise InputError(f"{target.name} is no picture. End its name in .png, .svg or .pdf.")
    require_same_kind(target, overwrite, "picture", lambda it: it.head(8).startswith(signature))
    return target


def write_figure(model: Any, X: Any, y: Any, kinds: list[str], target: Location) -> None:
    """Store one figure of the plots that are named, or if none is, of all that can be drawn."""
    fit = _fit_of(model)
    able = {
        "scree": bool(_VALUES.keys() & components.figures(fit).keys()),
        "scores": X is not None,
        "components": not fit.method.draws_landmarks,
    }
    kinds = kinds or [kind for kind in able if able[kind]]
    draw: dict[str, Callable[[Any], Any]] = {
        "scree": lambda ax: plot_scree(model, ax=ax),
        "scores": lambda ax: plot_scores(model, X, y, ax=ax),
    }
    first, panels = [kind for kind in draw if kind in kinds], 0
    if "components" in kinds:
        curved = plots.column_order(fit.preprocessor, _loadings_of(fit)[0])
        panels = 1 if curved else _panels(fit)
    heights = [3.8] if first else []
    if panels:
        heights.append(2.7 * math.ceil(panels / 3))
    with plots.page_style():
        size = (10 if len(first) > 1 or panels else 6, sum(heights))
        figure = require("matplotlib.figure", "report").Figure(size, layout="constrained")
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for kind, ax in zip(first, _grid_of_axes(parts[0], len(first)), strict=True):
            draw[kind](ax)
        if panels:
            plot_components(model, ax=_grid_of_axes(parts[-1], panels))
        figure.savefig(file := io.BytesIO(), format=target.suffix[1:], dpi=130)
    with staged(target) as draft:
        draft.write_bytes(file.getvalue())


def _fit_of(model: Any) -> Fit:
    if not hasattr(model, "__fit__"):
        raise InputError(f"A {type(model).__name__} cannot be drawn. Give a fitted model.")
    if not (fit := model.__fit__()).method.gives_scores:
        raise InputError(f"A {fit.method.name} has no components to draw. Fit a PCA or an LDA.")
    return fit


def _loadings_of(fit: Fit) -> Matrix:
    if fit.method.draws_landmarks:
        raise InputError(f"A {fit.method.name} is not linear, so it has no loadings. Draw scores.")
    if fit.method.labelled and fit.summary is not None:
        # A discriminant's weight times its column's deviation does not depend on the units.
        return fit.solution.components * column_deviations(fit.sums)
    return fit.solution.components


def _panels(fit: Fit) -> int:
    return min(fit.solved.n_components, _MOST_PANELS)


def _titles(fit: Fit) -> list[str]:
    """Return a name for each of the leading components, with its share if it has one."""
    prefix = {"PCA": "PC", "LDA": "LD"}.get(fit.method.name, f"{fit.method.name} ")
    shares = components.figures(fit).get("explained_variance_ratio")
    return [
        f"{prefix}{i + 1}" + ("" if shares is None else f" ({percent(shares[i])})")
        for i in range(fit.solved.n_components)
    ]


def _new_axes(count: int) -> Any:
    size = (5.2, 3.8) if count == 1 else (3.4 * min(count, 3), 2.7 * math.ceil(count / 3))
    figure = require("matplotlib.pyplot", "report").figure(figsize=size, layout="constrained")
    axes = _grid_of_axes(figure, count)
    return axes[0] if count == 1 else axes


def _grid_of_axes(figure: Any, count: int) -> Array:
    across = 2 if count == 4 else min(count, 3)
    places = (figure.add_subplot(math.ceil(count / across), across, i + 1) for i in range(count))
    return np.fromiter(places, object, count)


def _map(axes: Any, loading: Vector, columns: Preprocessor) -> None:
    """Draw a component over its coordinates if it has two, and otherwise as pixels."""
    values, size = columns.as_maps(loading[None])[0], np.abs(loading).max() or 1.0
    style = {"cmap": plots.signed_colours(), "vmin": -size, "vmax": size}
    grid = columns.grid
    along = [] if grid is None else [(name, grid.coordinates.get(name)) for name in grid.axes]
    known = [(name, it[1]) for name, it in along if it and it[1].dtype.kind in "iuf"]
    if values.ndim == len(known) == 2:
        if known[1][0].lower() in ("lat", "latitude", "y"):
            values, known = values.T, known[::-1]
        (down, y), (across, x) = known
        drawn = axes.pcolormesh(x, y, values, shading="nearest", rasterized=True, **style)
        axes.set_xlabel(across, **AS_TEXT)
        axes.set_ylabel(down, **AS_TEXT)
    else:
        plane, where = plots.plane_of(values, None)
        drawn = axes.imshow(plane, interpolation="nearest", **style)
        axes.set(xticks=[], yticks=[], xlabel=where)
    axes.grid(False)
    axes.figure.colorbar(drawn, ax=axes, shrink=0.85)


def _bars(axes: Any, loading: Vector, columns: Preprocessor) -> None:
    """Draw the columns that weigh most in a component."""
    top, names = np.argsort(-np.abs(loading), kind="stable")[:_BARS][::-1], columns.names()
    axes.barh(range(len(top)), loading[top], color=np.where(loading[top] < 0, ORANGE, BLUE))
    labels = [
        plots.shortened(names[j]) if columns.feature_names else f"column {names[j]}" for j in top
    ]
    axes.set_yticks(range(len(top)), labels, fontsize="small", **AS_TEXT)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel("Loading")


def _density(axes: Any, density: Density, labelled: bool) -> None:
    total = int(density.counts.sum())
    x, y, counts = density.image(int(np.clip(math.sqrt(total) / 2, 40, 240)))
    # Under coloured points, the greys must stay pale.
    top = max(counts.max(), 2) ** (2.5 if labelled else 1)
    scale = require("matplotlib.colors", "report").LogNorm(0.5, top)
    style = {"cmap": "Greys" if labelled else "viridis", "norm": scale, "rasterized": True}
    drawn = axes.pcolormesh(x, y, np.ma.masked_equal(counts.T, 0), **style)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    if not labelled:
        axes.figure.colorbar(drawn, ax=axes, label="Rows")
    outside = total - int(counts.sum())
    beyond = f", of which {outside:,} lie outside" if outside else ""
    axes.set_title(f"{total:,} rows{beyond}", fontsize="small", loc="right")


def _class_legend(axes: Any, names: list[Any], others: bool) -> None:
    line = require("matplotlib.lines", "report").Line2D
    styles = list(CLASS_STYLES[: len(names)])
    if others:
        styles, names = [*styles, (GREY, "o")], [*names, "others"]
    marks = [line([], [], color=colour, marker=shape, ls="", ms=6) for colour, shape in styles]
    place = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "handletextpad": 0}
    plots.legend(axes, marks, names, fontsize="small", **place)
