"""The back end for dense blocks on a processor that has a tile: one call of C does it all."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from eigenstream.blocks import Matrix
from eigenstream.products.batch import Batch
from eigenstream.products.blas import thread_count
from eigenstream.products.native import Kernel

# Each thread packs all the rows, and has to be started, so its share must be large enough to pay.
_SHARE_COLUMNS = 128
_SHARE_OPERATIONS = 2**26

T = TypeVar("T")


class TiledBackend:
    """Adds dense blocks straight to the matrices."""

    def __init__(self, kernel: Kernel, single: bool) -> None:
        self._kernel, self._single = kernel, single

    def add(self, grams: Sequence[Matrix], batch: Batch) -> None:
        m, d = batch.rows.shape

        def multiply(share: int, shares: int) -> None:
            own = batch._replace(sums=np.zeros(batch.sums.shape)) if share else batch
            self._kernel.multiply(grams, own, self._single, share, shares)

        in_shares(multiply, min(d // _SHARE_COLUMNS, m * d * d // _SHARE_OPERATIONS))

    def finish(self) -> None:
        """This back end buffers nothing."""


def in_shares(work: Callable[[int, int], T], most: int) -> list[T]:
    """Return `work(share, shares)` for each share, on up to `most` threads that are free."""
    # BLAS has more than one thread where there are fewer tasks than cores.
    if most < 2 or (shares := min(most, thread_count())) < 2:
        return [work(0, 1)]
    with ThreadPoolExecutor(shares - 1) as pool:
        others = [pool.submit(work, share, shares) for share in range(1, shares)]
        return [work(0, shares), *(other.result() for other in others)]
