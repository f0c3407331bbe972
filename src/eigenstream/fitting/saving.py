"""Saved models: the settings and the fit, in one file."""

import os
from typing import Any, NamedTuple

from eigenstream.errors import InputError
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.moments import Moments
from eigenstream.fitting.settings import Settings
from eigenstream.io.location import Location
from eigenstream.methods.registry import METHODS
from eigenstream.storage.model_file import load_record, save_model_file


class Saved(NamedTuple):
    """What a model file holds."""

    settings: Settings
    fit: Fit

    def __fit__(self) -> Fit:
        return self.fit

    def save(
        self,
        path: str | os.PathLike[str],
        overwrite: bool,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        params = self.settings.storable()
        model = {"estimator": self.settings.name, "params": params, "fit": self.fit}
        save_model_file(model, path, overwrite, storage_options)


def load_saved(location: Location) -> Saved | Moments:
    """Return the model or the moments in a file."""
    match load_record(location):
        case Moments() as moments:
            return moments
        case {"estimator": str(name), "params": dict(params), "fit": Fit() as fit}:
            if name in METHODS and name == fit.method.name:
                return Saved(Settings(name, params), fit.with_inputs([location.url]))
    raise unknown_model(location)


def unknown_model(location: Location) -> InputError:
    return InputError(
        f"{location.name} does not hold a model that this release knows. Upgrade eigenstream, or "
        "refit the model."
    )
