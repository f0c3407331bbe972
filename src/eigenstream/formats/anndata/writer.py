"""Writing scores into `obsm` of an AnnData, with the loadings and variances where scanpy has them.

An .h5ad file is copied, changed and renamed, since a kill during a change in place could cost all
that it holds. In a Zarr store each new entry is renamed into place: the old loadings go first and
the new ones come last, so that scores never lie beside the loadings of another model.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

from eigenstream.blocks import Array
from eigenstream.data.labelled.joining import stored_rows
from eigenstream.data.reading import block_ranges
from eigenstream.data.result import Components, Result
from eigenstream.errors import InputError, warn
from eigenstream.formats import hdf5
from eigenstream.formats.anndata.cells import cell_names, in_order_of, name_blocks
from eigenstream.formats.anndata.store import INDEX, Store, is_array, opened, whole_column
from eigenstream.formats.destination import Destination
from eigenstream.formats.hdf5.files import hdf5_file, limit_text_cache
from eigenstream.formats.hdf5.replacing import (
    Draft,
    copy_file,
    open_draft,
    replacing,
    require_no_link,
    require_no_writer,
)
from eigenstream.formats.zarr.encoding import write_array, write_scalar
from eigenstream.formats.zarr.replacing import changing, require_new_if_remote, staged_folder
from eigenstream.io.atomic import check_target, discard, exists_already, writing
from eigenstream.io.location import Location
from eigenstream.io.locks import locked
from eigenstream.io.permissions import require_replaceable
from eigenstream.io.protection import has_entry, overlap_error
from eigenstream.prepare.columns import Columns

_FIGURES = {"explained_variance": "variance", "explained_variance_ratio": "variance_ratio"}
_MARKS_OF_A_MODEL = {*_FIGURES.values(), "eigenvalues", "timescales", "correlations"}


@dataclass(frozen=True)
class _Rows:
    """An array that comes block by block."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Iterator[Array]


Element = _Rows | Array | dict[str, Any]


