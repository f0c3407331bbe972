"""Each kernel that this machine can run, against NumPy and against exact integer arithmetic."""

import threading

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.errors import InputError
from eigenstream.products import native, tiled
from eigenstream.products.base import Backends
from eigenstream.products.batch import Batch, middle_of
from eigenstream.products.native import VARIABLE, Kernel, chosen_kernel, kernel_name, kernels

_native = pytest.importorskip("eigenstream.products._native")

TILED = [kernel for kernel in kernels() if kernel.has_tile]
every_kernel = pytest.mark.parametrize("kernel", kernels(), ids=lambda kernel: kernel.name)
every_tile = pytest.mark.parametrize("kernel", TILED, ids=lambda kernel: kernel.name)

FLOATS, SMALL_INTEGERS = ["f8", "f4", "f2"], ["i1", "u1", "i2", "u2"]
TYPES = [*FLOATS, *SMALL_INTEGERS, "i4", "u4", "i8", "u8", "?", "g"]
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
# Across the edges of vectors, tiles, sweeps and strips, while the products stay quick.
shapes = st.one_of(
    st.tuples(st.integers(0, 70), st.integers(1, 70)),
    st.tuples(st.integers(1, 9), st.integers(185, 400)),
    st.tuples(st.integers(250, 4200), st.integers(1, 19)),
)


@st.composite
def laid_out(draw, X):
    """The same values in any order, strides, alignment and byte order.

    They touch both ends of their memory, so that a sanitizer sees any step past either.
    """
    dtype = X.dtype.newbyteorder() if draw(st.integers(0, 3)) == 0 else X.dtype
    steps = draw(st.sampled_from([(1, 1), (1, 1), (1, 1), (2, 1), (-1, 1), (1, 3), (-2, -1)]))
    shape = [max((n - 1) * abs(step) + 1, 0) for n, step in zip(X.shape, steps, strict=True)]
    offset, order = draw(st.sampled_from([0, 0, 1, 3])), draw(st.sampled_from("CCF"))
    memory = np.empty(offset + shape[0] * shape[1] * dtype.itemsize, np.uint8)
    rows = memory[offset:].view(dtype).reshape(shape, order=order)[:: steps[0], :: steps[1]]
    rows[...] = X
    return rows


@st.composite
def batches(draw, types=TYPES):
    """Rows of any type, in groups of which some may be empty, with shifts near their values."""
    rng, (m, d), k = draw(generators), draw(shapes), draw(st.sampled_from([1, 1, 3, 40]))
    dtype = np.dtype(draw(st.sampled_from(types)))
    X = rng.normal(size=(m, d)) * 20 + 60
    X = X > 60 if dtype.kind == "b" else X.clip(0, 127).astype(dtype)
    shifts = rng.normal(size=(k, d)) * 5 + 60
    shifts = np.rint(shifts) if draw(st.booleans()) else shifts
    groups = rng.integers(k, size=m) if k > 1 or draw(st.booleans()) else None
    weights = rng.uniform(0.1, 3, m) if draw(st.booleans()) else None
    return Batch(draw(laid_out(X)), shifts, groups, weights, np.zeros((k, d)))


def added(name, batch, precision="double", by_group=False):
    """Return the upper triangles and the sums that the kernel of this name gives."""
    k, d = batch.sums.shape
    grams, sums = [np.zeros((d, d)) for _ in range(k if by_group else 1)], np.zeros((k, d))
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv(VARIABLE, name)
        backends = Backends(precision)
        backends.add(grams, batch._replace(sums=sums))
        backends.finish()
    return np.triu(grams), sums


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        size = max(np.abs(theirs).max(initial=0), 1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size)


def whole_products(batch, by_group=False):
    """Return what `added` should, in int64."""
    groups, k = batch.group_numbers, len(batch.sums)
    shifts = np.broadcast_to(batch.shifts, batch.sums.shape).astype(np.int64)
    centred = batch.rows.astype(np.int64) - shifts[groups]
    parts = [centred[groups == group] for group in range(k)]
    grams = [part.T @ part for part in (parts if by_group else [centred])]
    return np.triu(grams), np.array([part.sum(axis=0) for part in parts])


