"""The sums that every linear method is solved from, and their arithmetic."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from eigenstream.blocks import EPSILON, Array, Indices, Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.moments.labels import union
from eigenstream.moments.means import Mean, merged, recentred
from eigenstream.moments.scatter import FactoredScatter, FullScatter, Scatter, gram
from eigenstream.moments.weight import LIGHTEST_PART, Weighted
from eigenstream.products.blas import add_gram, mirror, panels
from eigenstream.records import record

OVERFLOW = "The sum of the squared values overflows. Scale the data or the weights down."
# The rounding error of a scatter, as a share of the largest value that it has held.
_ERROR = 64 * EPSILON
_GOOD_DIGITS = 6


@record("sums")
class Sums(Weighted):
    """The weight and mean of each of K classes, and the scatter about those means.

    Rows without labels form one class. K is 0 when there are no rows.
    """

    classes: Array | None
    """The sorted labels, or None for rows without labels."""
    counts: Vector
    origins: Matrix
    offsets: Matrix
    scatter: Scatter
    """S_w, which without labels is the total scatter."""
    class_scatters: Array | None
    """K×d×d, kept only on request."""
    rows: int
    """The number of rows, whatever their weight."""
    freedom: float | None = None
    removed: Vector | None = None
    """How much each column's scatter has been lowered by subtraction, which bounds its error."""
    windowed: bool = False
    """Whether some rows came from a window, which others that were added to it have left."""

    def __post_init__(self) -> None:
        k, d = len(self.counts), self.width
        shapes = [(self.counts, (k,)), (self.origins, (k, d)), (self.offsets, (k, d))]
        shapes += [] if self.class_scatters is None else [(self.class_scatters, (k, d, d))]
        if any(array.shape != shape or array.dtype != np.float64 for array, shape in shapes):
            raise ValueError("the sums do not fit each other")
        if k > 1 if self.classes is None else self.classes.shape != (k,):
            raise ValueError("the classes do not fit the sums")
        if not np.isfinite(self.squares()).all() or not np.isfinite(self.counts).all():
            raise InputError(OVERFLOW)

    @classmethod
    def of_rows(cls, rows: Array) -> "Sums":
        """Return the sums of a few finite rows, with the centred rows as their factor."""
        centred, shares = rows.astype(np.float64), np.full(len(rows), 1 / len(rows))
        centred -= (origin := shares @ centred)
        centred -= (offset := shares @ centred)
        origin, offset = recentred(origin, offset)
        means = np.array([float(len(rows))]), origin[None], offset[None]
        return cls(None, *means, FactoredScatter(centred), None, len(rows))

    @property
    def width(self) -> int:
        return self.scatter.width

    @cached_property
    def count(self) -> float:
        """The total weight."""
        return float(self.counts.sum())

    @property
    def within(self) -> Matrix:
        """S_w as a d×d matrix, which must not be changed."""
        return self.scatter.matrix()

    @property
    def factor(self) -> Matrix | None:
        """An F with FᵀF = S_w and fewer rows than columns, if one is to be had for nothing."""
        return self.scatter.factor

    def centre(self, shares: Vector | None = None) -> tuple[Vector, Vector]:
        """Return the origin and offset of the mean, with classes weighed by `shares` if given."""
        if len(self.counts) == 1:
            return recentred(self.origins[0], self.offsets[0])
        shares = self.counts / self.count if shares is None else shares
        origin = self.origins[np.argmax(shares)]
        return recentred(origin, shares @ self.deviations(origin, np.zeros(self.width)))

    def deviations(self, origin: Vector, offset: Vector) -> Matrix:
        """Return each class mean less the given point."""
        deviations = self.origins - origin
        deviations += self.offsets
        deviations -= offset
        return deviations

    def squares(self) -> Vector:
        """Return the diagonal of S_w."""
        return self.scatter.diagonal()

    def within_along(self, axes: Matrix) -> Matrix:
        """Return axesᵀ·S_w·axes, for which a factor needs no d×d matrix."""
        if self.factor is not None:
            return gram(self.factor @ axes)
        return mirror(axes.T @ (self.within @ axes))

    def between(self) -> Matrix:
        """Return S_b, as a new matrix."""
        return _finite(gram(self._between_factor()))

    def total(self) -> Matrix:
        """Return S_t, as a new matrix."""
        scatter = self.scatter.matrix(copy=True)
        if len(self.counts) > 1:
            add_gram(scatter, self._between_factor())
            _finite(mirror(scatter))
        return scatter

    def _between_factor(self) -> Matrix:
        if len(self.counts) < 2:
            return np.empty((0, self.width))
        deviations = self.deviations(*self.centre())
        deviations *= np.sqrt(self.counts)[:, None]
        return deviations

    @np.errstate(over="ignore", invalid="ignore")
    def pooled(self) -> "Sums":
        """Return the sums of the same rows without their labels."""
        if self.classes is None:
            return self
        if not self.rows:
            return replace(self, classes=None, class_scatters=None)
        origin, offset = self.centre()
        means = np.array([self.count]), origin[None], offset[None]
        scatter = self.scatter.plus(None, self._between_factor())
        return Sums(
            None, *means, scatter, None, self.rows, self.freedom, self.removed, self.windowed
        )

    def with_matrix(self, within: Matrix, origins: Matrix, offsets: Matrix) -> "Sums":
        """Return the sums of the same rows in other columns, where they have these moments."""
        means = {"origins": origins, "offsets": offsets}
        return replace(self, **means, scatter=FullScatter(within), removed=None)  # type: ignore[arg-type]

    def times(self, matrix: Matrix) -> "Sums":
        """Return the sums that the rows would give if each were first multiplied by `matrix`."""
        within = self.within_along(matrix)
        return self.with_matrix(within, self.origins @ matrix, self.offsets @ matrix)

    def select(self, columns: Indices) -> "Sums":
        """Return the sums of some columns."""
        own = self.class_scatters
        return replace(
            self,
            origins=self.origins[:, columns],
            offsets=self.offsets[:, columns],
            scatter=self.scatter.select(columns),
            class_scatters=None if own is None else own[:, columns[:, None], columns],
            removed=None if self.removed is None else self.removed[columns],
        )

    def scaled(self, factor: float) -> "Sums":
        """Return the sums that the same rows give once their weights have decayed by `factor`."""
        if factor == 1 or not self.rows:
            return self
        factor, freedom = self.decay(factor)
        # A class that no longer comes keeps its covariance.
        factors = np.maximum(factor, np.minimum(LIGHTEST_PART / self.counts, 1))
        own = self.class_scatters
        return replace(
            self,
            counts=self.counts * factors,
            scatter=self.scatter.scaled(factor),
            class_scatters=None if own is None else own * factors[:, None, None],
            freedom=freedom,
            removed=None if self.removed is None else self.removed * factor,
        )

    def with_freedom(self, freedom: float) -> "Sums":
        """Return the sums of rows whose weights held decay factors, which leave this freedom."""
        return replace(self, freedom=freedom)

    def for_storage(self) -> "Sums":
        """Return the sums as a model's file or pickle holds them."""
        scatter = self.scatter.for_storage()
        return self if scatter is self.scatter else replace(self, scatter=scatter)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "Sums") -> "Sums":
        """Return the sums of both sets of rows."""
        if not self.rows or not other.rows:
            return self if self.rows else other
        classes, ours, theirs = align_classes(self.classes, other.classes)
        k, d, scatters = 1 if classes is None else len(classes), self.width, None
        if classes is None:
            means, links = merged(self._means, other._means)
        else:
            means = Mean(np.zeros(k), np.zeros((k, d)), np.zeros((k, d)))
            means.count[ours], means.origin[ours], means.offset[ours] = self._means
            links = _merge_into(means, theirs, other._means)
        if self.class_scatters is not None and other.class_scatters is not None:
            scatters = np.zeros((k, d, d))
            scatters[ours] = self.class_scatters
            for c, scatter, link in zip(theirs, other.class_scatters, links, strict=True):
                scatters[c] += scatter + np.outer(link, link)
        return Sums(
            classes,
            *means,
            self.scatter.plus(other.scatter, links),
            scatters,
            self.rows + other.rows,
            self.freedom_with(other),
            _removed_from(self, other),
            self.windowed or other.windowed,
        )

    def __sub__(self, other: "Sums") -> "Sums":
        """Return the sums of these rows without the other's, or refuse."""
        if not other.rows:
            return self
        if self.freedom is not None or other.freedom is not None:
            raise InputError(
                "Rows cannot be taken out of moments that have forgotten, since what each still "
                "weighs is not known. Accumulate the rows that should stay."
            )
        if self.windowed or other.windowed:
            raise InputError(
                "Rows cannot be taken out of a window's moments, since they may have left it "
                "already. Wait until they have, or accumulate the rows that should stay."
            )
        classes, _, theirs = align_classes(self.classes, other.classes)
        if other.rows > self.rows or (classes is not None and len(classes) > len(self.counts)):
            raise _not_a_part("more rows, or other classes")
        means = Mean(*(part.copy() for part in self._means))
        gone = np.isclose(means.count[theirs], other.counts, rtol=1e-10, atol=0)
        counts = np.where(gone, means.count[theirs], other.counts)
        if (counts > means.count[theirs]).any():
            raise _not_a_part("more weight")
        # A class that goes whole must have the same mean in both, so its link must be 0.
        links = _merge_into(means, theirs, Mean(-counts, other.origins, other.offsets))
        links[gone] /= np.sqrt(counts[gone])[:, None]
        before, earlier = self.squares(), _removed_from(self, other)
        peaks = before if earlier is None else before + earlier
        sizes = self.counts @ np.square(EPSILON * self.origins)
        sizes += EPSILON * np.maximum(peaks, other.squares() + np.square(links).sum(axis=0))
        scatter = self.scatter.minus(other.scatter, links, _ERROR / EPSILON * sizes)
        kept, rows = means.count > 0, self.rows - other.rows
        if scatter is None or rows < kept.sum() or (rows and not kept.any()):
            raise _not_a_part("a spread or a mean that the first cannot hold")
        scatters = None
        if self.class_scatters is not None and other.class_scatters is not None:
            scatters = self.class_scatters.copy()
            for c, own, link in zip(theirs, other.class_scatters, links, strict=True):
                scatters[c] -= own + np.outer(link, link)
            varying = scatters[kept].diagonal(axis1=1, axis2=2) > _ERROR * peaks
            scatters = scatters[kept] * varying[:, None] * varying[:, :, None]
        rest = Sums(
            None if self.classes is None else self.classes[kept],
            means.count[kept],
            means.origin[kept],
            means.offset[kept],
            scatter,
            scatters,
            rows,
            removed=np.maximum(peaks - scatter.diagonal(), 0),
        )
        _require_digits(rest, peaks)
        return rest

    @property
    def _means(self) -> Mean:
        return Mean(self.counts, self.origins, self.offsets)


