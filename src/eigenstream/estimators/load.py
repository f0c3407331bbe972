"""`load`."""

from typing import Any, TypeAlias

from eigenstream.estimators.cross import CCA, PLSSVD, PLSRegression
from eigenstream.estimators.kernels import KernelLDA, KernelPCA
from eigenstream.estimators.lda import LDA
from eigenstream.estimators.manifold import Isomap, LaplacianEigenmaps, LocallyLinearEmbedding
from eigenstream.estimators.pca import PCA
from eigenstream.estimators.qda import QDA
from eigenstream.estimators.tica import TICA
from eigenstream.fitting.moments import Moments
from eigenstream.fitting.saving import load_saved, unknown_model
from eigenstream.io.location import Location
from eigenstream.pickles import public_class
from eigenstream.storage.model_file import Target, is_file_object

AnyModel: TypeAlias = (
    PCA | LDA | QDA | CCA | PLSSVD | PLSRegression | TICA | KernelPCA | KernelLDA
    | Isomap | LocallyLinearEmbedding | LaplacianEigenmaps
)  # fmt: skip


def load(path: Target, *, storage_options: dict[str, Any] | None = None) -> AnyModel | Moments:
    """Return the model that `save` stored, ready to transform and to go on learning.

    Loading never runs code from the file.

    Parameters
    ----------
    path : path, URL or binary file object
        A model file, of this release or any earlier one.
    storage_options : dict, optional
        Passed to fsspec, such as the keys and endpoint of an object store.

    Returns
    -------
    model or Moments
        Of the class that was saved, with its parameters and its `metadata_`.

    Examples
    --------
    >>> es.PCA(2).fit(np.eye(3)).save("pca.npz")
    >>> es.load("pca.npz")
    PCA(n_components=2)
    """
    source = path if is_file_object(path) else Location.of(path, storage_options)  # type: ignore[arg-type]
    if isinstance(saved := load_saved(source), Moments):
        return saved
    settings, fit = saved
    try:
        model = public_class(settings.name)(**settings.params)
    except TypeError:
        raise unknown_model(source) from None
    return model._take(lambda: fit)
