"""What `diagnose` found, as figures and in words."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from eigenstream.blocks import Vector
from eigenstream.diagnostics.cautions import Caution
from eigenstream.diagnostics.classification import Classification
from eigenstream.diagnostics.exhibits import Exhibits
from eigenstream.diagnostics.folds import FOLDS
from eigenstream.diagnostics.words import percent
from eigenstream.errors import counted


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Advice on reducing some data, and the figures behind it. Printing it gives the verdict.

    In the arrays that have a value for each k, entry 0 is for k = 1.
    """

    worth_reducing: bool
    reason: str
    recommended_components: int
    """For PCA. The labels do not change it."""
    trade_off: bool
    """The spectrum has no gap, so another k may serve as well."""
    rules: dict[str, int]
    """The k that each rule picks."""
    effective_rank: float
    storage_saved: float
    """The share of the numbers that scores and components save at the recommended k."""
    neighbours_kept: float
    metric: str
    recall_at_10: dict[int, float] | None
    """For each k that was tried, the share of true neighbours that a search of all rows finds."""
    standardized_components: int | None
    """The k with `standardize`, if the columns seem to be in different units."""
    n_samples_seen: int
    n_features_in: int
    n_test_samples: int | None
    """None if held-out figures come from folds."""
    explained_variance: Vector
    variance_kept: Vector
    information_ratio: Vector
    held_out_variance_kept: Vector
    reconstruction_error: Vector
    """The mean squared distance of a held-out row from its reconstruction."""
    log_likelihood: Vector
    """The mean for a held-out row, under probabilistic PCA."""
    cautions: list[Caution]
    classification: Classification | None
    _exhibits: Exhibits
    held_out: str = "rows"
    """What was held out together: single "rows", "runs" of them, "groups", or the "test" data."""

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as values that strict JSON takes: None for what is not finite."""
        return _plain(self)

    def __repr__(self) -> str:
        k = self.recommended_components
        lines = [f"{self._headline}. {self._lead}", *self._advice]
        if self.worth_reducing:
            lines.append(
                f"At k = {k:,} there are {percent(self.storage_saved)} fewer numbers to store, "
                f"held-out rows keep {percent(self.held_out_variance_kept[k - 1])} of their "
                f"variance, and sampled rows {percent(self.neighbours_kept)} of their neighbours."
            )
        rules = self.rules
        lines.append(
            f"The effective rank is {self.effective_rank:,.1f}. The noise edge gives k = "
            f"{rules['noise_edge']:,}, and held-out likelihood {rules['held_out_likelihood']:,}."
        )
        lines += [self._how_held_out] if self.held_out in ("runs", "groups") else []
        lines += [f"Caution: {caution.message} {caution.remedy}" for caution in self.cautions]
        return "\n".join(lines)

    @property
    def _headline(self) -> str:
        if (k := self.standardized_components) is not None:
            return (
                "The columns seem to be in different units, so standardize them first "
                f"(--standardize), and then keep {counted(k, 'component')}"
            )
        if found := self._classifier:
            some = counted(found.components or 0, "component")
            return f"Worth reducing, with {str(found.method).upper()} to {some}"
        if not self.worth_reducing:
            return "Not worth reducing"
        return f"Worth reducing, to {counted(self.recommended_components, 'component')}"

    @property
    def _classifier(self) -> Classification | None:
        """What the labels say, if it leads the verdict."""
        found = self.classification
        return found if found and found.method and self.standardized_components is None else None

    @property
    def _lead(self) -> str:
        """The reason for the headline."""
        return (self._classifier or self).reason

    @property
    def _how_held_out(self) -> str:
        return {
            "rows": f"Held-out figures come from {FOLDS}-fold cross-validation over all the rows.",
            "runs": "The rows are pixels or times, whose neighbours are alike, so held-out figures "
            f"come from {FOLDS} separate regions or runs of rows. Give groups= to choose others.",
            "groups": f"Held-out figures come from {FOLDS} folds of whole groups.",
            "test": f"Held-out figures come from {counted(self.n_test_samples or 0, 'test row')}.",
        }["test" if self.n_test_samples else self.held_out]

    @property
    def _advice(self) -> list[str]:
        """The sentences that follow the lead."""
        advice = []
        if self.trade_off:
            low, middle, high = (self.rules[f"variance_{share}"] for share in (90, 95, 99))
            likeliest = self.rules["held_out_likelihood"]
            advice.append(
                "The spectrum has no gap, so k is a trade-off: 90% of the variance takes "
                f"{counted(low, 'component')}, 95% takes {middle:,} and 99% takes {high:,}."
            )
            if 0 < likeliest <= self.recommended_components / 2:
                advice[-1] += (
                    f" Held-out rows favour fewer: their likelihood peaks at {likeliest:,}."
                )
        if (found := self._classifier) is None:
            return advice + ([] if self.classification is None else [self.classification.reason])
        k = self.recommended_components
        alone = f"Without the labels, PCA is not worth it. {self.reason}"
        if self.worth_reducing:
            alone = f"Without the labels, PCA would keep {k:,}. {self.reason}"
            for accuracy in found.pca_accuracy[found.pca_components == k]:
                alone += f" LDA on those gets {percent(accuracy)} right."
        return [alone, *advice]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        names = [field.name for field in fields(value) if not field.name.startswith("_")]
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, float | np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.where(np.isfinite(array), array, np.array(None))
    return array.tolist()
