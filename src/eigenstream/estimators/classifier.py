"""The methods of a model that predicts classes."""

import warnings
from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from eigenstream.blocks import Array, Vector, read_only
from eigenstream.estimators.base import Figure, IncrementalModel
from eigenstream.fitting import results


class Classifier(ClassifierMixin, IncrementalModel):
    """A model that predicts classes. Results take the form that `transform` gives its own."""

    priors_ = Figure[Vector]()

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        _warn_of_a_column(y)
        return super().fit(X, y, sample_weight)

    def partial_fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        only_new: bool = False,
    ) -> Self:
        """Learn from more rows, of any number. If they are refused, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : ignored
            Classes may arrive at any time, so it is accepted and not needed.
        only_new : bool
            As for `PCA.partial_fit`: read only the stored rows that the model has not counted.

        Returns
        -------
        self

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:]).classes_.tolist()
        ['high', 'low']
        """
        _warn_of_a_column(y)
        return super().partial_fit(X, y, sample_weight, only_new=only_new)

    def predict(self, X: Any) -> Any:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.

        Returns
        -------
        array of shape (n,)
            Masked for rows that `missing="drop"` leaves out. It is lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).predict([[1.0], [9.0]]).tolist()
        ['low', 'high']
        """
        return results.predictions(self.__fit__(), X)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.

        Returns
        -------
        array of shape (n, K)
            In the order of `classes_`. It is lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).predict_proba([[3.5]]).round(2)
        array([[0.88, 0.12]])
        """
        fit = self.__fit__()
        return results.by_class(fit, X, fit.solved.probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of the probability of each class.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.

        Returns
        -------
        array of shape (n, K)
            In the order of `classes_`. It is lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).predict_log_proba([[3.5]]).round(2)
        array([[-0.13, -2.13]])
        """
        fit = self.__fit__()
        return results.by_class(fit, X, fit.solved.log_probabilities)

    def decision_function(self, X: Any) -> Any:
        """Return each class's log-posterior, up to a constant.

        Parameters
        ----------
        X : array, frame, path, source or iterator
            The rows.

        Returns
        -------
        array of shape (n, K), or (n,) for two classes
            For two, it is the log-odds of the second. It is lazy for data on disk.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).decision_function([[3.5]]).round(2)
        array([-2.])
        """
        return results.decisions(self.__fit__(), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on X, from one pass in bounded memory.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
            The share of the weight whose class is predicted.

        Examples
        --------
        >>> X, y = [[0.0], [2.0], [4.0], [6.0]], ["low", "low", "high", "high"]
        >>> es.LDA().fit(X, y).score(X, y)
        1.0
        """
        return results.score(self.__fit__(), X, y, sample_weight)

    @property
    def classes_(self) -> Array:
        """The labels seen so far, sorted."""
        classes = self.__fit__().classes
        assert classes is not None
        return read_only(classes)


def _warn_of_a_column(y: Any) -> None:
    """Give scikit-learn's warning, which its checks of an estimator expect."""
    if getattr(y, "ndim", 1) == 2 and y.shape[1] == 1 and not hasattr(y, "dask"):
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