def align_classes(
    ours: Array | None, theirs: Array | None
) -> tuple[Array | None, Indices, Indices]:
    """Return the classes of two sets of sums together, and where each set's own are among them."""
    if ours is None and theirs is None:
        return None, np.zeros(1, np.intp), np.zeros(1, np.intp)
    if ours is None or theirs is None:
        raise InputError(
            "One set of moments has labels and the other has none. Accumulate both the same way."
        )
    return union(ours, theirs)


def _merge_into(means: Mean, places: Indices, more: Mean) -> Matrix:
    """Merge some class means into others, in place, and return the δ of each merge as a row."""
    links = np.empty_like(more.origin)
    for part in panels(len(places)):
        at = places[part]
        ours = Mean(means.count[at, None], means.origin[at], means.offset[at])
        theirs = Mean(more.count[part, None], more.origin[part], more.offset[part])
        (counts, means.origin[at], means.offset[at]), links[part] = merged(ours, theirs)
        means.count[at] = counts[:, 0]
    return links


def _removed_from(*parts: Sums) -> Vector | None:
    known = [sums.removed for sums in parts if sums.removed is not None]
    return np.sum(known, axis=0) if known else None


def _finite(scatter: Matrix) -> Matrix:
    if not np.isfinite(scatter.diagonal()).all():
        raise InputError(OVERFLOW)
    return scatter


def _not_a_part(what: str) -> InputError:
    return InputError(
        f"The rows to take away are not a part of the others: their moments have {what}. "
        "Subtract only rows that were added, with the same weights."
    )


def _require_digits(rest: Sums, peaks: Vector) -> None:
    """Refuse a difference in which cancellation has left some variance too few digits.

    A column that is left with nothing but rounding error has become constant, if that error is
    negligible beside the columns that still vary, or else beside the column's own size.
    """
    if rest.rows <= len(rest.counts):
        return
    squares, needed = rest.squares(), 4 * EPSILON * 10**_GOOD_DIGITS * peaks
    good = squares >= needed
    sizes = np.minimum(np.square(rest.origins).max(axis=0), 1)
    usual = rest.count * np.where(sizes > _ERROR**2 * peaks, sizes, 1)
    if (good & (squares > 0)).any():
        usual = np.median(squares[good & (squares > 0)])
    if len(lost := np.flatnonzero(~good & ((squares > 0) | (needed > usual)))):
        raise InputError(
            f"The rows to take away lie so far from the others that the variance of column "
            f"{lost[0]} would keep fewer than {_GOOD_DIGITS} good digits. Accumulate the rows that "
            "should stay."
        )
