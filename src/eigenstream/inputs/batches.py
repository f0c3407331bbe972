"""The forms that a batch takes: rows alone, or `[x]`, `(x, y)` or `(x, y, id)` as loaders give."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream.data.request import is_a
from eigenstream.data.source import Source
from eigenstream.errors import InputError, listing
from eigenstream.formats.frames.streams import abandon, arrow_batches, is_arrow_stream

_RANDOM_SAMPLERS = ("RandomSampler", "SubsetRandomSampler", "WeightedRandomSampler")


def split_batch(batch: Any) -> tuple[Any, Any]:
    """Return the X of a batch, and its y or None. A third item is left out."""
    if not _has_parts(batch):
        return batch, None
    return batch[0], batch[1] if len(batch) > 1 else None


def is_one_batch(X: Any) -> bool:
    """Tell a single batch from a list of batches or of rows, where data of any kind may stand."""
    if not (_has_parts(X) and _axes(X[0]) > 1):
        return False
    if X[-1] is None or (isinstance(X[0], Source) and hasattr(X[-1], "__dlpack__")):
        return True
    return all(_axes(part) < _axes(X[0]) and _length(part) == _length(X[0]) for part in X[1:2])


def unpaired(X: Any, y: Any) -> tuple[Any, Any]:
    """Return X and y, which if X is a single batch are its own."""
    if not (isinstance(X, (tuple, list)) and is_one_batch(X)):
        return X, y
    rows, labels = split_batch(X)
    return rows, labels if y is None else y


def with_rows(batch: Any, change: Callable[[Any], Any]) -> Any:
    """Return a batch with its X changed."""
    rows, labels = split_batch(batch)
    return change(rows) if labels is None else (change(rows), labels)


@dataclass(frozen=True)
class OpenedBatches:
    """Batches that are opened as they come, and can be read as often as those given."""

    batches: Iterable[Any]
    opener: Callable[[Any, str], Any]

    def __iter__(self) -> Iterator[Any]:
        for number, batch in enumerate(batches_of(self.batches)):
            yield with_rows(batch, lambda rows: self.opener(rows, f"batch {number:,}"))  # noqa: B023


def batches_of(stream: Any) -> Iterator[Any]:
    """Return the batches of anything that `is_stream`."""
    return arrow_batches(stream) if is_arrow_stream(stream) else iter(stream)


def abandon_streams(arguments: Iterable[Any]) -> None:
    """Let go of any streams that a failed call was reading, which its traceback would keep open."""
    for given in arguments:
        abandon(given.batches if isinstance(given, OpenedBatches) else given)


def refuse_containers(data: Any, name: str) -> None:
    """Refuse what holds arrays and is not one, saying what to pass in its place."""
    if isinstance(data, np.ndarray):
        return
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        refuse_containers(data[0], f"{name}[0]")
    if isinstance(data, Mapping):
        keys = sorted(data, key=lambda key: -_axes(data[key])) or ["x"]
        raise InputError(
            f"{name} is a dict, of {listing(data) or 'nothing'}. Pass the item that holds the "
            f"rows, as in batch[{keys[0]!r}]. For a loader, pass (batch[{keys[0]!r}] for batch in "
            "loader), or with labels let that yield (x, y) pairs."
        )
    if is_a(data, "torch.utils.data", "Dataset"):
        raise InputError(
            f"{name} is a PyTorch Dataset. Pass DataLoader({name}, batch_size=1024), or with "
            "batch_size=None if each of its items is a batch."
        )
    parts = isinstance(data, list | tuple) and len(data) > 3 and _axes(data[0]) > 1
    if parts and _axes(data[1]) < _axes(data[0]):
        raise InputError(f"{name} has {len(data)} items. Give each batch as x, or as (x, y).")


def refuse_shuffled(batches: Any, name: str) -> None:
    """Refuse a loader that shuffles, for values that are given apart and so keep their order."""
    loader: Any = batches.batches if isinstance(batches, OpenedBatches) else batches
    if not is_a(loader, "torch.utils.data", "DataLoader"):
        return
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if getattr(sampler, "shuffle", False) or is_a(sampler, "torch.utils.data", *_RANDOM_SAMPLERS):
        raise InputError(
            f"A DataLoader shuffles the rows, so {name}, which is given apart, would not match "
            "them. Make it with shuffle=False, or let one loader yield (x, y) pairs."
        )


def samples_hint(row_shape: tuple[int, ...]) -> str:
    """Return the sentence for rows of two axes, which may be sequences of tokens."""
    if len(row_shape) != 2:
        return ""
    return (
        " If each token of a (batch, tokens, width) array is a row, pass "
        "es.open(X, samples=[0, 1])."
    )


def _has_parts(batch: Any) -> bool:
    if not isinstance(batch, (tuple, list)) or not 0 < len(batch) <= 3:
        return False
    if len(batch) == 2:
        return _has_rows(batch[0])
    # Three arrays of one shape are more likely three images than (x, y, id).
    alike = len(batch) == 3 and len({_shape(part)[1:] for part in batch}) == 1
    return isinstance(batch[0], Mapping) or (_axes(batch[0]) > 1 and not alike)


def _has_rows(item: Any) -> bool:
    """Tell the X of an (X, y) pair from the first row of a batch of two."""
    if isinstance(item, list | tuple):
        return bool(item) and hasattr(item[0], "__len__")
    return len(getattr(item, "shape", (0, 0))) > 1 and not isinstance(item, int | float)


def _shape(item: Any) -> tuple[int, ...]:
    # The `shape` of what `open` returns may take a pass to count the rows.
    is_source = isinstance(item, Source)
    return (item.n_rows, *item.row_shape) if is_source else tuple(getattr(item, "shape", ()))


def _axes(item: Any) -> int:
    return len(_shape(item))


def _length(item: Any) -> int | None:
    return len(item) if isinstance(item, list | tuple) else next(iter(_shape(item)), None)


def is_stream(X: Any) -> bool:
    """Return whether X is a stream of batches, and not something that can be read by range."""
    if isinstance(X, list) and X and isinstance(X[0], tuple) and len(X[0]) == 2:
        return getattr(X[0][0], "ndim", 0) > 1
    if isinstance(X, Iterator) or (isinstance(X, list) and X and is_one_batch(X[0])):
        return True
    if is_arrow_stream(X):
        return True
    by_range = ("__getitem__", "__array__", "shape", "keys")
    return (
        hasattr(X, "__iter__")
        and not any(hasattr(X, name) for name in by_range)
        and not isinstance(X, set | frozenset)
    )


def is_read_once(X: Any) -> bool:
    """Return whether X is a stream that cannot be relied on to give the same batches again."""
    X = X.batches if isinstance(X, OpenedBatches) else X
    return is_arrow_stream(X) or (is_stream(X) and iter(X) is X)
