"""The checkpoint that the passes of one fit share, which is removed when the fit succeeds."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from eigenstream.engine.options import current
from eigenstream.inputs.batches import abandon_streams
from eigenstream.storage.checkpoint import Checkpoint

P = ParamSpec("P")
T = TypeVar("T")

_ACTIVE: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)

_NO_CHECKPOINT = (
    "The fit has no checkpoint, so it would start again from the first row. To keep its progress "
    "next time, give a folder as options(checkpoint=) or --checkpoint."
)


def active_checkpoint() -> Checkpoint | None:
    """Return the checkpoint of the fit that is running, if it has one."""
    return _ACTIVE.get()


def resumable(fit: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that makes a `Scan` and does a whole fit with it. Marks may nest."""

    @functools.wraps(fit)
    def whole(*arguments: P.args, **named: P.kwargs) -> T:
        folder = current().checkpoint
        try:
            if folder is None or active_checkpoint() is not None:
                return fit(*arguments, **named)
            return _keeping(Checkpoint(folder), functools.partial(fit, *arguments, **named))
        except BaseException as stop:
            abandon_streams([*arguments, *named.values()])
            unsaved = folder is None and isinstance(stop, KeyboardInterrupt)
            if unsaved and _NO_CHECKPOINT not in getattr(stop, "__notes__", ()):
                stop.add_note(_NO_CHECKPOINT)
            raise

    return whole


def _keeping(checkpoint: Checkpoint, fit: Callable[[], Any]) -> Any:
    token = _ACTIVE.set(checkpoint)
    try:
        with checkpoint:
            return fit()
    except KeyboardInterrupt as stop:
        stop.add_note(
            f"To go on, run the same fit again with the checkpoint {checkpoint.folder.name}."
        )
        raise
    finally:
        _ACTIVE.reset(token)
