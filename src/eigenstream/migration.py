"""Opening what earlier releases stored: model files, pickles and checkpoints.

An old record is rewritten into today's as it is read, from the leaves of its tree up. No other file
knows that there were earlier formats. This one is imported with the package, and so imports the
rest only when it needs them.
"""

import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Fields = dict[str, Any]

_TAGS = {
    "census": "nan-means",
    "census-job": "nan-means-job",
    "intake": "preprocessor",
    "roster": "row-index",
    "roster-job": "row-index-job",
    "spread": "column-moments",
    "spread-job": "column-moments-job",
}
_FIELDS = {
    "_intake": "_preprocessor",
    "beside": "reserved",
    "intake": "preprocessor",
    "job": "reduction",
    "spread": "moments",
}
# Format 1 pickled each class by its module. Here is its record tag, its public name or its path.
_MODULES: dict[str, dict[str, str]] = {
    "estimators.compare": {"Comparison": "eigenstream.fitting.compare:Comparison"},
    "estimators.kernelised": {"KernelLearned": "kernel-learned"},
    "estimators.learned": {"Learned": "learned"},
    "estimators.manifolds": {
        "Embedded": "embedded",
        "Isomap": "eigenstream:Isomap",
        "LaplacianEigenmaps": "eigenstream:LaplacianEigenmaps",
        "LocallyLinearEmbedding": "eigenstream:LocallyLinearEmbedding",
    },
    "estimators.moments": {"Moments": "moments"},
    "estimators.sketched": {"Sketched": "sketched"},
    "estimators.wide": {"Solved": "solved-pca"},
    "features": {},
    "features.grid": {"Grid": "grid"},
    "features.intake": {"Intake": "intake"},
    "features.landmarks": {"Landmarks": "landmarks"},
    "features.nystrom": {"Kernel": "kernel", "NystromMap": "nystrom-map"},
    "features.prepare": {"Prepare": "prepare"},
    "moments.sketch": {"Sketch": "sketch"},
    "moments.spread": {"Spread": "spread"},
    "moments.summary": {"Block": "block"},
    "solvers": {},
    "solvers.lda": {"Discriminants": "discriminants", "LdaMethod": "lda"},
    "solvers.manifolds": {
        "Eigenmap": "eigenmap",
        "Geodesics": "isomap",
        "LocallyLinear": "locally-linear",
    },
    "solvers.mapped": {"KernelPcaMethod": "kernel-pca"},
    "solvers.pca": {"PcaMethod": "pca", "PrincipalAxes": "principal-axes"},
}


def upgrade(tag: str, stored: Fields) -> Any:
    """Return what now stands for a record of format 1 or 2, whose parts are already upgraded."""
    from eigenstream.moments.means import recentred

    fields = {_FIELDS.get(name, name): value for name, value in stored.items()}
    for origin, offset in (("origin", "offset"), ("origins", "offsets")):
        if offset in fields and tag != "centring":
            # An origin was a row of the data, which a model must not give away.
            fields[origin], fields[offset] = recentred(fields[origin], fields[offset])
    step = _STEPS.get(tag)
    return _make(_TAGS.get(tag, tag), fields) if step is None else step(fields)


def _make(tag: str, fields: Fields, **more: Any) -> Any:
    """Return today's record. An old pickle also holds cached values, which are left out."""
    from eigenstream.records import class_of

    cls = class_of(tag)
    names = {field.name for field in dataclass_fields(cls)}
    return cls(**{name: value for name, value in fields.items() if name in names} | more)


def _sums(old: Fields) -> Any:
    return _make("sums", old, scatter=_make("scatter-matrix", {}, values=old["within"]))


def _factored_sums(old: Fields) -> Any:
    return _make("sums", old, scatter=_make("scatter-factor", old), class_scatters=None)


def _prepare(old: Fields) -> Any:
    steps, learned = _make("prepare", old), old.get("learned")
    return steps if learned is None else replace(steps, _learned=replace(learned, steps=steps))


def _fit_of_sums(old: Fields) -> Any:
    summary = _make("running-sums", {}, added=old["added"])
    reduction = summary.reduction(old["precision"])
    if old["added"].factor is not None:
        reduction = _make("factored-sums-job", {}, plain=reduction)
    for block in old.get("waiting", ()):
        summary = summary.with_block(block, reduction)
    fit = _make("fit", old, sides=(old["preprocessor"],), summary=summary)
    return _with_solution(fit, old.get("solution"))


