"""`write`: streaming a result to storage."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eigenstream.blocks import Array
from eigenstream.data.dask import DaskSource, is_dask_array
from eigenstream.data.files import files_of
from eigenstream.data.memory import as_numpy
from eigenstream.data.reading import block_ranges
from eigenstream.data.request import Request, is_a
from eigenstream.data.result import Components, Result
from eigenstream.data.row_order import require_same_order
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.engine.as_array import loaded_rows
from eigenstream.engine.frame_ids import with_ids_at_once
from eigenstream.engine.graphs import Runner, computed_blocks
from eigenstream.engine.plan import plan_write
from eigenstream.engine.progress import Monitor, monitored
from eigenstream.engine.result_forms import converting, in_form, masked_integers, number_type
from eigenstream.engine.runners import runner_for
from eigenstream.engine.worker_writes import store_on_workers
from eigenstream.errors import InputError, as_flag
from eigenstream.formats.destination import Chunked, Destination
from eigenstream.formats.frames.streams import is_arrow_stream
from eigenstream.formats.registry import destination_at
from eigenstream.inputs.batches import OpenedBatches
from eigenstream.inputs.open_source import OpenSource
from eigenstream.inputs.resolve import as_source, is_path
from eigenstream.inputs.stream import Stream
from eigenstream.io.location import Location
from eigenstream.io.locks import locked


def write(
    result: Any,
    path: str | os.PathLike[str],
    *,
    like: Any = None,
    model: Any = None,
    keep: str | Sequence[str] | None = None,
    dtype: DTypeLike | None = None,
    keep_shape: bool = False,
    overwrite: bool = False,
    append: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Store a result block by block. If that fails, the path stays as it was.

    Parameters
    ----------
    result : array, Dask array, DataArray, iterator of arrays, or source
        What `transform`, `inverse_transform` or `predict` returned, or any other array. A source
        from `open` is stored with its names and ids, as `to_dask` gives its rows.
    path : path or URL
        Its ending names the format: .zarr, .h5, .hdf5, .npy, .parquet, .csv, .tsv, .nc or .h5ad.
        It may go on inside its container: "results.h5/scores" and "results.zarr/scores" add an
        array, "out.parquet/vector" gives one column of lists, and "cells.h5ad/obsm/X_pca" adds the
        scores to an AnnData file or store, which may be the input.
    like : path, source, array or frame, optional
        The input. Parquet, CSV and NetCDF results carry its ids, cell names or coordinates. For
        `keep_shape` and AnnData, a lazy result knows its own input.
    model : estimator, optional
        The fitted model. NetCDF, AnnData and a Zarr group then hold its variances and components.
        A Zarr or HDF5 array holds the variances as attributes, and a table takes the names of the
        columns. In every format, the files that it was fitted on are safe from `overwrite`.
    keep : name or list of names, optional
        Columns of `like` to copy into a Parquet, CSV or NetCDF result.
    dtype : type of number, optional
        The stored type, such as "float16". Values are rounded, and one that overflows is an error.
    keep_shape : bool
        Give the result the sample axes of the input, as a score image or a class map has them.
        Rows that `rows=` left out are missing. Integers stay integers: a missing one is the
        lowest value of its type, or for an unsigned type the highest. A bare .zarr path becomes a
        group, which holds what a NetCDF file would.
    overwrite : bool
        Replace an earlier result. Nothing that the result is made from is ever replaced, nor a
        folder or an HDF5 file that holds more than a result.
    append : bool
        Add the rows to a Zarr array of the same width and type, or make it. They appear in one
        step, and jobs that are reading the array are not disturbed.
    storage_options : dict, optional
        Passed to fsspec, such as the keys and endpoint of an object store.

    Examples
    --------
    >>> np.save("cube.npy", np.random.default_rng(0).normal(size=(6, 20, 30)))
    >>> pixels = es.open("cube.npy", samples=[1, 2])
    >>> scores = es.PCA(2).fit_transform(pixels)
    >>> es.write(scores, "images.npy", keep_shape=True, dtype="float16")
    >>> images = np.load("images.npy")
    >>> images.shape, images.dtype
    ((20, 30, 2), dtype('float16'))
    """
    overwrite, keep_shape = as_flag("overwrite", overwrite), as_flag("keep_shape", keep_shape)
    kept = [keep] if isinstance(keep, str) else list(keep or ())
    destination = checked_destination(Location.of(path, storage_options), kept, dtype, keep_shape)
    if append := as_flag("append", append):
        require_appendable(destination, keep_shape, overwrite)
    keep_shape = keep_shape or destination.keeps_shape
    if isinstance(result, OpenSource):
        like = result if like is None else like
        result = result.select(ColumnChoice(without=kept)).to_dask()
    values, like, names = _unwrapped(result, like)
    rows = as_source(values, name="The result") if _is_stored(values) else None
    lazy, components = rows if isinstance(rows, DaskSource) else None, _components_of(model)
    source = _input(like, lazy, keep_shape or destination.knows_rows, storage_options)
    inputs = files_of(filter(None, (rows, source))) | components.fitted_on
    destination = replace(destination, inputs=inputs)
    destination.check(overwrite or append)
    if isinstance(values, Iterator):
        values = _apart_from(destination, overwrite or append, values)
    runner = runner_for(local=lazy is None or lazy.info.local)
    described = _in_memory(values) if lazy is None else _lazy(lazy, runner)
    described = _with_ids(_named(described, names, components), source, kept)
    given = described.like or described.origin
    if destination.grows and given and components.lineage and not keep_shape:
        described = replace(described, lineage=components.lineage(given))
    if lazy and destination.is_table:
        described = with_ids_at_once(described, lazy, runner)
    with monitored("Writing", described.n_rows) as monitor:
        described = replace(described, blocks=_checked(described, monitor))
        described = in_form(described, dtype, keep_shape)
        shared = runner.remote and not keep_shape
        if append:
            with locked(destination.container):
                destination.append(described)
        elif shared and lazy and _can_share(lazy) and isinstance(destination, Chunked):
            with destination.chunk_writer(described, overwrite) as writer:
                if dtype is not None:
                    writer.put = converting(writer.put, described)
                store_on_workers(lazy, runner, writer, monitor)
        else:
            destination.write(described, overwrite)


