import pytest

from eigenstream.products.blas_threads import blas_threads


@pytest.fixture
def one_blas_thread():
    """For tests of many small products, after each of which BLAS's other threads would spin."""
    with blas_threads(1):
        yield
