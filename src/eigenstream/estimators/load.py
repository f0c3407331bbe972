"""`load`."""

import os
from typing import Any, TypeAlias

from eigenstream.errors import InputError
from eigenstream.estimators.base import Model
from eigenstream.estimators.cross import CCA, PLSSVD
from eigenstream.estimators.kernels import KernelLDA, KernelPCA
from eigenstream.estimators.lda import LDA
from eigenstream.estimators.manifold import Isomap, LaplacianEigenmaps, LocallyLinearEmbedding
from eigenstream.estimators.pca import PCA
from eigenstream.estimators.qda import QDA
from eigenstream.estimators.tica import TICA
from eigenstream.io.location import Location
from eigenstream.pickles import public_class
from eigenstream.storage.model_file import load_record

AnyModel: TypeAlias = (
    PCA | LDA | QDA | CCA | PLSSVD | TICA | KernelPCA | KernelLDA
    | Isomap | LocallyLinearEmbedding | LaplacianEigenmaps
)  # fmt: skip


def load(
    path: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None
) -> AnyModel:
    """Return the model that `save` stored, ready to transform and to go on learning.

    Loading never runs code from the file.

    Parameters
    ----------
    path : path or URL
        A model file, of this release or any earlier one.
    storage_options : dict, optional
        Passed to fsspec, such as the keys and endpoint of an object store.

    Returns
    -------
    model
        Of the class that was saved, with its parameters.

    Examples
    --------
    >>> es.PCA(2).fit(np.eye(3)).save("pca.npz")
    >>> es.load("pca.npz")
    PCA(n_components=2)
    """
    location = Location.of(path, storage_options)
    saved = load_record(location)
    try:
        kind = public_class(str(saved["estimator"]))
        if not issubclass(kind, Model):
            raise KeyError(saved["estimator"])
        model = kind(**saved["params"])
        model._state, model._fitted_on = saved["state"], frozenset([location.url])
        if saved["solution"] is not None:
            # Where `cached_property` keeps it, and so it goes with the state when that is replaced.
            vars(model._state)["solution"] = saved["solution"]
        _ = model.n_features_in_, model.n_samples_seen_
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{location.name} does not hold a model that this release knows ({error!r}). "
            "Upgrade eigenstream, or refit the model."
        ) from error
    return model
