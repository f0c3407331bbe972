"""Steady axes: giving components the order, the signs or the orientation of a reference."""

from typing import Any, TypeVar

import numpy as np

from eigenstream.blocks import Indices, Matrix, Vector
from eigenstream.errors import InputError
from eigenstream.methods.base import Linear, most_alike, parameter, unit_rows
from eigenstream.methods.eigen import with_fixed_signs

Solution = TypeVar("Solution", bound=Linear)


def align_parameter() -> Any:
    text = "Give the components the order and signs of this model's."
    return parameter(None, text, "MODEL", _as_reference)


def _as_reference(given: Any) -> Matrix | None:
    if given is None:
        return None
    try:
        reference = np.array(given)
    except ValueError:
        reference = np.array(None)
    numbers = reference.dtype.kind in "iuf" and np.isfinite(reference).all()
    if not (numbers and reference.ndim == 2 and reference.any()):
        raise InputError(
            "align must be a matrix of finite numbers with a row for each component, and not all "
            "0. Give an earlier model's components_."
        )
    return reference.astype(np.float64, copy=False)


def require_width(reference: Matrix | None, width: int, final: bool = True) -> None:
    """Refuse a reference of other columns. Until the width is `final`, empty ones may yet go."""
    if reference is not None and (
        reference.shape[1] != width if final else reference.shape[1] > width
    ):
        raise InputError(
            f"align has components of {reference.shape[1]:,} column(s), and this model uses "
            f"{width:,}. Align to a model of the same columns, with the same prepare."
        )


def aligned(solution: Solution, reference: Matrix, metric: Matrix | None = None) -> Solution:
    """Return the solution with each component in the place, and the sign, of the most alike.

    Likeness is taken after multiplying by `metric`. Components that are left over go last.
    """
    axes = solution.components
    require_width(reference, axes.shape[1])
    matched = (reference, axes) if metric is None else (reference @ metric, axes @ metric)
    order, signs = _matches(*matched)
    order = np.append(order, np.setdiff1d(np.arange(len(axes)), order))
    return solution.reordered(order, (axes * signs)[order])


def with_signs_of(solution: Solution, reference: Matrix) -> Solution:
    """Return the solution with each component in its own place, and the sign of the most alike."""
    signs = _matches(reference, solution.components)[1]
    return solution.edited({name: own * signs for name, own in solution.editable.items()})


def _matches(reference: Matrix, axes: Matrix) -> tuple[Indices, Matrix]:
    """Return the axis for each of the first rows of the reference, and a column of axes' signs."""
    reference = reference[: len(axes)]
    order, signs = most_alike(reference, axes), np.ones((len(axes), 1))
    signs[order[np.einsum("ij,ij->i", reference, axes[order]) < 0]] = -1
    return order, signs


def procrustes(components: Matrix, variances: Vector, reference: Matrix) -> tuple[Matrix, Vector]:
    """Return the orthonormal rows of the same span nearest to a reference, and their variances.

    Past the length of the reference, they are the principal axes of what it leaves of the span.
    """
    require_width(reference, components.shape[1])
    reference = unit_rows(reference[: len(components)])
    left, _, right = np.linalg.svd(reference @ components.T)
    near, rest = left @ right[: len(reference)], right[len(reference) :]
    rest = np.linalg.eigh((rest * variances) @ rest.T)[1].T[::-1] @ rest
    turned = np.vstack([near @ components, with_fixed_signs(rest @ components)])
    return turned, np.square(np.vstack([near, rest])) @ variances