@every_kernel
@given(batches(), st.booleans(), st.booleans())
def test_any_block_gives_what_numpy_gives(kernel, batch, single, by_group):
    by_group &= batch.sums.size < 3000
    found = added(kernel.name, batch, "single" if single else "double", by_group)
    assert_close(found, added("numpy", batch, "double", by_group), 1e-5 if single else 1e-13)


@every_kernel
@given(batches(), st.sampled_from(["f4", "f8"]))
def test_centring_rounds_as_numpy_does(kernel, batch, dtype):
    out = np.empty(batch.rows.shape, dtype)
    kernel.centre(batch._replace(weights=None), out)
    expected = batch.rows.astype(np.float64) - batch.shifts[batch.group_numbers]
    np.testing.assert_array_equal(out, expected.astype(dtype))


@every_kernel
@given(generators, shapes, st.sampled_from(SMALL_INTEGERS), st.integers(1, 16), st.data())
def test_integers_are_exact(kernel, rng, shape, dtype, bits, data):
    (m, d), limits, k = shape, np.iinfo(dtype), data.draw(st.sampled_from([1, 3]))
    span = 2 ** min(bits, limits.bits) - 1
    low = data.draw(st.sampled_from([limits.min, limits.max - span]))
    X = low + rng.integers(span + 1, size=shape)
    if data.draw(st.booleans()):
        X = low + span * (low < X)
    if m and data.draw(st.booleans()):
        X[rng.integers(m), rng.integers(d)] = rng.choice([limits.min, limits.max])
    shifts = (low + rng.integers(span + 1, size=(k, d))).astype(float)
    if limits.bits == 8 and data.draw(st.booleans()):
        shifts = np.full((1, d), float(middle_of(np.dtype(dtype))))
    rows, by_group = data.draw(laid_out(X.astype(dtype))), data.draw(st.booleans())
    batch = Batch(rows, shifts, rng.integers(k, size=m), None, np.zeros((k, d)))
    found = added(kernel.name, batch, by_group=by_group)
    for ours, exact in zip(found, whole_products(batch, by_group), strict=True):
        np.testing.assert_array_equal(ours, exact)


@every_kernel
@pytest.mark.parametrize("dtype", SMALL_INTEGERS)
@pytest.mark.parametrize("size", [1, 127, 128, 1023, 1024, 2047, 4700, 32767, 32768, 65535])
def test_integers_are_exact_where_a_sum_of_32_bits_would_overflow(kernel, dtype, size):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    X = np.tile(np.array([low, high, low], dtype), (5001, 1))
    for shifts in ([low + size, high - size, low - size], [middle_of(X.dtype)] * 3):
        batch = Batch(X, np.array([shifts], float), None, None, np.zeros((1, 3)))
        for ours, exact in zip(added(kernel.name, batch), whole_products(batch), strict=True):
            np.testing.assert_array_equal(ours, exact)


@every_kernel
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_every_16_bit_float_is_read_exactly(kernel, name):
    bits = np.arange(2**16, dtype=np.uint16).reshape(-1, 128)
    wide = bits.view("f2") if name == "float16" else (bits.astype("u4") << 16).view("f4")
    out, zeros = np.empty(bits.shape), np.zeros((1, 128))
    _native.centre(kernel.name, (bits, name, False, zeros, None, None, zeros.copy()), out, False)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(out, wide.astype(np.float64))


@every_kernel
@given(batches(FLOATS), generators, st.sampled_from([np.nan, np.inf, -np.inf]), st.booleans())
def test_a_value_that_is_not_finite_shows_in_its_column_alone(kernel, batch, rng, value, single):
    (m, d), precision = batch.rows.shape, "single" if single else "double"
    bad = np.zeros(d, bool)
    if m:
        batch.rows[rng.integers(m), (column := rng.integers(d))], bad[column] = value, True
    grams, sums = added(kernel.name, batch, precision)
    np.testing.assert_array_equal(~np.isfinite(grams[0].diagonal()), bad)
    np.testing.assert_array_equal(~np.isfinite(sums).all(axis=0), bad)


