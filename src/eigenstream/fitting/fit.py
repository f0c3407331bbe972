"""`Fit`: all that a model has learned, as one immutable value."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from eigenstream.blocks import Array, Matrix, Rows
from eigenstream.engine.runners import solving_threads
from eigenstream.errors import InputError
from eigenstream.fitting.counted import NOTHING, Counted
from eigenstream.fitting.missing import EM_NEEDS_ALL_ROWS
from eigenstream.fitting.moments import Moments, lowest_precision, merged_preprocessor
from eigenstream.fitting.settings import Settings
from eigenstream.fitting.window import Window, require_room_for_window
from eigenstream.methods.alignment import with_signs_of
from eigenstream.methods.base import Method
from eigenstream.methods.lda import Discriminants
from eigenstream.methods.pca import PcaMethod
from eigenstream.methods.warm_start import WarmStart
from eigenstream.moments.accumulator import SumsReduction
from eigenstream.moments.decay import followed_by
from eigenstream.moments.queue import RunningSums
from eigenstream.moments.sums import Sums
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.records import changed, record
from eigenstream.wide.sketch import Sketch
from eigenstream.wide.standardizer import solve_sketch

_UNSOLVED: dict[str, Any] = {"found": None, "edits": None, "unsolved": 0, "found_from": None}


class LastCall(NamedTuple):
    """What a `partial_fit` checked and chose, which the next need not while nothing changes."""

    settings: Settings
    options: object
    reduction: SumsReduction
    room: int
    """How many rows may wait."""
    warm: WarmStart | None
    dtypes: frozenset[np.dtype]
    """The types of the batches that may take the short path, if any may."""


@record("fit")
class Fit:
    """How rows are taken in, a summary of those so far, and the method that solves it.

    Every call that learns makes a new one, so a call that fails changes nothing. It is solved when
    a result is first asked for: `solved` is what the method gave, and `solution` is that with the
    user's edits, which is what acts on rows.
    """

    sides: tuple[Preprocessor, ...]
    """What is done to the rows of each input. `CCA` and `PLSSVD` have two."""
    method: Method
    summary: RunningSums | Sketch | None
    """None if the solver keeps nothing from which it could go on."""
    precision: str = "double"
    """The lowest precision that any of the rows were added in."""
    passes: int = 1
    solver: str = "covariance"
    found: Any = None
    """The solution, if it is already known. Ties leave one to rounding, so a saved one is kept."""
    edits: dict[str, Matrix] | None = None
    """The components that the user has put in the place of the solution's own."""
    inputs: tuple[str, ...] = ()
    """The files that were learned from, which no result may replace. They are never stored."""
    window: Window | None = None
    """With the method's `window`: the calls that `summary` is of, or None if they count as one."""
    unsolved: int = 0
    """With `solve_every`: how many rows have come since `found` was solved."""
    found_from: Sums | None = None
    """With `solve_every`: the sums behind `found`, which a classifier's distances need."""
    counted: Counted = NOTHING
    """Which stored rows it has counted."""
    signs_from: Matrix | None = None
    """Once the user has edited components: the latest that were known, whose signs are kept."""
    weight: float | None = None
    """The total weight of the rows, if their summary was left out of a file."""
    metadata: Any = None
    """What the user stored in the file that this was loaded from."""
    last_call: LastCall | None = None
    """What lets the next small batch take the short path (`small.py`). It is never stored."""

    def __post_init__(self) -> None:
        if self.summary is not None and self.summary.width != self.method.width_of(self.sides):
            raise ValueError("the sums do not fit the columns")
        components = getattr(self.found, "components", None)
        if components is not None and components.shape[1] != self.preprocessor.width:
            raise ValueError("the components do not fit the columns")

    @property
    def preprocessor(self) -> Preprocessor:
        """The preprocessor of X."""
        return self.sides[0]

    @property
    def count(self) -> float:
        """The total weight of the rows."""
        return self.weight or float((self.summary or self.found).count)

    @property
    def classes(self) -> Array | None:
        return getattr(self.summary or self.found, "classes", None)

    @property
    def landmarks(self) -> Rows:
        """The landmark rows of a kernel or a manifold method."""
        holder: Any = self.preprocessor.feature_map or self.found
        return holder.landmarks.rows

    @property
    def sums(self) -> Sums:
        """The sums of all the rows."""
        if not isinstance(summary := self.learning(), RunningSums):
            raise InputError(
                'solver="sketch" keeps a few directions and no d×d sums, so the model has no '
                'moments_. Fit with solver="covariance" to have them.'
            )
        if summary.is_added_up:
            return summary.sums
        with solving_threads(summary.width if summary.waiting_rows < summary.width else None):
            return summary.sums

    @property
    def solved_sums(self) -> Sums:
        """The sums that the solution is of."""
        return self.found_from or self.sums

    def moments(self) -> Moments:
        sums = replace(self.sums, windowed=True) if self.method.window else self.sums
        return Moments(sums, self.preprocessor, self.precision, self.counted)

    def learning(self) -> RunningSums | Sketch:
        """Return the summary, or refuse a fit that cannot go on learning."""
        if self.solver == "em":
            raise InputError(
                EM_NEEDS_ALL_ROWS.format("partial_fit, merge, forget, limits or moments_")
            )
        if self.weight is not None:
            raise InputError(
                "This model was saved with sums=False (--no-sums), so it can score and predict "
                "rows, but has no partial_fit, merge, forget, limits, moments_ or class "
                "covariances. Load a copy that has its sums."
            )
        if self.summary is None:
            raise InputError(
                f'solver="{self.solver}" reads all the rows more than once and keeps no sums of '
                "them, so the model has no partial_fit, merge, forget or moments_. Fit on all the "
                'rows together, or use solver="covariance", or if that does not fit "sketch".'
            )
        return self.summary

    @cached_property
    def solved(self) -> Any:
        """The solution, without any edits since it was solved."""
        if self.found is not None:
            return self.found
        if isinstance(self.summary, Sketch):
            with solving_threads():
                solution = solve_sketch(cast(PcaMethod, self.method), self.summary)
        else:
            warm = self.last_call.warm if self.last_call else None
            summary = cast(RunningSums, self.learning())
            with solving_threads(summary.width):
                solution = self.method.solve_for(
                    summary.sums, self.precision, self.preprocessor, warm
                )
        return solution if self.signs_from is None else with_signs_of(solution, self.signs_from)

    @cached_property
    def editable(self) -> dict[str, Matrix]:
        """The components as they are handed to the user, who may change them in place."""
        return {name: np.array(own) for name, own in (self.edits or self.solved.editable).items()}

    @property
    def solution(self) -> Any:
        """What acts on rows: the solution with any edits so far, which later ones do not reach."""
        edits = self._edits()
        return self.solved if edits is None else self.solved.edited(edits)

    def with_edit(self, name: str, attribute: str, given: ArrayLike, transposed: bool) -> "Fit":
        """Return the fit with the user's matrix in the place of an editable one."""
        new, old = np.asarray(given), self.editable[name].T if transposed else self.editable[name]
        if new.shape != old.shape or new.dtype.kind not in "iuf" or not np.isfinite(new).all():
            raise InputError(
                f"{attribute} must stay a matrix of finite numbers, of the shape {old.shape}. "
                "For another number of components, set n_components and fit again."
            )
        edit = np.array(new.T if transposed else new, np.float64, order="C")
        return replace(self, found=self.solved, edits=self.editable | {name: edit})

    def with_summary(self, summary: RunningSums | Sketch, **changes: Any) -> "Fit":
        """Return the fit of other rows, or with other parameters, which is yet to be solved."""
        if self.found is not None or "solved" in self.__dict__:
            changes = _UNSOLVED | {"signs_from": self._signs_to_keep()} | changes
        return changed(self, summary=summary, **changes)

    def next_summary(self) -> RunningSums | Sketch:
        """Return what the rows of the next call are added to, which in a window is nothing."""
        summary = self.learning()
        require_room_for_window(self.method, summary)
        return summary.emptied() if self.method.window else summary

    def with_call(self, summary: RunningSums | Sketch, **changes: Any) -> "Fit":
        """Return the fit after a call, whose rows turned `next_summary()` into `summary`."""
        if not (self.method.window or self.method.solve_every or self.window):
            return self.with_summary(summary, **changes)
        so_far, window, rows = self.learning(), None, summary.rows
        if length := self.method.window:
            with solving_threads(so_far.width if rows < so_far.width else None):
                window = self.window or Window().with_call(_added_up(so_far), length)
                window = window.with_call(_added_up(summary), length)
                summary = window.total()
            require_room_for_window(self.method, summary)
        else:
            rows -= so_far.rows
        return self.with_summary(summary, window=window, **self._kept(summary, rows), **changes)

    def _kept(self, summary: RunningSums | Sketch, more_rows: int) -> dict[str, Any]:
        """Return the fields that keep the last solve, if `solve_every` lets it serve `summary`."""
        every, unsolved = self.method.solve_every, self.unsolved + more_rows
        if every is None or unsolved >= every or (found := self._known) is None:
            return {}
        # The columns of `predict_proba` must follow `classes_`.
        if self.method.labelled and not np.array_equal(found.classes, summary.classes):  # type: ignore[union-attr, arg-type]
            return {}
        sums = self.solved_sums if self.method.labelled else None
        return {"found": found, "edits": self._edits(), "unsolved": unsolved, "found_from": sums}

    def merge(self, other: "Fit") -> "Fit":
        """Return the fit of the rows of both."""
        if self.method.name != other.method.name:
            raise InputError(
                f"A {self.method.name} cannot merge with a {other.method.name}. "
                "Merge models of one kind."
            )
        other = other._in_order_of(self)
        ours, theirs = self.learning(), other.learning()
        if self.solver != other.solver:
            raise InputError(
                'One model has solver="sketch" and the other "covariance", so they cannot merge. '
                "Fit both with the same solver."
            )
        self.method.require_same_rows(other.method)
        if (half_life := self.method.half_life) != other.method.half_life:
            raise InputError(
                f"One model has half_life={half_life} and the other {other.method.half_life}, so "
                "they cannot merge. Fit both with the same."
            )
        if (feature_map := self.preprocessor.feature_map) is not None:
            sums = feature_map.converted(other.sums, other.preprocessor.feature_map)
            side = replace(other.preprocessor, feature_map=feature_map)
            other = other.with_summary(theirs := RunningSums(sums), sides=(side,))
        sides = tuple(map(merged_preprocessor, self.sides, other.sides))
        with solving_threads():
            summary = followed_by(ours, theirs, half_life)  # type: ignore[type-var]
        precision = lowest_precision(self.precision, other.precision)
        both = Fit(
            sides,
            self.method,
            summary,
            precision,
            solver=self.solver,
            signs_from=self._signs_to_keep(),
            counted=self.counted + other.counted,
        )
        return both.with_inputs(self.inputs, other.inputs)

    def _in_order_of(self, other: "Fit") -> "Fit":
        """Return the fit with its columns in the order of another's, if their names say how."""
        sides, orders = zip(*map(Preprocessor.in_order_of, self.sides, other.sides), strict=True)
        if all(order is None for order in orders):
            return self
        parts = [
            np.arange(side.width) if order is None else order
            for side, order in zip(sides, orders, strict=True)
        ]
        if self.method.pairs:
            # The sums are of X beside y, or else beside a later row of X.
            parts = [parts[0], len(parts[0]) + parts[-1]]
        return self.with_summary(self.learning().select(np.concatenate(parts)), sides=sides)

    def scaled(self, factor: float) -> "Fit":
        """Return the fit of the same rows, once their weights have decayed by `factor`."""
        with solving_threads():
            summary = self.learning().scaled(factor)
            window = self.window and self.window.scaled(factor)
        return self.with_summary(summary, window=window, **self._kept(summary, 0))

    def with_inputs(self, *more: Any) -> "Fit":
        """Return the fit, having also been made from these collections of files."""
        if not any(more):
            return self
        return replace(self, found=self._known, inputs=tuple(set(self.inputs).union(*more)))

    def with_metadata(self, metadata: Any) -> "Fit":
        return replace(self, found=self._known, edits=self._edits(), metadata=metadata)

    def without_sums(self) -> "Fit":
        """Return the solved fit, with nothing that only learning needs."""
        if self.summary is None:
            return self
        found = self.solved
        if isinstance(found, Discriminants):
            found = replace(found, covariance=np.empty((0, 0)))
        facts = self.precision, self.passes, self.solver
        return Fit(self.sides, self.method, None, *facts, found, self._edits(), weight=self.count)

    def for_storage(self) -> "Fit":
        """Return the fit as a file or a pickle holds it, with no row and no path in it."""
        with solving_threads():
            # A file turns a sketch as it packs it, and a second turn would change its last bits.
            summary = self.summary
            summary = summary.for_storage() if isinstance(summary, RunningSums) else summary
            found_from = self.found_from and self.found_from.for_storage()
        known = {"found": self._known, "edits": self._edits(), "found_from": found_from}
        return replace(self, summary=summary, inputs=(), last_call=None, **known)

    def _for_pickle(self) -> "Fit":
        fit = self.for_storage()
        return replace(fit, summary=fit.summary and fit.summary.for_storage())

    @property
    def _known(self) -> Any:
        """`solved`, or None if it would have to be solved."""
        return vars(self).get("solved", self.found)

    def _signs_to_keep(self) -> Matrix | None:
        """Return the `signs_from` of a fit that follows this one."""
        if (edits := self._edits()) is not None:
            return edits["components"]
        if self.signs_from is None or self._known is None:
            return self.signs_from
        return self._known.components

    def _edits(self) -> dict[str, Matrix] | None:
        """Return a copy of the editable components, if they differ from the solution's."""
        given = vars(self).get("editable", self.edits)
        if given is None:
            return None
        same = all(np.array_equal(given[name], own) for name, own in self.solved.editable.items())
        return None if same else {name: edit.copy() for name, edit in given.items()}


def _added_up(summary: RunningSums | Sketch) -> RunningSums | Sketch:
    """Return a summary in which no rows wait."""
    return RunningSums(summary.sums) if isinstance(summary, RunningSums) else summary
