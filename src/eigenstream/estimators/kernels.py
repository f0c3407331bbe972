"""`KernelPCA` and `KernelLDA`."""

from typing import Any, Self

from eigenstream.blocks import Vector
from eigenstream.estimators.base import Figure, IncrementalModel
from eigenstream.estimators.classifier import Classifier
from eigenstream.estimators.transformer import LandmarkTransformer
from eigenstream.prepare.steps import Prepare


class KernelModel(LandmarkTransformer, IncrementalModel):
    """A model of the features that a kernel gives."""

    explained_variance_ratio_ = Figure[Vector]()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw landmarks from X in one pass, unless they are given, and learn from X in another.

        Parameters
        ----------
        X, y, sample_weight
            As for `LDA.fit`. An iterator needs `landmarks`.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(200, 3))
        >>> es.KernelPCA(2, n_landmarks=20).fit(X).landmarks_.shape
        (20, 3)
        """
        return super().fit(X, y, sample_weight)

    @property
    def gamma_(self) -> float | None:
        """The gamma that is used, if the kernel has one."""
        features: Any = self.__fit__().preprocessor.feature_map
        return features.kernel.gamma


class KernelPCA(KernelModel):
    """PCA of a kernel's features, as far as some landmarks span them. Every row counts.

    It equals scikit-learn's `KernelPCA` when every row is a landmark.

    Parameters
    ----------
    n_components : int, optional
        How many to keep. The default is all that have any variance.
    kernel : "rbf", "poly", "linear" or "cosine"
        exp(−γ‖x−y‖²), (γ x·y + coef0)^degree, x·y, or the cosine of the angle between x and y.
    gamma : float, optional
        γ. The default is 1 over the median squared distance between landmarks.
    degree, coef0
        For "poly".
    n_landmarks : int
        The most distinct rows to draw, from the whole data. Time and memory grow as the square.
    landmarks : array, optional
        Rows to use instead, as they are after `prepare`, such as another model's `landmarks_`.
        Models with the same landmarks can merge, and with these a fit takes one pass.
    random_state : int, RandomState or None
        Seeds the draw.
    prepare, missing
        As for `PCA`.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    explained_variance_, explained_variance_ratio_ : arrays of shape (k,)
        The variance of each column of the scores, and its share of what the landmarks span.
    eigenvalues_ : array of shape (k,)
        Those of the centred kernel matrix.
    landmarks_ : array of shape (m, d)
        The landmarks, as they are after `prepare`.
    gamma_ : float or None
        The γ that is used, if the kernel has one.
    n_components_, n_passes_
        As for `PCA`.
    n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    >>> angles, y = np.arange(400), np.arange(400) % 2
    >>> rings = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 2 * y[:, None])
    >>> es.KernelPCA(3, n_landmarks=50).fit_transform(rings).shape
    (400, 3)
    """

    explained_variance_ = Figure[Vector]()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        n_landmarks: int = 1000,
        landmarks: Any = None,
        random_state: Any = 0,
        prepare: Prepare | None = None,
        missing: str = "error",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state
        self.prepare = prepare
        self.missing = missing
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every


class KernelLDA(KernelModel, Classifier):
    """LDA of a kernel's features, as far as some landmarks span them. Every row counts.

    It reduces, and classifies, as `LDA` does. Landmarks are drawn from every class.

    Parameters
    ----------
    n_components, priors
        As for `LDA`.
    shrinkage : float or None
        How far, from 0 to 1, to pull the features' S_w towards a multiple of the identity. There
        are as many features as landmarks, so without any the model can fit noise.
    kernel, gamma, degree, coef0, n_landmarks, landmarks, random_state, prepare, missing
        As for `KernelPCA`.
    half_life, window, solve_every
        As for `PCA`.

    Attributes
    ----------
    classes_, priors_, eigenvalues_, explained_variance_ratio_
        As for `LDA`.
    landmarks_, gamma_
        As for `KernelPCA`.
    n_components_, n_passes_
        As for `PCA`.
    n_samples_seen_, n_features_in_, feature_names_in_, features_used_, prepare_
        As for `PCA`.
    metadata_ : JSON or None
        What `save` stored with the model, if it was loaded.

    Examples
    --------
    Two rings, which no plane separates:

    >>> angles, y = np.arange(400), np.arange(400) % 2
    >>> rings = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + 2 * y[:, None])
    >>> es.KernelLDA(n_landmarks=50).fit(rings, y).score(rings, y)
    1.0
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        priors: Any = None,
        shrinkage: float | None = 0.01,
        n_landmarks: int = 1000,
        landmarks: Any = None,
        random_state: Any = 0,
        prepare: Prepare | None = None,
        missing: str = "error",
        half_life: float | None = None,
        window: int | None = None,
        solve_every: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.priors = priors
        self.shrinkage = shrinkage
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state
        self.prepare = prepare
        self.missing = missing
        self.half_life = half_life
        self.window = window
        self.solve_every = solve_every
