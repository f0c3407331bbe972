"""PLINK's .bed files."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream as es
from tests.support.commands import facts
from tests.support.contract import SourceContract, rows_of
from tests.support.genotypes import genotypes, save_bed
from tests.support.reference import assert_same_pca


class TestContract(SourceContract):
    """A .bed holds only 0, 1, 2 and gaps, so the tests that store other values have their own."""

    @pytest.fixture
    def case(self):
        X, y = genotypes(530, 12)
        return X, y, save_bed("people.bed", X), y

    def test_a_bad_value_is_named_by_its_row_and_column(self):
        X, _ = genotypes(530, 12)
        X[17, 5] = np.nan
        with pytest.raises(es.InputError, match=r"row 17, column 5 \('rs5_A'\) is masked"):
            es.PCA().fit(save_bed("people.bed", X))

    def test_files_that_are_written_again_are_read_afresh_or_refused(self, case):
        X, _, given, _ = case
        source = es.open(given)
        lazy = es.PCA(3).fit_transform(source)
        save_bed(given, X[:400])
        assert_same_pca(es.PCA(3).fit(source), X[:400])
        with pytest.raises(es.InputError, match="has changed since it was opened"):
            lazy.compute()


def test_missing_calls_and_the_first_allele_are_read_as_the_format_defines_them():
    X, _ = genotypes(23, 9, missing=0.2)
    source = es.open(save_bed("people.bed", X))
    np.testing.assert_array_equal(rows_of(source, block_rows=5), X)
    np.testing.assert_array_equal(
        rows_of(es.open("people.bed", columns=["rs7", "rs2_A"])), X[:, [7, 2]]
    )
    assert source.column_values("bp_position").tolist() == list(range(100, 1000, 100))


def test_unknown_phenotypes_are_missing_labels():
    X, y = genotypes(60, 6, populations=2)
    save_bed("people.bed", X, pheno=[0, -9, *(y[2:] + 1)])
    with pytest.warns(es.EigenstreamWarning, match="2 of 60 rows"):
        assert es.LDA(missing="drop").fit("people.bed", "pheno").classes_.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("ending", "cut", "message"),
    [("bed", 1, "take 63"), ("bim", 4, "line 6 has 4 fields"), ("fam", None, "needs people.fam")],
)
def test_a_damaged_set_is_refused(ending, cut, message):
    save_bed("people.bed", genotypes(40, 6)[0])
    path = Path(f"people.{ending}")
    path.write_bytes(path.read_bytes()[:-cut]) if cut else path.unlink()
    with pytest.raises(es.InputError, match=message):
        es.open("people.bed")


def test_a_fam_that_was_saved_as_a_table_gives_the_same_ids():
    save_bed("people.bed", genotypes(41, 6)[0])
    text = "FID IID PAT MAT SEX PHENO\n" + Path("people.fam").read_text() + "\n"
    text = re.sub(r"person(\d+)", r'"person \1"', text.replace(" ", "\t"))
    Path("people.fam").write_text(text, "utf-8-sig", newline="\r\n")
    ids = es.open("people.bed").sibling("iid")
    assert ids.box((slice(0, ids.n_rows),)).tolist() == [f"person {i}" for i in range(41)]


def test_a_space_in_an_id_between_blanks_is_refused():
    save_bed("people.bed", genotypes(40, 6)[0])
    Path("people.fam").write_text(Path("people.fam").read_text().replace("person7", "person 7"))
    with pytest.raises(es.InputError, match="line 8 has 7 fields, and needs 6"):
        es.open("people.bed")


@pytest.mark.parametrize(("lines", "word"), [(41, "more"), (43, "fewer")])
def test_a_fam_of_other_samples_is_refused_though_the_sizes_agree(lines, word):
    save_bed("people.bed", genotypes(42, 120)[0])
    save_bed("others.bed", genotypes(lines, 120)[0])
    Path("others.fam").replace("people.fam")
    with pytest.raises(es.InputError, match=f"{word} samples than the {lines} of people"):
        es.PCA(2).fit("people.bed")


def patterson_scores(X, k):
    half = np.nanmean(X, axis=0) / 2
    varies = (half > 0) & (half < 1)
    scaled = np.nan_to_num(X - 2 * half)[:, varies] / np.sqrt(half * (1 - half))[varies]
    left, values, _ = np.linalg.svd(scaled, full_matrices=False)
    return (left * values)[:, :k]


def scores_of_the_command(*flags):
    steps = ["--missing", "mean", "--scale", "binomial"]
    facts("pca", "people.bed", *steps, "-k", 3, "--scores", "pcs.tsv", *flags)
    return pd.read_csv("pcs.tsv", sep="\t", index_col=["fid", "iid"])


def assert_same_but_for_signs(found, expected, tolerance):
    signs = np.sign((found * expected).sum(axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "solver"), [((150, 40), "auto"), ((61, 900), "auto"), ((61, 900), "gram")]
)
def test_one_command_gives_the_pcs_of_each_sample(shape, solver):
    X, _ = genotypes(*shape, populations=4, missing=0.1)
    X[:, 3], X[:, 9], X[:, 11] = 2, np.where(np.isnan(X[:, 9]), np.nan, 0), np.nan
    save_bed("people.bed", X)
    found = scores_of_the_command("--solver", solver)
    assert found.index.tolist() == [(f"family{i // 2}", f"person{i}") for i in range(len(X))]
    expected = patterson_scores(np.delete(X, 11, axis=1), 3)
    assert_same_but_for_signs(found.to_numpy(), expected, 1e-10)


def test_with_every_call_made_the_pcs_are_those_of_scikit_allel():
    allel = pytest.importorskip("allel")
    X, _ = genotypes(61, 300, populations=4)
    save_bed("people.bed", X)
    # It scales small integers in float16, and keeps the type of floats.
    expected, _ = allel.pca(X.T, n_components=3, scaler="patterson")
    assert_same_but_for_signs(scores_of_the_command().to_numpy(), expected, 1e-10)
