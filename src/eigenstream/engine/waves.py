"""Computing a Dask array a few blocks at a time, in order.

Dask's schedulers would run ahead of a slow writer without limit. In waves, only a few blocks
exist at once. Whatever two waves in a row both need, such as a column mean, is carried over
rather than computed again.
"""

from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any

from dask.core import flatten, get_dependencies
from dask.task_spec import DataNode

from eigenstream.arrays import Array
from eigenstream.engine.progress import Monitor
from eigenstream.engine.runners import Graph, Runner


def in_waves(array: Any, runner: Runner, threads: int, size: int) -> Iterator[Array]:
    """Yield the blocks of an array that is chunked by rows alone, `size` computed at a time."""
    keys = list(flatten(array.__dask_keys__()))
    graph = dict(array.__dask_optimize__(array.__dask_graph__(), keys))
    carried: dict[Hashable, Any] = {}
    for at in range(0, len(keys), size):
        wave, following = keys[at : at + size], keys[at + size : at + 2 * size]
        needed = _reach(graph, wave, carried)
        shared = list(_reach(graph, following, needed) & needed)
        tasks = {
            key: DataNode(key, carried[key]) if key in carried else graph[key] for key in needed
        }
        values = runner.run(tasks, [*wave, *shared], threads, Monitor())
        carried = dict(zip(shared, values[len(wave) :], strict=True))
        del values[len(wave) :]
        while values:
            yield values.pop(0)


def _reach(graph: Graph, keys: Iterable[Hashable], known: Container[Hashable]) -> set[Hashable]:
    """Return the keys needed to compute `keys`, going no further than those that are `known`."""
    reached, stack = set(keys), list(keys)
    while stack:
        key = stack.pop()
        if key not in known:
            new = {it for it in get_dependencies(graph, key) if it in graph} - reached
            reached |= new
            stack += new
    return reached
