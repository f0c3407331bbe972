"""What every estimator shares. A class holds its parameters and a `Fit`, and calls the driver."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar, cast, overload
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from eigenstream.blocks import Array, Indices, Matrix, read_only
from eigenstream.errors import InputError, Unavailable
from eigenstream.fitting import driver, small
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.moments import Moments, as_count, decay_factor
from eigenstream.fitting.saving import Saved
from eigenstream.fitting.settings import Settings
from eigenstream.pickles import PickledByName, public_class
from eigenstream.prepare.steps import Prepare
from eigenstream.storage.model_file import Target

T = TypeVar("T")

# Threads that teach one model take turns. A lock cannot be pickled or cloned, so it is kept apart.
_LOCKS: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


class Model(PickledByName, BaseEstimator):
    """An estimator. Its name is that of its method in the registry."""

    _state: Fit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X within the memory budget, forgetting any earlier rows.

        Parameters
        ----------
        X : array, frame, path, glob, list of paths, source or iterator
            The rows. An iterator yields batches, or (X, y) pairs.
        y : array, path or name, optional
            The labels, for a classifier. A name is looked up beside X.
        sample_weight : array, path or name, optional
            Frequencies: a weight of 2 counts a row twice.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X, sample_weight=[1, 1, 2, 0]).mean_
        array([1.25, 0.  ])
        """
        fit = driver.fit(self._settings, X, y, sample_weight)
        return self._take(lambda: fit)

    def save(
        self,
        target: Target,
        *,
        metadata: Any = None,
        sums: bool = True,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store the model in a file that `load` reads. If that fails, the path stays as it was.

        Parameters
        ----------
        target : path, URL or binary file object
            Where to store it. A path usually ends in .npz.
        metadata : JSON, optional
            Anything to store in the same step, such as a stream's offset. It comes back as
            `metadata_`.
        sums : bool
            Without its sums a model is small, and gives the same scores and predictions. It cannot
            learn, and keeps no window and no record of what it has counted.
        overwrite : bool
            Replace an earlier model. No other file is ever replaced.
        storage_options : dict, optional
            Passed to fsspec, such as the keys and endpoint of an object store.

        Examples
        --------
        >>> es.PCA(2).fit(np.eye(3)).save("pca.npz", metadata={"offset": 3})
        >>> es.load("pca.npz").n_samples_seen_, es.load("pca.npz").metadata_
        (3, {'offset': 3})
        """
        Saved(self._settings, self.__fit__()).save(
            target, overwrite, storage_options, metadata, sums
        )

    @property
    def metadata_(self) -> Any:
        """What was stored in the file that the model was loaded from, or None."""
        return self.__fit__().metadata

    @property
    def n_features_in_(self) -> int:
        return self.__fit__().preprocessor.width_in

    @property
    def feature_names_in_(self) -> Array:
        names = self.__fit__().preprocessor.feature_names
        if names is None:
            raise AttributeError("The model was fitted on columns that have no names.")
        return np.array(names, dtype=object)

    @property
    def features_used_(self) -> Indices:
        """The numbers of the input columns that the model uses: those selected and not empty."""
        return self.__fit__().preprocessor.used.copy()

    @property
    def prepare_(self) -> Prepare:
        """The steps, with what they learned. Models that take it as `prepare` can merge."""
        return self.__fit__().preprocessor.prepare or Prepare()

    @property
    def n_samples_seen_(self) -> int | float:
        """The total weight of the rows so far, which without weights is their number."""
        return as_count(self.__fit__().count)

    def __fit__(self) -> Fit:
        """Return what the model has learned. Functions that take a model ask for it by this."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a parameter that a pickle lacks its default."""
        super().__setstate__(_public(cast(type, type(self)))[1] | state)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = getattr(self, "missing", "error") != "error"
        return tags

    def _get_fitted_attr_html(self, *arguments: Any, **named: Any) -> Any:
        """Let a notebook show a model some of whose attributes cannot be given, or not yet."""
        try:
            return super()._get_fitted_attr_html(*arguments, **named)
        except InputError:
            return {}

    @property
    def _settings(self) -> Settings:
        own = self.__dict__
        last = own["_state"].last_call if "_state" in own else None
        if last and last.settings.are_still(own):
            return last.settings
        name, defaults = _public(cast(type, type(self)))
        return Settings(name, {key: getattr(self, key) for key in defaults})

    @property
    def _so_far(self) -> Fit | None:
        return self.__dict__.get("_state")

    @property
    def _solved(self) -> Fit:
        """The fit, for an attribute, which is absent while the fit cannot be solved."""
        fit = self.__fit__()
        with as_attribute():
            _ = fit.solved
        return fit

    def _take(self, learn: Callable[[], Fit]) -> Self:
        """Put a new fit in the place of the present one, while no other thread does."""
        with _lock_of(self):
            self._state = learn()
        return self


class IncrementalModel(Model):
    """A model that keeps a summary of its rows, and so can take in more."""

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, only_new: bool = False
    ) -> Self:
        """Learn from more rows, of any number. If they are refused, the model stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        only_new : bool
            Read only the files and the rows that the model has not counted. Without it, stored
            rows that it has counted are refused. Arrays in memory always count.

        Returns
        -------
        self
            It is what one `fit` of all the rows so far, or of those in its `window`, would give.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).partial_fit(X[:1]).partial_fit(X[1:]).mean_
        array([2., 0.])
        """
        with _lock_of(self):
            so_far, settings, after = self._so_far, self._settings, None
            if so_far and sample_weight is None and only_new is False:
                after = small.with_batch(so_far, settings, X, y)
            self._state = after or driver.partial_fit(
                so_far, settings, X, y, sample_weight, only_new
            )
        return self

    def merge(self, other: Self) -> Self:
        """Return a new model, with this one's parameters, fitted to the rows of both.

        Parameters
        ----------
        other : model of the same kind
            It has the same columns and steps. A classifier may have other classes. With
            `half_life`, its rows count as the later ones.

        Returns
        -------
        model
            Neither of the two is changed.

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X[:2]).merge(es.PCA(1).fit(X[2:])).mean_
        array([2., 0.])
        """
        settings = self._settings
        if not isinstance(other, Model) or other._settings.name != settings.name:
            raise InputError(
                f"A {type(self).__name__} cannot merge with a {type(other).__name__}. "
                "Merge models of one kind."
            )
        fits = [model._so_far for model in (self, other) if model._so_far] or [self.__fit__()]
        return clone(self)._take(lambda: driver.merge(settings, fits))

    def forget(self, factor: float) -> Self:
        """Multiply the weight of all the rows so far by `factor`, in place.

        Parameters
        ----------
        factor : float
            More than 0, and at most 1. Before the first rows it does nothing.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit(X).forget(0.5).partial_fit(X).n_samples_seen_
        6
        """
        factor = decay_factor(factor)
        return self._take(lambda: self._state.scaled(factor)) if self._so_far else self

    @property
    def n_passes_(self) -> int:
        """How many times `fit` read the rows, the passes that learn `prepare` included."""
        return self.__fit__().passes


