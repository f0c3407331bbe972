"""NetCDF fits, against the library's bare read plus the products."""

import warnings
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np

import eigenstream as es
from benchmarks.harness import Bench, in_fresh_process, megabytes, table

LAT, LON = np.linspace(-75, 75, 16), np.arange(32) * 11.25
WIDTH, BLOCK = LAT.size * LON.size, 4096
PACKED = {"datatype": "i2", "fill_value": -32767}
# The form of the file, how its variable is stored, and the number of files.
CASES = {
    "NetCDF 4, float32": ("NETCDF4", {"datatype": "f4"}, 1),
    "NetCDF 4, packed, land": ("NETCDF4", PACKED, 1),
    "NetCDF 4, packed, land, zlib": ("NETCDF4", PACKED | {"zlib": True, "complevel": 1}, 1),
    "NetCDF 3, packed, land": ("NETCDF3_64BIT_OFFSET", PACKED, 1),
    "NetCDF 4, packed, land, 365 days a file": ("NETCDF4", PACKED, None),
}


def write_field(path: Path, days: int, form: str, storage: dict) -> None:
    packed = storage["datatype"] == "i2"
    values = np.random.default_rng(0).normal(0, 500, (min(days, BLOCK), LAT.size, LON.size))
    if packed:
        values[:, 4:12, 8:20] = storage["fill_value"]
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, coordinate in {"time": np.arange(days), "lat": LAT, "lon": LON}.items():
            file.createDimension(name, len(coordinate))
            file.createVariable(name, "f8", (name,))[:] = coordinate
        chunks = (min(days, 256), LAT.size, LON.size) if "zlib" in storage else None
        sst = file.createVariable(
            "sst", dimensions=("time", "lat", "lon"), chunksizes=chunks, **storage
        )
        values = values.astype(sst.dtype)
        for at in range(0, days, BLOCK):
            sst[at : at + BLOCK] = values[: days - at]
        if packed:
            sst.setncatts({"scale_factor": 0.01, "add_offset": 285.0})


def bare_read(paths: list[Path]) -> None:
    for path in paths:
        with netCDF4.Dataset(path) as file:
            for at in range(0, len(file["sst"]), BLOCK):
                file["sst"][at : at + BLOCK]


def products(rows: int, block: np.ndarray) -> None:
    out = np.empty((block.shape[1],) * 2)
    for at in range(0, rows, BLOCK):
        part = block[: rows - at]
        np.dot(part.T, part, out=out)


def fit(pattern: str, memory: str | None = None) -> int:
    with warnings.catch_warnings(), es.options(memory=memory):
        warnings.simplefilter("ignore", es.EigenstreamWarning)
        return len(es.PCA(10).fit(pattern).features_used_)


def run(bench: Bench) -> None:
    rows, lines = bench.rows(219_000), []
    for name, (form, storage, count) in CASES.items():
        count = count or max(rows // 5 // 365, 1)
        days = 365 if "a file" in name else rows
        paths = [bench.folder / f"sst_{i}.nc" for i in range(count)]
        for path in paths:
            write_field(path, days, form, storage)
        pattern = f"{bench.folder}/sst_*.nc/sst"
        block = np.random.default_rng(0).normal(size=(BLOCK, fit(pattern)))
        times = bench.in_turns(
            {
                "read": partial(bare_read, paths),
                "products": partial(products, days * count, block),
                "fit": partial(fit, pattern),
            }
        )
        read, multiply, ours = (it.seconds for it in times.values())
        seconds = [f"{it:.2f} s" for it in (read, multiply, ours)]
        lines.append([name, f"{days * count:,}", *seconds, f"{ours / (read + multiply):.2f}"])
        for path in paths:
            path.unlink()
    headings = ["file", "rows", "netCDF4's read", "products", "fit", "fit ÷ (read + products)"]
    table(f"PCA(10) of a field of {LAT.size} × {LON.size} cells", headings, lines)
    _memory(bench, rows)


def _memory(bench: Bench, rows: int) -> None:
    small, path, lines = bench.folder / "small.nc", bench.folder / "sst.nc", []
    write_field(small, 100, "NETCDF4", PACKED)
    for days in (rows // 10, rows):
        write_field(path, days, "NETCDF4", PACKED)
        used = in_fresh_process(partial(fit, str(path), "256MB"), partial(fit, str(small)))
        lines.append([f"{days:,}", megabytes(8 * days * WIDTH), megabytes(used.added)])
    table("Memory of a fit, with a budget of 256 MB", ["rows", "unpacked", "added"], lines)