def checked_destination(
    place: Location, keep: Sequence[str], dtype: DTypeLike | None, keep_shape: bool
) -> Destination:
    """Return the destination at a place, if its format can do what these options ask."""
    destination = destination_at(place)
    if keep:
        destination.require_columns()
    if dtype is not None:
        destination.require_type(number_type(dtype))
    if keep_shape:
        destination.require_axes()
    return destination


def require_appendable(destination: Destination, keep_shape: bool, overwrite: bool) -> None:
    """Refuse to append where that is not possible, or with an option that says otherwise."""
    destination.require_growth()
    if keep_shape or overwrite:
        other = "keep_shape (--keep-shape)" if keep_shape else "overwrite (--overwrite)"
        raise InputError(f"Rows cannot be appended with {other}. Leave that out.")


def _apart_from(destination: Destination, overwrite: bool, blocks: Iterator[Any]) -> Iterator[Any]:
    """Yield the blocks of a result, refusing a lazy one that reads what would be replaced."""
    for block in blocks:
        if _is_stored(block):
            replace(destination, inputs=files_of([as_source(block)])).check(overwrite)
        yield block


def _unwrapped(result: Any, like: Any) -> tuple[Any, Any, tuple[str, ...] | None]:
    """Return a result's values, the input that describes its rows, and its columns' names."""
    if is_arrow_stream(result) or isinstance(result, OpenedBatches):
        stream = Stream(result, labelled=False)
        return (loaded_rows(data.rows, None) for data in stream), like, stream.rows.feature_names
    if not is_a(result, "xarray", "DataArray"):
        return result, like, None
    from eigenstream.formats.xarray import unwrapped

    values, own, names = unwrapped(result)
    stored = np.dtype(result.encoding.get("dtype", values.dtype))
    if names == ("label",) and values.dtype.kind == "f" and stored.kind in "iu":
        whole = partial(masked_integers, stored)
        is_lazy = hasattr(values, "map_blocks")
        values = values.map_blocks(whole, meta=whole(np.empty(0))) if is_lazy else whole(values)
    return values, own if like is None else like, names


def _input(
    like: Any, lazy: DaskSource | None, needed: bool, storage_options: dict[str, Any] | None
) -> Source | None:
    """Return the source whose rows are those of the result, opened as the result's input was."""
    origin = None if lazy is None else lazy.provenance.origin
    if like is None:
        return origin.with_counts() if origin and needed else None
    source = as_source(like, storage_options=storage_options)
    if lazy and source.n_rows != lazy.n_rows:
        if origin and is_path(like) and source.stamp.paths == origin.stamp.paths:
            source = origin
        elif samples := lazy.provenance.stamp.options.get("samples"):
            source = as_source(like, Request(samples=samples), storage_options=storage_options)
    return source.with_counts() if needed else source