class MomentsModel(IncrementalModel):
    """A model that is solved from the `Moments` of its input's own columns."""

    def fit_moments(self, moments: Moments) -> Self:
        """Fit to the rows that `moments` stand for, without reading them again.

        Parameters
        ----------
        moments : Moments
            From `accumulate`, with this model's `prepare`, or another model's `moments_`.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.array([[0.0, 0], [1, 0], [2, 0], [5, 0]])
        >>> es.PCA(1).fit_moments(es.accumulate(X)).components_
        array([[1., 0.]])
        """
        return self._take(lambda: driver.fit_moments(self._settings, moments))

    @property
    def moments_(self) -> Moments:
        """The moments of all the rows so far."""
        fit = self.__fit__()
        with as_attribute():
            return fit.moments()


class Figure(Generic[T]):
    """A read-only attribute: the solution's of the same name, or of the one given."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute, self._name = attribute, self._name or attribute.removesuffix("_")

    @overload
    def __get__(self, model: None, owner: object = None) -> Self: ...
    @overload
    def __get__(self, model: Model, owner: object = None) -> T: ...
    def __get__(self, model: Model | None, owner: object = None) -> Any:
        if model is None:
            return self
        value = functools.reduce(getattr, self._name.split("."), model._solved.solution)
        return read_only(value) if isinstance(value, np.ndarray) else value

    def __set__(self, model: Model, value: Any) -> None:
        raise AttributeError(f"{self._attribute} follows from the rows, and cannot be set.")


class Editable:
    """An attribute that the user may change, even in place, as to flip the sign of a component."""

    def __init__(self, name: str = "components", transposed: bool = False) -> None:
        self._name, self._transposed = name, transposed

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute

    @overload
    def __get__(self, model: None, owner: object = None) -> Self: ...
    @overload
    def __get__(self, model: Model, owner: object = None) -> Matrix: ...
    def __get__(self, model: Model | None, owner: object = None) -> Any:
        if model is None:
            return self
        matrix = model._solved.editable[self._name]
        return matrix.T if self._transposed else matrix

    def __set__(self, model: Model, value: ArrayLike) -> None:
        edit = self._name, self._attribute, value, self._transposed
        model._take(lambda: model._solved.with_edit(*edit))


@contextmanager
def as_attribute() -> Iterator[None]:
    """Make a refusal also mean that the attribute is absent, which is what `hasattr` asks."""
    try:
        yield
    except InputError as error:
        raise Unavailable(*error.args) from None


def _lock_of(model: Model) -> Any:
    return _LOCKS.get(model) or _LOCKS.setdefault(model, threading.RLock())


@functools.cache
def _public(cls: type) -> tuple[str, dict[str, Any]]:
    """Return the name and the defaults of the public class that this is, or is derived from."""
    public = next(base for base in cls.__mro__ if public_class(base.__name__) is base)
    parameters = inspect.signature(public).parameters
    return public.__name__, {key: parameters[key].default for key in sorted(parameters)}
