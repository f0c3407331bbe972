"""Frames for the tests of tables."""

import pandas as pd


def frame_of(X, **others):
    """Return a frame with the columns c0, c1 and so on, and then any others."""
    return pd.DataFrame(X, columns=[f"c{j}" for j in range(X.shape[1])]).assign(**others)