def _named(result: Result, names: tuple[str, ...] | None, model: Components) -> Result:
    """Return the result with its model, which names the columns of scores that have lost theirs."""
    are_scores = model.names and result.origin is None and result.row_shape == (len(model.names),)
    names = names or result.names or (model.names if are_scores else None)
    return replace(result, names=names, components=model)


def _is_stored(result: Any) -> bool:
    """Return whether a result may still have files to read."""
    kinds = (("zarr", "Array"), ("h5py", "Dataset"), ("numpy", "memmap"))
    return is_dask_array(result) or any(is_a(result, *kind) for kind in kinds)


def _can_share(result: Source) -> bool:
    return bool(result.info.counted and result.n_rows and result.width) and not result.info.sparse


def _with_ids(result: Result, like: Source | None, keep: list[str]) -> Result:
    if like is None:
        if keep:
            raise InputError("keep= copies columns of the input. Give the input too, as like=.")
        return result
    if like.info.counted and result.n_rows not in (None, like.n_rows):
        raise InputError(
            f"The result has {result.n_rows:,} rows and {like.name} has {like.n_rows:,}. "
            "Give the data that the result was made from as like=."
        )
    if result.origin and result.origin is not like:
        require_same_order(result.origin, like)
    ids = like.row_ids() | {name: like.sibling(name) for name in keep}
    return replace(
        result, like=like, ids=ids, n_rows=like.n_rows if like.info.counted else result.n_rows
    )


def _components_of(model: Any) -> Components:
    if model is None:
        return Components()
    if isinstance(model, Components):
        return model
    if not hasattr(model, "__components__"):
        raise InputError(
            f"model= is a {type(model).__name__}, which has no components to store. Give a fitted "
            "eigenstream model that gives scores, or leave model= out."
        )
    return model.__components__()


def _in_memory(result: Any) -> Result:
    if isinstance(result, Iterator):
        blocks = map(_as_block, result)
        first = next(blocks, None)
        if first is None:
            raise InputError("The iterator gave no rows. If it has been used up, make a new one.")
        return _like(first, chain([first], blocks), None)
    array = _as_block(result)
    step = max(2**22 * len(array) // max(array.nbytes, 1), 1)
    return _like(
        array, (array[low:high] for low, high in block_ranges(0, len(array), step)), len(array)
    )


def _as_block(values: Any) -> Array:
    block = np.asanyarray(as_numpy(values, "The result"))
    if block.dtype.kind in "OT" and block.ndim and all(isinstance(v, str) for v in block.flat):
        block = np.array(block.tolist(), str)
    if not block.ndim or block.dtype.kind not in "biufU":
        raise InputError(
            f"A {type(values).__name__} of {block.dtype} cannot be written. Give an array of "
            "numbers or text, such as the result of transform or predict."
        )
    return block


def _like(sample: Any, blocks: Iterator[Array], n_rows: int | None) -> Result:
    masked = isinstance(sample, np.ma.MaskedArray)
    return Result(blocks, n_rows, sample.shape[1:], sample.dtype, masked)


def _lazy(source: DaskSource, runner: Runner) -> Result:
    from dask.array.utils import meta_from_array

    known = source.provenance
    blocks = computed_blocks(source.array, runner, *plan_write(source, known.task_bytes, runner))
    masked = isinstance(meta_from_array(source.array), np.ma.MaskedArray)
    rows = source.n_rows if source.info.counted else None
    return Result(
        blocks, rows, source.row_shape, source.dtype, masked, known.names, origin=known.origin
    )


def _checked(result: Result, monitor: Monitor) -> Iterator[Array]:
    """Yield the blocks, which must be what the result declares: nothing is cast or cut silently."""
    rows = 0
    for block in result.blocks:
        text = block.dtype.kind == result.dtype.kind == "U"
        if block.shape[1:] != result.row_shape or not (
            text or np.can_cast(block.dtype, result.dtype)
        ):
            raise InputError(
                f"Row {rows:,} of the result starts a block of {block.dtype} with rows of shape "
                f"{block.shape[1:]}, and not {result.dtype} and {result.row_shape}. "
                "Give blocks of one type and width."
            )
        if np.ma.is_masked(block) and not result.masked:
            raise InputError(
                f"Row {rows:,} of the result starts a block with masked values, and the first "
                "block was not a masked array. Make every block one, or fill the gaps."
            )
        yield block
        rows += len(block)
        monitor.advance(len(block))
    if result.n_rows not in (None, rows):
        raise InputError(
            f"The result declares {result.n_rows:,} rows and has {rows:,}. "
            "Correct the chunks= that it was built with."
        )
