"""What a Zarr result records of its input and its axes, so that only like rows are appended."""

from contextlib import suppress
from typing import Any

import numpy as np

from eigenstream.data.row_hashes import RowHasher
from eigenstream.data.source import Source
from eigenstream.data.stamp import taking
from eigenstream.data.views.rows import chosen_rows
from eigenstream.errors import InputError, warn
from eigenstream.fitting.counted import RUN_ROWS, digest_of_run, rows_in
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.inputs import conformed
from eigenstream.inputs.resolve import as_source
from eigenstream.records import digest

_AGAIN = "Write all of it again with --overwrite, or write to another path."


def lineage_of(fit: Fit, kind: str, rows: Source) -> dict[str, Any] | None:
    """Return the record of a result of some `kind`, such as "scores", if its rows are stored."""
    if rows.info.counted and not (rows.info.in_memory or rows.info.lazy):
        with suppress(InputError):
            sampled = _digest_of_rows(fit, rows, rows.n_rows)
            return {"rows": rows.n_rows, "input": sampled, "axes": _digest_of_axes(fit, kind)}
    return None


def rows_to_append(
    fit: Fit, kind: str, data: Any, output: str, length: int, lineage: Any
) -> tuple[Source, Source]:
    """Return the rows that have arrived, and those past the `length` of an earlier result."""
    with taking(surely_written=True):
        rows = as_source(data).with_counts()
    if not length:
        return rows, rows
    if not isinstance(lineage, dict) or lineage.get("rows", 0) < length:
        raise InputError(
            f"{output} has no record of the rows and the model that all of it was made from, so "
            f"--only-new cannot go on from it. {_AGAIN}"
        )
    if lineage.get("axes") != _digest_of_axes(fit, kind):
        raise InputError(
            f"{output} holds the results of another model, whose axes the new rows would not "
            f"share. Use that model, or one fitted with --align to the same reference. {_AGAIN}"
        )
    # Last rows that look as if they were yet to be written may have been taken as they are.
    known = lineage["rows"]
    whole = rows if rows.n_rows >= known else as_source(data).with_counts()
    if whole.n_rows < known or lineage.get("input") != _digest_of_rows(fit, whole, known):
        raise InputError(
            f"{rows.name} does not begin with the {known:,} rows that {output} was made from. "
            f"New files must sort after the earlier ones. {_AGAIN}"
        )
    stop = max(rows.n_rows, known)
    for warning in () if stop > length else rows.warnings():
        warn(warning)
    return chosen_rows(whole, range(stop)), chosen_rows(whole, range(length, stop))


def _digest_of_rows(fit: Fit, rows: Source, length: int) -> str:
    """Return a digest of the first, the middle and the last few of the first `length` rows."""
    rows = conformed(rows, fit.preprocessor, fit.method.name)
    starts = (0, length // 2, max(length - RUN_ROWS, 0))
    numbers = rows_in(tuple((start, min(start + RUN_ROWS, length)) for start in starts))
    return digest_of_run(RowHasher(rows).read(rows, numbers))


def _digest_of_axes(fit: Fit, kind: str) -> str:
    """Return a digest that a model shares with all that are aligned to it, or to its reference."""
    method, solution = fit.method, fit.solution
    if (axes := getattr(method, "align", None)) is None:
        axes = getattr(solution, "components", None)
    scaling = [getattr(method, name, None) for name in ("whiten", "standardize", "center")]
    axes = solution if axes is None else np.asarray(axes, np.float64)
    return digest([method.name, kind, scaling, fit.preprocessor.prepare, axes])
