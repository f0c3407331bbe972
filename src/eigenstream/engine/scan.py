"""The passes of one fit over its data. The first also finds the columns that are empty."""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import Any

from eigenstream.blocks import Indices, Vector
from eigenstream.data.data import Data
from eigenstream.data.row_hashes import sample_of
from eigenstream.data.views.covariates import with_covariates
from eigenstream.engine.empty_columns import by_guessing, warn_of_empty, without_empty
from eigenstream.engine.layout import Layout
from eigenstream.engine.passes import Pass, PassCheckpoint, Reduced
from eigenstream.engine.plan import Pace, SolveCost
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.runners import Threads
from eigenstream.errors import InputError, warn
from eigenstream.inputs.stream import Stream
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.reduction import Reduction, S
from eigenstream.prepare.learning import learn_steps
from eigenstream.prepare.nan_means import NanMeansReduction
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import is_pending
from eigenstream.records import digest

NEEDS_TWO_PASSES = (
    'missing="mean" takes two passes over all the rows, so it cannot be used with {}. '
    'Use missing="drop" or, for a PCA, "pairwise". Or call fit on data that can be read twice.'
)
NOT_LEARNED = (
    "These steps are learned in passes over all the rows, so they cannot be used with {}. Call fit "
    "on data that can be read again, and give that model's prepare_ as prepare=."
)
_NOTHING = SolveCost()


