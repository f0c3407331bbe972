"""Fashion-MNIST (Zalando Research), from Debian's dataset-fashion-mnist package."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path("/usr/share/datasets/fashion-mnist")


@cache
def fashion_mnist():
    """Return the training images and labels, then the test ones, or skip."""
    if not FOLDER.exists():
        pytest.skip("dataset-fashion-mnist is not installed")

    def values(name, header):
        return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)

    return tuple(
        array
        for part in ("train", "t10k")
        for array in (
            values(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
            values(f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
