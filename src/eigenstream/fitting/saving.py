"""Saved models: the settings and the fit, in one file."""

from typing import IO, Any, NamedTuple

from eigenstream.errors import InputError, as_flag
from eigenstream.fitting.fit import Fit
from eigenstream.fitting.moments import Moments
from eigenstream.fitting.settings import Settings
from eigenstream.io.location import Location
from eigenstream.methods.registry import METHODS
from eigenstream.records import changed
from eigenstream.storage.model_file import (
    FILE_OBJECT,
    Target,
    as_metadata,
    load_record,
    save_model_file,
)


class Saved(NamedTuple):
    """What a model file holds."""

    settings: Settings
    fit: Fit

    def __fit__(self) -> Fit:
        return self.fit

    def save(
        self,
        target: Target,
        overwrite: bool,
        storage_options: dict[str, Any] | None = None,
        metadata: Any = None,
        sums: bool = True,
    ) -> None:
        """Store the model with this metadata alone: any that it was loaded with may be stale."""
        fit = self.fit if as_flag("sums", sums) else self.fit.without_sums()
        fit = fit.with_metadata(as_metadata(metadata))
        model = {"estimator": self.settings.name, "params": self.settings.storable(), "fit": fit}
        save_model_file(model, target, overwrite, storage_options)


def load_saved(source: Location | IO[bytes]) -> Saved | Moments:
    """Return the model or the moments in a file."""
    match load_record(source):
        case Moments() as moments:
            return moments
        case {"estimator": str(name), "params": dict(params), "fit": Fit() as fit}:
            if name in METHODS and name == fit.method.name:
                files = (source.url,) if isinstance(source, Location) else ()
                return Saved(Settings(name, params), changed(fit, inputs=files, last_call=None))
    raise unknown_model(source)


def unknown_model(source: Location | IO[bytes]) -> InputError:
    name = source.name if isinstance(source, Location) else FILE_OBJECT
    return InputError(
        f"{name} does not hold a model that this release knows. Upgrade eigenstream, or "
        "refit the model."
    )