@every_kernel
@given(
    generators, shapes, st.sampled_from([1e-150, 1e-42, 1e-20, 1e19, 1e39, 1e150]), st.booleans()
)
def test_a_column_of_any_size_keeps_its_digits(kernel, rng, shape, size, single):
    X, zeros = rng.normal(size=shape), np.zeros((1, shape[1]))
    X[:, rng.integers(shape[1])] *= size
    batch = Batch(X, zeros, None, None, zeros)
    grams, sums = added(kernel.name, batch, "single" if single else "double")
    np.testing.assert_allclose(grams[0].diagonal(), (X * X).sum(0), rtol=1e-5 if single else 1e-13)
    assert (np.abs(sums[0] - X.sum(axis=0)) <= 1e-13 * np.abs(X).sum(axis=0)).all()


@every_tile
@pytest.mark.parametrize("dtype", ["f4", "u1", "u2"])
def test_threads_that_share_a_block_change_no_bit(kernel, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    X, groups = rng.uniform(0, 255, (1500, 411)).astype(dtype), rng.integers(2, size=1500)
    batch = Batch(X, np.full((1, 411), 128.0), groups, None, np.zeros((2, 411)))
    monkeypatch.setattr(tiled, "thread_count", lambda: 1)
    alone, threads = added(kernel.name, batch), set()
    multiply = Kernel.multiply

    def watched(*arguments):
        threads.add(threading.get_ident())
        multiply(*arguments)

    monkeypatch.setattr(Kernel, "multiply", watched)
    monkeypatch.setattr(tiled, "thread_count", lambda: 3)
    assert_close(added(kernel.name, batch), alone, 0)
    assert len(threads) > 1


@every_kernel
@given(generators, shapes, st.sampled_from([0, 0.02, 0.15, 0.6]), st.data())
def test_sparse_rows_give_what_their_dense_copy_gives(kernel, rng, shape, filled, data):
    (m, d), k, most = shape, data.draw(st.sampled_from([1, 3])), 10 ** data.draw(st.integers(1, 5))
    X = rng.uniform(-most, most, shape) * (rng.random(shape) < filled)
    X = X.astype(data.draw(st.sampled_from(["f8", "f4", "i4"])))
    rows, weights = scipy.sparse.csr_array(X), rng.uniform(0.1, 3, m)
    if data.draw(st.booleans()):
        rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    shifts, by_group = 7.0 * (rng.random((k, d)) < filled / 4), data.draw(st.booleans())
    weights = weights if data.draw(st.booleans()) else None
    batch = Batch(rows, shifts, rng.integers(k, size=m), weights, np.zeros((k, d)))
    expected = added("numpy", batch._replace(rows=X), by_group=by_group)
    assert_close(added(kernel.name, batch, by_group=by_group), expected, 1e-13)

    gram, matrix = np.zeros((d, d)), rng.normal(size=(d, data.draw(st.integers(0, 20))))
    kernel.multiply_sparse(gram, rows)
    found, X = (gram, kernel.project_sparse(rows, matrix)), X.astype(np.float64)
    assert_close(found, (np.triu(X.T @ X), X @ matrix), 1e-13)


@every_kernel
def test_sparse_rows_of_many_strips_are_exact(kernel):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (20_000, 40)) * (rng.random((20_000, 40)) < 0.3) * 1.0
    X[5000:9000] = 0
    kernel.multiply_sparse(gram := np.zeros((40, 40)), scipy.sparse.csr_array(X))
    np.testing.assert_array_equal(gram, np.triu(X.T @ X))


def dense_arguments(**changes):
    block = {
        "rows": np.zeros((4, 3)),
        "type": "float64",
        "swapped": False,
        "shifts": np.zeros((2, 3)),
        "groups": np.array([0, 1, 1, 0]),
        "weights": np.ones(4),
        "sums": np.zeros((2, 3)),
    }
    return tuple((block | changes).values())


@pytest.mark.parametrize(
    "change",
    [
        {"rows": np.zeros(12)},
        {"rows": np.zeros((5, 3))},
        {"rows": np.zeros((4, 4))},
        {"rows": np.zeros((4, 3), "f4")},
        {"type": "complex64"},
        {"shifts": np.zeros((3, 3))},
        {"shifts": np.zeros((0, 3))},
        {"shifts": np.zeros((2, 3), "f4")},
        {"shifts": np.zeros((2, 6))[:, ::2]},
        {"groups": np.array([0, 1, 2, 0])},
        {"groups": np.array([0, -1, 1, 0])},
        {"groups": np.zeros(4, "i2")},
        {"groups": None},
        {"weights": np.ones(3)},
        {"weights": np.zeros(33, "u1")[1:].view("f8")},
        {"sums": np.zeros((1, 3))},
        {"sums": np.broadcast_to(np.zeros((2, 3)), (2, 3))},
    ],
)
def test_the_binding_refuses_a_block_whose_parts_do_not_fit(change):
    _native.centre("portable", dense_arguments(), np.zeros((4, 3)), False)
    with pytest.raises(ValueError, match=r"wrong|out of range|known type|contiguous|read-only"):
        _native.centre("portable", dense_arguments(**change), np.zeros((4, 3)), False)


