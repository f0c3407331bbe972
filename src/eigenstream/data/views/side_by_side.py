"""Several sources of one length, read together as if they were the columns of one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np
import scipy

from eigenstream.blocks import Array, Rows, is_sparse, joined
from eigenstream.data.data import of_one_length
from eigenstream.data.info import Info, gap_rules
from eigenstream.data.reading import as_csr, in_blocks_of
from eigenstream.data.source import Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.base import made_from
from eigenstream.errors import InputError


class SideBySide(Source):
    """The columns of each of `parts` in turn. Part i has those from `edges[i]` to `edges[i + 1]`.

    Blocks are sparse if any part's are. Labels, ids and the form of a result are the first part's.
    """

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts = of_one_length(list(parts))
        infos = [part.info for part in parts]
        self.edges = list(accumulate((info.width for info in infos), initial=0))
        self.stamp = Stamp.joined(part.stamp for part in parts)
        # Chunks of different lengths may never end together, so tasks follow the costliest.
        self._lead = max(parts, key=_cost_of_cutting)
        names = tuple(name for info in infos for name in info.feature_names or ())
        sparse = [info.sparse for info in infos]
        types = [info.dtype for info in infos]
        if any(sparse) and not all(sparse):
            # A sparse block has no mask, so it holds a masked value as NaN.
            types.append(np.dtype(np.float32))
        self.info = Info(
            " and ".join(dict.fromkeys(info.name for info in infos)),
            infos[0].n_rows,
            (self.edges[-1],),
            np.result_type(*types),
            names if len(set(names)) == self.edges[-1] else None,
            entries=sum(info.entries or info.width for info in infos) if any(sparse) else None,
            counted=infos[0].counted,
            gap_rule=gap_rules(infos),
            chunk_rows=self._lead.info.chunk_rows,
            sequential=any(info.sequential for info in infos),
            in_memory=all(info.in_memory for info in infos),
            local=any(info.local for info in infos),
            lazy=tuple(array for info in infos for array in info.lazy),
            held_row_bytes=sum(info.held_row_bytes for info in infos),
        )

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return _read_together(self.info, self.parts, start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        own = 3 * block_rows * self.info.copied_row_bytes
        return own + sum(part.read_bytes(block_rows) for part in self.parts)

    def boundary(self, row: int) -> int:
        return self._lead.boundary(row)

    def window(self, start: int, stop: int) -> Any:
        info = replace(self.info, feature_names=None, lazy=())
        return made_from(_Window, info, *(part.window(start, stop) for part in self.parts))

    def with_counts(self) -> Source:
        return self if self.info.counted else SideBySide([it.with_counts() for it in self.parts])

    def along_rows(self, values: Source) -> Source:
        return self.parts[0].along_rows(values)

    def follow(self, values: Source) -> Source:
        return self.parts[0].follow(values)

    def sibling(self, name: str) -> Source:
        return self.parts[0].sibling(name)

    def row_ids(self) -> dict[str, Source]:
        return self.parts[0].row_ids()

    def column_values(self, name: str) -> Array:
        return joined([part.column_values(name) for part in self.parts])

    def in_own_form(self, result: Any, names: Sequence[str] | None) -> Any:
        return self.parts[0].in_own_form(result, names)

    def conversion(self) -> str:
        return next(filter(None, (part.conversion() for part in self.parts)), "")

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for part in self.parts for warning in part.warnings()))


class _Window(Source):
    """The windows of the parts, each of which can read only the rows of one task."""

    def __init__(self, info: Info, *parts: Source) -> None:
        self.info, self._parts = info, parts
        self.stamp = Stamp.joined(part.stamp for part in parts)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        return _read_together(self.info, self._parts, start, stop, block_rows)

    def read_bytes(self, block_rows: int) -> int:
        return sum(part.read_bytes(block_rows) for part in self._parts)


def _read_together(
    info: Info, parts: Sequence[Source], start: int, stop: int, block_rows: int
) -> Iterator[Rows]:
    each = (in_blocks_of(part.read(start, stop, block_rows), block_rows) for part in parts)
    for blocks in zip_longest(*each, fillvalue=np.empty(0)):
        if len({block.shape[0] for block in blocks}) > 1:
            raise InputError(f"{info.name} differ in length. Give data with the same rows.")
        if any(map(is_sparse, blocks)):
            yield scipy.sparse.hstack([as_csr(block) for block in blocks], "csr", info.dtype)
        else:
            yield joined(blocks, axis=1)


def _cost_of_cutting(part: Source) -> tuple[bool, bool, int]:
    info = part.info
    return info.sequential, bool(info.lazy), info.chunk_rows * info.row_bytes
