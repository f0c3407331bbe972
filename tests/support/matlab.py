"""Writing MATLAB 7.3 files, which SciPy cannot."""

from pathlib import Path

import h5py
import numpy as np
import scipy.sparse

CLASSES = {"float64": "double", "float32": "single", "complex128": "double", "bool": "logical"}


def save_7_3(path, variables, chunk=None, **options):
    """Save arrays, cell arrays (of objects) and structs (dicts). `chunk` is for the variable X."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _put(file, name, value, **options, **({"chunks": chunk} if name == "X" else {}))
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _put(group, name, value, **options):
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, item in value.items():
            _put(node, field, item)
    elif scipy.sparse.issparse(value):
        node, kind = group.create_group(name), "double"
        node.update(data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
        node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
    else:
        stored, kind = _encoded(group.file, np.asarray(value))
        node = group.create_dataset(name, data=stored.T if stored.size else stored.shape, **options)
        if not stored.size:
            node.attrs["MATLAB_empty"] = np.uint8(1)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def _encoded(file, array):
    kind = CLASSES.get(array.dtype.name, array.dtype.name)
    if array.dtype.kind == "U":
        width = max(map(len, array.flat))
        return np.array([list(map(ord, it.ljust(width))) for it in array.flat], "u2"), "char"
    array = np.atleast_2d(array)
    if array.dtype.kind == "O":
        cells = file.require_group("#refs#")
        references = [_put(cells, str(len(cells)), item).ref for item in array.flat]
        return np.array(references, h5py.ref_dtype).reshape(array.shape), "cell"
    if array.dtype.kind == "c":
        return array.view([("real", "f8"), ("imag", "f8")]), kind
    return array.astype("u1") if kind == "logical" else array, kind