class AnnDataWriter(Destination):
    named = is_table = knows_rows = True

    @classmethod
    def takes(cls, container: Location, inner: str) -> bool:
        if container.suffix == ".h5ad":
            return True
        with suppress(InputError, OSError):
            return bool(inner) and container.exists() and _is_anndata(container)
        return False

    def __post_init__(self) -> None:
        if self.inner and not re.fullmatch(r"obsm/[^/.][^/]*", self.inner):
            raise InputError(
                f"{self.container.name} is an AnnData, which holds scores in obsm. Write to "
                f"{self.container.name}/obsm/X_pca, or to another file."
            )

    def require_columns(self) -> None:
        raise InputError(
            f"{self.container.name} takes only the scores, and no kept columns. Leave out keep."
        )

    def check(self, overwrite: bool) -> None:
        name = self.container.name
        require_no_writer(self.container)
        if not self.container.exists():
            check_target(self.container, overwrite, self.inputs)
        elif not _is_anndata(self.container):
            raise InputError(f"{name} is not an AnnData. Remove it, or write to another path.")
        elif self.inner:
            self._require_room([self.inner], overwrite)
        elif _holds_only_a_result(self.container):
            check_target(self.container, overwrite, self.inputs)
        else:
            raise InputError(
                f"{name} holds more than one result, which would be lost. Write to "
                f"{name}/obsm/X_pca to add the scores to it."
            )

    def write(self, result: Result, overwrite: bool) -> None:
        if result.dtype.kind == "U" or not result.row_shape:
            raise InputError(
                f"{self.container.name} takes a matrix of numbers in obsm, such as scores or "
                "probabilities. Write predictions to .csv or .parquet, which carry the cell names."
            )
        entry = self.inner or f"obsm/X_{_method(result)}"
        if not self._adds:
            return self._write_new(result, entry, overwrite)
        if self.container.is_folder():
            return self._add_to_store(*self._changes(result, entry, overwrite), overwrite)
        with locked(self.container), replacing(self.container) as copy:
            elements, outdated = self._changes(result, entry, overwrite)
            copy_file(self.container, copy)
            with open_draft(copy) as (file, draft):
                for path in outdated:
                    del file[path]
                _add_to_file(file, elements, draft)
        return None

    @property
    def _adds(self) -> bool:
        return bool(self.inner) and self.container.exists()

    def _write_new(self, result: Result, entry: str, overwrite: bool) -> None:
        if result.like is not None:
            whole, numbers = stored_rows(result.like)
            result = result if numbers is None else result.spread(numbers, whole.n_rows)
        if result.n_rows is None:
            raise InputError(
                f"{self.container.name} needs the number of rows first. Give the input as like=."
            )
        ids, n = None if result.like is None else cell_names(whole), result.n_rows
        numbers_as_names = (list(map(str, range(*ends))) for ends in block_ranges(0, n, 2**13))
        model = result.components
        genes = np.array(model.feature_names or (), str)
        with (
            replacing(self.container, overwrite and not self.inner) as path,
            open_draft(path) as (file, draft),
        ):
            _encode(file, "anndata", "0.1.0")
            _add_table(file, "obs", n, numbers_as_names if ids is None else name_blocks(ids))
            _add_table(file, "var", len(genes), iter([genes.tolist()]))
            beside = self._beside(model, entry, genes) if len(genes) else _figures(model, entry)
            _add_to_file(file, beside | {entry: _rows_of(result)}, draft)

    def _changes(
        self, result: Result, entry: str, overwrite: bool
    ) -> tuple[dict[str, Element], list[str]]:
        """Return what goes into an AnnData that exists, by path, and the entries that it outdates.

        The scores come last.
        """
        with opened(self.container, self.container.is_folder()) as store:
            result = in_order_of(store, self.container, result)
            genes = whole_column(store.column("var", INDEX))
            beside = self._beside(result.components, entry, genes)
            outdated = _outdated(store, entry, beside)
        self._require_room([entry, *beside, *outdated], overwrite)
        return beside | {entry: _rows_of(result)}, outdated

    def _beside(self, model: Components, entry: str, genes: Array) -> dict[str, Element]:
        """Return the model's figures, and its loadings if its columns are among these genes."""
        elements = _figures(model, entry)
        if "components" not in model.maps:
            return elements
        maps = model.maps["components"]()
        loadings = maps.reshape(len(maps), -1).T
        names, listed = model.feature_names, genes.tolist()
        if names is not None and list(names) != listed:
            used = np.flatnonzero(~np.isnan(loadings[:, 0]))
            columns = replace(Columns.named(names), selected=used)
            places = columns.places_in(listed)
            try:
                columns.require_found(places, listed, f"{self.container.name}/var")
            except InputError as error:
                warn(f"The model's loadings are not written to varm. {error}")
                return elements
            loadings, given = np.zeros((len(genes), len(maps))), loadings[used]
            loadings[places[used]] = given
        if len(loadings) == len(genes):
            elements[_model_entries(entry)[0]] = np.nan_to_num(loadings)
        return elements

    def _require_room(self, entries: list[str], overwrite: bool) -> None:
        if not self.container.is_folder():
            with hdf5_file(self.container) as file:
                for entry in entries:
                    require_no_link(file, self.container, entry)
        with opened(self.container, self.container.is_folder()) as store:
            if is_array(store.get("obs")) or is_array(store.get("obsm")):
                raise InputError(
                    f"{store.name} has the layout of anndata 0.6. Read it and write it again with "
                    "anndata, or write the scores to a new .h5ad."
                )
            for entry in entries:
                if has_entry(self.inputs, self.container, entry):
                    raise overlap_error(self.container / entry)
                if not overwrite and store.get(entry) is not None:
                    raise exists_already(self.container / entry)
                require_replaceable(self.container / entry)

    def _add_to_store(
        self, elements: dict[str, Element], outdated: list[str], overwrite: bool
    ) -> None:
        root, version = self.container, 2 if (self.container / ".zgroup").exists() else 3
        *beside, scores = elements
        groups = [root / entry.partition("/")[0] for entry in (*elements, *outdated)]
        groups = [*{group.path: group for group in groups}.values(), root]
        for entry in outdated:
            require_new_if_remote(root / entry)
        with writing(root), changing(root, groups, version) as withdraw, ExitStack() as stack:

            def before_swap() -> None:
                if outdated or (root / scores).exists():
                    withdraw()
                for entry in outdated:
                    discard(root / entry)

            def draft_of(entry: str, *hook: Callable[[], None]) -> None:
                draft = stack.enter_context(staged_folder(root / entry, overwrite, *hook))
                _zarr_element(draft, elements[entry], version)

            for group in groups:
                if not group.is_store():
                    with staged_folder(group, overwrite=False) as draft:
                        _zarr_element(draft, {}, version)
            # Every entry is whole before the first takes its place, and the last made goes first.
            for entry in beside:
                draft_of(entry)
            draft_of(scores, before_swap)


def _is_anndata(container: Location) -> bool:
    is_zarr = container.is_folder()
    if not ((container / "obs").is_store() if is_zarr else hdf5.is_hdf5(container)):
        return False
    with opened(container, is_zarr) as store:
        return store.is_anndata()


