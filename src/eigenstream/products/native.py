"""The kernels of the C extension, and the choice of one. docs/kernel.md says how they work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Matrix, Rows, Vector
from eigenstream.errors import InputError
from eigenstream.products.batch import Batch

try:
    from eigenstream.products import _native
except ImportError:
    _NAMES: tuple[str, ...] = ()
else:
    _NAMES = _native.kernels()

VARIABLE = "EIGENSTREAM_KERNEL"


@dataclass(frozen=True)
class Kernel:
    """The C loops for one kind of processor. None of them holds the GIL.

    The rows of `multiply`, `project` and `add_columns` may be `SteppedRows`.
    """

    name: str

    @property
    def has_tile(self) -> bool:
        """Whether it can `multiply`. Without a tile, that is left to BLAS."""
        return self.name != "portable"

    @property
    def speeds(self) -> dict[str, float]:
        """About how many times as fast as in float64 its tile multiplies in each type."""
        int16, int8 = (3.5, 7) if self.name.endswith("vnni") else (2, 2)
        return {"float64": 1, "float32": 2, "int16": int16, "int8": int8}

    def centre(self, batch: Batch, out: Array) -> None:
        """Set `out`, of float32 or float64, to √w·(x−c), and add to the batch's sums."""
        _native.centre(self.name, _block(batch), out, out.itemsize == 4)

    def multiply(
        self, grams: Sequence[Matrix], batch: Batch, single: bool, share: int = 0, shares: int = 1
    ) -> None:
        """Do as `Backend.add` does, for one share of the rows of the matrices."""
        block, steps = _block(batch), _steps(batch.rows)
        _native.multiply(self.name, block, steps, tuple(grams), single, share, shares)

    def project(
        self, rows: Rows, origin: Vector, offset: Vector, matrix: Matrix, out: Array
    ) -> bool:
        """Set `out` to (rows − origin − offset) @ matrix. Return False if a value may be bad.

        A value is bad if it or its square is not finite. All but the rows must be in C order.
        """
        steps, single = _steps(rows), out.itemsize == 4
        return _native.project(self.name, _rows(rows), steps, origin, offset, matrix, out, single)

    def add_columns(self, batch: Batch, counts: Vector | None = None) -> Vector:
        """Add to the batch's sums, and return Σ w(x−c)² of each column.

        Any `counts` get the weight of all but NaNs, and bad values then add nothing to the rest.
        """
        squares = np.zeros(batch.sums.shape[1])
        _native.sum_columns(self.name, _block(batch), _steps(batch.rows), squares, counts)
        return squares

    def prepare(self, rows: Rows) -> Matrix:
        """Return the values of `SteppedRows`."""
        _native.prepare(self.name, _rows(rows), rows.steps, out := np.empty(rows.shape))
        return out

    def scatter_times(
        self, rows: Array, origin: Vector, weights: Vector | None, matrix: Matrix, out: Matrix
    ) -> None:
        """Add Σ w·yᵀ(y @ matrix) to `out`, where y is a row less the origin, and then a 1."""
        origin, weights = c_array(origin), c_array(weights)
        _native.scatter_times(self.name, _rows(rows), origin, weights, c_array(matrix), out)

    def sparse_scatter_times(
        self, rows: Rows, weights: Vector | None, matrix: Matrix, out: Matrix
    ) -> None:
        """Do the same for sparse rows, which have no origin."""
        weights, matrix = c_array(weights), c_array(matrix)
        _native.sparse_scatter_times(self.name, _sparse(rows), weights, matrix, out)

    def multiply_coded(self, gram: Matrix, codes: Array, levels: Matrix) -> None:
        """Add ZᵀZ to the upper triangle of `gram`, where Z[i, j] is levels[i, codes[i, j]]."""
        _native.multiply_coded(self.name, c_array(codes, np.uint8), c_array(levels), gram)

    def project_coded(self, codes: Array, levels: Matrix, matrix: Matrix) -> Matrix:
        """Return that Z @ matrix."""
        rows = np.empty(codes.shape)
        _native.decode(c_array(codes, np.uint8), c_array(levels), rows)
        return rows @ matrix

    def multiply_sparse(self, gram: Matrix, rows: Rows) -> None:
        """Add rowsᵀrows to the upper triangle of `gram`."""
        rows.sum_duplicates()
        _native.multiply_sparse(self.name, _sparse(rows), gram)

    def project_sparse(self, rows: Rows, matrix: Matrix) -> Matrix:
        """Return rows @ matrix."""
        out = np.zeros((rows.shape[0], matrix.shape[1]))
        _native.project_sparse(self.name, _sparse(rows), c_array(matrix), out)
        return out

    def sum_sparse(
        self, rows: Rows, groups: Indices | None, weights: Vector | None, sums: Matrix, ones: bool
    ) -> None:
        """Add each weighted row to the sums of its group, with `ones` for its values if asked."""
        groups, weights = c_array(groups, np.intp), c_array(weights)
        _native.sum_sparse(_sparse(rows), groups, weights, sums, ones)


def kernels() -> list[Kernel]:
    """Return the kernels that this install and this processor can run, fastest first."""
    return [Kernel(name) for name in _NAMES]


def chosen_kernel() -> Kernel | None:
    """Return the kernel that `EIGENSTREAM_KERNEL` names, or else the fastest. None is NumPy."""
    return _kernel_named(os.environ.get(VARIABLE, ""), _NAMES)


@cache
def _kernel_named(wanted: str, names: tuple[str, ...]) -> Kernel | None:
    wanted = wanted.strip().lower()
    for name in (*names, "numpy"):
        if wanted in ("", name, name.partition("+")[0]):
            return None if name == "numpy" else Kernel(name)
    cause = "this processor can run" if names else "was built: the install had no C compiler"
    raise InputError(
        f"{VARIABLE}={wanted} names no kernel that {cause}. "
        f"Unset it, or set it to one of: {', '.join((*names, 'numpy'))}."
    )


def has_tile() -> bool:
    """Return whether the kernel in use multiplies dense rows itself."""
    kernel = chosen_kernel()
    return kernel is not None and kernel.has_tile


def kernel_name() -> str:
    """Return the name of the kernel in use."""
    kernel = chosen_kernel()
    return "numpy" if kernel is None else kernel.name


def _steps(rows: Rows) -> Any:
    return None if isinstance(rows, np.ndarray) else rows.steps


def _rows(rows: Rows) -> Any:
    if not isinstance(rows, np.ndarray):
        rows = rows.stored
    if (name := _type_name(rows.dtype)) is None:
        return rows.astype(np.float64), "float64", False
    # The buffer protocol has no code for bfloat16, so its values travel as bare bytes.
    return rows.view("u2") if name == "bfloat16" else rows, name, not rows.dtype.isnative


def _block(batch: Batch) -> Any:
    shifts, groups = c_array(batch.shifts), c_array(batch.groups, np.intp)
    return *_rows(batch.rows), shifts, groups, c_array(batch.weights), batch.sums


@cache
def _type_name(dtype: np.dtype) -> str | None:
    """Return the name by which the kernels know a type, if they do."""
    if dtype.kind == "b":
        return "int8"
    known = dtype.kind in "iu" or dtype.name in ("float64", "float32", "float16", "bfloat16")
    return dtype.name if known else None


def _sparse(rows: Rows) -> Any:
    values, columns = c_array(rows.data), c_array(rows.indices, np.int32)
    return values, columns, c_array(rows.indptr, np.int64), rows.shape[1]


def c_array(array: Array | None, dtype: type = np.float64) -> Any:
    """Return an array as C reads it: of one type, aligned and in C order."""
    if array is None:
        return None
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()
