"""`--by`: a model for each group, saved under a name that is made from its key."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

from eigenstream.cli import flags, printing, steps
from eigenstream.data.source import ColumnChoice, Source
from eigenstream.engine.resume import resumable
from eigenstream.errors import InputError, warn
from eigenstream.fitting.accumulate import fit_groups
from eigenstream.fitting.saving import Saved
from eigenstream.fitting.settings import Settings
from eigenstream.io.atomic import check_target
from eigenstream.io.location import Location

By = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Fit a model for each value of this, such as site or time.month. In -o, {} stands "
        "for the value.",
    ),
]

_UNSAFE = re.compile(r"[^\w.-]|^\.|\.\Z")
# File systems allow 255 bytes, and a draft's name is longer than the file's.
_LONGEST_NAME = 200


@resumable
def fit_and_store(
    settings: Settings,
    source: Source,
    labels: str | None,
    weights: str | None,
    by: str,
    saving: flags.Saving,
    run: flags.Running,
) -> None:
    """Fit, save and print a model for each group. None is saved unless all of them can be."""
    if saving.scores or saving.dtype or saving.keep_shape:
        raise InputError("--by gives several models, and no scores. Run transform with each one.")
    if saving.output is not None and "{}" not in saving.output:
        raise InputError(
            "--by gives a model for each group, so -o needs {} where the key goes, as in "
            "-o 'models/{}.npz'."
        )
    metadata = steps.metadata(saving.metadata)
    rows = source.select(ColumnChoice(without=steps.items(saving.keep) or []))
    fits = fit_groups(settings, rows, labels, weights, by)
    groups = [{"key": key} | printing.model_facts(fit) for key, fit in fits.items()]
    for facts in groups:
        if "unsolved" in facts:
            warn(f"The model of the group {facts['key']!r} is not solved yet. {facts['unsolved']}")
    if saving.output is not None:
        for facts, fit, name in zip(groups, fits.values(), file_names(fits), strict=True):
            facts["path"] = saving.output.replace("{}", name)
            steps.check_model_path(facts["path"], saving.overwrite)
            check_target(Location.of(facts["path"]), saving.overwrite, fit.inputs)
        stored = [fit if saving.sums else fit.without_sums() for fit in fits.values()]
        for facts, fit in zip(groups, stored, strict=True):
            Saved(settings, fit).save(facts["path"], saving.overwrite, metadata=metadata)
    printing.show_groups(groups, by, run)


def file_names(keys: Iterable[Any]) -> list[str]:
    """Return for each key a name that `urllib.parse.unquote` turns back into it."""
    texts = [str(int(key) if isinstance(key, float) else key) for key in keys]
    names = [_UNSAFE.sub(lambda found: _escaped(found[0]), text) for text in texts]
    # Some file systems take A and a for one name.
    alike = Counter(name.casefold() for name in names)
    for at, name in enumerate(names):
        if alike[name.casefold()] > 1:
            parts = re.findall(r"%..|.", name)
            names[at] = "".join(c if c[1:] or c == c.casefold() else _escaped(c) for c in parts)
        if len(names[at].encode()) > _LONGEST_NAME:
            raise InputError(
                f"The key {texts[at][:40]!r}... is too long for a file's name. Group by a column "
                "of shorter keys."
            )
    return names


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