def _fit_of_kernel(old: Fields) -> Any:
    linear, kernel = old["method"], old["preprocessor"].feature_map.kernel
    tag = "kernel-lda" if linear.labelled else "kernel-pca"
    method = _make(tag, vars(linear) | vars(kernel), random_state=None)
    return _fit_of_sums(old | {"method": method})


def _pairs_or_fit(old: Fields) -> Any:
    """The sums of pairs make a fit only with the columns of each input, which their parent has."""
    return _Pairs(old) if old["method"].pairs else _fit_of_sums(old)


class _Pairs:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields


def _fit_of_pairs(old: Fields) -> Any:
    pairs = old["pairs"].fields
    # Any method of single rows will do until the sides are in place.
    plain = _fit_of_sums(pairs | {"method": _make("pca", {}), "solution": None})
    fit = replace(plain, sides=old["sides"], method=pairs["method"], passes=old.get("passes", 1))
    return _with_solution(fit, old.get("solution"))


def _fit_of_sketch(old: Fields) -> Any:
    method, sides = replace(old["method"], solver="sketch"), (old["preprocessor"],)
    fit = _make("fit", old, sides=sides, method=method, summary=old["sketch"], solver="sketch")
    return _with_solution(fit, old.get("solution"))


def _fit_of_axes(old: Fields) -> Any:
    axes = replace(old["solution"], error_bound=old.get("error_bound", 0.0))
    method = _make("pca", old, center=bool(axes.mean.any()), whiten=axes.whiten)
    return _make("fit", old, sides=(old["preprocessor"],), method=method, summary=None, found=axes)


def _fit_of_manifold(old: Fields) -> Any:
    from eigenstream.records import tag_of

    kinds = {"isomap": "isomap", "locally-linear": "lle", "eigenmap": "laplacian"}
    method = _make(f"{kinds[str(tag_of(old['embedding']))]}-method", {}, random_state=None)
    sides, found = (old["preprocessor"],), _make("manifold", old)
    return _make("fit", {}, sides=sides, method=method, summary=None, found=found)


def _with_solution(fit: Any, solution: Any) -> Any:
    """Return a fit with the solution that was stored, and the figures that it did not yet have."""
    from eigenstream.methods.covariance import column_deviations

    if solution is None:
        return fit
    if fit.solver == "sketch":
        solution = replace(solution, error_bound=fit.solved.error_bound)
    elif fit.method.name == "PCA" and solution.deviations is None:
        deviations = column_deviations(fit.sums, fit.preprocessor.rounding)
        solution = replace(solution, deviations=deviations)
    return replace(fit, found=solution)


_STEPS: dict[str, Callable[[Fields], Any]] = {
    "embedded": _fit_of_manifold,
    "factored-sums": _factored_sums,
    "kernel-learned": _fit_of_kernel,
    "learned": _pairs_or_fit,
    "paired": _fit_of_pairs,
    "prepare": _prepare,
    "sketched": _fit_of_sketch,
    "solved-pca": _fit_of_axes,
    "sums": _sums,
}


def old_file(packed: Any, arrays: Mapping[str, Any], version: int) -> Any:
    """Return the contents of a model file or a checkpoint's file."""
    from eigenstream.records import unpack

    content = unpack(_with_advisory_fields(packed), arrays, version)
    match content:
        case {"state": fit, "solution": solution, **rest}:
            return rest | {"fit": _with_solution(fit, solution)}
    return content


def _with_advisory_fields(packed: Any) -> Any:
    """Format 2 kept some fields of a record apart, where format 1's readers did not look."""
    match packed:
        case {"record": tag, "fields": dict(fields), "advisory": dict(more)}:
            return _with_advisory_fields({"record": tag, "fields": fields | more})
        case dict():
            return {key: _with_advisory_fields(item) for key, item in packed.items()}
        case list():
            return list(map(_with_advisory_fields, packed))
    return packed


class _Placeholder:
    """An object in an old pickle. Once it has its state, it turns into today's record."""

    tag: str

    def __setstate__(self, state: Any) -> None:
        _become(self, self.tag, state)


def placeholder(tag: str, module: str) -> _Placeholder:
    """Return a record of format 2 that waits for its fields. Its pickles call `records.blank`."""
    return _placeholder_class(tag)()


def _placeholder_class(tag: str) -> type[_Placeholder]:
    return type(tag, (_Placeholder,), {"tag": tag})


def set_state(value: Any, state: Any) -> None:
    """Fill in a record that an old pickle made by its class. Today's pickles set no state."""
    from eigenstream.records import tag_of

    _become(value, str(tag_of(value)), state)


