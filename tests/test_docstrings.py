"""Every example in a docstring runs, given `np` and `es`, and `help()` tells all of a model."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pytest

import eigenstream as es
from tests.support.reference import blobs

PACKAGE = Path(es.__file__).parent
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
# These two name the package as their module, so the search of their own misses them.
OWNERS = [*map(import_module, MODULES), es.InputError, es.EigenstreamWarning]
EXAMPLES = [
    test
    for owner in OWNERS
    for test in doctest.DocTestFinder().find(owner, globs={})
    if test.examples
]
PUBLIC = {name: getattr(es, name) for name in es.__all__}
MODELS = {name: kind for name, kind in PUBLIC.items() if hasattr(kind, "fit")}


def section(owner, title):
    """Return the names that a section of a docstring describes, or None if there is none."""
    found = re.search(rf"^{title}\n-+\n(.*?)(?:\n\n|\Z)", inspect.getdoc(owner), re.M | re.S)
    heads = found and [line.split(" : ")[0] for line in found[1].splitlines() if line[0] != " "]
    return found and {name for head in heads for name in head.split(", ")}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs(example):
    example.globs = {"np": np, "es": es}
    assert not doctest.DocTestRunner().run(example).failed


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    assert any(example.docstring == PUBLIC[name].__doc__ for example in EXAMPLES)


@pytest.mark.parametrize(
    "name", sorted({*PUBLIC} - {"Moments", "InputError", "EigenstreamWarning"})
)
def test_a_public_name_describes_its_parameters_and_its_result(name):
    public = PUBLIC[name]
    parameters = {it for it in inspect.signature(public).parameters if it[0] != "_"}
    assert section(public, "Parameters") == parameters
    if name not in ("write", "options"):
        assert section(public, "Attributes" if inspect.isclass(public) else "Returns")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_describes_its_attributes(name):
    X, y = blobs(n=60, classes=2)
    model = MODELS[name]().fit(X, X if "PLS" in name or name == "CCA" else y)
    given = {it for it in dir(model) if it[0] != "_" and it[-1] == "_" and hasattr(model, it)}
    assert section(MODELS[name], "Attributes") == given | {"feature_names_in_"}


@pytest.mark.parametrize("kind", [*MODELS.values(), es.Moments], ids=lambda kind: kind.__name__)
def test_a_method_describes_its_parameters_and_its_result(kind):
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        ours = name[0] != "_" and method.__module__.startswith("eigenstream")
        if ours and not inspect.getdoc(method).startswith("Refuse"):
            signature = inspect.signature(method)
            described = section(method, "Parameters") or set()
            assert described == set(signature.parameters) - {"self"}, name
            assert signature.return_annotation is None or section(method, "Returns"), name
            assert section(method, "Examples"), name


def test_load_and_transform_have_real_types():
    assert set(get_type_hints(es.load)["return"].__args__) == {*MODELS.values(), es.Moments}
    for kind in MODELS.values():
        if hasattr(kind, "transform"):
            assert get_type_hints(kind.transform)["return"] is not Any
