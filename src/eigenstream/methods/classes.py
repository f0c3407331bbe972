"""What the Gaussian classifiers share: classes, priors, and the decisions made from evidence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Matrix, Rows, Vector, namespace_of
from eigenstream.errors import InputError, listing, warn
from eigenstream.methods.base import parameter
from eigenstream.moments.labels import meaning
from eigenstream.moments.sums import Sums

Priors = Vector | dict[Any, float] | str | None
"""Probabilities in sorted order or by class, "balanced", or None for each class's share."""


class Posteriors:
    """The decisions of a solution that gives each class's log-posterior, up to a constant.

    They are written on the Array API, and so serve rows on a device too.
    """

    classes: Array

    def decide(self, rows: Rows) -> Array:
        """Return each class's decision value or, for two classes, the log-odds of the second."""
        values = self.evidence(rows)
        return values[:, 1] - values[:, 0] if len(self.classes) == 2 else values

    def predict(self, rows: Rows) -> Array:
        values = self.evidence(rows)
        xp, send = namespace_of(rows)
        return xp.take(send(self.classes), xp.argmax(values, axis=1))

    @property
    def predictor(self) -> Callable[[Rows], Array]:
        """`predict`, in the form that is fastest for many rows."""
        return self.predict

    def probabilities(self, rows: Rows) -> Matrix:
        xp = namespace_of(rows)[0]
        odds = xp.exp(self._from_best(rows))
        return odds / xp.sum(odds, axis=1, keepdims=True)

    def log_probabilities(self, rows: Rows) -> Matrix:
        xp, values = namespace_of(rows)[0], self._from_best(rows)
        return values - xp.log(xp.sum(xp.exp(values), axis=1, keepdims=True))

    def evidence(self, rows: Rows) -> Matrix:
        raise NotImplementedError

    def _from_best(self, rows: Rows) -> Matrix:
        values = self.evidence(rows)
        return values - namespace_of(rows)[0].max(values, axis=1, keepdims=True)


def priors_parameter() -> Any:
    text = "The probability of each class, by name or in sorted order."
    return parameter(None, text, "A=P,B=Q|P,Q|balanced", as_priors)


def as_priors(given: Any) -> Priors:
    """Return the user's priors, checked, as a value of our own."""
    if given is None or (isinstance(given, str) and given == "balanced"):
        return given
    # A mapping, or a series such as y.value_counts(), names its classes.
    names, values = (
        zip(*given.items(), strict=True)
        if hasattr(given, "items") and len(given)
        else (None, given)
    )
    priors = np.array(values)
    if priors.dtype.kind not in "iuf" or priors.ndim != 1 or not 0 < priors.sum() < np.inf:
        raise InputError(
            'priors must be one number for each class, by name or in sorted order, or "balanced".'
        )
    if priors.min() < 0:
        raise InputError("priors must be non-negative. Give a probability for each class.")
    if names is None:
        return priors.astype(np.float64)
    keys = [name.item() if isinstance(name, np.generic) else name for name in names]
    if len(set(keys)) < len(keys):
        raise InputError("priors names a class twice. Give one probability for each.")
    return dict(zip(keys, priors.astype(np.float64).tolist(), strict=True))


def class_priors(priors: Priors, classes: Array, counts: Vector) -> Vector:
    """Return the probability of each class, given the classes' total weights."""
    if priors is None:
        return counts / counts.sum()
    if isinstance(priors, str):
        return np.full(len(counts), 1 / len(counts))
    if len(priors) != len(counts):
        raise InputError(
            f"There are {len(priors)} priors for the {len(counts)} classes seen. "
            "Give one for each class."
        )
    if isinstance(priors, dict):
        priors = _by_name(priors, classes.tolist())
    elif np.ptp(priors):
        _require_one_order(classes)
    if not np.isclose(priors.sum(), 1):
        warn(f"The priors sum to {priors.sum():g}, and were rescaled to sum to 1.")
    return priors / priors.sum()


def _by_name(priors: dict[Any, float], classes: list[Any]) -> Vector:
    """Return the priors in the order of the classes. The text "1" and the number 1 are one name."""
    by_meaning = {meaning(str(name)): prior for name, prior in priors.items()}
    found = [priors.get(name, by_meaning.get(meaning(str(name)))) for name in classes]
    if None in found:
        raise InputError(
            f"priors has no probability for the class {classes[found.index(None)]!r}. It names "
            f"{listing(priors)}, and the classes are {listing(classes)}."
        )
    return np.array(found)


def _require_one_order(classes: Array) -> None:
    """Refuse priors in "sorted order" for numbers held as text, where 10 comes before 2."""
    try:
        numbers = classes.astype(np.float64) if classes.dtype.kind == "U" else np.zeros(1)
    except ValueError:
        return
    if (np.diff(numbers) < 0).any():
        first = classes[numbers.argmin()].item()
        raise InputError(
            f"The classes are text, and sort as {listing(classes.tolist())}, which is not their "
            "order as numbers. So a list of priors could mean either. Name the classes, as in "
            f"priors={{{first!r}: 0.5, ...}} (--priors {first}=0.5,...)."
        )


def classes_of(sums: Sums, method: str) -> Array:
    """Return the classes, or refuse sums that a classifier cannot be solved from."""
    if sums.classes is None:
        raise InputError(
            f"These moments have no labels, which {method} needs. Use accumulate(X, y)."
        )
    if len(sums.classes) == 1:
        raise InputError(
            f"The labels hold only one class, {sums.classes[0].item()!r}, and {method} needs two "
            "or more. Add rows of another class, or use PCA."
        )
    sums.require_variance()
    return sums.classes
