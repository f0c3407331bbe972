"""Whether to reduce, and to how many components.

The choice rests on the spectrum of all the rows, as far as held-out rows bear it out.
"""

from dataclasses import dataclass

import numpy as np

from eigenstream.blocks import Vector
from eigenstream.diagnostics.spectrum import Spectrum
from eigenstream.diagnostics.words import percent
from eigenstream.errors import counted

SHARES = (90, 95, 99)
# The 99.9% point of the Tracy-Widom law, which the largest eigenvalue of pure noise follows.
_TRACY_WIDOM = 3.2724
# A reduction must leave out at least a quarter of the columns to be worth its trouble.
_MOST_KEPT = 0.75


@dataclass(frozen=True)
class Choice:
    components: int
    worthwhile: bool
    trade_off: bool
    """The spectrum has no gap, so no k is the one right answer."""
    reason: str


def choose(spectrum: Spectrum, edge: int) -> Choice:
    """Return the k at the spectrum's gap, or a trade-off if it has none. `edge` are above noise."""
    d, variances = spectrum.width, spectrum.variances
    flat = not edge or variances[0] < max(1.1 * variances[edge], 2.5 * variances[edge:].mean())
    k = _gap(spectrum, 0 if flat else edge)
    if k is None and flat:
        return _flat(spectrum)
    trade_off = k is None and for_share(spectrum, SHARES[0]) < for_share(spectrum, SHARES[-1])
    k = k or min(for_share(spectrum, 95), edge)
    kept = f"{percent(spectrum.variance_kept()[k - 1])} of the variance"
    some, keep = counted(k, "component"), "keeps" if k == 1 else "keep"
    if k > _MOST_KEPT * d:
        reason = f"It takes {some} to keep {kept}, and there are only {d:,} columns."
    elif k == spectrum.rank:
        reason = f"The {d:,} columns span only {counted(k, 'direction')}, so nothing is lost."
    elif k == edge < spectrum.rank - 1:
        reason = f"{some} {keep} {kept} of the {d:,} columns, and the rest looks like noise."
    else:
        drop = "" if trade_off else ", and the spectrum drops sharply after that"
        reason = f"{some} {keep} {kept} of the {d:,} columns{drop}."
    return Choice(k, k <= _MOST_KEPT * d, trade_off, reason)


def for_share(spectrum: Spectrum, percentage: int) -> int:
    """Return the fewest components that keep more than this much of the variance."""
    return int(np.searchsorted(spectrum.variance_kept(), percentage / 100, "right")) + 1


def noise_edge(spectrum: Spectrum) -> int:
    """Return how many eigenvalues in a row are too large to be the largest of equal noise.

    Each is tested against the noise level of itself and those after it, in the manner of
    Kritchman and Nadler, with Johnstone's centre and scale for a Wishart matrix. Rows that
    differ in size, as cells do, give noise far larger eigenvalues, so the count must be confirmed.
    """
    variances, before = spectrum.variances / spectrum.variances[0], np.arange(spectrum.rank)
    # Columns or rows that repeat others add no noise of their own.
    short = spectrum.rank - before
    long = max(spectrum.rows - 1, spectrum.varying) - before
    noise = np.cumsum(variances[::-1])[::-1] / (short * long)
    a, b = np.sqrt(short - 0.5), np.sqrt(long - 0.5)
    edges = noise * (a + b) * (a + b + _TRACY_WIDOM * np.cbrt(1 / a + 1 / b))
    return int(np.argmin(variances > edges))


def _gap(spectrum: Spectrum, edge: int) -> int | None:
    """Return the k after which the spectrum drops and then stays low, if there is one."""
    variances = spectrum.variances
    if edge and spectrum.rank - edge >= 10 and variances[edge - 1] >= 1.25 * variances[edge]:
        return edge
    possible = min(spectrum.rows - 1, spectrum.varying)
    if spectrum.rank <= _MOST_KEPT * possible:
        return spectrum.rank
    # Noise that differs from column to column has no sharp edge, but may lie below a cliff.
    most = min(edge, int(_MOST_KEPT * possible), spectrum.rank - 4)
    return next((k for k in range(most, 0, -1) if _is_cliff(variances, k)), None)


def _is_cliff(variances: Vector, k: int) -> bool:
    """Return whether the drop after k is large, and larger than the slope of what follows."""
    slope = variances[k] / variances[(k + len(variances)) // 2]
    return bool(variances[k - 1] >= max(3.0, slope) * variances[k])


def _flat(spectrum: Spectrum) -> Choice:
    d, varying = spectrum.width, spectrum.varying
    if varying <= _MOST_KEPT * d:
        reason = f"Only {varying:,} of the {d:,} columns vary, so the others can go at no loss."
        return Choice(spectrum.rank, True, False, reason)
    reason = "No direction stands out from noise, so any that is dropped loses as much as another."
    return Choice(spectrum.rank, False, False, reason if d > 1 else "There is only one column.")


def for_recall(spectrum: Spectrum, recalls: dict[int, float], wanted: float, metric: str) -> Choice:
    """Return the smallest k that reaches a recall, or else the rank."""
    k = next((k for k, recall in recalls.items() if recall >= wanted), spectrum.rank)
    search, reached = f"{metric.replace('_', ' ')} search", recalls[k] >= wanted
    found = f"{percent(recalls[k])} of the true nearest neighbours"
    reason = f"In {counted(k, 'component')} of {spectrum.width:,}, {search} finds {found}."
    if not reached:
        reason = f"Even in all {counted(k, 'component')}, {search} finds only {found}."
    return Choice(k, reached and k <= _MOST_KEPT * spectrum.width, False, reason)
