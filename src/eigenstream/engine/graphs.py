"""Dask graphs, and running a long computation as a sequence of them.

Dask's schedulers would run ahead of a slow writer without limit, so only a part of the work exists
at once. Whatever two graphs in a row both need, such as a column mean, is computed once.
"""

import uuid
from collections import deque
from collections.abc import (
    Callable,
    Container,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from dataclasses import dataclass, replace
from typing import Any, Protocol

from eigenstream.engine.progress import Monitor

Tasks = Mapping[Hashable, Any]


@dataclass(frozen=True)
class Graph:
    """Some tasks, and what is wanted from them."""

    tasks: Tasks
    keys: Sequence[Hashable]
    counted: Sequence[Hashable] = ()
    """Tasks whose values have a count of `rows`. In this process they report it themselves."""
    kept: Sequence[Hashable] = ()
    """Keys that the next graph needs too."""
    annotated: Sequence[tuple[Mapping[str, Any], Set[Hashable]]] = ()
    """Dask's annotations, such as `resources`, each with the keys that it is for."""


@dataclass(frozen=True)
class Stopped:
    """The value of a task that found that its pass must start again in another way.

    That is no failure, and a cluster would log an exception as one, and retry the task.
    """

    reason: Exception


@dataclass(frozen=True)
class StartedGraph:
    """A graph that is under way, or done."""

    wait: Callable[[], list[Any]]
    """Returns the values of the graph's keys."""
    kept: Tasks
    """For each kept key, what stands for its value in another graph."""
    release: Callable[[], None] = lambda: None


class Runner(Protocol):
    budget: int
    """The memory that each process may use."""
    threads: int
    """The most tasks that each process may run at once."""
    processes: int
    remote: bool

    def start(self, graph: Graph, threads: int, monitor: Monitor) -> StartedGraph:
        """Run a graph on `threads` threads. On a worker, a `TaskLimiter` enforces that."""


def task_name(action: str) -> str:
    """Return a new name for tasks, which Dask's dashboard shows as eigenstream-`action`."""
    # With a name made from its inputs, Dask would reuse a result after a store is rewritten.
    return f"eigenstream-{action}-{uuid.uuid4().hex}"


def graph_of(arrays: Sequence[Any], keys: Sequence[Hashable] | None = None) -> Graph:
    """Return the graph of some blocks of Dask arrays, or of all, as Dask would optimise it."""
    import dask
    from dask.core import flatten
    from dask.highlevelgraph import HighLevelGraph

    if keys is None:
        keys = list(flatten([array.__dask_keys__() for array in arrays]))
    whole = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    optimise = arrays[0].__dask_optimize__
    if not any(layer.annotations for layer in whole.layers.values()):
        return Graph(dict(optimise(whole, list(keys))), keys)
    # To fuse single tasks would lose the layers, which hold the annotations.
    with dask.config.set({"optimization.fuse.active": False}):
        whole = optimise(whole, list(keys))
    annotated = [
        (layer.annotations, set(layer)) for layer in whole.layers.values() if layer.annotations
    ]
    return Graph(dict(whole), keys, annotated=annotated)


def computed_blocks(array: Any, runner: Runner, threads: int, size: int) -> Iterator[Any]:
    """Yield the blocks of an array that is chunked by rows alone, `size` computed at a time."""
    yield from computed_values(graph_of([array]), runner, threads, size)


def computed_values(whole: Graph, runner: Runner, threads: int, size: int) -> Iterator[Any]:
    """Yield the values of a graph's keys in order, `size` computed at a time."""
    keys = whole.keys
    graphs = (
        (replace(whole, keys=keys[at : at + size]), keys[at + size : at + 2 * size])
        for at in range(0, len(keys), size)
    )
    for values in run_in_sequence(graphs, runner, threads, Monitor()):
        while values:
            yield values.pop(0)


def run_in_sequence(
    graphs: Iterable[tuple[Graph, Iterable[Hashable]]],
    runner: Runner,
    threads: int,
    monitor: Monitor,
) -> Generator[list[Any]]:
    """Yield the values of each graph, which comes with those of its keys that the next will want.

    A cluster is given one graph ahead, so that no worker waits while the last tasks of a graph end.
    """
    carried: Tasks = {}
    started: deque[StartedGraph] = deque()

    def oldest() -> list[Any]:
        values = started[0].wait()
        started.popleft().release()
        return values

    try:
        for graph, following in graphs:
            started.append(runner.start(_pruned(graph, following, carried), threads, monitor))
            carried = started[-1].kept
            if not runner.remote or len(started) > 1:
                yield oldest()
        if started:
            yield oldest()
    finally:
        for unfinished in started:
            unfinished.release()


def _pruned(graph: Graph, following: Iterable[Hashable], carried: Tasks) -> Graph:
    """Return a graph with only the tasks that it needs, keeping those that the next needs too."""
    needed = _reach(graph.tasks, graph.keys, carried)
    tasks = {key: carried[key] if key in carried else graph.tasks[key] for key in needed}
    return replace(graph, tasks=tasks, kept=list(_reach(graph.tasks, following, needed) & needed))


def _reach(tasks: Tasks, keys: Iterable[Hashable], known: Container[Hashable]) -> set[Hashable]:
    """Return the keys needed to compute `keys`, going no further than those that are `known`."""
    from dask.core import get_dependencies

    # Blocks that were persisted on a cluster are in no graph.
    reached = {key for key in keys if key in tasks}
    stack = list(reached)
    while stack:
        key = stack.pop()
        if key not in known:
            new = {
                dependency for dependency in get_dependencies(tasks, key) if dependency in tasks
            } - reached
            reached |= new
            stack += new
    return reached
