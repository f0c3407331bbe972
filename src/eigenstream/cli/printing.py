"""Printing models and sources, as a table or as JSON."""

import json
from typing import Any

import numpy as np

from eigenstream.cli.flags import Running
from eigenstream.data.source import Source
from eigenstream.data.table import first_table
from eigenstream.errors import InputError, counted, in_bytes, listing
from eigenstream.fitting.components import figures
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.moments import Moments, as_count

_MOST_ROWS = 20
# A table of components has the first of these values that the model has, under its heading.
_VALUES = {
    "explained_variance": "variance",
    "eigenvalues": "eigenvalue",
    "correlations": "correlation",
    "singular_values": "covariance",
    "y_variance_ratio": "share of y",
}


def show(facts: dict[str, Any], sentence: str, run: Running) -> None:
    """Print the facts as JSON if that was asked for, and otherwise the sentence."""
    if run.json:
        print(json.dumps(facts | {"warnings": run.warnings}))
    elif not run.quiet:
        print(sentence)


def show_model(fit: Fit, run: Running, lead: str = "") -> None:
    facts = model_facts(fit)
    kind, classes = facts["estimator"], facts.get("classes")
    rows = "pairs of rows" if hasattr(fit.method, "lag") else "rows"
    sentence = (
        f"{lead}{kind} of {facts['n_samples_seen']:,} {rows} × {facts['n_features_in']:,} columns"
        + ("" if classes is None else f", in {len(classes):,} classes ({listing(classes, 6)})")
        + (f": {counted(facts['n_components'], 'component')}" if "n_components" in facts else "")
        + _how_solved(facts)
        + (f"\nNot solved yet: {facts['unsolved']}" if "unsolved" in facts else "")
        + (f"\nMetadata: {json.dumps(facts['metadata'])}" if "metadata" in facts else "")
    )
    show(facts, sentence, run)
    if not (run.json or run.quiet) and _VALUES.keys() & facts.keys():
        _show_components(facts)


def show_groups(groups: list[dict[str, Any]], by: str, run: Running) -> None:
    """Print the models of some groups, given the facts of each with its key and any path."""
    lines = [f"{groups[0]['estimator']} of each of {counted(len(groups), 'group')}, by {by}"]
    for facts in groups[:_MOST_ROWS]:
        k = facts.get("n_components")
        lines.append(
            f"  {facts['key']!r}: {facts['n_samples_seen']:,} rows"
            + ("" if k is None else f", {counted(k, 'component')}")
            + (", not solved yet" if "unsolved" in facts else "")
            + (f", in {facts['path']}" if "path" in facts else "")
        )
    if len(groups) > _MOST_ROWS:
        lines.append(f"  and {len(groups) - _MOST_ROWS:,} more")
    show({"by": by, "groups": groups}, "\n".join(lines), run)


def show_moments(moments: Moments, run: Running) -> None:
    facts = {
        "estimator": "Moments",
        "n_samples_seen": moments.count,
        "n_features": moments._sums.width,
    }
    sentence = f"Moments of {moments.count:,} rows × {moments._sums.width:,} columns"
    if hasattr(moments, "classes"):
        facts["classes"] = classes = moments.classes.tolist()
        sentence += f", in {len(classes):,} classes ({listing(classes, 6)})"
    show(facts, sentence, run)


def model_facts(fit: Fit) -> dict[str, Any]:
    """Return a model's fitted attributes, without their underscores, as plain values."""
    method, columns = fit.method, fit.preprocessor
    facts: dict[str, Any] = {
        "estimator": method.name,
        "n_samples_seen": as_count(fit.count),
        "n_features_in": columns.width_in,
        "feature_names_in": columns.feature_names,
    }
    try:
        solution = fit.solved
    except InputError as error:
        # A model that is still learning, such as an LDA with one class so far, is not an error.
        facts["unsolved"] = str(error)
    else:
        facts["n_components"] = solution.n_components if method.gives_scores else None
        facts |= figures(fit)
        facts["solver"] = fit.solver if hasattr(method, "solver") else None
        facts["n_passes"] = fit.passes if method.learns else None
    facts = {name: np.asarray(value).tolist() for name, value in facts.items() if value is not None}
    if "timescales" in facts:
        # JSON has no infinity.
        facts["timescales"] = [t if t < np.inf else None for t in facts["timescales"]]
    return facts if fit.metadata is None else facts | {"metadata": fit.metadata}


def _how_solved(facts: dict[str, Any]) -> str:
    if facts.get("solver", "covariance") == "covariance":
        return ""
    passes, bound = facts["n_passes"], facts["error_bound"]
    how = f"\nSolved by {facts['solver']} in {passes:,} {'pass' if passes == 1 else 'passes'}"
    if facts["solver"] == "em":
        return how
    return f"{how}: each variance at most {bound:.3g} too low" if bound else f"{how}: exact"


def _show_components(facts: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    name = next(name for name in _VALUES if name in facts)
    values = facts[name]
    columns = {"component": [str(i + 1) for i in range(len(values))]}
    columns[_VALUES[name]] = [f"{value:.10g}" for value in values]
    if timescales := facts.get("timescales"):
        pairs = zip(timescales, values, strict=True)
        columns["timescale"] = [f"{time or np.inf:.6g}" if value else "0" for time, value in pairs]
    if shares := facts.get("explained_variance_ratio") or facts.get("squared_covariance_fraction"):
        columns["share"] = [f"{share:.2%}" for share in shares]
        columns["cumulative"] = [f"{total:.2%}" for total in np.cumsum(shares)]
    if p_values := facts.get("p_values"):
        columns["p"] = [f"{p:.2g}" for p in p_values]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading in columns:
        table.add_column(heading, justify="right")
    rows = list(zip(*columns.values(), strict=False))
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 : -1] = [("...",)]
    for row in rows:
        table.add_row(*row)
    Console(highlight=False).print(table)


def show_source(source: Source, run: Running) -> None:
    names, table = source.feature_names, first_table(source)
    dialect = table.dialect if table else {}
    facts = {
        "n_samples": source.n_rows,
        "n_features": source.width,
        "shape": [source.n_rows, *source.row_shape],
        "dtype": str(source.dtype),
        "sparse": source.info.sparse,
        "rows_per_chunk": source.info.chunk_rows,
        "feature_names": names,
        **dialect,
    }
    size = "sparse" if source.info.sparse else in_bytes(source.n_rows * source.info.row_bytes)
    lines = [
        f"{source.name}: {source.n_rows:,} rows × {source.width:,} columns, {source.dtype}, {size}"
    ]
    if len(source.row_shape) > 1:
        lines.append(f"Each row has the shape {source.row_shape}.")
    if source.info.chunk_rows > 1:
        lines.append(f"It is stored in chunks of {source.info.chunk_rows:,} rows.")
    if dialect:
        options = ", ".join(f"{name}={value!r}" for name, value in dialect.items())
        lines.append(f"It is read with {options}.")
    if names is not None:
        lines.append(f"Columns: {listing(names)}")
    show(facts, "\n".join(lines), run)
