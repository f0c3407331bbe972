"""The rows of the methods that learn from pairs.

Each input goes through its own preprocessor. The rows that come out are put side by side, with
those of another input or with later ones of the same, and the usual sums are taken of the pairs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Block, Rows, dense, is_sparse
from eigenstream.data.data import Data
from eigenstream.data.lagged import Lagged, trajectories_of
from eigenstream.data.on_device import RowsOnDevice, rows_on_device
from eigenstream.data.request import Request
from eigenstream.data.row_hashes import Sample
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, made_from
from eigenstream.data.views.chain import ChainSource
from eigenstream.data.views.covariates import with_covariates
from eigenstream.data.views.side_by_side import SideBySide
from eigenstream.engine.passes import Pass
from eigenstream.engine.placement import has_no_gaps, prepared_on_device
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.runners import runner_of
from eigenstream.engine.scan import NEEDS_TWO_PASSES, NOT_LEARNED, Scan, warn_of_left_out
from eigenstream.errors import InputError, in_bytes, warn
from eigenstream.fitting.inputs import as_data, conformed, files_in, fresh_data
from eigenstream.fitting.settings import Settings
from eigenstream.inputs.preparing import preprocessor_for
from eigenstream.inputs.resolve import as_source
from eigenstream.inputs.second import two_matrices
from eigenstream.inputs.stream import Stream
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.prepare.faults import WrongGuess
from eigenstream.prepare.gaps import gaps_in
from eigenstream.prepare.nan_means import NanMeansReduction
from eigenstream.prepare.preprocessor import Preprocessor, rounding_of
from eigenstream.prepare.steps import is_pending
from eigenstream.records import digest

Sides = tuple[Preprocessor, ...]


class Inputs:
    """The one or two inputs of a call, stored or in batches."""

    def __init__(self, settings: Settings, X: Any, y: Any, weights: Any) -> None:
        self._settings, two = settings, settings.method.inputs == 2
        given = two_matrices(X, y, weights) if two else _trajectories(X, y, weights)
        self._batches = None if isinstance(given, Data) else given
        self._first = given if isinstance(given, Data) else next(given)
        self._y_is_matrix = getattr(y, "ndim", 1) > 1
        self.files = files_in(self._first)
        self.data = self._first if self._batches is None else None
        """The rows as they were given, unless they come in batches."""

    def frozen(self) -> tuple[Sides, int]:
        """Return what a fit to each input alone would do to its rows, and the most passes taken."""
        inputs, sides = self._fresh()
        self._settings.method.bound_to(sides)
        self._register(())
        once = self._batches is not None
        found = [
            _frozen_preprocessor(Data(rows, None, self._first.weights), side, once)
            for rows, side in zip(inputs, sides, strict=True)
        ]
        return tuple(side for side, _ in found), max(passes for _, passes in found)

    def sides_after(self, so_far: Sides | None) -> Sides:
        """Return the preprocessors of a `partial_fit`, given any that earlier rows fixed."""
        roundings = map(rounding_of, _sources(self._first))
        sides = tuple(map(Preprocessor.with_rounding, so_far or self._fresh()[1], roundings))
        self._register(sides)
        return sides

    def pairs(
        self, sides: Sides, fresh: bool = False, data: Any = None, samples: Sequence[Sample] = ()
    ) -> Data | Stream:
        """Return the pairs, or those of only some of the `data`.

        In a `fresh` fit of batches, an empty column must stay empty. To read the pairs fills any
        `samples` of the inputs.
        """
        batches, settings = self._batches, self._settings
        guessed = fresh and batches is not None
        readers = [BlockReader(side, guessed and side.blank is not None) for side in sides]

        def paired(data: Data) -> Data:
            prepared = list[Source]()
            for given, reader in zip(_sources(data), readers, strict=True):
                rows = conformed(given, reader.preprocessor, settings.name)
                sample = next((it for it in samples if it.rows is rows), None)
                prepared.append(Prepared(rows, reader, sample))
            if len(prepared) == 2:
                return Data(SideBySide(prepared), None, data.weights).aligned()
            return _lagged(prepared[0], data.weights, int(settings.params["lag"]))

        if batches is None:
            return paired(data or self._first)
        every = map(paired, chain([self._first], batches))
        for pairs in every:
            if pairs.rows.n_rows:
                return Stream(chain([pairs], every))
        return pairs

    def _fresh(self) -> tuple[list[Source], Sides]:
        """Return each input with the columns that its steps expect, and its new preprocessor."""
        inputs, sides = [], []
        for rows, prepare in zip(_sources(self._first), self._settings.prepares, strict=True):
            inputs.append(fresh_data(rows, None, None, prepare).rows)
            standardize = getattr(self._settings.method, "standardize", False)
            sides.append(preprocessor_for(inputs[-1], prepare, self._settings.missing, standardize))
        if len(sides) == 2:
            sides[1] = replace(sides[1], is_matrix=self._y_is_matrix)
        return inputs, tuple(sides)

    def _register(self, sides: Sides) -> None:
        """Tie any checkpoint to the inputs as they are stored, which the pairs tell less of."""
        if self._batches is None and (checkpoint := active_checkpoint()) is not None:
            settings = self._settings.for_checkpoint() | {"earlier fit": digest(sides)}
            checkpoint.register(self._first, settings)


def joint(settings: Settings, sides: Sides) -> Preprocessor:
    """Return the preprocessor of the pairs, which have no steps left to take, nor gaps to fill."""
    missing = "drop" if settings.missing == "drop" else "error"
    return Preprocessor((settings.method.width_of(sides),), missing=missing)


def lists_trajectories(X: Any) -> bool:
    """Tell a list of trajectories from one of rows, or of paths."""
    return isinstance(X, list | tuple) and any(getattr(item, "ndim", 0) > 1 for item in X[:64])


def _sources(data: Data) -> list[Source]:
    """Return the inputs. A second one stands in the place of labels."""
    return [data.rows] if data.labels is None else [data.rows, data.labels]


def _trajectories(X: Any, y: Any, weights: Any) -> Data | Iterator[Data]:
    if lists_trajectories(X):
        X = _chained(X, Request(), "trajectory")
        if isinstance(weights, list | tuple) and any(getattr(w, "ndim", 0) for w in weights):
            weights = _chained(weights, Request(labels=True), "sample_weight")
    data = as_data(X, y, weights, labelled=False)
    return data if isinstance(data, Data) else iter(data)


def _chained(items: Any, request: Request, name: str) -> Source:
    parts = (as_source(item, request, f"{name} {i:,}") for i, item in enumerate(items))
    return ChainSource([part.with_counts() for part in parts])


def _lagged(rows: Source, weights: Source | None, lag: int) -> Data:
    """Return each row beside the one `lag` later in its trajectory, with the first one's weight."""
    rows = rows.with_counts()
    trajectories = trajectories_of(rows)
    if short := [(start, stop) for start, stop in trajectories if 0 < stop - start <= lag]:
        start, stop = short[0]
        others = f", nor do {len(short) - 1:,} more" if len(short) > 1 else ""
        warn(
            f"{rows.locate(start)} starts a trajectory of {stop - start:,} row(s), which is "
            f"too short for lag={lag:,} and so gives no pair{others}."
        )
    pairs = Lagged(rows, trajectories, lag)
    _require_room(pairs, lag)
    weights = weights and Lagged(weights.with_counts(), trajectories, lag, both=False)
    return Data(pairs, None, weights)