class Scan:
    """Some data, and the preprocessor that its rows go through."""

    def __init__(
        self,
        data: Data | Stream,
        preprocessor: Preprocessor,
        frozen: bool = False,
        settings: dict[str, Any] | None = None,
    ) -> None:
        """`frozen` says that the preprocessor is a fitted model's, and must stay as it is.

        `settings` are the user's parameters, which a checkpoint must share to be resumed. Steps
        that have yet to be learned are learned here, as they decide how wide the rows are.
        """
        self._sample = sample_of(data)
        if isinstance(data, Data) and preprocessor.covariates:
            data = replace(data, rows=with_covariates(data.rows, preprocessor.covariates)).aligned()
        # Steps that were learned have fixed which columns are empty.
        frozen = frozen or (preprocessor.learned is not None and preprocessor.missing != "mean")
        self._data, self._preprocessor, self._frozen = data, preprocessor, frozen
        self._finds_empty = not frozen
        self.passes = 0
        """How many times all the rows have been read."""
        self.row_counts = RowCounts()
        """What became of the rows in the latest pass."""
        self._checkpoint, self._layout = active_checkpoint(), Layout()
        self._paces: defaultdict[type, Pace] = defaultdict(Pace)
        if isinstance(data, Data):
            if self._checkpoint is not None:
                reading = {"prepare": preprocessor.prepare, "missing": preprocessor.missing}
                self._identity = self._checkpoint.register(data, (settings or {}) | reading)
            for warning in (warning for source in data.sources for warning in source.warnings()):
                warn(warning)
        elif self._checkpoint is not None:
            raise InputError(
                "A checkpoint cannot be used with an iterator, which cannot go back to where it "
                "was. Store the batches first, with es.write, or call partial_fit on each and "
                "save the model now and then."
            )
        elif preprocessor.missing == "mean" and not frozen:
            raise InputError(NEEDS_TWO_PASSES.format("an iterator"))
        if is_pending(preprocessor.prepare):
            if isinstance(data, Stream) or frozen:
                raise InputError(NOT_LEARNED.format("partial_fit" if frozen else "an iterator"))
            self._preprocessor = learn_steps(preprocessor, self, data.rows)
        # Pairwise sums take any column, and show afterwards which are empty.
        self._frozen |= preprocessor.missing == "pairwise"

    @property
    def data(self) -> Data | Stream:
        return self._data

    @property
    def preprocessor(self) -> Preprocessor:
        """What the rows go through. Until the first pass ends, it may yet lose empty columns."""
        return self._preprocessor

    def through(self, preprocessor: Preprocessor) -> "Scan":
        """Return a scan that goes on from this one, with another preprocessor."""
        scan = copy.copy(self)
        scan._preprocessor = preprocessor
        return scan

    @property
    def entries(self) -> int | None:
        """About how many values a prepared row stores, if the blocks stay sparse."""
        return None if self.preprocessor.fills else self.data.rows.info.entries

    @property
    def n_rows(self) -> int | None:
        """How many rows there are, if that is known."""
        known = isinstance(self.data, Data) and self.data.rows.info.counted
        return self.data.rows.n_rows if known else None

    def count_rows(self) -> None:
        """Count the rows of stored data in a pass, if they are not yet counted."""
        if isinstance(self.data, Data) and self.n_rows is None:
            parts = vars(self.data).items()
            self._data = Data(**{role: part and part.with_counts() for role, part in parts})
            self.passes += 1

    def planned(self, reduction: Reduction[S]) -> Pass[S]:
        """Return a pass that is not run, to ask whether it fits. A stream's runs on this thread."""
        return self._pass_with(reduction, BlockReader(self.preprocessor))

    def _pass_with(self, reduction: Reduction[S], reader: BlockReader) -> Pass[S]:
        if isinstance(self.data, Data):
            return Pass(self.data, reduction, reader, layout=self._layout)
        return Pass(Data(self.data.rows), reduction, reader, Threads())

    def seed(self, drawn: int) -> int:
        """Return the seed of this fit: the one just drawn, or that of the fit being resumed."""
        return drawn if self._checkpoint is None else self._checkpoint.seed(drawn)

    def reduce(self, reduction: Reduction[S], solve_cost: SolveCost = _NOTHING) -> S:
        """Return the reduction's summary of all the rows. The first call may drop columns."""
        summary, self._preprocessor = self.reduce_through(self.preprocessor, reduction, solve_cost)
        return summary

    def reduce_through(
        self, preprocessor: Preprocessor, reduction: Reduction[S], solve_cost: SolveCost = _NOTHING
    ) -> tuple[S, Preprocessor]:
        """Return a summary of the rows from a preprocessor, and that less any empty columns."""
        data = self.data

        def read(preprocessor: Preprocessor, guessing: bool) -> Reduced[S]:
            reader = self._reader_for(reduction, preprocessor, guessing)
            # Each earlier batch had a gap in every row, in a column that then turned out to count.
            skipped = data.rows_before if isinstance(data, Stream) else 0
            reduced = self._read(data, reduction, reader, solve_cost)
            summary: Any = reduced.summary
            if reader.preprocessor.keeps_sparse:
                summary = reader.preprocessor.sparse_form.sums(summary)
            return Reduced(summary, RowCounts(skipped, skipped) + reduced.row_counts)

        if self._frozen:
            reduced = read(preprocessor, False)
        elif preprocessor.missing == "mean":
            reduced = read(preprocessor := self._by_means(preprocessor), False)
        else:
            count = self._by_means if isinstance(data, Data) else None
            reduced, preprocessor = by_guessing(data.rows, preprocessor, read, count)
        self._note(reduced.row_counts, preprocessor)
        return reduced.summary, preprocessor.with_totals(self.row_counts.totals)

    def reduce_raw(
        self, view: Data, reduction: Reduction[S], solve_cost: SolveCost = _NOTHING
    ) -> S:
        """Return the reduction's summary of another view of the data, as it is read."""
        reader = BlockReader(Preprocessor(view.rows.row_shape), raw=True)
        return self._read(view, reduction, reader, solve_cost).summary

    def with_means(self, preprocessor: Preprocessor) -> Preprocessor:
        """Return a preprocessor with its empty columns and means, from a pass for those alone."""
        self._freeze(self._by_means(preprocessor))
        return self.preprocessor

    def leave_out(self, empty: Indices, fill: Vector | None = None) -> None:
        """Take the input columns in which a pass counted no value, and any means that it found."""
        fewer = without_empty(self.preprocessor, empty, self.data.rows.name)
        self._freeze(fewer if fill is None else replace(fewer, fill=fill))

    def _freeze(self, preprocessor: Preprocessor) -> None:
        self._preprocessor, self._frozen = preprocessor, True
        warn_of_empty(preprocessor, self.data.rows.name)

    def _note(self, row_counts: RowCounts, preprocessor: Preprocessor) -> None:
        """Keep what became of the rows in a pass, and after the first warn of it."""
        if not self._frozen:
            self._freeze(preprocessor)
        if self._finds_empty:
            # A column that has values only in rows of weight 0 counts as empty, with no warning.
            row_counts = replace(row_counts, ignored=False)
        if not self.row_counts.rows:
            warn_of_left_out(self.data.rows.name, row_counts)
        self.row_counts = row_counts

    def _by_means(self, preprocessor: Preprocessor) -> Preprocessor:
        reader = BlockReader(preprocessor, raw=True)
        means = self._read(self.data, NanMeansReduction(), reader).summary
        fewer = without_empty(replace(preprocessor, blank=None), means.empty(), self.data.rows.name)
        return replace(fewer, fill=means.means()) if fewer.missing == "mean" else fewer

    def _reader_for(
        self, reduction: Reduction[S], preprocessor: Preprocessor, guessing: bool
    ) -> BlockReader:
        """Return the reader of a pass, which leaves sparse rows sparse if the reduction allows."""
        rows = self.data.rows
        if isinstance(self.data, Data) and rows.info.sparse and _takes_sparse_form(reduction):
            sparse = preprocessor.kept_sparse()
            if sparse and self._pass_with(reduction, BlockReader(sparse)).fits():
                return BlockReader(sparse, guessing)
        return BlockReader(preprocessor, guessing)

    def _read(
        self,
        data: Data | Stream,
        reduction: Reduction[S],
        reader: BlockReader,
        solve_cost: SolveCost = _NOTHING,
    ) -> Reduced[S]:
        if isinstance(data, Data):
            checkpoint = None
            if self._checkpoint is not None:
                reading = (reader.preprocessor, reader.guessing, reader.raw)
                key = digest((self._identity, reduction, *reading))
                checkpoint = PassCheckpoint(self._checkpoint, key, self._paces[type(reduction)])
            if sample := self._sample if data is self.data else None:
                reader = replace(reader, to_hash=sample.wanted)
            reduced = Pass(data, reduction, reader, layout=self._layout).run(solve_cost, checkpoint)
            if sample:
                sample.found, self._sample = list(reduced.row_counts.hashes), None
        elif self.passes:
            raise InputError(
                "This fit reads the rows more than once, which an iterator cannot give. "
                "Store the batches first, with es.write."
            )
        else:
            reduced = self._pass_with(reduction, reader).run_on(data, solve_cost)
        self.passes += 1
        return reduced


def _takes_sparse_form(reduction: Reduction[S]) -> bool:
    if not isinstance(reduction, SumsReduction):
        return False
    return not reduction.per_class and reduction.precision != "single"


def warn_of_left_out(name: str, row_counts: RowCounts) -> None:
    """Warn of rows and values that were left out."""
    if row_counts.dropped:
        warn(
            f"{name}: {row_counts.dropped:,} of {row_counts.rows:,} rows have gaps, "
            "and were left out."
        )
    if row_counts.ignored:
        warn(
            f"{name} has values in columns that were missing in every row of the first fit. "
            "The model leaves those columns out; fit it again to use them."
        )
