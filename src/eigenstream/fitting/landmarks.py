"""Drawing the landmarks of the kernel and manifold methods, within the budget."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.data.data import Data
from eigenstream.engine.runners import Threads
from eigenstream.engine.scan import Scan
from eigenstream.errors import InputError, in_bytes, warn
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.settings import Settings
from eigenstream.inputs.batches import is_read_once
from eigenstream.inputs.stream import Stream
from eigenstream.methods.base import whole_number
from eigenstream.methods.landmarks import DENSE_WIDTH, drawn, evenly_spaced, given_landmarks
from eigenstream.moments.sample import Sample, SampleReduction
from eigenstream.moments.weight import require_rows
from eigenstream.prepare.preprocessor import Preprocessor
from eigenstream.products.blas_threads import blas_threads

# Landmarks are chosen among more rows than that, so that they can be distinct, and even.
_MOST_CANDIDATES_EACH = 20
_CANDIDATE_VALUES = 2**20
# The share of the landmarks that is kept for each class, however rare.
_CLASS_SHARE = 0.02


def fit_manifold(settings: Settings, scan: Scan) -> Fit:
    """Return the fit of a method that is solved on its landmarks alone."""
    method: Any = settings.method
    sample = _candidates(method, scan)
    # One thread, so that the landmarks and their order of distance do not hang on `workers`.
    with blas_threads(1):
        landmarks = evenly_spaced(sample, method.n_landmarks)
        solution = method.embed(landmarks, sample.count, scan.data.rows.name)
    return Fit((scan.preprocessor,), method.bound_to(()), None, passes=scan.passes, found=solution)


def require_two_readings(settings: Settings, X: Any) -> None:
    """Refuse an iterator, before any of it is read, if landmarks must first be drawn from it."""
    method: Any = settings.method
    if method.learns and method.landmarks is None and is_read_once(X):
        raise InputError(
            f"{method.name} reads X twice, first to draw landmarks, and an iterator can be read "
            "only once. Give landmarks=, or store the batches first with es.write."
        )


def mapped(settings: Settings, scan: Scan, reopen: Callable[[], Data | Stream]) -> Scan:
    """Return a scan of a kernel's features. Batches are opened again after the draw."""
    method: Any = settings.method
    if method.landmarks is not None and settings.missing == "drop" and isinstance(scan.data, Data):
        # A wrong guess at the empty columns would give rows that do not match the landmarks.
        scan.reduce(SampleReduction(1))
    preprocessor = _with_map(method, scan)
    if isinstance(scan.data, Stream) and scan.passes:
        return Scan(reopen(), preprocessor, frozen=True)
    return scan.through(preprocessor)


def first_map(settings: Settings, data: Data | Stream, preprocessor: Preprocessor) -> Preprocessor:
    """Return the preprocessor with the map that a first `partial_fit` fixes."""
    method: Any = settings.method
    if method.landmarks is None and isinstance(data, Stream):
        raise InputError(
            "partial_fit cannot draw landmarks from an iterator, which can be read only once. "
            "Give landmarks=, or call fit on some stored rows first."
        )
    preprocessor = _with_map(method, Scan(data, preprocessor, frozen=True))
    if method.landmarks is None:
        warn(
            f"The landmarks were drawn from {data.rows.name} alone, and are now fixed. If later "
            "rows may differ, give landmarks=, or first call fit on rows of every sort."
        )
    return preprocessor


def _with_map(method: Any, scan: Scan) -> Preprocessor:
    """Return the scan's preprocessor with the Nyström map, drawing landmarks if need be."""
    if method.landmarks is None:
        sample = _candidates(method, scan)
        if sample.labels is not None and len(np.unique(sample.labels)) > method.n_landmarks:
            warn(
                f"There are more classes than n_landmarks={method.n_landmarks:,}, so some have no "
                "landmark. Raise n_landmarks."
            )
        landmarks = drawn(sample, method.n_landmarks)
    else:
        landmarks = given_landmarks(method.landmarks)
        _require_room(method, len(landmarks), landmarks.stored.values.size // len(landmarks))
    # One thread gives the same bits whatever `workers` is, which a resumed fit needs.
    with blas_threads(1):
        return replace(scan.preprocessor, feature_map=method.map_on(landmarks))


def _candidates(method: Any, scan: Scan) -> Sample:
    """Return the rows to choose landmarks among, from one pass, if the budget has room."""
    count, width = whole_number("n_landmarks", method.n_landmarks, 2), scan.preprocessor.width
    size = min(max(_CANDIDATE_VALUES // width, count), _MOST_CANDIDATES_EACH * count)
    per_class = math.ceil(_CLASS_SHARE * count)
    seed = scan.seed(_seed_of(method.random_state))
    if scan.n_rows is not None:
        count, size = (min(part, max(scan.n_rows, 1)) for part in (count, size))
    _require_room(method, count, 0 if scan.entries and width > DENSE_WIDTH else width)
    sample = scan.reduce(SampleReduction(size, seed, per_class, scan.entries is not None))
    require_rows(sample.count)
    return sample


def _require_room(method: Any, count: int, width: int) -> None:
    """Refuse more landmarks, of this width, than the budget can solve on."""
    # Drawing, comparing and centring the rows each take copies of them.
    square, row, budget = 8 * method.matrices, 8 * 8 * width, Threads().budget
    needed = square * count**2 + row * count
    if needed > budget:
        most = int((math.sqrt(row**2 + 4 * square * budget) - row) / (2 * square))
        raise InputError(
            f"{method.name} with {count:,} landmarks needs {in_bytes(needed)} and the memory "
            f"budget is {in_bytes(budget)}. Lower n_landmarks to {most:,} or fewer, or raise the "
            f'budget to memory="{math.ceil(needed / 1e6)}MB".'
        )


def _seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if random_state is None:
        # As in scikit-learn, None draws from NumPy's global state, which np.random.seed sets.
        return int.from_bytes(np.random.bytes(4))  # noqa: NPY002
    return whole_number("random_state", random_state, 0) % 2**64
