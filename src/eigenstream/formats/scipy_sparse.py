"""SciPy's sparse matrices."""

from typing import Any

from eigenstream.blocks import is_sparse
from eigenstream.data.request import Request
from eigenstream.data.source import Source
from eigenstream.data.sparse import SparseSource
from eigenstream.errors import InputError


def from_object(data: Any, request: Request, name: str) -> Source | None:
    if not is_sparse(data):
        return None
    if request.labels:
        raise InputError(f"{name} is sparse. Give one value for each row, in a dense array.")
    return SparseSource(data, name)
