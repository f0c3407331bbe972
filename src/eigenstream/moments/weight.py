"""The total weight of some rows, and their degrees of freedom once weights have decayed.

With weights w that count as rows and decay factors f, the total weight is W = Σwf, and the degrees
of freedom are W − Σwf²/W. Those are kept, and not Σwf²: they scale and merge with no cancellation,
and underflow no sooner than W does.
"""

from dataclasses import dataclass
from typing import Any

from eigenstream.errors import InputError

# Weights decay no further than this in all, so that an idle stream's sums never underflow.
LIGHTEST_TOTAL = 1e-150
# Nor does one class, or one row, decay further than this.
LIGHTEST_PART = 1e-250
# Weights that were scaled to sum to 1 may round to just beside it.
_NEAR_ONE = 1e-6


class Weighted:
    """A value that stands for weighted rows."""

    count: Any
    """The total weight, as a field or a property."""
    freedom: float | None
    """The degrees of freedom, or None until something is forgotten."""

    @property
    def degrees_of_freedom(self) -> float:
        """What divides the total scatter to give the covariance."""
        return float(self.count) - 1 if self.freedom is None else self.freedom

    @property
    def effective_count(self) -> float:
        """W²/Σwf²: the number of rows of full weight that would have the same sampling error."""
        count = float(self.count)
        return count if self.freedom is None else 1 / max(1 - self.freedom / count, 1e-16)

    def require_variance(self) -> None:
        """Refuse to solve from rows that have no degrees of freedom."""
        if self.freedom is None or not self.count:
            require_rows(self.count)
        elif not self.freedom > 0:
            require_rows(min(self.effective_count, 1))

    def decay(self, factor: float) -> tuple[float, float]:
        """Return the factor that the weights can decay by, and the degrees of freedom after it."""
        factor = max(factor, min(LIGHTEST_TOTAL / self.count, 1))
        one_row = self.freedom is None and abs(self.count - 1) <= _NEAR_ONE
        return factor, 0.0 if one_row else factor * self.degrees_of_freedom

    def freedom_with(self, other: "Weighted") -> float | None:
        """Return the `freedom` of both sets of rows together."""
        if self.freedom is None and other.freedom is None:
            return None
        total = self.count + other.count
        ours, theirs = self.count / total, other.count / total
        own = ours * self.degrees_of_freedom + theirs * other.degrees_of_freedom
        return float(own + 2 * self.count * theirs)


@dataclass(frozen=True)
class Weight(Weighted):
    """The weight of some rows, and nothing else of them."""

    count: float
    freedom: float | None = None


def require_rows(count: float) -> None:
    """Refuse to solve from a total weight that gives no variance."""
    if count == 0:
        raise InputError(
            "The model has seen no rows, or only rows whose weight is zero. Give it some rows."
        )
    if count <= 1 + _NEAR_ONE:
        raise InputError(
            f"The model has seen a total weight of {count:g}, and a variance needs more than "
            "1 sample. Give it more rows. Weights count as numbers of rows, so scale small ones up."
        )
