"""The span of one fit, whose passes share a checkpoint that is removed when the fit succeeds."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def resumable(fit: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that makes a `Scan` and does a whole fit with it. Marks may nest."""

    @functools.wraps(fit)
    def whole(*arguments: P.args, **named: P.kwargs) -> T:
        return fit(*arguments, **named)

    return whole
