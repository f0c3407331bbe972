"""Rows near a few directions, and gaps in them."""

import numpy as np


def low_rank(n, d, rank, noise, seed=0):
    rng = np.random.default_rng(seed)
    signal = (rng.normal(size=(n, rank)) * np.linspace(2, 1, rank)) @ rng.normal(size=(rank, d))
    return signal + noise * rng.normal(size=(n, d))


def hidden(X, share, seed=1):
    """Return X with each value missing by this chance, which may differ by row or by column."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def clouded(images, share=0.2, seed=0):
    """Return square images with a disc hidden in each, which wraps round the edges."""
    n, side, _ = images.shape
    centres = np.random.default_rng(seed).integers(side, size=(2, n, 1))
    down, across = np.square((np.arange(side) - centres + side // 2) % side - side // 2)
    cloud = down[:, :, None] + across[:, None] <= share * side**2 / np.pi
    return np.where(cloud, np.float32(np.nan), images)


def largest_angle(axes, others):
    """Return the largest angle between the spans of two sets of orthonormal rows, in degrees."""
    return np.degrees(np.arccos(min(np.linalg.svd(axes @ others.T)[1].min(), 1)))