def _require_room(pairs: Lagged, lag: int) -> None:
    """Refuse a pass that does not fit the budget, if the lag is much of the reason."""
    data, reader = Data(pairs), BlockReader(Preprocessor(pairs.row_shape))
    held, budget = pairs.waiting_bytes, runner_of(data).budget
    if held > budget / 3 and not Pass(data, SumsReduction(), reader).fits():
        raise InputError(
            f"{pairs.name}: lag={lag:,} keeps that many rows in memory, which takes "
            f"{in_bytes(held)}, and the memory budget is {in_bytes(budget)}. Raise the budget to "
            f'memory="{(budget + 1.25 * held) / 1e6:.0f}MB". Or take every tenth row, with '
            "rows=slice(None, None, 10) (--rows ::10), and a tenth of the lag."
        )


class Prepared(View):
    """Rows as they leave a preprocessor, as a source, so that they can be paired with others.

    A row that the preprocessor drops keeps its place, with NaN, so its partner goes too.
    """

    def __init__(self, source: Source, reader: BlockReader, sample: Sample | None = None) -> None:
        self._reader, self._sample, preprocessor = reader, sample, reader.preprocessor
        super().__init__(with_covariates(source, preprocessor.covariates))
        entries = None if preprocessor.fills else source.info.entries
        plain = preprocessor.prepare is None and preprocessor.missing == "error"
        self._describe(
            row_shape=(preprocessor.width,),
            dtype=source.dtype if plain else np.dtype(np.float64),
            entries=entries and min(entries, preprocessor.width),
            feature_names=None,
            grid=None,
            chunks=None,
            array=None,
        )

    def over(self, source: Source) -> Source:
        return Prepared(source, self._reader)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        ignored, sample = False, self._sample
        reader = replace(self._reader, to_hash=sample.wanted if sample else None)
        try:
            for block, read in reader.blocks(Data(self.source), start, stop, block_rows):
                ignored |= read.ignored
                if sample:
                    sample.found.extend(read.hashes)
                yield block.rows if block.kept is None else _with_gaps(block, read.rows)
        except WrongGuess as wrong:
            column = self._reader.preprocessor.describe(int(wrong.columns[0]))
            raise InputError(
                f"{self.name} has a value in {column}, which was missing throughout the first "
                "batch and so was left out. Store the batches first, with es.write."
            ) from None
        warn_of_left_out(self.name, RowCounts(ignored=ignored))

    def read_bytes(self, block_rows: int) -> int:
        own = block_rows * self._reader.preprocessor.row_bytes(self.source.info.entries)
        return self.source.read_bytes(block_rows) + own

    box = Source.box

    def window(self, start: int, stop: int) -> Any:
        prepared = partial(Prepared, reader=self._reader, sample=self._sample)
        return made_from(prepared, self.source.window(start, stop))


