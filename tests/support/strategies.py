"""Random data sets for property tests, and the plain two-pass moments to judge them by."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st


@dataclass
class Rows:
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray | None

    def __getitem__(self, rows):
        return Rows(self.X[rows], self.y[rows], None if self.w is None else self.w[rows])

    def __len__(self):
        return len(self.X)


def one_hot(levels, repeats=2):
    """A balanced table of categories. All its variances but one are the same."""
    return np.eye(levels)[np.arange(levels * repeats) % levels]


def with_variances(variances, n, seed=0):
    """n centred rows whose principal variances are exactly these, along random axes."""
    rng, rank = np.random.default_rng(seed), np.count_nonzero(variances)
    scores = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, rank))]).Q[:, 1:]
    axes = np.linalg.qr(rng.normal(size=(len(variances), rank))).Q
    return scores * np.sqrt((n - 1) * np.asarray(variances)[:rank]) @ axes.T


@st.composite
def tied_rows(draw):
    """A matrix, tall or wide, whose eigenvalues repeat: one-hot, whitened, or in a few steps."""
    d, seed = draw(st.integers(12, 90)), draw(st.integers(0, 99))
    kind = draw(st.sampled_from(["one-hot", "whitened", "steps"]))
    if kind == "one-hot":
        return one_hot(d, draw(st.integers(1, 3)))
    n = draw(st.sampled_from([d - 2, 3 * d]))
    variances = np.random.default_rng(seed).integers(1, 2 if kind == "whitened" else 4, d)
    return with_variances(variances * (np.arange(d) < n - 1), n, seed)


@st.composite
def labelled_rows(draw, weighted=True, dtypes=("f8", "f4", "i4", "u1", "i1")):
    """Rows with a mean of any size, classes of any distance, in any order, perhaps weighted.

    Some are one-hot or whitened, and so have eigenvalues that tie.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, d, k = draw(st.integers(40, 400)), draw(st.integers(1, 7)), draw(st.integers(2, 5))
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    y = np.arange(n) % k if draw(st.booleans()) else np.sort(np.arange(n) % k)
    X = rng.normal(size=(n, d)) * np.linspace(9, 3, d) + 5 * rng.normal(size=(k, d))[y]
    kind = draw(st.sampled_from(["blobs", "blobs", "one-hot", "whitened"]))
    if kind == "one-hot":
        # One level has no column, which keeps the rank full.
        X = np.eye(d + 1)[rng.permutation(n) % (d + 1), :d]
    elif kind == "whitened":
        X = with_variances(np.full(d, 25.0), n, rng)
    if dtype.itemsize == 1:
        X = np.clip(X + 128 * (dtype.kind == "u") + 60, np.iinfo(dtype).min, np.iinfo(dtype).max)
    else:
        X += draw(st.sampled_from([0, 1e4] if dtype == "f4" else [0, 1e4, 1e8]))
    weights = rng.uniform(0.1, 3, n) if weighted and draw(st.booleans()) else None
    return Rows(X.astype(dtype), y, weights)


@st.composite
def splits_of(draw, rows):
    """The rows in any order, cut anywhere, into parts that may be empty."""
    order = np.arange(len(rows))
    if draw(st.booleans()):
        order = np.random.default_rng(draw(st.integers(0, 99))).permutation(order)
    cuts = sorted(draw(st.lists(st.integers(0, len(rows)), max_size=6)))
    return [rows[part] for part in np.split(order, cuts)]


def merged(parts, data, join):
    """Join the parts in a tree of any shape."""
    parts = list(parts)
    while len(parts) > 1:
        at = data.draw(st.integers(0, len(parts) - 2))
        parts[at : at + 2] = [join(parts[at], parts[at + 1])]
    return parts[0]


def scatter(X, w=None):
    """The scatter about the mean, by two passes in extended precision."""
    X = np.asarray(X, np.longdouble)
    X, w = X - X[0], np.ones(len(X)) if w is None else w
    centred = X - w @ X / np.sum(w, dtype=np.longdouble)
    return np.asarray((centred.T * w) @ centred, np.float64)


def within_scatter(rows):
    return sum(scatter(rows[rows.y == c].X, rows[rows.y == c].w) for c in np.unique(rows.y))


def assert_same_scatter(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
