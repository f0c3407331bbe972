"""pandas frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from eigenstream.arrays import Rows
from eigenstream.errors import InputError
from eigenstream.sources.base import Request, Source, is_a, spans


class FrameSource(Source):
    """A frame, converted a block at a time."""

    in_memory = local = True

    def __init__(self, frame: Any, name: str = "X") -> None:
        self.name, self.frame = name, frame.infer_objects()
        self.n_rows, self.row_shape = len(frame), (frame.shape[1],)
        if all(isinstance(column, str) for column in frame.columns):
            self.feature_names = tuple(frame.columns)
        for column, dtype in self.frame.dtypes.items():
            if dtype.kind not in "biuf":
                raise InputError(f"{name}: column {column!r} holds {dtype}, not real numbers.")
        single = all(dtype == np.float32 for dtype in self.frame.dtypes)
        self.dtype = np.dtype(np.float32 if single else np.float64)

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in spans(start, stop, block_rows):
            yield self.frame.iloc[low:high].to_numpy(self.dtype, na_value=np.nan)

    def read_bytes(self, block_rows: int) -> int:
        return 2 * block_rows * self.row_bytes


def from_object(data: Any, request: Request, name: str) -> Source | None:
    wanted = is_a(data, "pandas", "DataFrame") and not request.labels
    return FrameSource(data, name) if wanted else None