def test_the_binding_refuses_an_output_or_a_kernel_that_does_not_fit():
    block, gram = dense_arguments(), np.zeros((3, 3))
    for out, single in [(np.zeros((3, 3)), False), (np.zeros((4, 3), "f4"), False), (gram, True)]:
        with pytest.raises(ValueError, match="out has the wrong"):
            _native.centre("portable", block, out, single)
    for name, problem in [("portable", "no tile"), ("sse", "no such kernel")]:
        with pytest.raises(ValueError, match=problem):
            _native.multiply(name, block, None, (gram,), False, 0, 1)
    for kernel in TILED:
        for share in (-1, 2):
            with pytest.raises(ValueError, match="share is out of range"):
                _native.multiply(kernel.name, block, None, (gram,), False, share, 2)
        for grams in [(), (gram,) * 3, (gram, np.zeros((3, 2))), (gram.astype("f4"),)]:
            with pytest.raises(ValueError, match=r"grams? has the wrong"):
                _native.multiply(kernel.name, block, None, grams, False, 0, 1)


@pytest.mark.parametrize(
    ("columns", "starts", "problem"),
    [
        ([0, 3, 1], [0, 2, 3], "column is out of range"),
        ([0, -1, 1], [0, 2, 3], "column is out of range"),
        ([0, 1, 1], [0, 2, 4], "start is out of range"),
        ([0, 1, 1], [-1, 2, 3], "start is out of range"),
        ([0, 1, 1], [0, 9, 3], "starts are out of order"),
        ([0, 1, 1], [], "starts has the wrong shape"),
        ([0, 1], [0, 1, 2], "columns has the wrong shape"),
    ],
)
def test_the_binding_checks_sparse_indices(columns, starts, problem):
    rows = np.ones(3), np.array(columns, np.int32), np.array(starts, np.int64), 3
    with pytest.raises(ValueError, match=problem):
        _native.multiply_sparse("portable", rows, np.zeros((3, 3)))
    with pytest.raises(ValueError, match=problem):
        _native.project_sparse("portable", rows, np.zeros((3, 1)), np.zeros((2, 1)))
    with pytest.raises(ValueError, match=problem):
        _native.sum_sparse(rows, None, None, np.zeros((1, 3)), False)


def test_the_sparse_product_needs_increasing_columns():
    rows = np.ones(3), np.array([1, 1, 0], np.int32), np.array([0, 2, 3]), 3
    with pytest.raises(ValueError, match="columns are out of order"):
        _native.multiply_sparse("portable", rows, np.zeros((3, 3)))


def test_the_variable_chooses_the_kernel(monkeypatch):
    monkeypatch.setattr(native, "_NAMES", ("avx512+vnni", "avx2", "portable"))
    for wanted, name in [("", "avx512+vnni"), ("avx512", "avx512+vnni"), ("AVX2", "avx2")]:
        monkeypatch.setenv(VARIABLE, wanted)
        assert kernel_name() == name
    monkeypatch.setenv(VARIABLE, "numpy")
    assert chosen_kernel() is None
    monkeypatch.setenv(VARIABLE, "neon")
    with pytest.raises(InputError, match=r"=neon .* one of: avx512\+vnni, avx2, portable, numpy"):
        chosen_kernel()


def test_without_the_extension_numpy_serves(monkeypatch):
    monkeypatch.setattr(native, "_NAMES", ())
    monkeypatch.delenv(VARIABLE, raising=False)
    assert kernel_name() == "numpy"
    monkeypatch.setenv(VARIABLE, "avx2")
    with pytest.raises(InputError, match="no C compiler"):
        chosen_kernel()
