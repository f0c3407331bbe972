"""How many of a row's nearest neighbours a search in k components still finds."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from eigenstream.blocks import Array, Block, Indices, Matrix, Rows, Vector, dense
from eigenstream.data.reading import block_ranges
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.moments.reduction import Cost
from eigenstream.moments.sample import Sample
from eigenstream.records import record

METRICS = ("euclidean", "cosine", "inner_product")
NEIGHBOURS = 10
_QUERIES = 500
# The similarities of this many rows to all the queries stay in cache.
_STRIP_ROWS = 256
# A row this close to the last true neighbour, as a share of the query's size, ties with it.
_TIE = 1e-13


@record("neighbours")
class Neighbours:
    """The best rows so far for each search and each query. The last search is on whole rows."""

    found: Array
    """Searches × queries × neighbours: the similarity that the search sees."""
    true: Array
    """The similarity of the same rows, whole."""

    def __add__(self, other: "Neighbours") -> "Neighbours":
        found, true = np.dstack([self.found, other.found]), np.dstack([self.true, other.true])
        return Neighbours(*_best(found, true, self.found.shape[-1]))


@record("search")
class Search:
    """Searches all the rows for some of them, in the first k components for each k, and whole."""

    metric: str
    origin: Vector
    """What the model subtracts from a row. With `offset`, which is small."""
    offset: Vector
    scale: Vector
    components: Matrix
    sizes: tuple[int, ...]
    """The values of k."""
    queries: Matrix
    numbers: Indices
    """The row number of each query, which is no neighbour of itself."""
    count: int

    @classmethod
    def of(
        cls,
        spectrum: Spectrum,
        metric: str,
        sizes: list[int],
        queries: Matrix,
        numbers: Indices,
        rows: int,
    ) -> "Search":
        # At unit size no square overflows.
        scale = spectrum.scale * np.sqrt(spectrum.variances[0])
        components = spectrum.components[: sizes[-1]]
        count = min(NEIGHBOURS, (rows - 1) // 2)
        centre = spectrum.origin, spectrum.offset
        return cls(metric, *centre, scale, components, tuple(sizes), queries, numbers, count)

    def cost(self, width: int) -> Cost:
        queries, searches = len(self.queries), len(self.sizes) + 1
        summary = 16 * searches * queries * self.count
        strips = 8 * (_STRIP_ROWS + queries) * (5 * width + 10 * min(queries, _STRIP_ROWS))
        return Cost(summary, 64, 4096, 2 * summary + strips, 8 * width * (2 * width + queries))

    def start(self, width: int, headroom: int) -> "SearchAccumulator":
        return SearchAccumulator(self)

    def spaces(self, rows: Rows) -> tuple[Matrix, Matrix]:
        """Return the scores of some rows, and the rows as the true search compares them."""
        values = dense(rows).astype(np.float64)
        centred = (values - self.origin - self.offset) / self.scale
        # Distances do not depend on the origin. Angles and inner products do.
        return (
            centred @ self.components.T,
            centred if self.metric == "euclidean" else values / self.scale,
        )

    def recall(self, neighbours: Neighbours) -> dict[int, float]:
        """Return, for each k, the share of the rows found that are among the true nearest."""
        whole = self.spaces(self.queries)[1]
        lengths = np.linalg.norm(whole, axis=1, keepdims=True)
        sizes = lengths if self.metric == "cosine" else lengths**2
        reach = neighbours.true[-1].min(axis=1, keepdims=True) - _TIE * sizes
        shares = (neighbours.true[:-1] >= reach).mean(axis=(1, 2))
        return dict(zip(self.sizes, shares.tolist(), strict=True))


class SearchAccumulator:
    def __init__(self, search: Search) -> None:
        self._search, self._queries = search, search.spaces(search.queries)
        shape = (len(search.sizes) + 1, len(search.queries), search.count)
        self._found, self._true = np.full(shape, -np.inf), np.full(shape, -np.inf)

    def add(self, block: Block) -> None:
        search, numbers = self._search, block.row_numbers
        for low, high in block_ranges(0, len(block), _STRIP_ROWS):
            scores, whole = search.spaces(block.rows[low:high])
            own = np.nonzero(search.numbers[:, None] == numbers[low:high])
            (true,) = _similarities(search.metric, self._queries[1], whole, [whole.shape[1]])
            reduced = _similarities(search.metric, self._queries[0], scores, search.sizes)
            for i, found in enumerate(chain(reduced, [true])):
                found[own] = -np.inf
                better = np.flatnonzero(found.max(axis=1) > self._found[i].min(axis=1))
                self._found[i, better], self._true[i, better] = _best(
                    np.hstack([self._found[i, better], found[better]]),
                    np.hstack([self._true[i, better], true[better]]),
                    search.count,
                )

    def finish(self) -> Neighbours:
        return Neighbours(self._found, self._true)


def _similarities(
    metric: str, queries: Matrix, rows: Matrix, sizes: Sequence[int]
) -> Iterator[Matrix]:
    """Yield what ranks the rows for each query by its first k columns, for each k in turn."""
    products, squares = np.zeros((len(queries), len(rows))), np.zeros(len(rows))
    for low, high in pairwise((0, *sizes)):
        part = rows[:, low:high]
        products += queries[:, low:high] @ part.T
        squares += np.einsum("ij,ij->i", part, part)
        if metric == "cosine":
            yield products / np.sqrt(np.where(squares > 0, squares, 1))
        else:
            yield products - squares / 2 if metric == "euclidean" else products


def _best(found: Array, true: Array, count: int) -> tuple[Array, Array]:
    places = np.argpartition(found, -count)[..., -count:]
    return np.take_along_axis(found, places, -1), np.take_along_axis(true, places, -1)


def recall_in_sample(sample: Sample, spectrum: Spectrum, metric: str, k: int) -> float:
    """Return the recall at k components when the sample is both the queries and the index."""
    found = 0.0
    # The memory of a search grows with its queries.
    for low, high in block_ranges(0, len(sample), _QUERIES):
        queries, numbers = dense(sample.rows[low:high]), sample.numbers[low:high]
        search = Search.of(spectrum, metric, [k], queries, numbers, len(sample))
        accumulator = search.start(spectrum.width, 0)
        accumulator.add(Block(sample.rows, kept=sample.numbers))
        found += len(numbers) * search.recall(accumulator.finish())[k]
    return found / len(sample)


def search_for(sample: Sample, spectrum: Spectrum, metric: str) -> Search:
    """Return the search for some sampled rows: at every k up to 16, then at eight to a doubling."""
    spaced = {step * 2**power for power in range(20) for step in range(8, 16)}
    sizes = sorted(k for k in {*range(1, 8), *spaced, spectrum.rank} if k <= spectrum.rank)
    some = np.linspace(0, len(sample) - 1, min(_QUERIES, len(sample))).astype(np.intp)
    queries = dense(sample.rows[some])
    return Search.of(spectrum, metric, sizes, queries, sample.numbers[some], spectrum.rows)
