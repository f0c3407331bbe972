"""Which variants of a PLINK file or an sgkit store are used, and how a model finds its own."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import eigenstream as es
from tests.support.commands import facts
from tests.support.genotypes import genotypes, save_bed
from tests.support.reference import assert_same_pca

X = genotypes(40, 6)[0]
PANEL = [f"1 rs{j} {100 * (j + 1)} A G" for j in range(6)]


def bed(name, counts, variants):
    """Each variant is a chromosome, an id, a position, the counted allele and the other."""
    save_bed(f"{name}.bed", counts)
    lines = ("{} {} 0 {} {} {}\n".format(*variant.split()) for variant in variants)
    Path(f"{name}.bim").write_text("".join(lines))
    return f"{name}.bed"


def store(name, counts, variants):
    chromosomes, ids, positions, counted, other = np.array([it.split() for it in variants]).T
    contigs, numbers = np.unique(chromosomes, return_inverse=True)
    calls = np.where(np.isnan(counts.T[..., None]), -1, counts.T[..., None] > [0, 1])
    dataset = {
        "call_genotype": (("variants", "samples", "ploidy"), calls.astype(np.int8)),
        "variant_allele": (("variants", "alleles"), np.c_[other, counted].astype("S")),
        "variant_id": ("variants", ids.astype(object)),
        "variant_contig": ("variants", numbers),
        "variant_position": ("variants", positions.astype(int)),
        "contig_id": ("contigs", contigs.astype(object)),
    }
    xr.Dataset(dataset).to_zarr(f"{name}.zarr", zarr_format=2)
    return f"{name}.zarr"


forms = pytest.mark.parametrize("form", [bed, store])


def on(chromosomes):
    return [f"{code} rs{j} {j + 1} A G" for j, code in enumerate(chromosomes.split())]


def assert_scores(pca, query, counts=X):
    np.testing.assert_allclose(pca.transform(query), pca.transform(counts), atol=1e-12)


@forms
@pytest.mark.parametrize(
    ("chromosomes", "kept"),
    [
        ("1 X 0 MT Y 22", [0, 2, 5]),
        ("chr1 chrM chrUn_1 XY chrx scaffold27", [0, 2, 5]),
        ("22 23 24 25 26 1", [0, 5]),
        ("22 23 26 27 X MT", [0, 1, 2, 3]),
    ],
)
def test_only_the_autosomes_are_used(form, chromosomes, kept):
    path = form("a", X, on(chromosomes))
    with pytest.warns(es.EigenstreamWarning, match=f"left out {6 - len(kept)} variants on X"):
        pca = es.PCA(2).fit(path)
    assert_same_pca(pca, X[:, kept])
    assert pca.feature_names_in_.tolist() == [f"rs{j}_A" for j in kept]


@pytest.mark.filterwarnings("ignore:.*variants on X")
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_the_first_pc_does_not_follow_mitochondrial_variants(solver):
    counts = genotypes(30, 240)[0]
    counts[:, 100:140] = 2 * (np.arange(30) % 2)[:, None]
    path = bed("a", counts, on("1 " * 100 + "MT " * 40 + "2 " * 100))
    assert_same_pca(es.PCA(2, solver=solver).fit(path), np.delete(counts, np.s_[100:140], 1))


@forms
def test_variants_off_the_autosomes_are_used_if_they_are_named_or_alone(form):
    path = form("a", X, on("1 X 1 MT Y 2"))
    pca = es.PCA(2).fit(es.open(path, columns=["rs3", "rs0_A", "rs1"]))
    assert_same_pca(pca, X[:, [3, 0, 1]])
    assert_scores(pca, path, X[:, [3, 0, 1]])
    assert facts("pca", path, "--columns", "rs3,rs0")["n_features_in"] == 2
    assert_same_pca(es.PCA(2).fit(form("b", X, on("X " * 6))), X)


@forms
@pytest.mark.parametrize("name", [".", "rs9"])
def test_two_variants_at_one_place_are_told_apart_by_their_alleles(form, name):
    variants = [f"1 {name} 50 A G", f"1 {name} 50 A T", *PANEL[2:]]
    pca, order = es.PCA(2).fit(form("a", X, variants)), [1, 0, 2, 3, 4, 5]
    query = form("b", X[:, order], [variants[j] for j in order])
    assert_scores(pca, query)
    assert_same_pca(es.PCA(2).fit([form("c", X, variants), query]), np.vstack([X, X]))
    with pytest.raises(es.InputError, match="have counted the same stored rows"):
        pca.merge(es.PCA(2).fit(query))
    more = 2 - X[:30]
    others = form("d", more[:, order], [variants[j] for j in order])
    assert_same_pca(pca.merge(es.PCA(2).fit(others)), np.vstack([X, more]))


@forms
@pytest.mark.parametrize("other_form", [bed, store])
def test_variants_are_found_by_id_or_else_by_place_and_are_recoded(form, other_form):
    counts = genotypes(40, 6, missing=0.1)[0]
    es.PCA(2, missing="mean").fit(form("a", counts, PANEL)).save("model.npz")
    variants = ["chr1 . 600 G A", "1 kgp4 500 A G", "1 rs3 9 G A", *PANEL[:3], "1 rs7 600 A C"]
    values = np.c_[2 - counts[:, 5], counts[:, 4], 2 - counts[:, 3], counts[:, :3], X[:, 0]]
    query = other_form("b", values, variants)
    assert_scores(es.load("model.npz"), query, counts)
    assert_scores(es.load("model.npz"), es.open(query, rows=slice(9, 20)), counts[9:20])


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_files_of_one_fit_may_count_either_allele(solver):
    swapped = [*PANEL[:2], "1 rs2 300 G A", *PANEL[3:]]
    values = np.where(np.arange(6) == 2, 2 - X, X)
    files = [bed("a", X[:20], PANEL), bed("b", values[20:], swapped)]
    assert_same_pca(es.PCA(2, solver=solver).fit(files), X)
    assert_same_pca(es.PCA(2).fit(files[0]).partial_fit(files[1]), X)


@forms
@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ("A T", "T A", "or else the other strand: 'rs0_A'"),
        ("C G", "0 C", "or else the other strand: 'rs0_C'"),
        ("A G", "T C", "have other alleles: 'rs0_A'"),
        ("A G", "A C", "have other alleles: 'rs0_A'"),
    ],
)
def test_alleles_that_are_in_doubt_are_refused(form, ours, theirs, message):
    path = form("a", X, [f"1 rs0 100 {ours}", *PANEL[1:]])
    query, pca = form("b", X, [f"1 rs0 100 {theirs}", *PANEL[1:]]), es.PCA(2).fit(path)
    with pytest.raises(es.InputError, match=message):
        pca.transform(query)
    with pytest.raises(es.InputError, match="cannot be merged"):
        pca.merge(es.PCA(2).fit(query))
    others = es.PCA(2).fit(es.open(path, columns=[f"rs{j}" for j in range(1, 6)]))
    assert_scores(others, query, X[:, 1:])


def test_an_allele_that_no_sample_has_need_not_be_named():
    pca = es.PCA(2).fit(bed("a", X, PANEL))
    query = bed("b", np.c_[np.zeros((40, 2)), X[:, 2:]], ["1 rs0 1 0 G", "1 rs1 2 0 A", *PANEL[2:]])
    assert_scores(pca, query, np.c_[np.zeros(40), np.full(40, 2), X[:, 2:]])


def test_a_query_needs_only_the_variants_that_are_used():
    pca = es.PCA(2, prepare=es.Prepare(select=["rs4_A", "rs1_A"])).fit(bed("a", X, PANEL))
    assert_scores(pca, bed("b", 2 - X[:, [4, 1]], ["1 . 500 G A", "1 . 200 G A"]))
    with pytest.raises(es.InputError, match="1 are absent: 'rs4_A'"):
        pca.transform(bed("c", X[:, :4], PANEL[:4]))


def test_a_model_that_knows_only_names_finds_its_variants_or_refuses():
    pandas = pytest.importorskip("pandas")
    names = ["1:50_A", *(f"rs{j}_A" for j in range(1, 6))]
    pca = es.PCA(2).fit(pandas.DataFrame(X, columns=names))
    variants = ["1 . 50 A G", "MT rs1 200 G A", *PANEL[2:]]
    found = pca.transform(bed("a", np.where(np.arange(6) == 1, 2 - X, X), variants))
    np.testing.assert_allclose(found, (X - pca.mean_) @ pca.components_.T, atol=1e-12)
    with pytest.raises(es.InputError, match="cannot be told from another: '1:50_A'"):
        pca.transform(bed("b", np.c_[X, X[:, 0]], [*variants, "1 . 50 A T"]))
