"""PLINK's genotypes: a .bed file, with its samples in a .fam and its variants in a .bim.

A row is a sample, and a value is the count of a variant's first allele.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Rows
from eigenstream.data.info import Info
from eigenstream.data.memory import MemorySource
from eigenstream.data.readers.raw import read_box
from eigenstream.data.reading import block_ranges, reading
from eigenstream.data.request import Request, no_such
from eigenstream.data.source import Box, Source
from eigenstream.data.stamp import Stamp
from eigenstream.data.views.variants import Variant, with_variants
from eigenstream.errors import InputError
from eigenstream.io.location import Location

_FAM = ("fid", "iid", "father", "mother", "sex", "pheno")
_BIM = ("chromosome", "sid", "cm_position", "bp_position", "allele_1", "allele_2")
_NO_CALL = -127
_HEADER_BYTES = 3
_CHUNK_BYTES = 2**25
_CHECKED_VARIANTS = 500
_IF_LAST_IS_REAL = (
    " If the last sample does have only first alleles, move it up, as with plink --indiv-sort."
)


def claims(location: Location, head: bytes | None) -> bool:
    # The third byte says that each variant's calls lie together, as in every file since PLINK 1.0.
    return head is not None and head.startswith(b"\x6c\x1b\x01")


def open_file(location: Location, inner: str, request: Request) -> Source:
    """Return the genotypes, or the column of the .fam that `inner` names."""
    if not location.is_local:
        raise InputError(
            f"{location.name} is a PLINK file, which can be read only from a disk. "
            "Download it first, with its .fam and .bim."
        )
    bim = _beside(location, ".bim")
    variants = [Variant(id, code, at, a, b) for code, id, _, at, a, b in _lines(bim)]
    source = BedSource(location, len(variants))
    return source.sibling(inner) if inner else with_variants(source, variants, request.columns)


class BedSource(Source):
    """Samples × variants, with missing calls masked."""

    def __init__(self, location: Location, variants: int) -> None:
        self._bed = location
        self._fam, self._bim = _beside(location, ".fam"), _beside(location, ".bim")
        self.stamp = Stamp.of(location, self._fam, self._bim)
        n = sum(1 for _ in _lines(self._fam))
        size, expected = Path(location.path).stat().st_size, _HEADER_BYTES + -(-n // 4) * variants
        if size != expected:
            raise InputError(
                f"{location.name} has {size:,} bytes, and the {n:,} samples and {variants:,} "
                f"variants of its .fam and .bim take {expected:,}. Copy or write all three again."
            )
        self.info = Info(location.name, n, (variants,), np.dtype(np.int8), chunks=(1, 1))
        self._require_own_fam()

    def read(self, start: int, stop: int, block_rows: int) -> Iterator[Rows]:
        for low, high in block_ranges(start, stop, self._step(block_rows)):
            # Transposing the packed bytes is a quarter of the work of transposing the calls.
            chunk = np.ascontiguousarray(self._packed((slice(low, high), slice(0, self.width))).T)
            end = low % 4 + high - low
            for first in range(low % 4, end, block_rows):
                last = min(first + block_rows, end)
                calls = _unpacked(chunk[first // 4 : -(-last // 4)])
                yield _masked(calls[first % 4 :][: last - first])
            del chunk

    def read_bytes(self, block_rows: int) -> int:
        rows = min(self._step(block_rows), self.n_rows) + 4 * min(block_rows, self.n_rows)
        return (rows + 32) * self.width + min(self.n_rows * self.width // 4, 2**21)

    def box(self, box: Box) -> Array:
        return _masked(self._calls(box))

    def sibling(self, name: str) -> Source:
        if name not in _FAM:
            raise no_such(self._fam.name, name, _FAM)
        values = _column(self._fam, _FAM.index(name))
        source = MemorySource(
            _coded(values) if name in ("sex", "pheno") else values, f"{self.name}/{name}"
        )
        source.stamp = self.stamp
        return source

    def row_ids(self) -> dict[str, Source]:
        return {name: self.sibling(name) for name in ("fid", "iid")}

    def column_values(self, name: str) -> Array:
        if name not in _BIM:
            raise no_such(self._bim.name, name, _BIM)
        values = _column(self._bim, _BIM.index(name))
        try:
            return values.astype(float) if name.endswith("position") else values
        except ValueError as error:
            raise InputError(f"{self._bim.name}: {name} {error}. Correct that line.") from None

    def _require_own_fam(self) -> None:
        """Refuse a .fam with a line too few or too many, which the size of the .bed may not show.

        Four calls share a byte, and the places left over in a variant's last byte hold zeros,
        which read as two of the first allele. The first place in that byte is never left over.
        """
        places, variants = -(-self.n_rows // 4) * 4, min(self.width, _CHECKED_VARIANTS)
        if not places or not variants:
            return
        last, *spare = self._calls((slice(self.n_rows - 1, places), slice(0, variants)))
        more = any(np.ptp(calls.astype(int)) for calls in spare)
        fewer = self.n_rows % 4 != 1 and variants >= 100 and (last == 2).all()
        if fewer:
            last_sample = slice(self.n_rows - 1, self.n_rows), slice(0, self.width)
            fewer = (self._calls(last_sample) == 2).all()
        if more or fewer:
            remedy = "" if more else _IF_LAST_IS_REAL
            raise InputError(
                f"{self.name} holds {'more' if more else 'fewer'} samples than the "
                f"{self.n_rows:,} of {self._fam.name}, so ids would be on the wrong rows. Use the "
                f".fam that was written with it.{remedy}"
            )

    def _step(self, block_rows: int) -> int:
        """Return the rows to read at once: more than a block, as each read visits every variant."""
        return max(block_rows, min(_CHUNK_BYTES // max(self.width, 1), 16 * block_rows))

    def _calls(self, box: Box) -> Array:
        """Return the calls in a box, laid out by variant, as they are stored."""
        samples = box[0]
        calls = _CALLS_OF_BYTE.take(self._packed(box)).view(np.int8)
        return calls[:, samples.start % 4 :][:, : samples.stop - samples.start].T

    def _packed(self, box: Box) -> Array:
        """Return, for each variant in a box, the bytes that hold its samples, four to a byte."""
        samples, variants = box
        places = slice(samples.start // 4, -(-samples.stop // 4))
        strides = [-(-self.n_rows // 4), 1]
        with reading(self.name, samples.start, samples.stop), self._bed.open(ahead=False) as file:
            return read_box(file, _HEADER_BYTES, strides, np.dtype(np.uint8), (variants, places))


def _unpacked(packed: Array) -> Array:
    """Return four rows of calls for each row of bytes. Codes 0 to 3 mean 2, no call, 1 and 0."""
    calls = np.empty((len(packed), 4, packed.shape[1]), np.uint8)
    for place in range(4):
        codes = (packed >> 2 * place) & 3
        # 1 with its top bit set is _NO_CALL.
        calls[:, place] = (2 - (codes & 1) - (codes >> 1)) | (codes == 1) * np.uint8(128)
    return calls.view(np.int8).reshape(4 * len(packed), packed.shape[1])


_CALLS_OF_BYTE = _unpacked(np.arange(256, dtype=np.uint8)[:, None]).ravel().view(np.uint32)


def _beside(bed: Location, ending: str) -> Location:
    file = bed.parent / f"{Path(bed.basename).stem}{ending}"
    if not file.exists():
        raise InputError(f"{bed.name} needs {file.name} beside it. Copy that too.")
    return file


def _masked(calls: Array) -> Array:
    gaps = calls == _NO_CALL
    return np.ma.MaskedArray(calls, gaps) if gaps.any() else calls


def _lines(table: Location) -> Iterator[list[str]]:
    """Yield the fields of each line of a .fam or a .bim. Only a .fam may have more than six."""
    width = 6 if table.suffix == ".bim" else 0
    with Path(table.path).open(encoding="utf-8-sig", errors="backslashreplace") as file:
        for number, line in enumerate(file, 1):
            line = line.replace('"', "").strip()
            if not line or line[0] == "#":
                continue
            fields = [it.strip() for it in line.split("\t")] if " " in line else []
            # Between tabs, an id may have a space in it.
            fields = list(filter(None, fields)) if len(fields) >= 6 else line.split()
            if len(fields) != (width := width or max(len(fields), 6)):
                raise InputError(
                    f"{table.name}: line {number:,} has {len(fields)} fields, and needs {width}, "
                    "with blanks or tabs between them. Copy or write the file again."
                )
            if number > 1 or not _is_header(fields):
                yield fields


def _is_header(fields: list[str]) -> bool:
    """PLINK writes none, but tools that edit these files as tables do."""
    return " ".join(fields[:2]).upper() in ("FID IID", "CHR SNP", "V1 V2")


def _column(table: Location, number: int) -> Array:
    return np.array([fields[number] for fields in _lines(table)], object)


def _coded(text: Array) -> Any:
    """Return sexes or phenotypes, with PLINK's codes for an unknown one masked."""
    with suppress(ValueError):
        values = np.where(text == "NA", "-9", text).astype(float)
        gaps = (values == -9) | np.isnan(values)
        if np.isin(values[~gaps], (0, 1, 2)).all():
            return np.ma.MaskedArray(np.where(gaps, 0, values).astype(int), gaps | (values == 0))
        return np.ma.MaskedArray(values, gaps)
    return np.ma.MaskedArray(text, np.isin(text, ("-9", "NA")))
