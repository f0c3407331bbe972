"""The report: what of a diagnosis goes on the page, cut down to what can be read."""

import re
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from eigenstream.blocks import Indices, Vector
from eigenstream.diagnostics import plots
from eigenstream.diagnostics.classification import Classification, ranking
from eigenstream.diagnostics.exhibits import Exhibits, LeadingAxes
from eigenstream.diagnostics.findings import Findings
from eigenstream.diagnostics.plots import CLASS_STYLES, ORANGE, Line
from eigenstream.diagnostics.retrieval import NEIGHBOURS
from eigenstream.diagnostics.words import percent
from eigenstream.errors import counted, in_bytes, require
from eigenstream.io.location import Location

_RULES = {
    "variance_90": "90% of the variance",
    "variance_95": "95% of the variance",
    "variance_99": "99% of the variance",
    "noise_edge": "Noise edge",
    "held_out_likelihood": "Held-out likelihood",
}
_CLASSES_IN_TABLE = 15
_ITEMS_IN_LIST = 10
_BARS = 8


def require_libraries() -> None:
    """Refuse to go on without what the page is made with."""
    for module in ("jinja2", "matplotlib"):
        require(module, "report")


def is_report(file: Location) -> bool:
    """Return whether a file starts as the template does, up to its title."""
    start = re.search(r"<!doctype.*?<title>", _template(), re.DOTALL)
    assert start is not None
    return file.head(1024).split()[: len(start[0].split()) - 1] == start[0].encode().split()[:-1]


def _template() -> str:
    return files(__package__).joinpath("report.html").read_text(encoding="utf-8")


