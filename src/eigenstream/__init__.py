"""Exact PCA and LDA for data that does not fit in memory.

The names in `__all__` and the command line are public. Every submodule is internal.
"""

import sys

import lazy_loader

from eigenstream.migration import OldModules

# `__init__.pyi` lists the names. Each is imported on first use, so that `eigenstream --help` does
# not wait for scikit-learn and Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

sys.meta_path.append(OldModules())
