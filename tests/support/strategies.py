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


@st.composite
def labelled_rows(draw, weighted=True, dtypes=("f8", "f4", "i4", "u1", "i1")):
    """Rows with a mean of any size, classes of any distance, in any order, perhaps weighted."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, d, k = draw(st.integers(40, 400)), draw(st.integers(1, 7)), draw(st.integers(2, 5))
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    y = np.arange(n) % k if draw(st.booleans()) else np.sort(np.arange(n) % k)
    X = rng.normal(size=(n, d)) * np.linspace(9, 3, d) + 5 * rng.normal(size=(k, d))[y]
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
