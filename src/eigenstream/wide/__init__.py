"""PCA of data too wide for a d×d matrix: the solvers "gram", "krylov" and "sketch"."""
