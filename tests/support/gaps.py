"""Rows near a few directions, and gaps in them."""

import numpy as np


def low_rank(n, d, rank, noise, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.normal(size=(n, rank)) * np.linspace(2, 1, rank)) @ rng.normal(size=(rank, d))
    return signal + noise * rng.normal(size=(n, d))


def hidden(X, share, seed=1):
    """Return X with each value missing by this chance, which may differ by row or by column."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)