@rows_on_device.register
def _on_device(prepared: Prepared) -> RowsOnDevice | None:
    return prepared_on_device(prepared.source, prepared._reader.preprocessor)


def _frozen_preprocessor(
    data: Data, preprocessor: Preprocessor, once: bool
) -> tuple[Preprocessor, int]:
    """Return the preprocessor that a fit to this input alone would end with, and its passes.

    It takes none if no step learns, and the first row shows that no column is empty. Of an input
    that can be read only `once`, this is the first batch.
    """
    pending, fills = is_pending(preprocessor.prepare), preprocessor.missing == "mean"
    if once and (pending or fills):
        raise InputError((NOT_LEARNED if pending else NEEDS_TWO_PASSES).format("an iterator"))
    if pending:
        scan = Scan(data, preprocessor)
        return scan.preprocessor, scan.passes
    if not fills and (preprocessor.learned is not None or not _starts_with_gap(data, preprocessor)):
        return preprocessor, 0
    scan = Scan(data, preprocessor)
    return scan.with_means(preprocessor), 0 if once else scan.passes


def _starts_with_gap(data: Data, preprocessor: Preprocessor) -> bool:
    if has_no_gaps(data.rows):
        return False
    rows = Pass(data, NanMeansReduction(), BlockReader(preprocessor, raw=True)).data.rows
    head = next(rows.read(0, rows.boundary(1), 1), None)
    return head is not None and bool(gaps_in(dense(head[:1]))[:, preprocessor.needed].any())


def _with_gaps(block: Block, count: int) -> Rows:
    """Return a block of `count` rows, with NaN in those that were dropped."""
    rows, kept = block.rows, block.kept
    dtype = np.result_type(rows.dtype, np.float32)
    if not is_sparse(rows):
        whole = np.full((count, rows.shape[1]), np.nan, dtype)
        whole[kept] = rows
        return whole
    gap = scipy.sparse.csr_array(([np.nan], ([0], [0])), (1, rows.shape[1]), dtype)
    places = np.full(count, len(block))
    places[kept] = np.arange(len(block))
    return scipy.sparse.vstack([rows, gap], format="csr")[places]
