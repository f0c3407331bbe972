"""Matrix products that run in place and release the GIL.

`scipy.linalg.blas` holds the GIL, and `np.dot` cannot add to its output, which costs a second
d×d matrix and up to a third of the time. SciPy's Cython BLAS has neither fault.
"""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas
from threadpoolctl import ThreadpoolController

from eigenstream.blocks import Array, Matrix

_PANEL = 128
_BELOW = np.tri(_PANEL, k=-1, dtype=bool)


def _routine(name: str) -> tuple[Any, Any]:
    """Return a BLAS routine of ten arguments, and the integer type that it takes."""
    api, capsule = ctypes.pythonapi, cython_blas.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    signature = get_name(capsule)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(get_pointer(capsule, signature))
    return routine, ctypes.c_int if b" int *" in signature else ctypes.c_int64


_SYRK = {
    np.dtype(np.float64): (*_routine("dsyrk"), ctypes.c_double),
    np.dtype(np.float32): (*_routine("ssyrk"), ctypes.c_float),
}


def add_gram(upper: Array, rows: Array, scale: float = 1.0, keep: float = 1.0) -> None:
    """Set the upper triangle of `upper` to keep·upper + scale·rowsᵀrows."""
    m, d = rows.shape
    if upper.shape != (d, d) or not upper.flags.c_contiguous:
        raise ValueError("the output must be a C-ordered d×d matrix")
    if not rows.flags.f_contiguous or rows.dtype != upper.dtype:
        rows = np.ascontiguousarray(rows, dtype=upper.dtype)
    syrk, integer, real = _SYRK[upper.dtype]
    # BLAS sees C order transposed, so its lower triangle is our upper one.
    transpose, stride = (b"N", d) if rows.flags.c_contiguous else (b"T", m)
    ref = ctypes.byref
    syrk(
        b"L", transpose, ref(integer(d)), ref(integer(m)),
        ref(real(scale)), rows.ctypes.data, ref(integer(stride)),
        ref(real(keep)), upper.ctypes.data, ref(integer(d)),
    )  # fmt: skip


def thread_count() -> int:
    """Return how many threads BLAS may use just now."""
    return max((library.num_threads or 1 for library in _libraries()), default=1)


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def panels(length: int) -> Iterator[slice]:
    """Yield slices small enough that temporaries over them stay in cache."""
    return (slice(at, min(at + _PANEL, length)) for at in range(0, length, _PANEL))


def add_upper(upper: Matrix, other: Array) -> None:
    """Add the upper triangle of `other` to that of `upper`."""
    for part in panels(len(upper)):
        upper[part, part.start :] += other[part, part.start :]


def mirror(upper: Matrix) -> Matrix:
    """Copy the upper triangle into the lower one, in place, and return the matrix."""
    # To read down a column is slow where rows lie a power of two apart, as here they never do.
    spaced = np.empty((min(len(upper), _PANEL), len(upper) + 8 | 8), upper.dtype)
    for part in panels(len(upper)):
        corner = upper[part, part]
        np.copyto(corner, corner.T, where=_BELOW[: len(corner), : len(corner)])
        beside = spaced[: len(corner), : len(upper) - part.stop]
        beside[...] = upper[part, part.stop :]
        upper[part.stop :, part] = beside.T
    return upper