def render(diagnosis: Findings) -> str:
    """Return the whole page."""
    jinja = require("jinja2", "report")
    environment = jinja.Environment(
        autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=percent,
        counted=counted,
        bytes=lambda size: in_bytes(size).replace(" ", "\N{NO-BREAK SPACE}"),
        comma="{:,}".format,
        figure=_figure,
    )
    shown, by_class = diagnosis._exhibits, diagnosis.classification
    groups, legend = _groups(shown, by_class)
    views = {"PC": shown.pca} | ({} if shown.lda is None else {"LD": shown.lda})
    return environment.from_string(_template()).render(
        it=diagnosis,
        shown=shown,
        neighbours=min(NEIGHBOURS, (len(groups) - 1) // 2),
        rules=_rules(diagnosis),
        curves=_curves(diagnosis),
        legend=legend,
        clouds={prefix: _cloud(view, prefix, groups) for prefix, view in views.items()},
        loadings={prefix: _loadings(view, prefix, shown) for prefix, view in views.items()},
        classes=by_class and _classes(by_class, shown),
    )


def _rules(diagnosis: Findings) -> list[tuple[str, int]]:
    """Return each k that some rule picks, from the smallest up."""
    picks = [(_RULES[rule], k) for rule, k in diagnosis.rules.items()]
    return sorted([("Recommended", diagnosis.recommended_components), *picks], key=lambda p: p[1])


def _curves(diagnosis: Findings) -> dict[str, str]:
    k = diagnosis.recommended_components if diagnosis.worth_reducing else None
    variances = diagnosis.explained_variance
    kept = [
        Line(diagnosis.information_ratio, plots.GREY),
        Line(diagnosis.variance_kept),
        Line(diagnosis.held_out_variance_kept, ORANGE, dashed=True),
    ]
    # Far past its peak the likelihood plunges, which would flatten the part that matters.
    likelihood = diagnosis.log_likelihood - np.nanmax(diagnosis.log_likelihood, initial=-np.inf)
    near_peak = likelihood[: 2 * diagnosis.rules["held_out_likelihood"] + 10]
    floor = 1.3 * np.nanmin(near_peak, initial=0)
    likelihood = np.where(likelihood >= floor, likelihood, np.nan)
    steep = variances[0] > 30 * variances[-1]
    recalls = diagnosis.recall_at_10 or {}
    recall = Line(np.array([*recalls.values()]), ks=np.array([*recalls]))
    draw = partial(plots.picture, plots.against_k)
    return {
        "recall": draw([recall], "Recall at 10", k, shares=True) if recalls else "",
        "scree": draw([Line(variances)], "Variance", k, log=steep),
        "kept": draw(kept, "Kept", k, shares=True),
        "error": draw([Line(diagnosis.reconstruction_error)], "Mean squared error", k),
        "likelihood": draw([Line(likelihood)], "Log-likelihood, less the best", k),
    }


def _groups(shown: Exhibits, by_class: Classification | None) -> tuple[Indices, list[Any]]:
    """Return the style number of each sampled row, or -1, and the legend of the largest classes."""
    if by_class is None or shown.labels is None:
        return np.zeros(len(shown.pca.scores), np.intp), []
    sampled = np.isin(by_class.classes, shown.labels)
    styles = plots.class_styles(by_class.class_counts * sampled)
    largest = np.flatnonzero(styles >= 0)
    named = zip(by_class.classes[largest].tolist(), CLASS_STYLES, strict=False)
    legend = [(name, colour, plots.outline(shape)) for name, (colour, shape) in named]
    if sampled.sum() > len(largest):
        rest = len(styles) - len(largest)
        noun = "classes" if rest > 1 else "class"
        legend.append((f"{rest:,} other {noun}", plots.GREY, plots.outline("o")))
    return styles[np.searchsorted(by_class.classes, shown.labels)], legend


def _cloud(view: LeadingAxes, prefix: str, groups: Indices) -> str:
    labels = [f"{prefix}{i} ({percent(share)})" for i, share in enumerate(view.shares[:2], 1)]
    return plots.picture(plots.cloud, view.scores, groups, labels, height=3.7)


def _loadings(view: LeadingAxes, prefix: str, shown: Exhibits) -> list[dict[str, Any]]:
    """Return the leading axes as pictures of a grid, curves along ordered columns, or bars."""
    if order := plots.column_order(shown.preprocessor, view.loadings[0]):
        names = [f"{prefix}{i} ({percent(share)})" for i, share in enumerate(view.shares[:3], 1)]
        loadings = shown.preprocessor.as_maps(view.loadings[:3])
        return [{"curves": plots.picture(plots.curves, *order, loadings, names)}]
    if not plots.is_grid(shown.preprocessor):
        bars = (_bars(axis, np.abs(axis), shown, _BARS) for axis in view.loadings[:3])
        return [
            {"share": share, "bars": item} for share, item in zip(view.shares, bars, strict=False)
        ]
    planes = (
        plots.plane_of(item, shown.latitudes) for item in shown.preprocessor.as_maps(view.loadings)
    )
    return [
        {"share": share, "picture": plots.field(plane), "slice": where, "shape": plane.shape}
        for share, (plane, where) in zip(view.shares, planes, strict=True)
    ]


def _bars(values: Vector, sizes: Vector, shown: Exhibits, count: int) -> list[tuple[Any, ...]]:
    """Return the name, value and bar length of the columns with the largest sizes."""
    names, top = shown.preprocessor.names(), ranking(sizes)[:count]
    top = top[~np.isnan(sizes[top])]
    longest = sizes[top][np.isfinite(sizes[top])].max(initial=0) or 1.0
    named = (names[j] if isinstance(names[j], str) else f"column {names[j]}" for j in top)
    return list(zip(named, values[top], np.minimum(sizes[top] / longest, 1), strict=True))


def _classes(found: Classification, shown: Exhibits) -> dict[str, Any]:
    lines = [
        Line(found.pca_accuracy, ks=found.pca_components),
        Line(found.lda_accuracy, ORANGE, dashed=True, ks=found.lda_components),
    ]
    levels = [(found.all_features_accuracy, "-"), (found.majority_accuracy, ":")]
    names, totals = found.classes.tolist(), found.confusion.sum(axis=1)
    small = len(names) <= _CLASSES_IN_TABLE
    return {
        "accuracy": plots.picture(
            plots.against_k, lines, "Held-out accuracy", found.components, levels, True
        ),
        "features": _bars(found.f_scores, found.f_scores, shown, _ITEMS_IN_LIST),
        "names": names,
        "totals": totals.tolist(),
        "table": found.confusion.tolist() if small else None,
        "mistakes": [] if small else _mistakes(found.confusion),
    }


def _mistakes(confusion: Indices) -> list[tuple[int, int, int]]:
    """Return the true class, the predicted class and the count of the commonest mistakes."""
    true, predicted = np.nonzero(confusion)
    true, predicted = true[true != predicted], predicted[true != predicted]
    top = ranking(confusion[true, predicted])[:_ITEMS_IN_LIST]
    return [(i, j, confusion[i, j]) for i, j in zip(true[top], predicted[top], strict=True)]


def _figure(value: float) -> str:
    if np.isinf(value):
        return "∞"
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}").replace("-", "−")
