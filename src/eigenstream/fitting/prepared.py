"""Rows as they leave a preprocessor, as a source, so that they can be paired with others."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Block, Rows, dense, is_sparse
from eigenstream.data.data import Data
from eigenstream.data.on_device import RowsOnDevice, rows_on_device
from eigenstream.data.source import Source
from eigenstream.data.views.base import View, made_from
from eigenstream.data.views.covariates import with_covariates
from eigenstream.engine.passes import Pass
from eigenstream.engine.placement import has_no_gaps, prepared_on_device
from eigenstream.engine.reader import BlockReader, RowCounts
from eigenstream.engine.scan import NEEDS_TWO_PASSES, NOT_LEARNED, Scan, warn_of_left_out
from eigenstream.errors import InputError
from eigenstream.prepare.faults import WrongGuess
from eigenstream.prepare.gaps import gaps_in
from eigenstream.prepare.nan_means import NanMeansReduction
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.prepare.steps import is_pending


class Prepared(View):
    """A row that the preprocessor drops keeps its place, with NaN, so its partner goes too."""

    def __init__(self, source: Source, reader: BlockReader) -> None:
        self._reader, preprocessor = reader, reader.preprocessor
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
        ignored = False
        try:
            for block, read in self._reader.blocks(Data(self.source), start, stop, block_rows):
                ignored |= read.ignored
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
        return made_from(partial(Prepared, reader=self._reader), self.source.window(start, stop))


@rows_on_device.register
def _on_device(prepared: Prepared) -> RowsOnDevice | None:
    return prepared_on_device(prepared.source, prepared._reader.preprocessor)


def frozen_preprocessor(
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