def _holds_only_a_result(file: Location) -> bool:
    with opened(file, is_zarr=False) as store:
        groups = store.names_in("/")
        known = set(groups) <= {"obs", "var", "obsm", "varm", "uns"}
        return known and all(len(store.names_in(group)) <= 1 for group in groups)


def _method(result: Result) -> str:
    """Return "pca" for columns named pca0, pca1 and so on."""
    found = re.fullmatch(r"([a-z]+)0", result.names[0]) if result.names else None
    return found[1] if found else "scores"


def _rows_of(result: Result) -> _Rows:
    dtype, blocks = result.unmasked()
    return _Rows((result.n_rows or 0, *result.row_shape), dtype, blocks)


def _model_entries(entry: str) -> tuple[str, str]:
    """Return where scanpy keeps the loadings and the figures that go with some scores."""
    key = entry.removeprefix("obsm/")
    return ("varm/PCs", "uns/pca") if key == "X_pca" else (f"varm/{key}", f"uns/{key}")


def _figures(model: Components, entry: str) -> dict[str, Element]:
    figures: dict[str, Any] = {
        _FIGURES.get(name, name): values for name, values in model.figures.items()
    }
    if figures and entry == "obsm/X_pca":
        # scanpy's ingest reads these. Genes that the model leaves out need no mask: they load 0.
        figures["params"] = {
            "zero_center": np.array(model.centered),
            "use_highly_variable": np.array(False),
        }
    return {_model_entries(entry)[1]: figures} if figures else {}


def _outdated(store: Store, entry: str, beside: dict[str, Element]) -> list[str]:
    """Return the loadings and figures of an earlier model, which would not match the new scores.

    Entries that only share the name stay, as the images in uns/spatial do.
    """
    (loadings, figures), old = _model_entries(entry), store.get(entry)
    found = set(beside)
    if old is not None or beside:
        there = store.get(loadings)
        as_wide = is_array(there) and is_array(old) and there.shape[1:] == old.shape[1:]
        if as_wide or loadings == "varm/PCs":
            found.add(loadings)
        if _MARKS_OF_A_MODEL.intersection(store.names_in(figures)):
            found.add(figures)
    return [path for path in sorted(found) if store.get(path) is not None]


def _as_rows(element: _Rows | Array) -> _Rows:
    if isinstance(element, _Rows):
        return element
    return _Rows(element.shape, element.dtype, iter([element]))


def _encode(node: Any, kind: str, version: str) -> None:
    node.attrs.update({"encoding-type": kind, "encoding-version": version})


def _add_to_file(group: Any, elements: dict[str, Any], draft: Draft) -> None:
    for path, element in elements.items():
        parent = path.rpartition("/")[0]
        if parent and parent not in group:
            _encode(group.create_group(parent), "dict", "0.1.0")
        group.pop(path, None)
        if isinstance(element, dict):
            _encode(group.create_group(path), "dict", "0.1.0")
            _add_to_file(group[path], element, draft)
            continue
        if not element.shape:
            _encode(group.create_dataset(path, data=element), "numeric-scalar", "0.2.0")
            continue
        rows = _as_rows(element)
        dataset = group.create_dataset(path, rows.shape, rows.dtype)
        _encode(dataset, "array", "0.2.0")
        for box, values in draft.boxes(rows.blocks, rows.shape[:1]):
            dataset[box] = values


def _add_table(file: Any, name: str, n_rows: int, names: Iterator[list[str]]) -> None:
    limit_text_cache(file)
    table, text = file.create_group(name), h5py.string_dtype()
    _encode(table, "dataframe", "0.2.0")
    table.attrs.update({INDEX: INDEX, "column-order": np.empty(0)})
    stored, at = table.create_dataset(INDEX, (n_rows,), text), 0
    _encode(stored, "string-array", "0.2.0")
    for block in filter(None, names):
        stored[at : at + len(block)] = np.array(block, object)
        at += len(block)


def _zarr_element(folder: Path, element: Element, version: Any) -> None:
    if isinstance(element, dict):
        _encode(zarr.create_group(folder, zarr_format=version), "dict", "0.1.0")
        for name, member in element.items():
            _zarr_element(folder / name, member, version)
        return
    if not element.shape:
        _encode(write_scalar(folder, np.asarray(element), version), "numeric-scalar", "0.2.0")
        return
    rows = _as_rows(element)
    _encode(write_array(folder, rows.shape, 1, rows.dtype, rows.blocks, version), "array", "0.2.0")
