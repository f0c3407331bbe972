import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

from tests.support.contract import SourceContract


def in_zarr(shape=(-1, 12), **layout):
    def store(X, y):
        group = zarr.create_group("data.zarr", zarr_format=layout.get("version", 3))
        options = {key: value for key, value in layout.items() if key != "version"}
        group.create_array("X", data=X.reshape(shape), **options)
        group.create_array("y", data=y, chunks=(77,))
        return "data.zarr/X", "y"

    return store


def in_hdf5(shape=(-1, 12), **layout):
    def store(X, y):
        with h5py.File("data.h5", "w") as file:
            file.create_dataset("train/X", data=X.reshape(shape), **layout)
            file["train/y"] = y
        return "data.h5", "y"

    return store


def in_npy(arrange):
    def store(X, y):
        np.save("X.npy", arrange(X))
        np.save("y.npy", y)
        return "X.npy", "y"

    return store


def as_memmap(X, y):
    np.save("X.npy", np.vstack([X[:3], X]))
    return np.load("X.npy", mmap_mode="r")[3:], y


def as_zarr_array(X, y):
    return zarr.create_array("X.zarr", data=X, chunks=(100, 12)), y


def as_hdf5_dataset(X, y):
    file = h5py.File("data.h5", "w")
    return file.create_dataset("X", data=X, chunks=True), file.create_dataset("y", data=y)


def as_filtered_dask(X, y):
    keep = da.from_array(np.arange(len(X) + 50) < len(X), 100)
    padded = da.from_array(np.vstack([X, X[:50]]), (100, 5))
    return padded[keep], da.from_array(np.append(y, y[:50]), 100)[keep]


def in_many_files(X, y):
    for i, rows in enumerate(np.split(np.arange(len(X)), [100, 100, 101, 400])):
        with h5py.File(f"part{5 * i}.h5", "w") as file:
            file["X"], file["y"] = X[rows], y[rows]
    return "part*.h5/X", "y"


STORES = {
    "array": lambda X, y: (X, y),
    "fortran array": lambda X, y: (np.asfortranarray(X), y.tolist()),
    "images": lambda X, y: (X.reshape(-1, 3, 4), y),
    "memmap": as_memmap,
    "npy": in_npy(lambda X: X),
    "npy big-endian fortran": in_npy(lambda X: np.asfortranarray(X.astype(">f8"))),
    "npy fortran images": in_npy(lambda X: np.asfortranarray(X.reshape(-1, 3, 4))),
    "zarr": in_zarr(chunks=(100, 12)),
    "zarr column chunks": in_zarr(chunks=(100, 5)),
    "zarr images": in_zarr((-1, 3, 4), chunks=(64, 2, 3)),
    "zarr shards": in_zarr(chunks=(50, 4), shards=(200, 8)),
    "zarr v2 fortran": in_zarr(version=2, chunks=(100, 5), order="F"),
    "zarr checksum": in_zarr(chunks=(100, 5), compressors=zarr.codecs.Crc32cCodec()),
    "zarr array": as_zarr_array,
    "hdf5": in_hdf5(),
    "hdf5 gzip": in_hdf5(chunks=(100, 5), compression="gzip", shuffle=True),
    "hdf5 lzf images": in_hdf5((-1, 3, 4), chunks=(64, 2, 3), compression="lzf"),
    "hdf5 dataset": as_hdf5_dataset,
    "dask": lambda X, y: (da.from_array(X, (100, 5)), da.from_array(y, 77)),
    "dask of unknown length": as_filtered_dask,
    "many files": in_many_files,
}


class TestArrays(SourceContract):
    @pytest.fixture(params=STORES)
    def store(self, request):
        def store(X, y):
            given, labels = STORES[request.param](X, y)
            if isinstance(given, h5py.Dataset):
                request.addfinalizer(given.file.close)
            return given, labels

        return store
