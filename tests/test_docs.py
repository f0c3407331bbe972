"""The examples of each page run in order, in one folder and one namespace.

`python` blocks are executed, and so are the `eigenstream` lines of `sh` blocks. A block after the
comment `<!-- not run -->` is skipped, and so is the rest of a page after
`<!-- needs: MODULE... -->` if one of those is not installed.
"""

import inspect
import re
import shlex
from collections import Counter
from glob import glob

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from threadpoolctl import threadpool_limits

import eigenstream as es
from tests.support.commands import command
from tests.support.reference import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_blocks(text, name, namespace):
    for skipped, language, code in BLOCK.findall(text):
        if language == "python" and not skipped:
            exec(compile(code, name, "exec"), namespace)
        if language == "sh" and not skipped:
            for line in re.findall(r"^eigenstream (.*)", code.replace("\\\n", " "), re.MULTILINE):
                words = shlex.split(line, comments=True)
                outcome = command(*(it for w in words for it in sorted(glob(w)) or [w]))  # noqa: PTH207
                assert outcome.status == 0, f"{line}: {outcome.err}"


def anchors(page):
    """Return the names by which a link finds the headings of a page."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def empty_memory_store(monkeypatch):
    """Let the examples write to `memory://`, and leave nothing there."""
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])


@pytest.mark.usefixtures("empty_memory_store")
@pytest.mark.filterwarnings("ignore::eigenstream.EigenstreamWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for section in re.split(r"(?=<!-- needs: )", page.read_text()):
        if needs := re.match(r"<!-- needs: (.*) -->", section):
            for module in needs[1].split():
                pytest.importorskip(module)
        # On matrices this small, BLAS's threads spend longer waiting than working.
        with threadpool_limits(1):
            run_blocks(section, page.name, namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_manual_lists_every_page():
    manual = ROOT / "docs/README.md"
    listed = {manual.parent / path for path in re.findall(r"\]\((.*?)\)", manual.read_text())}
    assert set(PAGES) - listed == {ROOT / "README.md", manual}


def test_the_reference_has_every_public_name_and_parameter():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text()))
    assert set(es.__all__) <= words
    for name in set(es.__all__) - {"EigenstreamWarning", "InputError", "Moments"}:
        parameters = inspect.signature(getattr(es, name)).parameters
        assert {it for it in parameters if not it.startswith("_")} <= words, name


def test_the_examples_are_found():
    found = Counter(
        language
        for page in PAGES
        for skip, language, _ in BLOCK.findall(page.read_text())
        if not skip
    )
    assert found["python"] >= len(PAGES) and found["sh"] >= len(PAGES) // 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_table_has_one_header_and_rows_of_its_width(page):
    for table in re.findall(r"(?:^\|.*\n)+", BLOCK.sub("", page.read_text()), re.MULTILINE):
        rows = table.replace(r"\|", "").splitlines()
        rules = [i for i, row in enumerate(rows) if re.fullmatch(r"(\|:?-+:?)+\|", row)]
        assert rules == [1], table
        assert len({row.count("|") for row in rows}) == 1, table
