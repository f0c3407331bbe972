from typing import TypeAlias

from eigenstream.blocks import Array, Indices, Matrix, Vector

# The rows, the name of their type, whether their bytes are swapped, shifts, groups, weights, sums.
_Block: TypeAlias = tuple[Array, str, bool, Matrix, Indices | None, Vector | None, Matrix]
# The first three of those.
_Rows: TypeAlias = tuple[Array, str, bool]
# The fields of `ColumnSteps`, which the rows go through first.
_Steps: TypeAlias = tuple[Vector, Vector, Vector, Vector, float, float]
# The values, their int32 columns, the int64 start of each row and the end, and the width.
_Sparse: TypeAlias = tuple[Vector, Array, Array, int]

def kernels() -> tuple[str, ...]:
    """Return the names of the kernels that this processor can run, fastest first."""

def centre(kernel: str, block: _Block, out: Array, single: bool, /) -> None:
    """Set `out` to √w·(x − shift), and add w·(x − shift) to the sums of each group."""

def multiply(
    kernel: str,
    block: _Block,
    steps: _Steps | None,
    grams: tuple[Matrix, ...],
    single: bool,
    share: int,
    shares: int,
    /,
) -> None:
    """Add to the sums, and add one share of the product to one matrix or to each group's own."""

def project(
    kernel: str,
    rows: _Rows,
    steps: _Steps | None,
    origin: Vector,
    offset: Vector,
    matrix: Matrix,
    out: Array,
    single: bool,
    /,
) -> bool:
    """Set `out` to (x − origin − offset) @ matrix. Return False if a value may be bad."""

def sum_columns(
    kernel: str, block: _Block, steps: _Steps | None, squares: Vector, counts: Vector | None, /
) -> None:
    """Add to the sums, and Σ w(x − shift)² to `squares`. See `Kernel.add_columns`."""

def prepare(kernel: str, rows: _Rows, steps: _Steps, out: Matrix, /) -> None:
    """Set `out` to the rows after the steps."""

def scatter_times(
    kernel: str, rows: _Rows, origin: Vector, weights: Vector | None, matrix: Matrix, out: Matrix, /
) -> None:
    """Add Σ w·yᵀ(y @ matrix) to `out`, where y is a row less the origin, and then a 1."""

def sparse_scatter_times(
    kernel: str, rows: _Sparse, weights: Vector | None, matrix: Matrix, out: Matrix, /
) -> None:
    """Do the same with no origin. In both, the matrix has a multiple of 8 columns."""

def multiply_coded(kernel: str, codes: Array, levels: Matrix, gram: Matrix, /) -> None:
    """Add ZᵀZ to the upper triangle of `gram`, where Z[i, j] is levels[i, codes[i, j] % 4]."""

def decode(codes: Array, levels: Matrix, out: Matrix, /) -> None:
    """Set `out` to that Z."""

def multiply_sparse(kernel: str, rows: _Sparse, gram: Matrix, /) -> None:
    """Add rowsᵀrows to the upper triangle of `gram`."""

def project_sparse(kernel: str, rows: _Sparse, matrix: Matrix, out: Matrix, /) -> None:
    """Add rows @ matrix to `out`."""

def sum_sparse(
    rows: _Sparse, groups: Indices | None, weights: Vector | None, sums: Matrix, ones: bool, /
) -> None:
    """Add the weighted rows, or `ones` in their stored places, to the sums of each group."""
