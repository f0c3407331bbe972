"""Computing the ids of a Dask frame along with a result that was made from it.

Computed apart, they could come in another order, as a query without ORDER BY gives its rows.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from eigenstream.blocks import Array, Rows
from eigenstream.data.dask import DaskSource
from eigenstream.data.result import Result
from eigenstream.data.row_order import share_order
from eigenstream.data.source import Source
from eigenstream.data.views.base import View
from eigenstream.engine.graphs import Runner, computed_values, graph_of
from eigenstream.engine.plan import plan_write


def with_ids_at_once(result: Result, lazy: DaskSource, runner: Runner) -> Result:
    """Return the result for a writer that takes each block's ids after the block itself."""
    origin, like = result.origin, result.like
    if not (origin and like and share_order(origin, like)):
        return result
    from dask.core import flatten

    arrays = [lazy.array, *(array for ids in result.ids.values() for array in ids.info.lazy)]
    keys = [list(flatten(array.__dask_keys__())) for array in arrays]
    if not result.ids or list(map(len, keys)) != [len(keys[0])] * (1 + len(result.ids)):
        return result
    queues = {name: _Queue(ids) for name, ids in result.ids.items()}

    def blocks() -> Iterator[Array]:
        threads, size = plan_write(lazy, lazy.provenance.task_bytes, runner)
        graph = graph_of(arrays, list(chain(*zip(*keys, strict=True))))
        values = computed_values(graph, runner, threads, size * len(arrays))
        for block in values:
            for queue in queues.values():
                queue.blocks.append(next(values))
            yield block

    return replace(result, blocks=blocks(), ids=dict(queues))


class _Queue(View):
    """A column whose blocks are handed to it, to be read once."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.blocks = deque[Array]()

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        while self.blocks:
            yield self.blocks.popleft()[:, None]
