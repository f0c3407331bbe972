"""The passes of one fit over its data.

The first pass settles the preprocessor. Columns that are missing in every row, such as land in an
ocean field, are found without a pass of their own: the first block that has wholly missing columns
stops the pass, which starts again without them and checks that they never have a value.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.data.data import Data
from eigenstream.data.views.covariates import with_covariates
from eigenstream.engine.layout import Layout
from eigenstream.engine.passes import Pass, PassCheckpoint, Reduced
from eigenstream.engine.placement import has_no_gaps
from eigenstream.engine.plan import Pace, SolveCost
from eigenstream.engine.reader import Blanks, BlockReader, RowCounts, gap_rule_of
from eigenstream.engine.resume import active_checkpoint
from eigenstream.engine.runners import Threads
from eigenstream.errors import InputError, warn
from eigenstream.inputs.stream import Stream
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.reduction import Reduction, S
from eigenstream.prepare.faults import EmptyColumns, NotEmpty
from eigenstream.prepare.gaps import FOR_MANY_GAPS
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
        if isinstance(data, Data) and preprocessor.covariates:
            data = replace(data, rows=with_covariates(data.rows, preprocessor.covariates)).aligned()
        # Steps that were learned have fixed which columns are blank.
        frozen = frozen or (preprocessor.learned is not None and preprocessor.missing != "mean")
        self.data, self.preprocessor, self._frozen = data, preprocessor, frozen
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
            self.preprocessor = learn_steps(self, data.rows)
        # Pairwise sums take any column, and show afterwards which are empty.
        self._frozen |= preprocessor.missing == "pairwise"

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
            self.data = Data(**{role: part and part.with_counts() for role, part in parts})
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
        first = not self.row_counts.rows
        if self._frozen:
            reduced = self._pass(reduction, "keep", solve_cost)
        else:
            reduced = self._settling(reduction, solve_cost)
            # A column that only the means call blank has values in rows of no weight alone.
            reduced = Reduced(reduced.summary, replace(reduced.row_counts, ignored=False))
            self.freeze(self.preprocessor)
        self.row_counts = reduced.row_counts
        self.preprocessor = self.preprocessor.with_totals(self.row_counts.totals)
        if first:
            warn_of_left_out(self.data.rows.name, self.row_counts)
        return reduced.summary

    def freeze(self, preprocessor: Preprocessor) -> None:
        """Fix the preprocessor for later passes, and warn of the columns that it leaves out."""
        self.preprocessor, self._frozen = preprocessor, True
        if self.preprocessor.blank is not None:
            warn(
                f"{self.data.rows.name}: {len(self.preprocessor.blank):,} of "
                f"{self.preprocessor.width_in:,} columns are missing in every row, "
                "and were left out."
            )

    def reduce_raw(
        self, view: Data, reduction: Reduction[S], solve_cost: SolveCost = _NOTHING
    ) -> S:
        """Return the reduction's summary of another view of the data, as it is read."""
        reader = BlockReader(Preprocessor(view.rows.row_shape), raw=True)
        return self._read(view, reduction, reader, solve_cost).summary

    def _settling(self, reduction: Reduction[S], solve_cost: SolveCost) -> Reduced[S]:
        if isinstance(self.data, Stream):
            return self._settling_stream(self.data, reduction, solve_cost)
        if self.preprocessor.missing != "mean":
            try:
                return self._pass(reduction, "find", solve_cost)
            except EmptyColumns as found:
                guess = found
            self.preprocessor = self.preprocessor.without(guess.columns)
            try:
                return self._pass(reduction, "verify", solve_cost)
            except NotEmpty as wrong:
                self._refuse_gap(guess.row, wrong)
        self._take_means()
        return self._pass(reduction, "keep", solve_cost)

    def freeze_with_means(self) -> None:
        """Settle the preprocessor by a pass that finds only each column's mean."""
        self._take_means()
        self.freeze(self.preprocessor)

    def _take_means(self) -> None:
        assert isinstance(self.data, Data)
        means = self._read(
            self.data, NanMeansReduction(), BlockReader(self.preprocessor, raw=True)
        ).summary
        blank = np.intersect1d(means.empty(), replace(self.preprocessor, blank=None).needed)
        fill = means.means() if self.preprocessor.missing == "mean" else None
        self.preprocessor = replace(self.preprocessor.without(blank), fill=fill)

    def _settling_stream(
        self, stream: Stream, reduction: Reduction[S], solve_cost: SolveCost
    ) -> Reduced[S]:
        head = 0 if has_no_gaps(stream.rows) else min(stream.rows.n_rows, 1024)
        for rows in stream.rows.read(0, head, 1024) if head else ():
            self.preprocessor = self.preprocessor.without(self.preprocessor.empty_in(rows))
            break
        while True:
            # Each earlier batch had a gap in every row, in a column that now turns out to count.
            skipped = RowCounts(stream.rows_before, stream.rows_before)
            try:
                reduced = self._pass(reduction, "verify", solve_cost)
                return Reduced(reduced.summary, skipped + reduced.row_counts)
            except NotEmpty as wrong:
                self._refuse_gap(0, wrong)
                assert self.preprocessor.blank is not None
                self.preprocessor = self.preprocessor.without(
                    np.setdiff1d(self.preprocessor.blank, wrong.columns)
                )

    def _pass(self, reduction: Reduction[S], blanks: Blanks, solve_cost: SolveCost) -> Reduced[S]:
        if not len(self.preprocessor.used):
            raise InputError(
                f"{self.data.rows.name} has no rows with a value in the columns that are used."
            )
        reader = BlockReader(self.preprocessor, blanks)
        if isinstance(self.data, Data):
            if (sparse := self._kept_sparse(reduction)) is None:
                return self._read(self.data, reduction, reader, solve_cost)
            found: Any = self._read(self.data, reduction, BlockReader(sparse, blanks), solve_cost)
            return replace(found, summary=sparse.sparse_form.sums(found.summary))
        if self.passes:
            raise InputError(
                "This fit reads the rows more than once, which an iterator cannot give. "
                "Store the batches first, with es.write."
            )
        reduced = self._pass_with(reduction, reader).run_on(self.data, solve_cost)
        self.passes += 1
        return reduced

    def _kept_sparse(self, reduction: Reduction[S]) -> Preprocessor | None:
        """Return a preprocessor that does not fill the rows, if this reduction can do without."""
        if not (isinstance(reduction, SumsReduction) and self.data.rows.info.sparse):
            return None
        if reduction.per_class or reduction.precision == "single":
            return None
        sparse = self.preprocessor.kept_sparse()
        return sparse if sparse and self._pass_with(reduction, BlockReader(sparse)).fits() else None

    def _read(
        self,
        data: Data,
        reduction: Reduction[S],
        reader: BlockReader,
        solve_cost: SolveCost = _NOTHING,
    ) -> Reduced[S]:
        checkpoint = None
        if self._checkpoint is not None:
            reading = (reader.preprocessor, reader.blanks, reader.raw)
            key = digest((self._identity, reduction, *reading))
            checkpoint = PassCheckpoint(self._checkpoint, key, self._paces[type(reduction)])
        reduced = Pass(data, reduction, reader, layout=self._layout).run(solve_cost, checkpoint)
        self.passes += 1
        return reduced

    def _refuse_gap(self, row: int, wrong: NotEmpty) -> None:
        if self.preprocessor.missing == "error":
            place = (
                f"{self.data.rows.locate(row)}, {self.preprocessor.describe(int(wrong.columns[0]))}"
            )
            rule = gap_rule_of(self.data.rows)
            extent = "That column is missing throughout its block, and has values elsewhere."
            raise InputError(f"{place} is NaN or masked. {FOR_MANY_GAPS} {extent}{rule}") from None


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
