"""Thin scikit-learn classes that join the sources, the engine and the solvers."""