def _become(value: Any, tag: str, state: Any) -> None:
    upgraded = upgrade(tag, state[1] if isinstance(state, tuple) else state)
    vars(value).update(vars(upgraded))
    object.__setattr__(value, "__class__", type(upgraded))


class OldModules(MetaPathFinder, Loader):
    """Imports the modules that old pickles name, and that are no longer there."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        known = package == "eigenstream" and module in _MODULES
        return ModuleSpec(name, self, is_package=True) if known else None

    def exec_module(self, module: ModuleType) -> None:
        for name, new in _MODULES[module.__name__.partition(".")[2]].items():
            found = pkgutil.resolve_name(new) if ":" in new else _placeholder_class(new)
            setattr(module, name, found)


def as_old_fit(fit: Fields, manifest: Fields, sources: Mapping[str, Any]) -> Fields:
    """Return the description of a fit as an old checkpoint's manifest would hold it."""
    from eigenstream.storage.identity import identity

    settings = dict(fit["settings"])
    data = {role: identity(source, role, may_grow=False) for role, source in sources.items()}
    if "earlier fit" in settings:
        # It is a digest of records, which have changed. `OldPasses` allows for that.
        settings["earlier fit"] = manifest["fit"]["settings"].get("earlier fit")
    if "identity" not in manifest:
        data = {role: _first_identity(source, role) for role, source in sources.items()}
    return {"settings": settings, "data": data}


def _first_identity(source: Any, role: str) -> Fields:
    """Format 1 knew no options, and listed the remote files only of one plain array or table."""
    from eigenstream.data.views.base import View
    from eigenstream.data.views.chain import ChainSource
    from eigenstream.records import digest
    from eigenstream.storage.identity import contents, identity

    facts = identity(source, role, may_grow=False)
    del facts["options"]
    if isinstance(source, ChainSource):
        return facts | {"stamp": digest([_first_identity(part, "") for part in source.parts])}
    lone = source.source if isinstance(source, View) and source.info.folder else source
    if hasattr(lone, "location"):
        return facts
    return facts | {"stamp": contents(source, lambda file: "://" not in file.url)}


class OldPasses:
    """The passes of an old checkpoint, known by the kind of their summary and not by their names.

    A fit keeps every pass until it ends, so the only summary of a kind is that of the first such
    pass. A pass that cannot be told from another is done again.
    """

    def __init__(self, stored: Iterable[Fields], fit: Fields | None = None) -> None:
        from eigenstream.records import digest, tag_of

        self._found: defaultdict[tuple[Any, ...], list[Fields]] = defaultdict(list)
        if fit is None or fit["settings"].get("earlier fit", digest(())) != digest(()):
            return
        steps = (fit["settings"].get(name) for name in ("prepare", "prepare_y"))
        regresses = any(getattr(prepare, "regress_out", None) for prepare in steps)
        if regresses and fit["settings"].get("missing") == "mean":
            # Its passes filled the gaps before the regression, which is now done after it.
            return
        for saved in stored:
            if (tag := tag_of(saved["summary"])) in _KINDS:
                self._found[f"{tag}-job", *_KINDS[tag](saved["summary"])].append(saved)

    def take(self, reduction: Any, reader: Any) -> Fields | None:
        """Return what was saved of the pass that is about to run, if that is certain."""
        from eigenstream.records import tag_of

        tag = str(tag_of(reduction)).removeprefix("factored-")
        parts = (getattr(reduction, part, False) for part in ("totals", "moments", "unlogged"))
        found = self._found.pop((tag, reader.width, *_which(*parts)), [])
        features = reader.preprocessor.feature_map
        # Which landmarks span the others, if not all do, hangs on the last bits of their kernel.
        exact = features is None or features.pivots is None
        exact = exact or (features.whitener is None and features.width == len(features.landmarks))
        return found[0] if len(found) == 1 and exact else None


def _which(*parts: object) -> list[int]:
    return [place for place, part in enumerate(parts) if part]


# What tells the summaries of one tag apart: their width, and which of their parts were asked for.
_KINDS: dict[Any, Callable[[Any], list[int]]] = {
    "nan-means": lambda means: [len(means.counts)],
    "sample": lambda sample: [sample.stored.width],
    "sketch": lambda sketch: [sketch.width],
    "step-statistics": lambda found: [
        len(found.unlogged.squares),
        *_which(len(found.totals.values), found.moments.columns.rows, found.unlogged.rows),
    ],
    "sums": lambda sums: [sums.width],
}
